"""A kernel that reaches the bitcode through PyTorch's functions, which only a GPU can run."""

import symheap.triton as st
import triton
import triton.language as tl
from torch.distributed._symmetric_memory import _nvshmem_triton as nvshmem


@st.requires_symheap
@triton.jit
def shift_and_sum(inbox, outbox, total, signal, n, N: tl.constexpr):
    tl.store(outbox + tl.arange(0, N), nvshmem.my_pe() + tl.arange(0, N))
    right = (nvshmem.my_pe() + 1) % nvshmem.n_pes()
    add, equals = 5, 0
    nvshmem.putmem_signal_block(inbox, outbox, 4 * n, signal, n.to(tl.int64), add, right)
    nvshmem.signal_wait_until(signal, equals, n.to(tl.int64))
    nvshmem.barrier_all()
    nvshmem.reduce(0, total, inbox, n, "sum")
