"""The symmetric-memory back end, as its users call it. Every rank runs this.

cases.py cpu|cuda gloo|symheap
"""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import symheap
import symheap.torch
import torch
import torch.distributed as dist
from torch.distributed import _symmetric_memory

# Its annotations know only PyTorch's own back ends.
symm_mem: Any = _symmetric_memory
device_type, backend = sys.argv[1:]
if device_type == "cuda":
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
device = torch.device(device_type)
symm_mem.set_backend("SYMHEAP")
dist.init_process_group(backend)
world: Any = dist.group.WORLD
me, size = dist.get_rank(), dist.get_world_size()
left, right = (me - 1) % size, (me + 1) % size
per_node = int(os.environ.get("SYMHEAP_PES_PER_NODE", size))
near = [rank for rank in range(size) if rank // per_node == me // per_node]
far = [rank for rank in range(size) if rank not in near]
stream = torch.cuda.current_stream() if device_type == "cuda" else None
CASES: list[Callable[[], None]] = []
case = CASES.append


def shared(count: int, value: int, group: Any = world) -> tuple[torch.Tensor, Any]:
    """Returns a tensor and its handle, once every rank has filled its own."""
    tensor = symm_mem.empty(count, dtype=torch.int64, device=device).fill_(value)
    finish()
    return tensor, symm_mem.rendezvous(tensor, group)


def finish() -> None:
    if stream:
        stream.synchronize()


def pad_of(handle: Any) -> torch.Tensor:
    pad: torch.Tensor = handle.get_signal_pad(handle.rank, dtype=torch.int32)
    return pad


def holds(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor == value).all())


@contextlib.contextmanager
def raises(text: str, kind: type[BaseException] = RuntimeError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"nothing raised {text!r}")


@case
def a_handle_describes_its_tensor() -> None:
    tensor, handle = shared(5, me)
    assert symm_mem.get_backend(device) == "SYMHEAP"
    assert (handle.rank, handle.world_size, handle.buffer_size) == (me, size, 40)
    assert handle.buffer_ptrs[me] == tensor.data_ptr() and handle.multicast_ptr == 0
    assert symm_mem.rendezvous(tensor[2:], world.group_name) is handle
    for pointers, table in (
        (handle.buffer_ptrs, handle.buffer_ptrs_dev),
        (handle.signal_pad_ptrs, handle.signal_pad_ptrs_dev),
    ):
        assert [rank for rank in range(size) if pointers[rank]] == near
        if device_type == "cpu":
            assert list((ctypes.c_uint64 * size).from_address(table)) == pointers
    if hasattr(symm_mem, "is_symm_mem_tensor"):
        assert symm_mem.is_symm_mem_tensor(tensor)
        assert not symm_mem.is_symm_mem_tensor(tensor.clone())


@case
def tensors_may_have_any_type_or_no_elements() -> None:
    for shape, dtype in (((0,), torch.float32), ((), torch.bfloat16), ((3, 7), torch.bool)):
        tensor = symm_mem.empty(shape, dtype=dtype, device=device)
        handle = symm_mem.rendezvous(tensor, world)
        assert handle.buffer_size == tensor.nbytes
        assert handle.get_buffer(me, shape, dtype).shape == shape
        handle.barrier()


@case
def neighbours_share_their_buffers_and_pads() -> None:
    tensor, handle = shared(size + 1, 100 + me)
    for rank in near:
        assert holds(handle.get_buffer(rank, (1,), torch.int64, storage_offset=size), 100 + rank)
        handle.get_remote_tensor(peer=rank, sizes=(size,), dtype=torch.int64)[me] = me
        handle.get_signal_pad(rank, (size,), torch.int32)[me] = 1 + me
    handle.barrier()
    assert tensor[near].tolist() == near
    assert pad_of(handle)[near].tolist() == [1 + rank for rank in near]
    assert pad_of(handle).count_nonzero() == len(near)
    for rank in far:
        for view in (handle.get_buffer, handle.get_remote_tensor, handle.get_signal_pad):
            with raises(f"rank {rank} is on another node"):
                view(rank, (1,), torch.int64)


@case
def a_barrier_completes_puts_and_waits_for_all() -> None:
    tensor, handle = shared(size, -1)
    steps = torch.arange(100, device=device)
    for step in range(100):
        if step == me:
            time.sleep(0.02)  # Each rank is late once.
        for rank in range(size):
            symheap.put_nbi(tensor[me : me + 1], steps[step : step + 1], rank, stream=stream)
        handle.barrier(channel=step % 2)
        assert holds(tensor, step)
        handle.barrier()


