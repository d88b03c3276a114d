"""symheap's calls for Triton kernels. docs/triton.md is the manual.

Every argument is a scalar, and counts are in elements. A call acts once for the program that makes
it, after the program's earlier stores and before its later loads.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

from typing import Any

import triton.language as tl

from .. import ComparisonType, SignalOp
from ._extern import IS_INTERPRETED, builtin, call, choice, integer, pointer, signal_word, span
from ._kernels import compile, requires_symheap

__all__ = [
    "CMP_EQ",
    "CMP_GE",
    "CMP_GT",
    "CMP_LE",
    "CMP_LT",
    "CMP_NE",
    "SIGNAL_ADD",
    "SIGNAL_SET",
    "barrier",
    "barrier_all",
    "compile",
    "fence",
    "get",
    "get_nbi",
    "my_pe",
    "n_pes",
    "ptr",
    "put",
    "put_nbi",
    "put_signal",
    "put_signal_nbi",
    "quiet",
    "requires_symheap",
    "signal_fetch",
    "signal_op",
    "signal_wait",
]

SIGNAL_SET = tl.constexpr(int(SignalOp.SIGNAL_SET))
SIGNAL_ADD = tl.constexpr(int(SignalOp.SIGNAL_ADD))
CMP_EQ = tl.constexpr(int(ComparisonType.CMP_EQ))
CMP_NE = tl.constexpr(int(ComparisonType.CMP_NE))
CMP_GT = tl.constexpr(int(ComparisonType.CMP_GT))
CMP_GE = tl.constexpr(int(ComparisonType.CMP_GE))
CMP_LT = tl.constexpr(int(ComparisonType.CMP_LT))
CMP_LE = tl.constexpr(int(ComparisonType.CMP_LE))


@builtin
def my_pe(_semantic: Any = None) -> Any:
    """This PE's number."""
    return call(_semantic, "symheap_my_pe", result=tl.int32)


@builtin
def n_pes(_semantic: Any = None) -> Any:
    """How many PEs the job has."""
    return call(_semantic, "symheap_n_pes", result=tl.int32)


@builtin
def ptr(address: Any, pe: Any, _semantic: Any = None) -> Any:
    """Where the kernel can load and store `pe`'s copy of `address`, or null if it cannot."""
    own = pointer(_semantic, "address", address)
    theirs = call(_semantic, "symheap_ptr", own, integer(_semantic, "pe", pe), result=tl.int64)
    # Copies lie whole pages apart. Shown that, Triton keeps the alignment, and its wide accesses.
    steps = _semantic.floordiv(_semantic.sub(theirs, own, False), 16)
    elements = 16 // ((address.dtype.element_ty.primitive_bitwidth + 7) // 8)
    moved = _semantic.add(address, _semantic.mul(steps, elements, False), False)
    null = _semantic.cast(theirs, address.dtype)
    null = null if IS_INTERPRETED else _semantic.multiple_of(null, [16])
    return _semantic.where(_semantic.equal(theirs, 0), null, moved)


@builtin
def put(dst: Any, src: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """Copies to `dst` on `pe`, and returns when `src` may be changed."""
    _transfer(_semantic, "put", dst, src, count, pe)


@builtin
def put_nbi(dst: Any, src: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """As `put`, but `src` must not change until after a quiet."""
    _transfer(_semantic, "put_nbi", dst, src, count, pe)


@builtin
def get(dst: Any, src: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """Copies from `src` on `pe`, and returns when `dst` holds the data."""
    _transfer(_semantic, "get", dst, src, count, pe)


@builtin
def get_nbi(dst: Any, src: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """As `get`, but `dst` holds the data only after a quiet."""
    _transfer(_semantic, "get_nbi", dst, src, count, pe)


@builtin
def put_signal(
    dst: Any, src: Any, count: Any, signal: Any, value: Any, op: Any, pe: Any, _semantic: Any = None
) -> None:
    """A `put`, and then a `signal_op` once the data is there."""
    _transfer(_semantic, "put_signal", dst, src, count, pe, *_update(_semantic, signal, value, op))


@builtin
def put_signal_nbi(
    dst: Any, src: Any, count: Any, signal: Any, value: Any, op: Any, pe: Any, _semantic: Any = None
) -> None:
    """As `put_signal`, but `src` must not change until after a quiet."""
    update = _update(_semantic, signal, value, op)
    _transfer(_semantic, "put_signal_nbi", dst, src, count, pe, *update)


@builtin
def signal_op(signal: Any, value: Any, op: Any, pe: Any, _semantic: Any = None) -> None:
    """Sets or adds to the signal on `pe`. To announce earlier puts, call `fence` first."""
    update = _update(_semantic, signal, value, op)
    call(_semantic, "symheap_signal_op_block", *update, integer(_semantic, "pe", pe))


@builtin
def signal_wait(signal: Any, value: Any, cmp: Any, _semantic: Any = None) -> Any:
    """Waits until this PE's `signal` compares with `value` as `cmp` says, and returns it."""
    if any(value is known for known in (CMP_EQ, CMP_NE, CMP_GT, CMP_GE, CMP_LT, CMP_LE)):
        raise TypeError("symheap.triton: value is a comparison; pass (signal, value, cmp)")
    word, value = signal_word(_semantic, signal), integer(_semantic, "value", value, tl.uint64)
    arguments = word, choice(_semantic, "cmp", cmp, ComparisonType), value
    return call(_semantic, "symheap_signal_wait_until_block", *arguments, result=tl.uint64)


@builtin
def signal_fetch(signal: Any, _semantic: Any = None) -> Any:
    """The value of this PE's `signal`."""
    word = signal_word(_semantic, signal)
    return call(_semantic, "symheap_signal_fetch_block", word, result=tl.uint64)


@builtin
def fence(_semantic: Any = None) -> None:
    """At each PE, what kernels issued before the call arrives before what follows it."""
    call(_semantic, "symheap_fence_block")


@builtin
def quiet(_semantic: Any = None) -> None:
    """Returns when all that kernels issued before the call is complete."""
    call(_semantic, "symheap_quiet_block")


@builtin
def barrier(team: Any, _semantic: Any = None) -> None:
    """A quiet, and then a wait for one program on each member. `team` is a team's `handle`."""
    call(_semantic, "symheap_barrier_block", integer(_semantic, "team", team, tl.uint64))


@builtin
def barrier_all(_semantic: Any = None) -> None:
    """A `barrier` of all PEs."""
    call(_semantic, "symheap_barrier_all_block")


def _update(semantic: Any, signal: Any, value: Any, op: Any) -> tuple[Any, Any, Any]:
    value = integer(semantic, "value", value, tl.uint64)
    return signal_word(semantic, signal), value, choice(semantic, "op", op, SignalOp)


def _transfer(
    semantic: Any, name: str, dst: Any, src: Any, count: Any, pe: Any, *update: Any
) -> None:
    arguments = *span(semantic, dst, src, count), *update, integer(semantic, "pe", pe)
    call(semantic, f"symheap_{name}_block", *arguments)
