"""The kernels that triton_calls.py runs and triton_compiled.py compiles."""

import symheap.triton as st
import triton
import triton.language as tl


@st.requires_symheap
@triton.jit
def shift(inbox, outbox, seen, signals, step, N: tl.constexpr):
    """Each program sends a row that it has just stored, and loads the row that it gets."""
    row = tl.program_id(0) * N
    own = row + tl.arange(0, N)
    signal = signals + tl.program_id(0)
    tl.store(outbox + own, 100000 * st.my_pe() + own + step)
    right = (st.my_pe() + 1) % st.n_pes()
    st.put_signal(inbox + row, outbox + row, N, signal, 1, st.SIGNAL_ADD, right)
    st.signal_wait(signal, step, st.CMP_GE)
    # In reverse, so that no thread loads what it would have copied.
    tl.store(seen + own, tl.load(inbox + row + N - 1 - tl.arange(0, N)))


@triton.jit
def keep(seen, row, array, N: tl.constexpr):
    tl.store(seen + row * N + tl.arange(0, N), tl.load(array + tl.arange(0, N)))


@st.requires_symheap
@triton.jit
def every_call(inbox, outbox, seen, signals, team, N: tl.constexpr):
    """Fills five rows of `seen`: the first three come from the left, and two from the right."""
    right = (st.my_pe() + 1) % st.n_pes()
    for row in tl.static_range(5):
        tl.store(
            outbox + row * N + tl.arange(0, N), 100000 * st.my_pe() + row * N + tl.arange(0, N)
        )

    st.put(inbox, outbox, N, right)
    st.put_nbi(inbox + N, outbox + N, N, right)
    st.fence()
    st.signal_op(signals, 1 << 40, st.SIGNAL_ADD, right)
    tl.store(signals + 2, st.signal_wait(signals, 0, st.CMP_NE))
    keep(seen, 0, inbox, N)
    keep(seen, 1, inbox + N, N)

    st.put_signal_nbi(inbox + 2 * N, outbox + 2 * N, N, signals + 1, 7, st.SIGNAL_SET, right)
    st.barrier_all()
    tl.store(signals + 3, st.signal_fetch(signals + 1))
    keep(seen, 2, inbox + 2 * N, N)

    st.get(inbox + 3 * N, outbox + 3 * N, N, right)
    keep(seen, 3, inbox + 3 * N, N)
    st.get_nbi(inbox + 4 * N, outbox + 4 * N, N, right)
    st.quiet()
    keep(seen, 4, inbox + 4 * N, N)

    theirs = st.ptr(signals + 4, right)
    tl.store(theirs, 1, mask=theirs.to(tl.int64) != 0)
    st.put_signal(inbox, outbox, 0, signals + 5, 1, st.SIGNAL_ADD, right)
    st.barrier(team)


@st.requires_symheap
@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 8)], key=[])
@triton.jit
def tuned(signal):
    """It would hang if the PEs launched it unequally often."""
    st.signal_op(signal, 1, st.SIGNAL_ADD, (st.my_pe() + 1) % st.n_pes())
    st.barrier_all()
