"""Ctrl-C ends a PE whose interpreted kernel is waiting."""

import signal
import threading

import symheap
import symheap.triton as st
import triton
import triton.language as tl


@st.requires_symheap
@triton.jit
def wait_for_ever(signals):
    tl.store(signals, 1)
    st.signal_wait(signals + 1, 1, st.CMP_EQ)


def interrupt():
    symheap.signal_wait(signals[:1], 1, symheap.ComparisonType.CMP_EQ)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()


signal.signal(signal.SIGINT, signal.default_int_handler)
symheap.init()
signals = symheap.zeros(2, "uint64")
threading.Thread(target=interrupt).start()
wait_for_ever[(1,)](signals)
