"""The lines of programs that compute between operations, each beside its hot loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from implementations import Implementation, require_routes, run
from tables import figure, print_table, spread, value_in

BARE = "libfabric_round_trip"
# Each line, and the hot loop that it is read beside.
LINES = {
    "hot_get": "hot_get",
    "get_from_a_computing_pe": "hot_get",
    "last_put_before_computing": "hot_get",
    "poll_pingpong": "hot_get",
    "hot_kernel_get": "hot_kernel_get",
    "kernel_get_after_a_phase": "hot_kernel_get",
    BARE: BARE,
    f"{BARE}_after_a_phase": BARE,
}
BOUND = ["hot_get", "get_from_a_computing_pe"]


def rows(ours: Implementation, folder: Path, limits: Path, rounds: int) -> Iterator[list[str]]:
    phases = ours.build("phases_bench.cpp", folder / "phases")
    patterns = ours.build("patterns_bench.c", folder / "phases-patterns")

    def job(program: Path, *arguments: str) -> str:
        # With the argument `bound`, the PEs bind themselves.
        settings = {**ours.routes["tcp"], "SYMHEAP_BIND_TO": "none"}
        output = run(ours.command(2, program, *arguments), settings)
        require_routes(output, "fabric")
        return output

    outputs: dict[str, list[str]] = defaultdict(list)
    for _ in range(rounds):
        output = job(phases) + job(patterns, "poll_pingpong")
        require_routes(output, "ring")
        bare = (run([str(limits), line], {}) for line in LINES if line.startswith(BARE))
        outputs["unbound"].append(output + "".join(bare))
        outputs["bound"].append(job(phases, "bound", *BOUND))
    for pes, lines in (("unbound", list(LINES)), ("bound", BOUND)):
        for line in lines:
            times, hot = (
                [value_in(output, name)[0] for output in outputs[pes]]
                for name in (line, LINES[line])
            )
            ratios = [time / other for time, other in zip(times, hot)]
            yield [line, pes, figure(median(times)), "" if line == LINES[line] else spread(ratios)]


def print_figures(ours: Implementation, folder: Path, limits: Path, rounds: int) -> None:
    print_table(
        "Between compute phases, 2 PEs over TCP",
        ["Line", "PEs", "us", "Times its hot loop"],
        rows(ours, folder, limits, rounds),
    )
