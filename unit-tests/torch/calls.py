"""Every call of the process group, against what one process computes. Usage: calls.py [DEVICE]"""

import functools
import itertools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import symheap
import symheap.torch
import torch
import torch.distributed
from torch import Tensor
from torch.distributed import _functional_collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DataLoader

# Most of its functions return a Work or None, as an argument decides.
dist: Any = torch.distributed
functional: Any = _functional_collectives
Op = dist.ReduceOp

warnings.simplefilter("ignore", FutureWarning)
device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
dist.init_process_group("symheap")
me: int = dist.get_rank()
n: int = dist.get_world_size()
left, right = (me - 1) % n, (me + 1) % n
# In elements: none, few, one more than rides in a ballot, and several blocks.
SIZES = [0, 3, 1025, 2_500_001]
cases: list[Callable[[], None]] = []


def case(function: Callable[[], None]) -> None:
    cases.append(function)


def values(seed: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Small integers, whose sums and products are exact in every type."""
    numbers = torch.randint(0, 4, shape, generator=torch.Generator().manual_seed(seed))
    return numbers.to(device, dtype)


def blank(*shape: int) -> Tensor:
    return torch.full(shape, -1.0, device=device)


def total(*shape: int) -> Tensor:
    return functools.reduce(torch.add, (values(rank, *shape) for rank in range(n)))


def same(got: Any, wanted: Any) -> None:
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def refused(text: str, call: Callable[[], object]) -> None:
    try:
        call()
    except (symheap.Error, TypeError) as error:
        assert text in str(error) and f"PE {me}" in str(error), error
    else:
        raise AssertionError(f"no error says: {text}")


@case
def takes_the_layouts_route() -> None:
    before = symheap.stats().messages
    dist.all_reduce(values(me, 1 << 18))
    is_one_node = int(os.environ["TEST_PES_PER_NODE"]) >= n
    assert (symheap.stats().messages == before) == is_one_node
    assert dist.get_backend() == dist.group.WORLD.name() == "symheap"


@case
def reduces_every_type_with_every_operation() -> None:
    integers = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool]
    reals = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    operations: list[tuple[Any, Any, list[torch.dtype]]] = [
        (Op.SUM, torch.add, [*integers, *reals, torch.complex64, torch.complex128]),
        (Op.PRODUCT, torch.mul, integers + reals),
        (Op.MIN, torch.minimum, integers + reals),
        (Op.MAX, torch.maximum, integers + reals),
        (Op.BAND, torch.bitwise_and, integers),
        (Op.BOR, torch.bitwise_or, integers),
        (Op.BXOR, torch.bitwise_xor, integers),
    ]
    for (op, combine, dtypes), size in itertools.product(operations, [5, 5001]):
        for dtype in dtypes:
            tensor = values(me, size, dtype=dtype)
            dist.all_reduce(tensor, op)
            each = (values(rank, size, dtype=dtype) for rank in range(n))
            same(tensor, functools.reduce(combine, each))
    for dtype in [torch.int32, *reals]:
        tensor = values(me, 100, dtype=dtype)
        dist.all_reduce(tensor, Op.AVG)
        torch.testing.assert_close(tensor, (total(100) / n).to(dtype), rtol=0.01, atol=0)
    halved = dist._make_nccl_premul_sum(0.5)
    large = torch.full([2], 60000, dtype=torch.float16, device=device)
    dist.all_reduce(large, Op.AVG)
    assert large.isfinite().all()
    tiny = torch.tensor([6e-8, 1e-7, 1e-6], dtype=torch.float16, device=device)
    dist.all_reduce(tensor := tiny.clone(), Op.AVG)
    same(tensor, tiny)
    dist.reduce_scatter_tensor(tensor.zero_(), tiny.repeat(n), Op.AVG)
    same(tensor, tiny)
    dist.reduce_scatter_tensor(tensor := blank(9), mine := blank(9 * n), halved)
    same([tensor, mine], [blank(9) * n / 2, blank(9 * n)])
    dist.all_reduce(tensor := values(me, 9), halved)
    same(tensor, total(9) / 2)


@case
def gives_every_rank_the_same_bits() -> None:
    for size in 100, 100_000:
        tensor = torch.randn(size, generator=torch.Generator().manual_seed(me)).to(device)
        dist.all_reduce(tensor)
        dist.all_gather(copies := [blank(size) for _ in range(n)], tensor)
        same(copies, [tensor] * n)


@case
def moves_every_size() -> None:
    for size, root in zip(SIZES, itertools.cycle(reversed(range(n)))):
        mine, all = values(me, size), [values(rank, size) for rank in range(n)]
        dist.all_reduce(tensor := mine.clone())
        same(tensor, total(size))
        dist.reduce(tensor := mine.clone(), root)
        same(tensor, total(size) if me == root else mine)
        dist.broadcast(tensor := mine.clone(), root)
        same(tensor, all[root])
        dist.all_gather_into_tensor(tensor := blank(n * size), mine)
        same(tensor, torch.cat(all))
        dist.reduce_scatter_tensor(tensor := blank(size), torch.cat(all) * (me + 1))
        same(tensor, mine * sum(range(n + 1)))
        dist.reduce_scatter(tensor := blank(size), [part * (me + 1) for part in all], Op.MAX)
        same(tensor, mine * n)
        dist.scatter(tensor := blank(size), all if me == root else None, root)
        same(tensor, mine)
        parts = [blank(size) for _ in range(n)]
        dist.gather(mine, parts if me == root else None, root)
        same(parts, all if me == root else [blank(size)] * n)


@case
def takes_uneven_and_empty_parts() -> None:
    def part(sender: int, receiver: int) -> Tensor:
        return values(n * sender + receiver, [0, 1, 70_000][(sender + 2 * receiver) % 3], 2)

    sent, wanted = [part(me, rank) for rank in range(n)], [part(rank, me) for rank in range(n)]
    dist.all_to_all(parts := [torch.empty_like(part) for part in wanted], sent)
    same(parts, wanted)
    rows = [[len(part) for part in side] for side in (wanted, sent)]
    dist.all_to_all_single(tensor := blank(sum(rows[0]), 2), torch.cat(sent), *rows)
    same(tensor, torch.cat(wanted))
    dist.all_to_all_single(blank(0, 2), blank(0, 2))
    dist.all_gather(parts := [blank(rank) for rank in range(n)], values(me, me))
    same(parts, [values(rank, rank) for rank in range(n)])
    dist.reduce_scatter(tensor := blank(me), [values(rank, rank) for rank in range(n)])
    same(tensor, n * values(me, me))


@case
def works_in_place() -> None:
    size = 100_000
    tensor = values(me, n, size)
    dist.all_to_all_single(tensor, tensor)
    same(tensor, torch.stack([values(rank, n, size)[me] for rank in range(n)]))
    for places in range(n), [0] * n:
        place = places[me]
        tensor = values(me, n, size)
        dist.reduce_scatter_tensor(tensor[place], tensor.view(-1), Op.AVG)
        torch.testing.assert_close(tensor[place], total(n, size)[me] / n)
        tensor = values(me, n, size)
        dist.all_gather_into_tensor(tensor.view(-1), tensor[place])
        same(tensor, torch.stack([values(r, n, size)[places[r]] for r in range(n)]))
    all = [values(rank, n, size) for rank in range(n)]
    dist.all_gather(parts := list(values(me, n, size)), parts[0])
    same(parts, [rows[0] for rows in all])
    parts = list(values(me, n, size))
    dist.gather(parts[-1], parts if me == 0 else None)
    same(parts, [rows[-1] for rows in all] if me == 0 else list(all[me]))
    parts = list(values(me, n, size))
    dist.scatter(parts[-1], parts if me == 0 else None)
    same(parts[-1], all[0][me])
    dist.all_to_all((parts := list(values(me, n, size)))[::-1], parts)
    same(parts[::-1], [rows[me] for rows in all])


@case
def keeps_the_memory_that_a_tensor_had() -> None:
    if me == 0:
        work = dist.all_reduce(tensor := values(me, 1 << 20), Op.AVG, async_op=True)
        storage, tensor.data = weakref.ref(tensor.untyped_storage()), blank(1)
        assert n == 1 or device.type != "cpu" or storage() is not None
    dist.barrier(dist.new_group())
    if me == 0:
        work.wait()
        same(tensor, blank(1))
    else:
        dist.all_reduce(tensor := values(me, 1 << 20), Op.AVG)
        torch.testing.assert_close(tensor, total(1 << 20) / n)


@case
def takes_any_layout() -> None:
    layouts: list[Callable[[Tensor], Tensor]] = [
        lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
        lambda tensor: tensor.mT.contiguous().mT,
        lambda tensor: tensor.repeat_interleave(2, 1)[:, ::2],
        lambda tensor: torch._neg_view(-tensor),
        lambda tensor: torch.nn.Parameter(tensor),
    ]
    shape = (n, 3, 4, 5)
    for shift, is_async in itertools.product(range(len(layouts)), [False, True]):
        lay_out = layouts[(me + shift) % len(layouts)]
        sum, copy, mixed, mine = (lay_out(values(me, *shape)) for _ in range(4))
        works = [
            dist.all_reduce(sum, Op.AVG, async_op=is_async),
            dist.broadcast(copy, 0, async_op=is_async),
            dist.all_to_all_single(mixed, mine, async_op=is_async),
        ]
        assert all(work.wait() if is_async else work is None for work in works)
        torch.testing.assert_close(sum, total(*shape) / n)
        same(copy, values(0, *shape))
        same(mixed, torch.stack([values(rank, *shape)[me] for rank in range(n)]))
    base = values(me, 6)
    dist.all_reduce(base[::2])
    same([base[::2], base[1::2]], [total(6)[::2], values(me, 6)[1::2]])
    with torch.inference_mode():
        frozen = values(me, 4, 2).T
    dist.all_reduce(frozen, async_op=True).get_future().wait()
    same(frozen, total(4, 2).T)
    dist.all_gather_into_tensor(tensor := blank(3 * n), torch.tensor(1.0 * me).to(device).expand(3))
    same(tensor, torch.arange(1.0 * n, device=device).repeat_interleave(3))
    dist.all_reduce(sparse := values(me, 5, 3).to_sparse())
    same(sparse.to_dense(), total(5, 3))


@case
def passes_objects() -> None:
    dist.all_gather_object(all := [None] * n, {"rank": [me] * me})
    assert all == [{"rank": [rank] * rank} for rank in range(n)]
    dist.broadcast_object_list(objects := [me, str(me)], n - 1)
    assert objects == [n - 1, str(n - 1)]
    dist.scatter_object_list(objects := [me], [f"to {rank}" for rank in range(n)])
    dist.gather_object(objects[0], gathered := [""] * n if me == 0 else None)
    assert me != 0 or gathered == [f"to {rank}" for rank in range(n)]


@case
def sends_and_receives() -> None:
    if n == 1:
        return
    tags = range(len(SIZES))
    sends = [dist.isend(values(me + tag, SIZES[tag]), right, tag=tag) for tag in tags]
    for tag in reversed(tags):
        tensor = blank(SIZES[tag])
        assert dist.recv(tensor, left, tag=tag) == left
        same(tensor, values(left + tag, SIZES[tag]))
    assert all(work.wait() for work in sends)
    rooms = blank(1000, 2).T
    batch = [dist.P2POp(dist.irecv, room, left) for room in rooms]
    batch += [dist.P2POp(dist.isend, row, right) for row in values(me, 2, 1000)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    same(rooms, values(left, 2, 1000))
    if me == 0:
        senders = [(dist.recv(tensor := blank(1), tag=9), tensor.item()) for _ in range(1, n)]
        assert sorted(senders) == [(rank, rank) for rank in range(1, n)]
        dist.send_object_list(["word"], 1)
    else:
        dist.send(torch.tensor([1.0 * me], device=device), 0, tag=9)
    if me == 1:
        dist.recv_object_list(words := [""], 0)
        assert words == ["word"]


@case
def makes_groups_of_any_ranks() -> None:
    subsets = [list(s) for size in range(n) for s in itertools.combinations(range(n), size + 1)]
    for ranks in itertools.islice(itertools.cycle(subsets), 300):
        group = dist.new_group(ranks)
        if me in ranks:
            dist.all_reduce(tensor := torch.tensor(1 << me, device=device), group=group)
            assert tensor == sum(1 << rank for rank in ranks)
            dist.broadcast(tensor := torch.tensor(me, device=device), ranks[-1], group=group)
            assert tensor == ranks[-1]
            dist.destroy_process_group(group)
    ends = dist.new_group(sorted({0, n - 1}))
    if me == 0 < n - 1:
        assert dist.recv(blank(1), group=ends) == n - 1
    elif me == n - 1 > 0:
        dist.send(blank(1), 0, group=ends)


@case
def runs_async_work_in_the_background() -> None:
    groups = [dist.new_group(), dist.new_group()]
    tensors = [values(me, 50_000), 2 * values(me, 50_000)]
    # Ranks start and await the two groups' calls in opposite orders.
    order = [me % 2, 1 - me % 2]
    works = [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]
    assert all(work.wait() and work.is_completed() for work in works)
    same(tensors, [total(50_000), 2 * total(50_000)])

    def reduce_again(future: Any) -> Any:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    is_done = threading.Event()
    future = dist.all_reduce(values(me, 50_000), async_op=True).get_future().then(reduce_again)
    future.add_done_callback(lambda _: is_done.set())
    assert is_done.wait(100)
    same(future.value(), n * total(50_000))
    work = dist.barrier(async_op=True)
    while not work.is_completed():
        pass


@case
def goes_on_while_a_callback_blocks() -> None:
    if n == 1:
        return
    group, has_begun, may_end = dist.new_group(), threading.Event(), threading.Event()

    def block(_: object) -> bool:
        has_begun.set()
        return may_end.wait(100)

    # The barrier keeps rank 0's calls from ending before they have their callback.
    if me != 0:
        dist.barrier(group)
    first, second = (dist.all_reduce(values(me, 50_000), async_op=True) for _ in range(2))
    if me == 0:
        blocked, later = first.get_future().then(block), second.get_future()
        dist.barrier(group)
        assert has_begun.wait(100)
        same(later.wait(), [total(50_000)])
        assert first.wait() and not blocked.done()
        may_end.set()
        assert blocked.wait()

    def reduce_again(_: object) -> Any:
        return dist.all_reduce(blank(1), async_op=True).get_future().wait()

    # This thread races with the background to finish each.
    for _ in range(500):
        work = dist.all_reduce(blank(64), Op.AVG, async_op=True)
        future = work.get_future().then(reduce_again)
        assert work.wait() and work.get_future().done()
        same(future.wait(), [n * blank(1)])
    assert group._get_sequence_number_for_group() == 1


@case
def takes_calls_from_several_threads() -> None:
    def reduce(group: Any) -> None:
        for size in range(0, 50_000, 1000):
            dist.all_reduce(tensor := values(me, size), group=group)
            results.append(torch.equal(tensor, total(size)))

    results: list[bool] = []
    threads = [threading.Thread(target=reduce, args=[dist.new_group()]) for _ in range(3)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert results == [True] * 150


@case
def coalesces() -> None:
    tensors = [values(me, size) for size in (2, 3000)]
    dist.all_reduce_coalesced(tensors, async_op=True).wait()
    same(tensors, [total(2), total(3000)])
    outputs = [[blank(2), blank(3)] for _ in range(n)]
    dist.all_gather_coalesced(outputs, [values(me, 2), values(me, 3)])
    same(outputs, [[values(rank, 2), values(rank, 3)] for rank in range(n)])
    for with_device in None, device:
        with dist._coalescing_manager(device=with_device, async_ops=True) as manager:
            for tensor in (tensors := [blank(2), blank(2)]):
                dist.reduce_scatter_tensor(tensor, values(me, 2 * n))
        manager.wait()
        same(tensors, [total(2 * n)[2 * me :][:2]] * 2)


@case
def serves_the_functional_collectives() -> None:
    world, mine = dist.group.WORLD, values(me, n, 3)
    all = [values(rank, n, 3) for rank in range(n)]
    same(functional.all_reduce(mine, "sum", world) + 0, total(n, 3))
    same(functional.broadcast(mine, 0, world) + 0, all[0])
    same(functional.all_gather_tensor(mine, 0, world) + 0, torch.cat(all))
    same(functional.reduce_scatter_tensor(mine, "sum", 0, world)[0], total(n, 3)[me])
    same(functional.all_to_all_single(mine, None, None, world) + 0, torch.stack(all)[:, me])
    dist.all_reduce(wrapped := functional.all_reduce(mine, "sum", world))
    same(wrapped + 0, n * total(n, 3))


@case
def serves_a_device_mesh() -> None:
    mesh = init_device_mesh(device.type, (2, n // 2) if n % 2 == 0 else (1, n))
    matrix = values(0, 9, 8)
    sharded = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)])
    product: Any = sharded @ sharded.T
    same(product.full_tensor(), matrix @ matrix.T)


@case
def works_beside_a_loaders_workers() -> None:
    rows: Any = torch.arange(4.0)
    for row in DataLoader(rows, num_workers=2):
        dist.all_reduce(tensor := row.to(device, copy=True), async_op=True).wait()
        same(tensor.cpu(), n * row)


@case
def takes_the_groups_own_short_forms() -> None:
    world = dist.group.WORLD
    world.allreduce(tensor := values(me, 2, 2), Op.SUM).wait()
    same(tensor, total(2, 2))
    world.broadcast(tensor := values(me, 2, 2), n - 1).wait()
    same(tensor, values(n - 1, 2, 2))


@case
def refuses_what_it_cannot_do() -> None:
    refused('float32 has no "and"', lambda: dist.all_reduce(blank(1), Op.BAND))
    refused("bool has no AVG", lambda: dist.all_reduce(blank(1).bool(), Op.AVG))
    refused("float8_e5m2", lambda: dist.all_reduce(blank(1).to(torch.float8_e5m2)))
    refused("pass a dense one", lambda: dist.broadcast(blank(1).to_sparse(), 0))
    refused("pass 2 for each", lambda: dist.all_gather_into_tensor(blank(2 * n + 1), blank(2)))
    refused("pass one type", lambda: dist.reduce_scatter_tensor(blank(1).int(), blank(n)))
    refused("one for each of", lambda: dist.all_gather([blank(1)] * (n + 1), blank(1)))
    refused("add up", lambda: dist.all_to_all_single(blank(n), blank(n), [2] * n, [1] * n))
    refused(f"{n}", lambda: dist.group.WORLD.broadcast(blank(1), n))
    dist.barrier()


@case
def starts_again() -> None:
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("symheap")
    dist.all_reduce(tensor := values(me, 3))
    same(tensor, total(3))


for function in cases:
    function()
    if me == 0:
        print("passed:", function.__name__, flush=True)
# A call that nobody waits for must not be lost when its rank exits.
last = dist.all_reduce(result := values(me, 1 << 20), async_op=True)
if me == 0:
    last.wait()
    same(result, total(1 << 20))
