"""How a barrier, start-up and each PE's memory grow with the number of PEs."""

from __future__ import annotations

import re
import time
from collections import Counter
from pathlib import Path
from statistics import median

from implementations import Implementation, run
from tables import figure, print_table, value_in

# The PE count and the node count of each row.
JOBS = [(2, 1), (8, 1), (32, 1), (96, 1), (192, 1), (8, 2), (32, 2), (32, 8)]


def measure(ours: Implementation, program: Path, pes: int, nodes: int) -> list[float]:
    settings = {**ours.routes["tcp"], "SYMHEAP_PES_PER_NODE": str(pes // nodes)}
    start = time.monotonic()
    run(ours.command(pes, program, "none"), settings)
    milliseconds = (time.monotonic() - start) * 1e3
    output = run(ours.command(pes, program, "barrier_all"), {**settings, "BENCH_MEMORY": "1"})
    kibibytes: Counter[str] = Counter()
    for pe, size in re.findall(r"^memory (\d+) (\d+)$", output, re.MULTILINE):
        kibibytes[pe] += int(size)
    sizes = [size / 1024 for size in kibibytes.values()]
    return [value_in(output, "barrier_all")[0], milliseconds, median(sizes), max(sizes)]


def print_figures(ours: Implementation, program: Path, rounds: int) -> None:
    def row(pes: int, nodes: int) -> list[str]:
        columns = zip(*(measure(ours, program, pes, nodes) for _ in range(rounds)))
        return [str(pes), str(nodes), *(figure(median(column)) for column in columns)]

    print_table(
        "Growth",
        ["PEs", "Nodes", "Barrier, us", "Start to exit, ms", "Median PE, MiB", "Largest, MiB"],
        (row(pes, nodes) for pes, nodes in JOBS),
    )
