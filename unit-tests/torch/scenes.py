"""Jobs that go wrong, each in its own way. Usage: scenes.py SCENE"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

dist: Any = torch.distributed

# Only the entry point has registered the back end, and it has loaded nothing else.
assert "symheap" not in sys.modules
dist.init_process_group("gloo" if sys.argv[1] == "entry_point" else "symheap")
me = dist.get_rank()


def raises(kind: type[BaseException], text: str, call: Callable[[], object]) -> None:
    try:
        call()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error says: {text}")


def mismatched(call: Callable[[], object]) -> None:
    """Lets every rank say what it was told, before the job ends."""
    gloo = dist.new_group(backend="gloo")
    try:
        call()
    except sys.modules["symheap"].Mismatch as error:
        print(f"PE {me} caught: {error}\n", end="", flush=True)
    dist.barrier(gloo)


def entry_point() -> None:
    """The default group is Gloo's."""
    assert "symheap" not in sys.modules
    raises(ValueError, "cannot share", lambda: dist.new_group(backend="cpu:symheap,cuda:gloo"))
    alone = {"backend": "symheap", "use_local_synchronization": True}
    raises(ValueError, "with all of them", lambda: dist.new_group([me], **alone))
    dist.all_reduce(tensor := torch.ones(1), group=dist.new_group(backend="symheap"))
    assert tensor == 2
    dist.destroy_process_group()


def recovery() -> None:
    """After a timeout or Ctrl-C, the ranks can go on. Meanwhile rank 1 waits in a barrier."""
    hasty, patient = dist.new_group(timeout=timedelta(seconds=3)), dist.new_group()
    model = DistributedDataParallel(torch.nn.Linear(2, 2), process_group=dist.new_group())
    tensor = torch.ones(2)

    def interrupted(call: Callable[[], object]) -> None:
        timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
        raises(KeyboardInterrupt, "", lambda: (timer.start(), call()))  # type: ignore[func-returns-value]

    if me == 0:
        receive = dist.irecv(tensor, 1)
        # It is long enough for a deadlock to be reported, if a timeout did not count.
        late = "all_reduce of 8 bytes (SUM of float32) has timed out, waiting for PE 1"
        raises(RuntimeError, late, lambda: dist.all_reduce(torch.ones(2), group=hasty))
        raises(RuntimeError, "timed out", lambda: receive.wait(timedelta(seconds=0.1)))
        raises(RuntimeError, "timed out", dist.irecv(tensor, 1, hasty).get_future().wait)
        hasty.set_timeout(timedelta(seconds=0.1))
        polled = dist.all_reduce(torch.ones(2), group=hasty, async_op=True)
        while not polled.is_completed():
            pass
        raises(RuntimeError, late, polled.wait)
        hasty.set_timeout(timedelta(seconds=100))
        interrupted(lambda: dist.all_reduce(torch.ones(2), group=patient))
        interrupted(receive.wait)
        interrupted(model(tensor).sum().backward)
    dist.barrier()
    if me == 0:
        receive.wait()
        assert tensor.tolist() == [5, 5]
    else:
        dist.send(5 * tensor, 0)
    # Rank 0's abandoned calls still count.
    for group, abandoned in (hasty, 2), (patient, 1):
        for _ in range(abandoned * me):
            dist.all_reduce(torch.ones(2), group=group)
        dist.all_reduce(tensor := torch.ones(1), group=group)
        assert tensor == 2


def other_call() -> None:
    tensor = torch.ones(2)
    mismatched(lambda: dist.broadcast(tensor, 1) if me == 2 else dist.all_reduce(tensor))
    assert tensor.tolist() == [1, 1]


def other_type() -> None:
    tensor = torch.ones(2, dtype=[torch.float32, torch.int32][me])
    mismatched(lambda: dist.all_reduce(tensor, async_op=True).wait())


def other_scaling() -> None:
    def reduce() -> None:
        op = [dist.ReduceOp.AVG, dist._make_nccl_premul_sum(0.5)][me]
        try:
            dist.all_reduce(tensor := torch.ones(2, dtype=torch.float16), op)
        finally:
            assert tensor.tolist() == [1, 1]

    mismatched(reduce)


def other_size() -> None:
    mismatched(lambda: dist.all_reduce(torch.ones(100_000 << me)))


def other_split() -> None:
    rows = [1 + me, 1]
    mismatched(lambda: dist.all_to_all_single(torch.ones(sum(rows)), torch.ones(2), rows, [1, 1]))


def other_group() -> None:
    dist.barrier([dist.new_group(), dist.new_group()][me])


def missing_rank() -> None:
    if me == 2:
        dist.recv(torch.ones(2), 0, tag=7)
    dist.all_reduce(torch.ones(2))


def missing_gradient() -> None:
    """OpenMP's threads and autograd's have run, and are idle."""
    model = DistributedDataParallel(torch.nn.Linear(512, 512))
    loss = model(torch.ones(512, 512)).sum()
    if me == 0:
        loss.backward()
    dist.recv(torch.ones(1), 1 - me)


def missing_future() -> None:
    dist.irecv(torch.ones(1), 1 - me, tag=me).get_future().wait()


def failing_exit() -> None:
    """A call that is under way must not keep a rank that fails from ending the job."""
    if me == 0:
        dist.barrier(async_op=True)
        sys.exit(3)
    time.sleep(100)


def early_exit() -> None:
    if me == 0:
        dist.barrier()


globals()[sys.argv[1]]()
