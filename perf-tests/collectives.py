"""Every collective at every size, over TCP. One job sweeps them all."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from implementations import Failure, Implementation, require_routes, run_over_tcp
from tables import figure, print_table, spread

PES = [2, 4, 8]
BARRIER = "barrier_all"
# In these, each PE adds at least 8 bytes to dest.
GATHERING = ["fcollect", "collect", "alltoall", "alltoalls"]
SIZED = ["broadcast", *GATHERING, "sum"]
SIZES = [8 << shift for shift in range(0, 22, 3)]
LINE = re.compile(rf"{BARRIER}|({'|'.join(SIZED)})(_\d+(B|KiB|MiB))?")
SECONDS_A_LINE = 0.04
# Some peers send a strided element at a time, and would take minutes over one line.
LONGEST_CALL_SECONDS = 0.25

# By line, the microseconds of a call.
Sweep = Mapping[str, float]


def size_name(size: int) -> str:
    shift, unit = next(each for each in ((20, "MiB"), (10, "KiB"), (0, "B")) if size >> each[0])
    return f"{size >> shift}{unit}"


def expand(names: Sequence[str], pes: int) -> Iterator[str]:
    """A collective's name stands for all of its sizes."""
    for name in names:
        if name in SIZED:
            least = 8 * pes if name in GATHERING else 8
            yield from (f"{name}_{size_name(max(size, least))}" for size in SIZES)
        else:
            yield name


def sweep(library: Implementation, program: Path, pes: int, *args: str) -> tuple[Sweep, str]:
    command = library.command(pes, program, f"seconds={SECONDS_A_LINE}", *args)
    output = run_over_tcp(command, library.routes["tcp"])
    times = re.findall(r"^(\S+) (\S+) us$", output, re.MULTILINE)
    return {line: float(time) for line, time in times}, output


def measure(
    programs: Sequence[tuple[Implementation, Path]], pes: int, lines: Sequence[str], rounds: int
) -> list[list[Sweep]]:
    """Each library's rounds. The first library is symheap, and a peer that fails has none."""
    sweeps: list[list[Sweep]] = [[] for _ in programs]
    order = list(reversed(range(len(programs))))
    for _ in range(rounds):
        for at in list(order):
            library, program = programs[at]
            if at == 0:
                times, output = sweep(library, program, pes, *lines)
                require_routes(output, "messages")
                sweeps[at].append(times)
                continue
            try:
                limit = f"longest={LONGEST_CALL_SECONDS}"
                sweeps[at].append(sweep(library, program, pes, limit, *lines)[0])
            except Failure as failure:
                print(f"symheap: left out {library.name}: {failure}", file=sys.stderr)
                order.remove(at)
                sweeps[at].clear()
        order.reverse()
    return sweeps


def ratios(line: str, ours: Sequence[Sweep], peers: Sequence[Sequence[Sweep]]) -> list[float]:
    """How many times as fast as the line's best peer we are, in each round that it ran the line."""
    ran = [peer for peer in peers if times_of(line, peer)]
    best = min(ran, key=lambda peer: median(times_of(line, peer)), default=[])
    return [theirs[line] / our[line] for our, theirs in zip(ours, best) if line in theirs]


def times_of(line: str, sweeps: Sequence[Sweep]) -> list[float]:
    return [each[line] for each in sweeps if line in each]


def cell(line: str, sweeps: Sequence[Sweep]) -> str:
    times = times_of(line, sweeps)
    return figure(median(times)) if times else "too slow" if sweeps else "failed"


def summary(by_line: Mapping[tuple[str, int], float]) -> Iterator[list[str]]:
    groups: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for line, pes in by_line:
        groups[line if line == BARRIER else line.partition("_")[0]].append((line, pes))
    for line, pes in by_line:
        groups[f"{pes} PEs"].append((line, pes))
    # Its ratios are so high that they would hide the others'.
    groups["All but alltoalls"] = [key for key in by_line if not key[0].startswith("alltoalls")]
    groups["All"] = list(by_line)
    for name, keys in groups.items():
        if keys:
            line, pes = min(keys, key=by_line.__getitem__)
            mean = geometric_mean(by_line[key] for key in keys)
            yield [name, figure(by_line[line, pes]), f"{line}, {pes} PEs", figure(mean)]


def print_figures(
    libraries: Sequence[Implementation],
    folder: Path,
    counts: Sequence[int],
    names: Sequence[str],
    rounds: int,
) -> None:
    """The first of the libraries is symheap. With no names, every line is measured."""
    built = [
        (library, library.build("collectives_bench.c", folder / f"collectives.{at}"))
        for at, library in enumerate(libraries)
        if "tcp" in library.routes
    ]
    by_line: dict[tuple[str, int], float] = {}
    for pes in counts:
        programs = [each for each in built if each[0].can_wait_among(pes)]
        lines = list(dict.fromkeys(expand(names or [BARRIER, *SIZED], pes)))
        ours, *peers = measure(programs, pes, lines, rounds)
        rows = []
        for line in lines:
            if each := ratios(line, ours, peers):
                by_line[line, pes] = median(each)
            cells = [cell(line, sweeps) for sweeps in (ours, *peers)]
            rows.append([line, *cells, spread(each) if each else ""])
        columns = ["Line", *(library.name for library, _ in programs), "To the best peer"]
        print_table(f"Collectives in us, {pes} PEs over TCP", columns, rows)
    if by_line:
        columns = ["Lines", "Least ratio", "Where", "Geometric mean"]
        print_table("Collectives over TCP, to the best peer", columns, summary(by_line))
