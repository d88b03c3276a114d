"""A mixture-of-experts layer for inference, whose experts are spread over the ranks.

Each rank sorts its tokens' rows by expert. `dispatch` takes them to the ranks that have those
experts, and `combine` brings the results back to the same places.
"""

from typing import Protocol

import symheap
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from symheap import ComparisonType, SignalOp
from torch import Tensor


class Exchange(Protocol):
    def dispatch(self, rows: Tensor, counts: Tensor) -> tuple[list[Tensor], list[list[int]]]:
        """Sends `counts[rank, expert]` rows to each expert of each rank, in that order.

        Returns the rows from each rank, and how many of them are for each of this rank's experts.
        """

    def combine(self, results: Tensor) -> Tensor:
        """Sends back a row for each that came. Returns a row for each that this rank sent."""


class SymmetricExchange:
    """Writes rows straight into their receivers' memory, with a signal behind them.

    Steps need no barrier between them, since every rank signals every other, even with no rows.
    A rank dispatches again only after all have combined, so they are done with their inboxes. And
    it combines again only after all have dispatched, so they are done with what was returned.
    """

    def __init__(self, most_rows: int, experts_here: int, width: int, device: torch.device) -> None:
        world = dist.group.WORLD
        assert world, "call init_process_group first"
        self.rank, ranks = world.rank(), world.size()
        # Each rank starts with its neighbour, so that they do not all write to one at once.
        self.peers = [(self.rank + 1 + turn) % ranks for turn in range(ranks)]
        self.device = device
        self.step = 0
        self.sent = 0
        self.received: list[list[int]] = []

        # For each sender: its rows; and where it wants the results, and then each expert's count.
        self.inbox = symm_mem.empty(ranks, most_rows, width, device=device)
        self.headers = symm_mem.empty(ranks, 1 + experts_here, dtype=torch.int64, device=device)
        self.returned = symm_mem.empty(most_rows, width, device=device)
        # A signal pad starts as zeros. These have a counter for each sender.
        handle = symm_mem.rendezvous(self.inbox, world)
        pad = handle.get_signal_pad(self.rank, (2, ranks, 1), torch.uint64)
        self.dispatched, self.combined = list(pad[0]), list(pad[1])

    def dispatch(self, rows: Tensor, counts: Tensor) -> tuple[list[Tensor], list[list[int]]]:
        if len(rows) > len(self.returned):
            raise ValueError(
                f"{len(rows)} rows are too many; there is room for {len(self.returned)}"
            )
        self.step += 1
        self.sent = len(rows)
        sizes = counts.sum(dim=1, keepdim=True)
        headers = torch.cat([sizes.cumsum(dim=0) - sizes, counts], dim=1)
        parts = torch.split(rows, sizes.flatten().tolist())
        inbox, header = self.inbox[self.rank], self.headers[self.rank]
        for peer in self.peers:
            self._put(header, headers[peer], self.dispatched, peer)
            self._put(inbox[: len(parts[peer])], parts[peer], self.dispatched, peer)
        self._wait(self.dispatched, 2 * self.step)

        self.received = self.headers.tolist()
        by_expert = [header[1:] for header in self.received]
        return [self.inbox[peer, : sum(n)] for peer, n in enumerate(by_expert)], by_expert

    def combine(self, results: Tensor) -> Tensor:
        parts = torch.split(results, [sum(header[1:]) for header in self.received])
        for peer in self.peers:
            start, part = self.received[peer][0], parts[peer]
            self._put(self.returned[start : start + len(part)], part, self.combined, peer)
        self._wait(self.combined, self.step)
        return self.returned[: self.sent]

    def _put(self, target: Tensor, source: Tensor, counters: list[Tensor], peer: int) -> None:
        """Starts a copy to `peer`, whose counter for this rank goes up once the data is there."""
        counter, stream = counters[self.rank], self._stream()
        symheap.put_signal_nbi(target, source, counter, 1, SignalOp.SIGNAL_ADD, peer, stream=stream)

    def _wait(self, counters: list[Tensor], count: int) -> None:
        stream = self._stream()
        for counter in counters:
            symheap.signal_wait(counter, count, ComparisonType.CMP_GE, stream=stream)
        # After this, the sources of this rank's own puts may be changed or dropped.
        symheap.quiet(stream=stream)

    def _stream(self) -> torch.cuda.Stream | None:
        return torch.cuda.current_stream() if self.device.type == "cuda" else None


class MixtureOfExperts:
    """Sends each token to its `top_k` best experts, and sums their results by the router's weights.

    `up` and `down` are the weights of this rank's experts. Rank 0 has the first ones.
    """

    def __init__(self, router: Tensor, up: Tensor, down: Tensor, top_k: int) -> None:
        self.router, self.up, self.down, self.top_k = router, up, down, top_k

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the token and the weight of each row to send, and `dispatch`'s counts."""
        scores, experts = (tokens @ self.router).topk(self.top_k)
        order = experts.flatten().argsort(stable=True)
        counts = experts.flatten().bincount(minlength=self.router.shape[1])
        weights = scores.softmax(dim=1).flatten()[order]
        return order // self.top_k, weights, counts.view(-1, len(self.up))

    @torch.no_grad()
    def __call__(self, tokens: Tensor, exchange: Exchange) -> Tensor:
        token_of_row, weights, counts = self.route(tokens)
        arrived, arrived_counts = exchange.dispatch(tokens[token_of_row], counts)

        # Each expert takes its rows from all ranks as one batch.
        pieces = [list(torch.split(rows, sizes)) for rows, sizes in zip(arrived, arrived_counts)]
        for expert, (up, down) in enumerate(zip(self.up, self.down)):
            batch = [of_rank[expert] for of_rank in pieces]
            results = torch.relu(torch.cat(batch) @ up) @ down
            for of_rank, result in zip(pieces, torch.split(results, [len(rows) for rows in batch])):
                of_rank[expert] = result

        returned = exchange.combine(torch.cat([rows for of_rank in pieces for rows in of_rank]))
        return torch.zeros_like(tokens).index_add_(0, token_of_row, returned * weights[:, None])
