"""What the cases share: their register, the layouts, and patterns for the lines of a report."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from jobs import Job, running

DEADLOCK = "^symheap: deadlock: every PE is blocked and nothing is in flight"
WARNING = r"^symheap: warning: a wait has lasted \d+ s .*the job goes on$"
TIMEOUT = "^symheap: a wait has lasted .* SYMHEAP_TIMEOUT, so the job ends$"
SILENT = "no answer: stopped"
# Later than a deadlock would be reported, so this warning shows that none was found.
PAST_DEADLOCK = "4"

# Four PEs: how many share a node, and the launcher.
Setup = tuple[int, str]
ONE, TWO, EACH = (4, "oshrun"), (2, "oshrun"), (1, "oshrun")
HYDRA_ONE, HYDRA_TWO = (4, "hydra"), (2, "hydra")
ALONE = (1, "none")

# By name: every case, and those that only `make soak` has the time for.
CASES: dict[str, Callable[[], None]] = {}
SOAK_ONLY: set[str] = set()
Case = Callable[..., None]


def cases(*axes: Iterable[object], is_soak_only: bool = False) -> Callable[[Case], Case]:
    """Registers a function once for each combination of arguments."""

    def register(case: Case) -> Case:
        for arguments in itertools.product(*axes):
            name = f"{case.__module__}.{case.__name__}{arguments}"
            # The decorator nearest to the function comes first, and decides.
            if name not in CASES and is_soak_only:
                SOAK_ONLY.add(name)
            CASES[name] = functools.partial(case, *arguments)
        return case

    return register


soak_cases = functools.partial(cases, is_soak_only=True)


def scene(
    setup: Setup, words: str, program: str = "scenes", pes: int = 4, **env: str
) -> AbstractContextManager[Job]:
    per_node, launcher = setup
    pes = 1 if setup == ALONE else pes
    command = [os.environ["TEST_" + program.upper()], *words.split()]
    # Debian's libfabric is slow to open, and most cases do not depend on the release.
    quick = {"LD_LIBRARY_PATH": os.environ.get("TEST_LIBFABRIC", "")}
    env = {"SYMHEAP_WARN_AFTER": "never", **quick, **env}
    return running(command, pes, pes if per_node == 4 else per_node, launcher, **env)


def at(label: str, file: str = "scenes.c") -> str:
    """Matches the place of the line with that label."""
    lines = Path(__file__).with_name(file).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if f" [{label}]" in line]
    return rf"at \S*{file}:{number}"


def row(pes: str, doing: str) -> str:
    return f"^symheap:   PEs? {pes}: {doing}"


def on_flag() -> str:
    return f"shmem_long_wait_until {at('flag', 'stage.c')} waits for flag to be == 1, and sees 0$"
