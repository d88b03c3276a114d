"""Reading the benchmarks' lines, and writing Markdown tables."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from statistics import median

from implementations import Failure


def value_in(output: str, line: str) -> tuple[float, str]:
    """The value and the unit that a benchmark printed for a line."""
    result = re.search(rf"^{line} (\S+) (\S+)$", output, re.MULTILINE)
    if not result:
        raise Failure(f"no result was printed for {line}:\n{output}")
    return float(result[1]), result[2]


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()
