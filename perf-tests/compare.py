#!/usr/bin/env python3
"""Measures symheap beside its peers and the machine's limits (see docs/performance.md)."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import collectives
import footprint
import growth
import implementations
import phases
from implementations import ROUTES, Failure, Implementation, require_routes, run, run_over_tcp
from tables import figure, print_table, spread, value_in

# Measured by this script, from outside the job.
START_TO_EXIT = "start_to_exit"
# Lines in which every PE takes part.
COLLECTIVE = re.compile("barrier_|sum_reduce_|bcast_|fcollect_")
# The lines of patterns_bench.c that peers can run: with them, poll_pingpong may never end.
PATTERNS = [
    f"{name}_{size}"
    for name in ("bcast", "fcollect")
    for size in ("512B", "4KiB", "16KiB", "64KiB")
]
PATTERN = re.compile("|".join(PATTERNS))
STATIC = ["static_put_quiet_8B", "static_get_8B", "static_fetch_add"]
# By route and line: the line of limits.cpp that bounds it.
LIMITS = {
    ("node", "put_quiet_8B"): "store_and_fence",
    ("node", "fetch_add"): "locked_add",
    ("node", "pingpong_half_rtt"): "cache_line_one_way",
    ("node", "put_bw_1MiB"): "memcpy",
    ("node", "get_bw_1MiB"): "memcpy",
    ("node", "ring_round_trip"): "cache_line_round_trip",
    ("tcp", "put_quiet_8B"): "libfabric_round_trip",
    ("tcp", "get_8B"): "libfabric_round_trip",
    ("tcp", "fetch_add"): "libfabric_round_trip",
}
# The route, the PE count and the lines of each table.
TABLES = {
    "node": ("node", 2, f"(?!gups|{PATTERN.pattern})"),
    "crowded": ("node", 8, f"(?!{PATTERN.pattern})({COLLECTIVE.pattern})"),
    "tcp": ("tcp", 2, f"(?!gups|static_|ring_|{PATTERN.pattern})"),
    "patterns": ("tcp", 2, PATTERN.pattern),
    "gups": ("tcp", 4, "gups"),
}
ALONE = ["worst", "phases", "pairs", "growth", "footprint"]
# The table `worst` compares this many jobs.
JOBS = 20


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
        runner = run_over_tcp if route == "tcp" and line != START_TO_EXIT else run
        # Statistics slow every operation, so they are kept only in `prove_route`.
        output = runner(command, {**self.implementation.routes[route], "SYMHEAP_STATS": "0"})
        if line == START_TO_EXIT:
            return (time.monotonic() - start) * 1e3, "ms"
        return value_in(output, line)

    def prove_route(self, pes: int, line: str) -> None:
        """Checks in a short job that a line over TCP takes the routes that it should."""
        command = self.implementation.command(pes, self.program, "seconds=0.001", line)
        output = run(command, self.implementation.routes["tcp"])
        # A collective is messages, which the statistics do not count as operations.
        require_routes(output, *(["messages"] if COLLECTIVE.match(line) else self.proof))


def ratio(ours: Sequence[float], theirs: Sequence[float], unit: str) -> str:
    """How many times as fast we are: the median of the rounds, and their range."""
    each = [our / their if unit.endswith("/s") else their / our for our, their in zip(ours, theirs)]
    return spread(each)


@dataclass(frozen=True)
class Race:
    """One table: every contender on each of its lines."""

    route: str
    pes: int
    rounds: int
    ours: Sequence[Contender]
    peers: Sequence[Contender]
    limits: Path
    has_limits: bool

    def measure(self, line: str) -> tuple[Mapping[str, list[float]], str]:
        order = [each for each in (*self.peers, *self.ours) if line in each.lines]
        limit = LIMITS.get((self.route, line)) if self.has_limits else None
        values: dict[str, list[float]] = defaultdict(list)
        for contender in order:
            if self.route == "tcp" and contender.proof and line != START_TO_EXIT:
                contender.prove_route(self.pes, line)
        for _ in range(self.rounds):
            for contender in list(order):
                try:
                    value, unit = contender.measure(self.route, self.pes, line)
                    values[contender.name].append(value)
                except Failure as failure:
                    if contender in self.ours:
                        raise
                    print(f"symheap: left out {contender.name}: {failure}", file=sys.stderr)
                    order.remove(contender)
                    values.pop(contender.name, None)
            if limit:
                values["limit"].append(value_in(run([str(self.limits), limit], {}), limit)[0])
            # Nobody always runs first, or always after the same rival.
            order.reverse()
        return values, unit

    def rows(self, lines: Sequence[str]) -> Iterator[list[str]]:
        for line in lines:
            values, unit = self.measure(line)
            theirs = [values.get(peer.name, []) for peer in self.peers]
            fastest = max if unit.endswith("/s") else min
            best = fastest(filter(None, theirs), key=median, default=[])
            limit = values.get("limit", [])
            absent = "failed" if any(line in peer.lines for peer in self.peers) else ""
            for contender in (each for each in self.ours if line in each.lines):
                ours = values[contender.name]
                cells = [figure(median(each)) if each else absent for each in (ours, *theirs)]
                cells.append(figure(median(limit)) if limit else "")
                ratios = [ratio(ours, each, unit) if each else "" for each in (best, limit)]
                yield [line, contender.name, unit, *cells, *ratios]

    def print(self, lines: Sequence[str]) -> None:
        columns = ["Line", "From", "Unit", "symheap", *(peer.name for peer in self.peers), "Limit"]
        print_table(
            f"{self.pes} PEs {'over TCP' if self.route == 'tcp' else 'on one node'}",
            [*columns, "To the best peer", "To the limit"],
            self.rows(lines),
        )


def pair_rows(ours: Implementation, folder: Path, rounds: int) -> Iterator[list[str]]:
    for source, routes in (("extensions_bench.c", ROUTES), ("contexts_bench.cpp", ["node"])):
        program = ours.build(source, folder / "pairs")
        for route in routes:
            # Some lines have two busy threads in a PE, which its share of two cores would not hold.
            settings = {**ours.routes[route], "SYMHEAP_BIND_TO": "none"}
            output = run(ours.command(2, program, str(rounds)), settings)
            for line, *cells in re.findall(r"(\S+) (\S+) us, (.+?) times (.*)", output):
                yield [line, route, *cells]


def print_worst(host: Contender) -> None:
    """Shows whether some jobs are slow throughout, as when two PEs stay on one core."""
    times = [host.measure("node", 2, "barrier_all")[0] for _ in range(JOBS)]
    cells = (min(times), median(times), max(times), max(times) / min(times))
    print_table(
        f"The worst of {JOBS} jobs, 2 PEs on one node",
        ["Line", "Best, us", "Median, us", "Worst, us", "Times the best"],
        [["barrier_all", *map(figure, cells)]],
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--prefix", type=Path, required=True, help="symheap's install tree")
    add("--open-mpi", type=Path, nargs="*", default=[], metavar="PREFIX", help="each Open MPI's")
    add(
        "--peer",
        nargs=4,
        action="append",
        default=[],
        metavar=("NAME", "ROUTE", "OSHCC", "OSHRUN"),
        help="another library on a route, with commands that may have options and start with env; "
        f"in OSHRUN, {implementations.BINDING} becomes core, or none if PEs outnumber cores",
    )
    add(
        "--spins",
        nargs="+",
        default=[],
        metavar="NAME",
        help="peers that never yield a core, to leave out of collectives if PEs outnumber cores",
    )
    add("--rounds", type=int, default=5, help="jobs for each figure (default: 5)")
    everything = [*TABLES, "collectives", *ALONE]
    add("--tables", nargs="+", choices=everything, default=everything, help="default: all")
    add("--lines", nargs="+", help="default: all; in collectives, sum stands for sum_8B and so on")
    add(
        "--pes",
        type=int,
        nargs="+",
        default=collectives.PES,
        help="the PE counts of the table collectives (default: 2 4 8)",
    )
    add("--provider", default="tcp", help="SYMHEAP_PROVIDER on the tcp route (default: tcp)")
    args = parser.parse_args()
    if not 1 <= args.rounds <= 99:
        parser.error("give from 1 to 99 rounds")
    if min(args.pes) < 2:
        parser.error(f"--pes {min(args.pes)}: a collective needs at least 2 PEs")
    for name in set(args.spins) - {name for name, *_ in args.peer}:
        parser.error(f"--spins {name}: no --peer has that name")
    return args


def print_other_tables(
    args: argparse.Namespace,
    ours: Implementation,
    libraries: Sequence[Implementation],
    folder: Path,
    swept: Sequence[str],
) -> None:
    """Prints all but the table `collectives`, which has the lines `swept`."""

    def contender(name: str, source: str, proof: Sequence[str], *more: str) -> Contender:
        program = ours.build(source, folder / name)
        lines = run(ours.command(1, program, "list"), {}).split()
        return Contender(name, ours, program, [*lines, *more], proof)

    host = contender("host", "shmem_bench.c", ["fabric"], *STATIC, START_TO_EXIT)
    kernel = contender("kernel", "kernel_bench.cpp", ["ring", "fabric"])
    known = list(dict.fromkeys([*host.lines, *kernel.lines, *PATTERNS]))
    unswept = [line for line in args.lines or [] if line not in swept]
    if unknown := [line for line in unswept if line not in known]:
        raise Failure(
            f"no line is called {unknown[0]}; choose from {', '.join(known)}, or in the table "
            f"collectives from {', '.join(collectives.SIZED)}, alone or with a size, as in sum_4KiB"
        )

    races = [TABLES[table] for table in args.tables if table in TABLES]
    for line in unswept:
        if not any(re.match(pattern, line) for *_, pattern in races):
            raise Failure(f"none of those tables has the line {line}; leave out --tables")

    def peers(source: str, lines: Sequence[str]) -> list[Contender]:
        return [
            Contender(each.name, each, each.build(source, folder / f"{source}.{i}"), lines)
            for i, each in enumerate(libraries)
        ]

    usual = [host, kernel], peers("shmem_bench.c", host.lines)
    program = ours.build("patterns_bench.c", folder / "patterns")
    in_patterns = (
        [Contender("host", ours, program, PATTERNS, ["fabric"])],
        peers("patterns_bench.c", PATTERNS),
    )
    limits = implementations.build(["c++"], "limits.cpp", folder / "limits", "-lfabric", "-pthread")
    for route, pes, pattern in races:
        own, others = in_patterns if pattern == PATTERN.pattern else usual
        rivals = [peer for peer in others if route in peer.implementation.routes]
        chosen = [line for line in args.lines or known if line in known]
        if lines := [line for line in chosen if re.match(pattern, line)]:
            if any(COLLECTIVE.match(line) for line in lines):
                rivals = [peer for peer in rivals if peer.implementation.can_wait_among(pes)]
            # The bare round trip is always TCP's.
            has_limits = pes == 2 and (route == "node" or args.provider == "tcp")
            Race(route, pes, args.rounds, own, rivals, limits, has_limits).print(lines)

    alone = [] if args.lines else args.tables
    if "worst" in alone:
        print_worst(host)
    if "phases" in alone:
        phases.print_figures(ours, folder, limits, args.rounds)
    if "pairs" in alone:
        columns = ["Line", "Route", "us", "Times as long as", "Yardstick"]
        print_table("symheap beside itself", columns, pair_rows(ours, folder, args.rounds))
    if "growth" in alone:
        growth.print_figures(ours, host.program, args.rounds)
    if "footprint" in alone:
        footprint.print_figures(ours, ours.build("idle_job.cpp", folder / "idle_job"))


def compare(args: argparse.Namespace, folder: Path) -> None:
    ours = implementations.symheap(args.prefix.resolve(), args.provider)
    libraries = [implementations.open_mpi(prefix.resolve()) for prefix in args.open_mpi]
    libraries += [
        implementations.other(name, route, compiler, launcher, name in args.spins)
        for name, route, compiler, launcher in args.peer
    ]
    sweeps = "collectives" in args.tables
    swept = [line for line in args.lines or [] if sweeps and collectives.LINE.fullmatch(line)]
    if args.tables != ["collectives"] or swept != (args.lines or []):
        print_other_tables(args, ours, libraries, folder, swept)
    if swept or (sweeps and not args.lines):
        collectives.print_figures([ours, *libraries], folder, args.pes, swept, args.rounds)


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
