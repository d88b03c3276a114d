"""Rank 0 makes a call that rank 1 never answers. `hang.py CALL` names the call."""

import sys
from typing import Any

import symheap
import torch.distributed as dist
from torch.distributed import _symmetric_memory

symm_mem: Any = _symmetric_memory
symm_mem.set_backend("SYMHEAP")
dist.init_process_group("symheap")
met, unmet = symm_mem.empty(8), symm_mem.empty(8)
handle = symm_mem.rendezvous(met, dist.group.WORLD)
if symheap.my_pe() == 1:
    handle.barrier(channel=1)
elif sys.argv[1] == "wait_signal":
    handle.wait_signal(1)
elif sys.argv[1] == "timed":
    handle.wait_signal(1, timeout_ms=600_000)
elif sys.argv[1] == "rendezvous":
    symm_mem.rendezvous(unmet, dist.group.WORLD)
