"""The first allocation: with no job, with ranks that are not the PEs, and after a finalize."""

import unittest
from typing import Any

import symheap
import torch.distributed as dist
from torch.distributed import _symmetric_memory

symm_mem: Any = _symmetric_memory
raises = unittest.TestCase().assertRaisesRegex

with raises(RuntimeError, "does not find allocation backend"):
    symm_mem.set_backend("OTHER")
symm_mem.set_backend(" symheap")
with raises(RuntimeError, "call init_process_group first"):
    symm_mem.empty(1)

dist.init_process_group("gloo")
for _ in range(2):
    handle = symm_mem.rendezvous(symm_mem.empty(1), dist.group.WORLD)
    handle.barrier()
    del handle
    symheap.finalize()
    assert not symheap.is_initialized()

dist.destroy_process_group()
symheap.init()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
with raises(RuntimeError, "this is rank 0 of 1, in a job of 2 PEs"):
    symm_mem.empty(1)
dist.destroy_process_group()
