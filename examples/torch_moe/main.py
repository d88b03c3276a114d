"""Checks the layer against a dense reference, and times it beside all_to_all_single on Gloo.

torchrun --standalone --nproc-per-node 2 examples/torch_moe/main.py
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable

import symheap
import symheap.torch  # The wheel's entry point does this too.
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from layer import Exchange, MixtureOfExperts, SymmetricExchange
from torch import Tensor

EXPERTS_A_RANK, TOP_K, WIDTH, HIDDEN = 4, 2, 512, 128


class GlooExchange:
    """The usual way: one all-to-all for the counts, one for the rows, and one for the results."""

    def __init__(self, most_rows: int) -> None:
        self.inbox = torch.empty(dist.get_world_size() * most_rows, WIDTH)
        self.returned = torch.empty(most_rows, WIDTH)

    def dispatch(self, rows: Tensor, counts: Tensor) -> tuple[list[Tensor], list[list[int]]]:
        arrived_counts = torch.empty_like(counts)
        dist.all_to_all_single(arrived_counts, counts)
        self.sent, self.received = counts.sum(dim=1).tolist(), arrived_counts.sum(dim=1).tolist()
        arrived = self.inbox[: sum(self.received)]
        dist.all_to_all_single(arrived, rows, self.received, self.sent)
        return list(torch.split(arrived, self.received)), arrived_counts.tolist()

    def combine(self, results: Tensor) -> Tensor:
        returned = self.returned[: sum(self.sent)]
        dist.all_to_all_single(returned, results, self.sent, self.received)
        return returned


def dense(tokens: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Runs every expert on every token, on this rank alone."""
    scores = tokens @ router
    best, experts = scores.topk(TOP_K)
    weights = torch.zeros_like(scores).scatter(1, experts, best.softmax(dim=1))
    return torch.einsum("te,etw->tw", weights, torch.relu(tokens @ up) @ down)


def check(
    layer: MixtureOfExperts, exchange: Exchange, up: Tensor, down: Tensor, most_tokens: int
) -> None:
    rank, ranks, router = dist.get_rank(), dist.get_world_size(), layer.router

    def batch(size: int, crowded: slice = slice(0)) -> Tensor:
        """Random tokens, which lean so far toward some experts that the others get none."""
        lean = 20 * router[:, crowded].sum(dim=1)
        return torch.randn(size, WIDTH, device=router.device) + lean

    batches = [
        batch(most_tokens),
        batch(most_tokens, crowded=slice(TOP_K)),  # This fills rank 0's inbox.
        batch(most_tokens * rank // ranks),  # Rank 0 has no tokens.
        batch(1, crowded=slice(-TOP_K, None)),
        batch(0),
        *(batch(int(torch.randint(min(most_tokens, 64) + 1, ()))) for _ in range(45)),
    ]
    assert layer.route(batches[1])[2].count_nonzero() == TOP_K
    # Nothing but the layer's own signals keeps these steps apart.
    results = [layer(tokens, exchange) for tokens in batches]
    for tokens, result in zip(batches, results):
        torch.testing.assert_close(result, dense(tokens, router, up, down), rtol=1e-4, atol=1e-4)


def there_and_back(rows: Tensor, counts: Tensor, exchange: Exchange) -> None:
    """Dispatches and combines, with one copy in place of the experts."""
    exchange.combine(torch.cat(exchange.dispatch(rows, counts)[0]))


def compare(step: Callable[[Exchange], object], exchanges: list[Exchange], rounds: int) -> str:
    """Times ten steps with each exchange in turn. A round's time is that of its slowest rank."""
    times = torch.zeros(rounds, len(exchanges), dtype=torch.float64)
    for turn in range(rounds):
        for index, exchange in enumerate(exchanges):
            step(exchange)  # This warms the caches, and lines the ranks up.
            start = time.perf_counter()
            for _ in range(10):
                step(exchange)
            times[turn, index] = (time.perf_counter() - start) / 10 * 1e6
    dist.all_reduce(times, dist.ReduceOp.MAX)
    ours, gloo = (statistics.median(column) for column in times.T.tolist())
    ratios = times[:, 1] / times[:, 0]
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return f"{ours:10.0f} {gloo:10.0f} {gloo / ours:7.2f} ({spread})"


def main() -> None:
    parser = argparse.ArgumentParser(description="A mixture-of-experts layer on symmetric memory.")
    parser.add_argument("--tokens", type=int, nargs="+", default=[8, 128, 2048], help="a rank")
    parser.add_argument("--rounds", type=int, default=9, help="of timing; 0 only checks")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda only checks")
    options = parser.parse_args()
    if min(options.tokens) < 1 or options.rounds < 0:
        parser.error("--tokens must be 1 or more, and --rounds 0 or more")
    device = torch.device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())

    dist.init_process_group("gloo")
    symm_mem.set_backend("SYMHEAP")  # type: ignore[arg-type]
    rank, ranks = dist.get_rank(), dist.get_world_size()
    say = print if rank == 0 else lambda _: None

    # Every rank makes all the weights, for the reference. The layer gets only its own.
    torch.manual_seed(0)
    experts = ranks * EXPERTS_A_RANK
    router = torch.randn(WIDTH, experts, device=device) / WIDTH**0.5
    up = torch.randn(experts, WIDTH, HIDDEN, device=device) / WIDTH**0.5
    down = torch.randn(experts, HIDDEN, WIDTH, device=device) / HIDDEN**0.5
    layer = MixtureOfExperts(router, up.chunk(ranks)[rank], down.chunk(ranks)[rank], TOP_K)
    torch.manual_seed(1 + rank)

    most_tokens = max(options.tokens)
    most_rows = most_tokens * TOP_K
    exchanges: list[Exchange] = [SymmetricExchange(most_rows, EXPERTS_A_RANK, WIDTH, device)]
    if device.type == "cpu":
        exchanges.append(GlooExchange(most_rows))
    for exchange in exchanges:
        check(layer, exchange, up, down, most_tokens)
    dist.barrier()
    route = "the network" if symheap.stats().fabric else "shared memory"
    say(f"{experts} experts on {ranks} ranks, through {route}: correct")

    if options.rounds and device.type == "cpu":
        say("tokens a rank, part   symheap us    Gloo us   times as fast (range)")
        for size in options.tokens:
            tokens = torch.randn(size, WIDTH)
            token_of_row, _, counts = layer.route(tokens)
            steps: dict[str, Callable[[Exchange], object]] = {
                "exchange": functools.partial(there_and_back, tokens[token_of_row], counts),
                "layer": functools.partial(layer, tokens),
            }
            for part, step in steps.items():
                say(f"{size:6} {part:14} {compare(step, exchanges, options.rounds)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
