"""Under TRITON_INTERPRET=1 a kernel runs on the CPU, and calls the entry points' build for that."""

# mypy: disable-error-code="import-not-found, import-untyped"

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import KernelInterface, interpreter

from .. import InvalidArgument, is_initialized, my_pe, n_pes, prefix
from .._failure import ended_by_ctrl_c

semantic = interpreter.interpreter_semantic
_library = ctypes.CDLL(str(prefix() / "lib/libsymheap_device.so"))
_TYPES = {tl.int32: ctypes.c_int32, tl.int64: ctypes.c_int64, tl.uint64: ctypes.c_uint64}
Interpreted = interpreter.InterpretedFunction


def check_pe(pe: Any) -> None:
    """Raises what, in the entry point, would end the job with no traceback."""
    number = pe.handle.data.item()
    if number not in range(n_pes()):
        raise InvalidArgument(
            f"PE {my_pe()}: symheap.triton: PE {number} is out of range; "
            f"use a PE from 0 to {n_pes() - 1}"
        )


def call(symbol: str, arguments: Sequence[Any], result: Any) -> Any:
    if not is_initialized():
        raise InvalidArgument("symheap.triton: this process is not a PE; call symheap.init() first")
    function = _library[symbol]
    function.restype = _TYPES.get(result)
    with ended_by_ctrl_c():
        value = function(*(_TYPES[each.dtype](each.handle.data.item()) for each in arguments))
    if result is None:
        return None
    return tl.tensor(interpreter.TensorHandle(np.array([value], result.name), result), result)


class _LaunchedByRun(Interpreted):  # type: ignore[misc, valid-type]
    # Before Triton 3.6 a launch did not go through `run`.
    __getitem__ = KernelInterface.__getitem__


def run_in_place(kernel: Any) -> None:
    """Passes host arrays as bare pointers.

    The interpreter would copy each array back afterwards, over what other PEs have put there.
    """
    run, kernel.__class__ = kernel.run, _LaunchedByRun

    def bare(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(bare, value))
        is_on_host = hasattr(value, "data_ptr") and str(value.device) == "cpu"
        return interpreter._implicit_cvt(value) if is_on_host else value

    kernel.run = lambda *args, **kwargs: run(
        *map(bare, args), **{name: bare(value) for name, value in kwargs.items()}
    )
