"""How the ranks become PEs, and how a process group is made. A global rank is its PE's number."""

import collections
import os
import socket
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, Store, TCPStore
from torch.distributed.constants import default_pg_timeout

import symheap

from .. import _native
from . import _background
from ._group import ProcessGroup

# How many groups there have been of each name and list of ranks. Names start again after
# destroy_process_group, when an old group's messages may still be on their way.
_made: collections.Counter[tuple[str, tuple[int, ...]]] = collections.Counter()


def init_through(store: Store, rank: int, size: int) -> None:
    """Calls symheap.init on every rank, which finds the others through a store."""
    keys: list[str] = []

    def all_gather(mine: bytes) -> list[bytes]:
        step = f"symheap/init/{len(keys)}"
        keys.append(f"{step}/{rank}")
        store.set(keys[-1], mine)  # type: ignore[arg-type]
        return store.multi_get([f"{step}/{other}" for other in range(size)])

    symheap.init(all_gather=all_gather, rank=rank, nranks=size)
    # Every rank has read them by now, and torchrun's store outlives a job that it restarts.
    for key in keys:
        store.delete_key(key)


def create_group(options: Any) -> ProcessGroup:
    """Only the first group communicates as it is made."""
    pes = tuple(options.global_ranks_in_group or range(options.group_size))
    me = pes[options.group_rank]
    size = dist.get_world_size() if options.global_ranks_in_group else len(pes)
    if not _background.is_open():
        if len(pes) != size:
            raise symheap.InvalidArgument(
                f"PE {me}: new_group: the first symheap group has {len(pes)} of the {size} ranks; "
                'first call new_group(backend="symheap") with all of them'
            )
        if not symheap.is_initialized():
            init_through(options.store, me, size)
    if (symheap.my_pe(), symheap.n_pes()) != (me, size):
        raise symheap.InvalidArgument(
            f"PE {symheap.my_pe()}: init_process_group: this is rank {me} of {size}, but the job "
            f"has {symheap.n_pes()} PEs; give each process its PE's number as its rank"
        )
    _background.open()
    _made[options.group_id, pes] += 1
    members = _native.Communicator(pes, f"{options.group_id}/{_made[options.group_id, pes]}")
    return ProcessGroup(options.store, members, pes, options.group_rank, options.timeout)


def rendezvous() -> tuple[Store, int, int]:
    """The store, the rank and the size, for a job that any of symheap's launchers has started."""
    symheap.init()
    _background.open()
    me, pes = symheap.my_pe(), tuple(range(symheap.n_pes()))
    members = _native.Communicator(pes, "rendezvous")
    group = ProcessGroup(HashStore(), members, pes, me, default_pg_timeout)

    def all_gather(text: str) -> list[str]:
        mine = torch.frombuffer(bytearray(text.encode().ljust(256)), dtype=torch.uint8)
        texts = torch.empty(len(pes), 256, dtype=torch.uint8, device="cpu")
        group.allgather([list(texts)], [mine]).wait()
        return [bytes(text).decode().strip() for text in texts.tolist()]

    hosts = all_gather(socket.gethostname())
    is_local = len(set(hosts)) == 1
    host = "127.0.0.1" if is_local else os.environ.get("MASTER_ADDR", hosts[0])
    if me == 0:
        listener = socket.create_server((host if is_local else "", 0), backlog=len(pes))
        port = listener.getsockname()[1]
        store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
        all_gather(str(port))
    else:
        store = TCPStore(host, int(all_gather("")[0]))
    # The store must not end with PE 0 while others are still connecting.
    group.barrier().wait()
    return store, me, len(pes)
