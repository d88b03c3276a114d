"""PyTorch's tensors as symmetric arrays and as operands, and a DataLoader's workers."""

import gc

import symheap
import torch
from harness import DEVICE, WORLD, check, is_near, left, me, npes, raises, right, run


def settle():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    symheap.barrier_all()


def test_tensors_of_any_layout_move():
    stream = torch.cuda.current_stream() if DEVICE == "cuda" else None
    for dtype in torch.float16, torch.bfloat16, torch.int64, torch.complex64:
        dest = symheap.tensor((2, 3), dtype, device=DEVICE).zero_()
        assert (dest.dtype, dest.device.type) == (dtype, DEVICE)
        source = (torch.arange(6, device=DEVICE) + me).to(dtype).reshape(3, 2)
        settle()
        symheap.put(dest, source.T, right, stream=stream)
        symheap.quiet(stream)
        settle()
        assert torch.equal(dest, source.T - me + left)
    with raises((BufferError, ValueError), "conj"):
        symheap.put(dest, source.T.conj(), right)
    with raises((BufferError, ValueError), "neg"):
        symheap.put(dest.imag, source.T.conj().imag, right)
    symheap.free_tensor(symheap.get_peer_tensor(symheap.tensor(0, device=DEVICE), me))


def test_a_non_blocking_get_keeps_the_storage():
    source, dest = symheap.full(1 << 22, 3.0, device=DEVICE), torch.empty(1 << 22, device=DEVICE)
    storage = torch.multiprocessing.reductions.StorageWeakRef(dest.untyped_storage())
    symheap.get_nbi(dest, source, right)
    dest.data = dest.new_empty(0)
    assert not storage.expired()
    symheap.quiet()
    assert storage.expired()


def test_a_reduction_of_plain_tensors():
    total = torch.full((3,), me + 0.5, dtype=torch.bfloat16, device=DEVICE)
    settle()
    symheap.reduce(WORLD, total, total, "sum")
    check(total, [npes * npes / 2] * 3)


def test_a_neighbours_tensor_outlasts_its_free():
    tensor = symheap.tensor(1 << 16, device=DEVICE).fill_(me)
    settle()
    pe = right if is_near(right) else me
    theirs, address = symheap.get_peer_tensor(tensor[4:], pe), tensor.data_ptr()
    symheap.free_tensor(tensor)
    later = symheap.zeros(1 << 16, device=DEVICE)
    assert tensor.numel() == 0 and later.data_ptr() != address and (theirs == pe).all()
    del theirs
    gc.collect()
    assert symheap.zeros(1 << 16, device=DEVICE).data_ptr() == address


def test_a_data_loaders_workers_read_symmetric_memory():
    samples = symheap.tensor(8, torch.int64, device="cpu").copy_(torch.arange(8) + me)
    dataset = torch.utils.data.TensorDataset(samples)
    for (batch,) in torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=2):
        symheap.reduce(WORLD, batch, batch, "max")
    check(batch, torch.arange(4, 8) + npes - 1)


run(globals())