@case
def a_signal_follows_its_data() -> None:
    tensor, handle = shared(50_000, -1)
    before = symheap.stats()
    for step in range(50):
        source = torch.full_like(tensor, step * size + me)
        symheap.put_nbi(tensor, source, right, stream=stream)
        handle.put_signal(right)
        handle.wait_signal(left)
        assert holds(tensor, step * size + left)
        handle.put_signal(left, channel=1)
        handle.wait_signal(right, channel=1)
    handle.barrier()
    assert holds(pad_of(handle), 0)
    assert (symheap.stats().fabric > before.fabric) == bool(far)


@case
def a_signal_lies_in_the_pad_until_it_is_taken() -> None:
    _, handle = shared(1, 0)
    handle.put_signal(right, channel=3)
    handle.barrier()
    assert pad_of(handle).nonzero().flatten().tolist() == [3 * size + left]
    with raises("timed out after 20 ms on channel 3, since that rank has not taken"):
        handle.put_signal(right, channel=3, timeout_ms=20)
    with raises(f"wait_signal(src_rank={left}): timed out after 20 ms on channel 2"):
        handle.wait_signal(left, channel=2, timeout_ms=20)
    handle.barrier()
    handle.wait_signal(left, channel=3, timeout_ms=60_000)
    assert holds(pad_of(handle), 0)
    handle.barrier()


@case
def a_barrier_that_timed_out_can_be_called_again() -> None:
    tensor, handle = shared(1, 0)
    if me == 0:
        for _ in range(2):
            with raises("barrier: timed out after 20 ms"):
                handle.barrier(timeout_ms=20)
    handle.barrier(channel=1)
    handle.barrier(timeout_ms=60_000)
    # Had rank 0 signalled more than once, rank 1 would now get through without it.
    if me != 0:
        with raises("barrier: timed out"):
            handle.barrier(timeout_ms=50)
    handle.barrier(channel=1)
    handle.barrier()
    assert holds(tensor, 0)


@case
def groups_share_a_tensor() -> None:
    tensor, everyone = shared(1, me)
    for ranks in (list(range(0, size, 2)), list(range(1, size)), [0, size - 1]):
        group = dist.new_group(ranks)
        if me in ranks:
            handle = symm_mem.rendezvous(tensor, group)
            rank, count = ranks.index(me), len(ranks)
            assert (handle.rank, handle.world_size) == (rank, count)
            for peer, pe in enumerate(ranks):
                assert pe in far or holds(handle.get_buffer(peer, (1,), torch.int64), pe)
            for _ in range(20):
                handle.put_signal((rank + 1) % count)
                handle.wait_signal((rank - 1) % count)
                handle.barrier()
        everyone.barrier()


@case
def groups_take_only_their_own_signals() -> None:
    """Rank 0 is in two groups, whose other member has the rank 1 in each."""
    if size < 3:
        return
    tensor = symm_mem.empty(1, device=device)
    groups = {other: dist.new_group([0, other]) for other in (1, 2)}
    handles = {pe: symm_mem.rendezvous(tensor, groups[pe]) for pe in groups if me in (0, pe)}
    everyone = symm_mem.rendezvous(tensor, world)
    for sender, silent in (1, 2), (2, 1):
        if me == sender:
            handles[me].put_signal(0)
        everyone.barrier()
        if me == 0:
            with raises("timed out"):
                handles[silent].wait_signal(1, timeout_ms=20)
            handles[sender].wait_signal(1)
        everyone.barrier()


@case
def nvshmems_operators_work() -> None:
    tensor, handle = shared(4, me)
    operators, pad = torch.ops.symm_mem, handle.get_signal_pad(me)
    if me == 0:
        operators.nvshmem_get(tensor[:1], size - 1)
        operators.nvshmem_put(tensor[1:2].fill_(7), size - 1)
        assert tensor[0] == size - 1
    handle.barrier()
    assert me < size - 1 or tensor[:2].tolist() == [me, 7]
    if hasattr(operators, "nvshmem_put_with_signal"):
        if me == 0:
            operators.nvshmem_put_with_signal(tensor[2:3].fill_(8), pad, 5, size - 1)
        if me == size - 1:
            operators.nvshmem_wait_for_signal(pad, 5, 0)
            assert tensor.tolist() == [me, 7, 8, me]
    with raises("this back end lacks that operator"):
        operators.nvshmem_all_to_all(tensor, tensor, world.group_name)
    handle.barrier()


