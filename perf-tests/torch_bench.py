"""Times the process group beside Gloo, taking turns in one job, and prints a Markdown table.

Run it under torchrun or oshrun. docs/performance.md says what the lines measure.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import symheap
import symheap.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

Step = Callable[[], object]
SIZES = {"8B": 8, "1MiB": 1 << 20, "4MiB": 4 << 20, "16MiB": 16 << 20, "64MiB": 64 << 20}


def all_reduce(size: int, group: Any) -> Step:
    return partial(dist.all_reduce, torch.zeros(size // 4), group=group)


def all_to_all(size: int, group: Any) -> Step:
    count = size // 4 // dist.get_world_size() * dist.get_world_size()
    return partial(dist.all_to_all_single, torch.zeros(count), torch.ones(count), group=group)


def ddp_step(group: Any) -> Step:
    """The model has 32 MiB of gradients, and its batch is one row."""
    layers = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(8)))
    model = DistributedDataParallel(layers, process_group=group, gradient_as_bucket_view=True)
    optimizer, row = torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(1, 1024)

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        model(row).sum().backward()
        optimizer.step()

    return step


def seconds(step: Step, count: int) -> float:
    """The time for one step, on the slowest rank."""
    step()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    elapsed = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item() / count


def main() -> None:
    lines: dict[str, Callable[[Any], Step]] = {
        f"{make.__name__}_{name}": partial(make, size)
        for make in (all_reduce, all_to_all)
        for name, size in SIZES.items()
        if make is all_reduce or size > 8
    }
    lines["ddp_step"] = ddp_step
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", nargs="+", choices=lines, default=list(lines))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each turn")
    parser.add_argument("--check", action="store_true", help="only prove that each line runs")
    args = parser.parse_args()
    if args.check:
        args.rounds, args.seconds = 1, 0

    torch.set_num_threads(1)
    dist.init_process_group("symheap")
    groups, ranks = [dist.group.WORLD, dist.new_group(backend="gloo")], dist.get_world_size()
    is_tcp = os.environ.get("SYMHEAP_PES_PER_NODE") == "1"
    show = print if dist.get_rank() == 0 else lambda _: None
    show("| Line | Route | Ranks | symheap, us | Gloo, us | Times as fast |\n" + "| --- " * 6 + "|")
    for name in args.lines:
        steps, before = [lines[name](group) for group in groups], symheap.stats().messages
        counts = [max(2, int(args.seconds / seconds(step, 3))) for step in steps]
        rounds = [list(map(seconds, steps, counts)) for _ in range(args.rounds)]
        assert (symheap.stats().messages > before) == is_tcp, "the calls took another route"
        ours, gloo = (1e6 * statistics.median(times) for times in zip(*rounds))
        ratios = [theirs / mine for mine, theirs in rounds]
        show(
            f"| {name} | {'tcp' if is_tcp else 'node'} | {ranks} | {ours:.1f} | {gloo:.0f} | "
            f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g}) |"
        )
    # Gloo's destructor can deadlock on the GIL with a thread that is still dropping its last work.
    dist.barrier(groups[1])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
