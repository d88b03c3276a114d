"""OpenSHMEM for Python: symmetric arrays on the host or a GPU, and one-sided calls on them.

The manual is python.md, in `prefix() / "share/doc/symheap/docs"`.
"""

from . import _native
from ._constants import ComparisonType, SignalOp
from ._errors import Error, InvalidArgument, Mismatch, OutOfMemory
from ._failure import global_exit
from ._memory import (
    array,
    array_get_buffer,
    buffer,
    empty,
    free_array,
    free_tensor,
    full,
    get_peer_array,
    get_peer_buffer,
    get_peer_tensor,
    tensor,
    zeros,
)
from ._native import (
    Array,
    Team,
    alltoall,
    atomic_add,
    atomic_and,
    atomic_compare_swap,
    atomic_fetch,
    atomic_fetch_add,
    atomic_fetch_and,
    atomic_fetch_inc,
    atomic_fetch_or,
    atomic_fetch_xor,
    atomic_inc,
    atomic_or,
    atomic_set,
    atomic_swap,
    atomic_xor,
    barrier,
    barrier_all,
    broadcast,
    fcollect,
    fence,
    free,
    get,
    get_nbi,
    is_initialized,
    my_pe,
    n_pes,
    put,
    put_nbi,
    put_signal,
    put_signal_nbi,
    quiet,
    reduce,
    reducescatter,
    signal_fetch,
    signal_op,
    signal_wait,
    sync,
    sync_all,
    team_destroy,
    team_my_pe,
    team_n_pes,
    team_translate_pe,
    test,
    wait_until,
    wait_until_any,
)
from ._setup import (
    Stats,
    UniqueID,
    finalize,
    find_device_bitcode_library,
    get_unique_id,
    init,
    library_finalize,
    library_init,
    module_finalize,
    module_init,
    prefix,
    stats,
)
from ._teams import TeamConfig, Teams, team_split_2d, team_split_strided

__version__ = _native.VERSION

# nvshmem4py's names for the same things.
NvshmemError = Error
NvshmemInvalid = InvalidArgument
tensor_get_buffer = array_get_buffer

__all__ = [
    "Array", "ComparisonType", "Error", "InvalidArgument", "Mismatch", "NvshmemError",
    "NvshmemInvalid", "OutOfMemory", "SignalOp", "Stats", "Team", "TeamConfig", "Teams",
    "UniqueID", "alltoall", "array", "array_get_buffer", "atomic_add", "atomic_and",
    "atomic_compare_swap", "atomic_fetch", "atomic_fetch_add", "atomic_fetch_and",
    "atomic_fetch_inc", "atomic_fetch_or", "atomic_fetch_xor", "atomic_inc", "atomic_or",
    "atomic_set", "atomic_swap", "atomic_xor", "barrier", "barrier_all", "broadcast", "buffer",
    "empty", "fcollect", "fence", "finalize", "find_device_bitcode_library", "free",
    "free_array", "free_tensor", "full", "get", "get_nbi", "get_peer_array", "get_peer_buffer",
    "get_peer_tensor", "get_unique_id", "global_exit", "init", "is_initialized",
    "library_finalize", "library_init", "module_finalize", "module_init", "my_pe", "n_pes",
    "prefix", "put", "put_nbi", "put_signal", "put_signal_nbi", "quiet", "reduce",
    "reducescatter", "signal_fetch", "signal_op", "signal_wait", "stats", "sync", "sync_all",
    "team_destroy", "team_my_pe", "team_n_pes", "team_split_2d", "team_split_strided",
    "team_translate_pe", "tensor", "tensor_get_buffer", "test", "wait_until", "wait_until_any",
    "zeros",
]  # fmt: skip
