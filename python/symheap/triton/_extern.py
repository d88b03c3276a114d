"""Checks a call's arguments as a kernel is compiled, and calls an entry point of the bitcode.

device/bitcode/calls.cpp has the entry points. `semantic` is what builds the kernel's code.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import functools
import hashlib
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar, cast

import triton
import triton.language as tl

if not hasattr(triton, "knobs"):
    raise ImportError(
        f"symheap.triton: Triton {triton.__version__} is too old; install 3.4 or later"
    )

# The bitcode's name among a kernel's `extern_libs`. Triton's cache is keyed by that name and by the
# bitcode, but not by builtins' code, so the name has a digest of ours.
_sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
LIBRARY = f"symheap_{hashlib.sha256(_sources).hexdigest()[:16]}"
IS_INTERPRETED: bool = triton.knobs.runtime.interpret

if IS_INTERPRETED:
    from . import _interpreter

Function = TypeVar("Function", bound=Callable[..., Any])


def builtin(function: Function) -> Function:
    """Lets a kernel call the function, which then gets `_semantic`."""
    marked = tl.core.builtin(function)
    if IS_INTERPRETED:
        # The interpreter supplies that argument only to Triton's own builtins.
        bound = functools.partial(marked, _semantic=_interpreter.semantic)
        marked = functools.update_wrapper(bound, marked)
    return cast(Function, marked)


def _scalar(semantic: Any, name: str, value: Any) -> Any:
    value = semantic.to_tensor(value)
    if value.type.is_block():
        raise TypeError(
            f"symheap.triton: {name} is a block of shape {value.type.shape}; a call acts once for "
            "its program, so pass a scalar"
        )
    return value


def integer(semantic: Any, name: str, value: Any, dtype: Any = tl.int32) -> Any:
    value = _scalar(semantic, name, value)
    if not value.dtype.is_int():
        raise TypeError(f"symheap.triton: {name} is a {value.dtype}; pass an integer")
    if IS_INTERPRETED and name == "pe":
        _interpreter.check_pe(value)
    return semantic.cast(value, dtype)


def choice(semantic: Any, name: str, value: Any, members: type[IntEnum]) -> Any:
    """An integer that, if it is a constant, must be one of the members."""
    known = getattr(value, "value", value)
    if isinstance(known, int) and known not in list(members):
        names = ", ".join(members.__members__)
        raise ValueError(f"symheap.triton: {name} is {known}; pass one of {names}")
    return integer(semantic, name, value)


def pointer(semantic: Any, name: str, value: Any) -> Any:
    value = _scalar(semantic, name, value)
    if not value.dtype.is_ptr():
        raise TypeError(f"symheap.triton: {name} is a {value.dtype}; pass a pointer")
    return semantic.cast(value, tl.int64)


def signal_word(semantic: Any, signal: Any) -> Any:
    address = pointer(semantic, "signal", signal)
    if signal.dtype.element_ty not in (tl.uint64, tl.int64):
        raise TypeError(
            f"symheap.triton: signal points to {signal.dtype.element_ty}; use uint64 or int64"
        )
    return address


def span(semantic: Any, dst: Any, src: Any, count: Any) -> tuple[Any, Any, Any]:
    """A transfer's two addresses, and its bytes."""
    addresses = pointer(semantic, "dst", dst), pointer(semantic, "src", src)
    to, of = dst.dtype.element_ty, src.dtype.element_ty
    if to != of:
        raise TypeError(
            f"symheap.triton: dst points to {to}, and src to {of}; a transfer converts nothing, so "
            "give both one type"
        )
    size = (to.primitive_bitwidth + 7) // 8
    return *addresses, semantic.mul(integer(semantic, "count", count, tl.int64), size, False)


def call(semantic: Any, symbol: str, *arguments: Any, result: Any = None) -> Any:
    if IS_INTERPRETED:
        return _interpreter.call(symbol, arguments, result)
    if LIBRARY not in dict(semantic.builder.options.extern_libs):
        raise RuntimeError(
            "symheap.triton: the kernel is not linked with symheap; put "
            "@symheap.triton.requires_symheap above its other decorators"
        )
    is_query = not symbol.endswith("_block")
    if not is_query:
        # Triton starts a loop's loads some iterations early, and so ahead of the wait that guards
        # them, unless the loop holds a barrier that it knows of.
        semantic.debug_barrier()
    # Triton wants a result. LLVM drops one that is not used.
    overloads = {tuple(each.dtype for each in arguments): (symbol, result or tl.int32)}
    return tl.core.extern_elementwise(
        "", "", list(arguments), overloads, is_pure=is_query, _semantic=semantic
    )
