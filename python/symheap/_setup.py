"""Starting and ending a PE, and what it can say of itself."""

import atexit
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _failure, _native
from ._errors import InvalidArgument
from ._interop import ANY_GPU, gpu_of

# The inits that no finalize has matched.
_depth = 0
_postponed_finalizes = 0


def prefix() -> Path:
    """The folder that holds the package's bin, include and lib."""
    return Path(__file__).absolute().with_name("prefix")


class UniqueID:
    """What the processes of one job find each other by. It can be pickled."""

    def __init__(self, data: bytes = bytes(124)) -> None:
        self.data = bytearray(data)

    @property
    def _data(self) -> Any:
        """Programs for nvshmem4py broadcast this NumPy array in place."""
        return __import__("numpy").frombuffer(self.data, "uint8")


def get_unique_id(empty: bool = False) -> UniqueID:
    """A new ID, whose maker must run until the job has started; or room to receive one."""
    return UniqueID() if empty else UniqueID(_native.unique_id())


def init(
    device: object = None,
    uid: UniqueID | None = None,
    rank: int | None = None,
    nranks: int | None = None,
    mpi_comm: Any = None,
    initializer_method: str = "",
    *,
    all_gather: Callable[[bytes], Sequence[bytes]] | None = None,
) -> None:
    """Makes this process a PE. Every PE calls it, and calls may nest.

    The PEs find each other through their launcher. Instead, pass an mpi4py communicator, or `rank`
    and `nranks` with one `uid` or with an `all_gather` that returns every rank's bytes in order.
    The arguments choose the way, so nvshmem4py's `initializer_method` is not needed.

    `device` attaches a GPU now, where the first array on one would otherwise.
    """
    global _depth
    if mpi_comm is not None and uid is None:
        all_gather, rank, nranks = mpi_comm.allgather, mpi_comm.Get_rank(), mpi_comm.Get_size()
    way = all_gather if uid is None else bytes(uid.data)
    if [way, rank, nranks].count(None) not in (0, 3):
        raise InvalidArgument(
            "symheap.init: pass rank and nranks together with uid or all_gather, or none of them"
        )
    gpu = gpu_of("symheap.init", device)
    if "_symheap_pytest" in sys.modules:
        sys.modules["_symheap_pytest"].connect()
    _make_postponed_finalizes()
    with _failure.ended_by_ctrl_c():
        _native.init(way, rank or 0, nranks or 0, ANY_GPU if gpu is None else gpu)
    _depth += 1
    _failure.install()
    if gpu is not None:
        _native.attach_gpu(gpu)


def finalize() -> None:
    """Matches one init, on every PE. The last frees every array. A program need not call it.

    A PE that is failing must not wait for the others. So while an exception is being handled this
    is put off until a normal exit or the next init, and in an exit handler it does nothing.
    """
    global _postponed_finalizes
    error = sys.exception()
    if isinstance(error, SystemExit) and error.code or not threading.main_thread().is_alive():
        return
    if error is None or isinstance(error, SystemExit):
        _finalize()
    else:
        _postponed_finalizes += 1


def _finalize() -> None:
    global _depth
    if _depth > 0 and _native.is_initialized():
        _native.finalize(_depth == 1)
        _depth -= 1


@atexit.register
def _make_postponed_finalizes() -> None:
    global _postponed_finalizes
    while _postponed_finalizes and not _failure.is_ending_job:
        _postponed_finalizes -= 1
        _finalize()


_failure.last_steps.append(_make_postponed_finalizes)


class Stats(NamedTuple):
    """This PE's operations by route."""

    direct: int
    ring: int
    fabric: int
    messages: int


def stats() -> Stats:
    """The counts so far. Those of direct operations start at the first call."""
    return Stats(*_native.counts())


def _handle(module: Any) -> int:
    return int(getattr(module, "handle", module))


def module_init(mod: Any) -> None:
    """Lets the kernels of a CUmodule that the program has loaded make calls, until finalize."""
    _native.init_module(_handle(mod), False, True)


def module_finalize(mod: Any) -> None:
    _native.init_module(_handle(mod), False, False)


def library_init(lib: Any) -> None:
    """As module_init, for a CUlibrary."""
    _native.init_module(_handle(lib), True, True)


def library_finalize(lib: Any) -> None:
    _native.init_module(_handle(lib), True, False)


def find_device_bitcode_library() -> str:
    """The path of the kernels' calls as LLVM bitcode, which has NVSHMEM's names too."""
    return str(prefix() / "lib/libsymheap_device.bc")
