"""triton_calls.py DEVICE: runs the samples on `cuda` or, under TRITON_INTERPRET=1, on `cpu`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sample_kernels as kernels
import symheap
import symheap.triton as st
import triton
import triton.language as tl  # noqa: F401 (the interpreter looks for it)
from symheap.triton._kernels import TUNING_RUNS

DEVICE = sys.argv[1]
# A row is too long to be copied into the ring, so each transfer is one operation by either route.
N = 4096


def zeros(count: int, dtype: str = "int32") -> symheap.Array:
    return symheap.zeros(count, dtype, DEVICE)


def neighbour(step: int) -> int:
    return (symheap.my_pe() + step) % symheap.n_pes()


def is_near(pe: int) -> bool:
    per_node = int(os.environ["TEST_PES_PER_NODE"])
    return pe // per_node == symheap.my_pe() // per_node


def settle() -> None:
    if DEVICE == "cuda":
        triton.runtime.driver.active.get_device_interface().synchronize()
    symheap.barrier_all()


@contextmanager
def operations(count: int) -> Iterator[None]:
    """Proves that kernels made so many, by the route to the right neighbour, and waits for them."""
    before = symheap.stats()
    yield
    settle()
    direct, ring, fabric, _ = np.subtract(symheap.stats(), before)
    if is_near(neighbour(1)):
        # A barrier uses the rings too, if any PE is far.
        assert direct == count and not (ring and is_near(0) and is_near(symheap.n_pes() - 1))
    else:
        assert direct == 0 and ring >= count and fabric >= count, (direct, ring, fabric)


def each_program_signals_once() -> None:
    programs = 3
    inbox, outbox, seen = (zeros(programs * N) for _ in range(3))
    signals = zeros(programs, "uint64")
    # Triton compiles a kernel of its own for an argument of 1.
    for step in (1, 2):
        with operations(2 * programs):
            kernels.shift[(programs,)](inbox, outbox, seen, signals, step, N)
        sent = 100000 * neighbour(-1) + np.arange(programs * N).reshape(programs, N) + step
        assert seen.tolist() == sent[:, ::-1].ravel().tolist()
        assert signals.tolist() == [step] * programs
        symheap.barrier_all()


def every_call_acts() -> None:
    inbox, outbox, seen, signals = zeros(5 * N), zeros(5 * N), zeros(5 * N), zeros(6, "int64")
    team = symheap.team_split_strided(symheap.Teams.TEAM_WORLD, 0, 1, symheap.n_pes())
    assert team
    with operations(8):
        kernels.every_call[(1,)](inbox, outbox, seen, signals, team.handle, N)
    senders = np.repeat([neighbour(-1)] * 3 + [neighbour(1)] * 2, N)
    assert seen.tolist() == (100000 * senders + np.arange(5 * N)).tolist()
    assert signals.tolist() == [1 << 40, 7, 1 << 40, 7, is_near(neighbour(-1)), 1], signals.tolist()


def pes_tune_in_step() -> None:
    signal = zeros(1, "uint64")
    launches = 2 * (1 + TUNING_RUNS) + 1
    with operations(launches):
        kernels.tuned[(1,)](signal)
    assert signal.tolist() == [launches]


@st.requires_symheap
@triton.jit
def signal_to(signal, pe):
    st.signal_op(signal, 1, st.SIGNAL_SET, pe)


def the_interpreter_raises_for_a_bad_pe() -> None:
    try:
        signal_to[(1,)](zeros(1, "uint64"), symheap.n_pes())
    except triton.runtime.errors.InterpreterError as error:
        assert "is out of range" in str(error), error
    else:
        raise AssertionError("nothing was raised")


def pytorchs_functions_act() -> None:
    from pytorch_kernel import shift_and_sum

    inbox, outbox, total, signal = zeros(N), zeros(N), zeros(N), zeros(1, "uint64")
    shift_and_sum[(1,)](inbox, outbox, total, signal, N, N)
    settle()
    pes = symheap.n_pes()
    assert (inbox.tolist(), signal.tolist()) == ([neighbour(-1) + at for at in range(N)], [N])
    assert total.tolist() == [sum(range(pes)) + pes * at for at in range(N)]


def kernels_outlive_a_finalize() -> None:
    symheap.finalize()
    symheap.init(DEVICE)
    each_program_signals_once()


symheap.init(DEVICE)
is_first = symheap.my_pe() == 0
for case in (
    each_program_signals_once,
    every_call_acts,
    pes_tune_in_step,
    pytorchs_functions_act if DEVICE == "cuda" else the_interpreter_raises_for_a_bad_pe,
    kernels_outlive_a_finalize,
):
    if is_first:
        print("running", case.__name__, flush=True)
    case()
symheap.finalize()
if is_first:
    print("passed")