@case
def mistakes_are_exceptions() -> None:
    first, handle = shared(4, 0)
    for rank in (-1, size):
        for call in (handle.put_signal, handle.wait_signal, handle.get_signal_pad):
            with raises(f"rank {rank} is out of range"):
                call(rank)
    for channel in (-1, 9216 // 4 // size):
        with raises(f"channel {channel} is out of range"):
            handle.barrier(channel)
    with raises("exceeds the allocated size"):
        handle.get_buffer(me, (5,), torch.int64)
    with raises("storage_offset is negative"):
        handle.get_buffer(me, (2,), torch.int64, -1)
    with raises("allocate it with symm_mem.empty"):
        symm_mem.rendezvous(first.clone(), world)
    with raises("", MemoryError):
        symm_mem.empty(1 << 50, device=device)
    tensors = [symm_mem.empty(4, device=device) for _ in range(2)]
    with raises("must pass its tensor from the same call of symm_mem.empty"):
        symm_mem.rendezvous(tensors[me == 0], world)
    symm_mem.rendezvous(tensors[0], world).barrier()


@case
def a_pad_has_the_size_that_was_set() -> None:
    if not hasattr(symm_mem, "set_signal_pad_size"):
        return
    usual, (_, old) = symm_mem.get_signal_pad_size(), shared(1, 0)
    symm_mem.set_signal_pad_size(4 * usual)
    _, handle = shared(1, 0)
    assert pad_of(handle).nbytes == 4 * usual and holds(pad_of(handle), 0)
    handle.barrier(channel=usual // size - 1)
    with raises("call set_signal_pad_size before the first allocation"):
        pad_of(old)
    symm_mem.set_signal_pad_size(usual)


@case
def ranks_drop_tensors_at_different_times() -> None:
    gc.disable()
    addresses = set()
    for step in range(200):
        cycle: list[Any] = [*shared(1 << 16, step * size + me)]
        cycle.append(cycle)
        tensor, handle = cycle[:2]
        addresses.add(tensor.data_ptr())
        fetched = torch.empty(1, dtype=torch.int64, device=device)
        symheap.get(fetched, tensor[-1:], right, stream=stream)
        assert fetched == step * size + right
        assert holds(pad_of(handle), 0)
        pad_of(handle).fill_(-1)
        if step % (3 + me) == 0:
            gc.collect(0 if step % 20 else 1)
    gc.enable()
    assert len(addresses) < 50, len(addresses)


@case
def a_view_keeps_its_memory() -> None:
    tensor, handle = shared(1 << 18, 1 + me)
    address, peer = tensor.data_ptr(), near[-1]
    view = handle.get_buffer(peer, (1 << 18,), torch.int64)[::2] if me == 0 else None
    del tensor, handle
    gc.collect()
    others = [shared(1 << 18, -1) for _ in range(3)]
    assert address not in [tensor.data_ptr() for tensor, _ in others]
    assert view is None or holds(view, 1 + peer)


@case
def threads_wait_on_their_own_channels() -> None:
    _, handle = shared(1, 0)
    if device_type == "cuda":
        return
    # Were the GIL held in a wait, no rank could send what the waits need.
    waits = [
        threading.Thread(target=handle.wait_signal, args=(left, channel, timeout_ms))
        for channel, timeout_ms in enumerate((0, 60_000))
    ]
    for wait in waits:
        wait.start()
    for channel, wait in enumerate(waits):
        assert wait.is_alive()
        handle.barrier(channel=2)
        handle.put_signal(right, channel)
        wait.join()
    assert holds(pad_of(handle), 0)


@case
def ctrl_c_ends_a_wait() -> None:
    _, handle = shared(1, 0)
    # On CUDA, only a wait with a timeout holds up the host.
    for timeout_ms in (60_000, 0)[: 1 if stream else 2]:
        with raises("", KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            handle.wait_signal(left, timeout_ms=timeout_ms)
    handle.barrier()


@case
def a_forked_child_drops_its_tensors() -> None:
    tensor, handle = shared(1, me)
    if device_type == "cuda":
        return
    if (child := os.fork()) == 0:
        is_right = tensor.item() == me
        del tensor, handle
        gc.collect()
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    handle.barrier()
    assert holds(tensor, me)


@case
def tensors_outlive_the_process_group() -> None:
    tensor, handle = shared(1, me)
    dist.destroy_process_group()
    handle.barrier()
    assert holds(tensor, me)
    # The new groups have the same name, and other members. Gloo's store would keep stale keys.
    for ranks in ([0], list(range(size))) if backend == "symheap" else ():
        dist.init_process_group(backend)
        group = dist.new_group(ranks)
        assert me not in ranks or symm_mem.rendezvous(tensor, group).world_size == len(ranks)
        dist.destroy_process_group()
    globals()["kept_until_exit"] = tensor, handle, pad_of(handle)


for run in CASES:
    run()
    finish()
    if me == 0:
        print(run.__name__)
if me == 0:
    print(f"{len(CASES)} cases passed")
