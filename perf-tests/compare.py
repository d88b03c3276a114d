#!/usr/bin/env python3
"""Measures symheap against Open MPI, and prints Markdown tables (see docs/performance.md)."""

from __future__ import annotations

import argparse
import itertools
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import footprint
from implementations import ROUTES, Failure, Implementation, open_mpi, require_routes, run, symheap

# Lines that this script measures itself, from outside the job.
START_TO_EXIT = "start_to_exit"
FOOTPRINT = "footprint"

# Lines in which every PE takes part.
COLLECTIVE = re.compile("barrier_|sum_reduce_|bcast_")


@dataclass(frozen=True)
class Contender:
    name: str
    implementation: Implementation
    program: Path
    lines: Sequence[str]
    # The routes that symheap's statistics must show over TCP.
    proof: Sequence[str] = ()

    def measure(self, route: str, pes: int, line: str) -> tuple[float, str]:
        """Runs a job for one line, and returns its value and unit."""
        argument = "none" if line == START_TO_EXIT else line
        start = time.monotonic()
        command = self.implementation.command(pes, self.program, argument)
        output = run(command, self.implementation.routes[route])
        if line == START_TO_EXIT:
            return (time.monotonic() - start) * 1e3, "ms"
        # A collective is messages, which the statistics do not count as operations.
        if route == "tcp" and self.proof:
            require_routes(output, *(["messages"] if COLLECTIVE.match(line) else self.proof))
        result = re.search(rf"^{line} (\S+) (\S+)$", output, re.MULTILINE)
        if not result:
            raise Failure(f"{self.name} printed no result for {line}:\n{output}")
        return float(result[1]), result[2]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def compare_line(
    peer: Contender, ours: Sequence[Contender], route: str, pes: int, line: str, rounds: int
) -> Iterator[list[str]]:
    """Yields a table row for each of our programs that has the line."""
    ours = [contender for contender in ours if line in contender.lines]
    order = [peer, *ours]
    values: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for contender in order:
            value, unit = contender.measure(route, pes, line)
            values[contender.name].append(value)
        # Nobody always runs first, or always after the same rival.
        order.reverse()
    for contender in ours:
        pairs = zip(values[contender.name], values[peer.name])
        ratios = [our / their if unit.endswith("/s") else their / our for our, their in pairs]
        medians = [median(values[contender.name]), median(values[peer.name]), median(ratios)]
        spread = f"{figure(min(ratios))} to {figure(max(ratios))}"
        yield [line, contender.name, unit, *map(figure, medians), spread]


def footprint_rows(ours: Implementation, idle_job: Path) -> Iterator[list[str]]:
    for rings in (False, True):
        share, memory = footprint.measure(ours, idle_job, rings)
        sizes = [memory.own, memory.libfabric_blocks, memory.other_libraries]
        sizes += [memory.program_data, memory.total]
        mebibytes = (f"{size / 2**20:.1f}" for size in sizes)
        yield ["attached" if rings else "none", f"{share:.2%}", *mebibytes]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--prefix", type=Path, required=True, help="symheap's install tree")
    add("--open-mpi", type=Path, default=Path("/usr"), help="Open MPI's (default: /usr)")
    add("--rounds", type=int, default=5, help="jobs for each figure (default: 5)")
    add("--routes", nargs="+", choices=ROUTES, default=ROUTES, help="default: both")
    add("--pes", nargs="+", type=int, default=[2], help="PE counts (default: 2)")
    add(
        "--collective-pes",
        nargs="*",
        type=int,
        default=[8],
        help="more PE counts, for the collectives on one node (default: 8)",
    )
    add("--lines", nargs="+", help=f"benchmarks, {START_TO_EXIT} or {FOOTPRINT} (default: all)")
    add("--provider", default="tcp", help="SYMHEAP_PROVIDER on the tcp route (default: tcp)")
    args = parser.parse_args()
    if args.rounds < 1 or min(args.pes + args.collective_pes) < 2:
        parser.error("give at least 1 round and at least 2 PEs")
    return args


def tables(args: argparse.Namespace, lines: list[str]) -> Iterator[tuple[str, int, list[str]]]:
    """Yields the route, the PE count and the lines of each table."""
    collectives = [line for line in lines if COLLECTIVE.match(line)]
    for route in args.routes:
        yield from ((route, pes, lines) for pes in args.pes)
        if route == "node" and collectives:
            more = (pes for pes in args.collective_pes if pes not in args.pes)
            yield from ((route, pes, collectives) for pes in more)


def compare(args: argparse.Namespace, folder: Path) -> None:
    ours = symheap(args.prefix.resolve(), args.provider)

    def contender(name: str, source: str, proof: Sequence[str], *extra_lines: str) -> Contender:
        program = ours.build(source, folder / name)
        lines = run(ours.command(1, program, "list"), {}).split()
        return Contender(name, ours, program, [*lines, *extra_lines], proof)

    host = contender("host", "shmem_bench.c", ["fabric"], START_TO_EXIT)
    kernel = contender("kernel", "kernel_bench.cpp", ["ring", "fabric"])
    known = [*host.lines, FOOTPRINT]
    chosen = args.lines or known
    if unknown := [line for line in chosen if line not in known]:
        raise Failure(f"no line is called {unknown[0]}; choose from {', '.join(known)}")

    if lines := [line for line in chosen if line != FOOTPRINT]:
        theirs = open_mpi(args.open_mpi.resolve())
        peer = Contender("Open MPI", theirs, theirs.build("shmem_bench.c", folder / "peer"), lines)
        for route, pes, rows in tables(args, lines):
            by_line = (
                compare_line(peer, [host, kernel], route, pes, line, args.rounds) for line in rows
            )
            print_table(
                f"{pes} PEs {'over TCP' if route == 'tcp' else 'on one node'}",
                ["Line", "From", "Unit", "symheap", "Open MPI", "Ratio", "Spread"],
                itertools.chain.from_iterable(by_line),
            )
    if FOOTPRINT in chosen:
        print_table(
            f"An idle job of {footprint.PES} PEs as 2 nodes: the worst PE, memory in MiB",
            ["Rings", "Proxy CPU", "symheap", "libfabric's heap", "Other libraries", "Data", "All"],
            footprint_rows(ours, ours.build("idle_job.cpp", folder / "idle_job")),
        )


def main() -> None:
    args = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="symheap-bench-") as folder:
            compare(args, Path(folder))
    except Failure as failure:
        sys.exit(f"symheap: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
