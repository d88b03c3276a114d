"""The back end "SYMHEAP" of torch.distributed._symmetric_memory.

set_backend calls `register`. That loads symmetric_memory.cpp, which calls back here to start the
job and to learn the members of a group.
"""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group, _SymmetricMemory

import symheap

from .. import _native
from . import _build
from ._start import init_through

_SOURCE = Path(__file__).with_suffix(".cpp")
# PyTorch's other operators that call NVSHMEM, which would find itself uninitialized.
_NVSHMEM_ONLY = (
    "nvshmem_get_out",
    "nvshmem_broadcast",
    "nvshmem_all_to_all",
    "all_to_all_vdev",
    "all_to_all_vdev_2d",
    "all_to_all_vdev_2d_offset",
    "tile_reduce",
    "multi_root_tile_reduce",
)


@functools.cache
def register() -> torch.library.Library:
    """Returns the operators, which last only while the cache holds them."""
    native = _build.load(_SOURCE)
    native.register()
    _own_views(native, "get_buffer", "rank", "buffer_ptrs")
    _own_views(native, "get_remote_tensor", "peer", "buffer_ptrs")
    _own_views(native, "get_signal_pad", "rank", "signal_pad_ptrs")
    return _operators()


def _own_views(native: ModuleType, method: str, keyword: str, addresses: str) -> None:
    """Makes a method's views keep their handle, and so their memory.

    PyTorch's own views point into memory that may be freed, and a back end cannot override them.
    """
    make_view = getattr(_SymmetricMemory, method)

    @functools.wraps(make_view)
    def owning(handle: _SymmetricMemory, /, *arguments: Any, **named: Any) -> Any:
        rank, starts = arguments[0] if arguments else named.get(keyword), getattr(handle, addresses)
        if rank not in range(len(starts)):
            raise _error(
                method, f"rank {rank} is out of range; use one from 0 to {len(starts) - 1}"
            )
        if not starts[rank]:
            raise _error(
                method,
                f"rank {rank} is on another node, so its memory cannot be viewed; "
                "use symheap.put, get or put_signal, or the handle's put_signal",
            )
        view = make_view(handle, *arguments, **named)
        if view.numel() and view.data_ptr() < starts[rank]:
            raise _error(method, "storage_offset is negative; use 0 or more")
        return native.owned_by(view, handle)

    setattr(_SymmetricMemory, method, owning)


def _error(call: str, text: str) -> RuntimeError:
    where = f"PE {symheap.my_pe()}: " if symheap.is_initialized() else ""
    return RuntimeError(f"symheap: {where}symm_mem.{call}: {text}")


def _start() -> int:
    """Joins the job at the first allocation, and returns its size."""
    _init(_native.finalizes())
    _check_world("empty")
    return symheap.n_pes()


@functools.cache
def _init(_finalizes: int) -> None:
    """Runs once, or again if the program has finalized. It outlasts the process group."""
    if symheap.is_initialized():
        symheap.init()
    elif dist.is_initialized():
        init_through(
            dist.distributed_c10d._get_default_store(), dist.get_rank(), dist.get_world_size()
        )
    else:
        raise _error("empty", "there is no job yet; call init_process_group first")
    _build.load(_SOURCE).make_mailboxes()


def _check_world(call: str) -> None:
    if not dist.is_initialized():
        return
    rank, size = dist.get_rank(), dist.get_world_size()
    if (rank, size) != (symheap.my_pe(), symheap.n_pes()):
        raise _error(
            call,
            f"this is rank {rank} of {size}, in a job of {symheap.n_pes()} PEs; "
            "give init_process_group rank=symheap.my_pe() and world_size=symheap.n_pes()",
        )


def _members(name: Any) -> tuple[list[int], int]:
    """Returns the PE of each rank of a group, and this PE's rank."""
    _check_world("rendezvous")
    group = _resolve_process_group(name)
    return dist.get_process_group_ranks(group), group.rank()


def _stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def _put(tensor: torch.Tensor, peer: int) -> None:
    symheap.put(tensor, tensor, peer, stream=_stream(tensor.device))


def _get(tensor: torch.Tensor, peer: int) -> None:
    symheap.get(tensor, tensor, peer, stream=_stream(tensor.device))


def _first_word(pad: torch.Tensor) -> torch.Tensor:
    return pad.view(-1).view(torch.uint8)[:8].view(torch.uint64)


def _put_with_signal(tensor: torch.Tensor, pad: torch.Tensor, signal: int, peer: int) -> None:
    word, stream = _first_word(pad), _stream(tensor.device)
    symheap.put_signal(tensor, tensor, word, signal, symheap.SignalOp.SIGNAL_SET, peer, stream)


def _wait_for_signal(pad: torch.Tensor, signal: int, _peer: int) -> None:
    word, stream = _first_word(pad), _stream(pad.device)
    symheap.signal_wait(word, signal, symheap.ComparisonType.CMP_EQ, stream)


def _refuse(name: str, *_arguments: object, **_named: object) -> None:
    raise _error(name, "this back end lacks that operator; use symheap's own calls on the tensors")


def _operators() -> torch.library.Library:
    kernels: dict[str, Callable[..., None]] = {
        "nvshmem_put": _put,
        "nvshmem_get": _get,
        "nvshmem_put_with_signal": _put_with_signal,
        "nvshmem_wait_for_signal": _wait_for_signal,
        **{name: functools.partial(_refuse, name) for name in _NVSHMEM_ONLY},
    }
    library = torch.library.Library("symm_mem", "IMPL")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel in kernels.items():
            if hasattr(torch.ops.symm_mem, name):
                for device in "CPU", "CUDA":
                    library.impl(name, kernel, device)  # type: ignore[no-untyped-call]
    return library
