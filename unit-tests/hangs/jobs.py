"""Starts a job, acts on it while it runs, and checks what it said and what it left behind."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

# Generous: nothing here asserts a speed.
PATIENCE = 60.0
T = TypeVar("T")
# The output of each job that has passed.
TRANSCRIPTS: list[str] = []


class Failure(Exception):
    pass


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def until(
    look: Callable[[], T | None], what: str, patience: float = PATIENCE, pause: float = 0.1
) -> T:
    deadline = time.monotonic() + patience
    while not (found := look()):
        check(time.monotonic() < deadline, f"waited {patience:g} s for {what}")
        time.sleep(pause)
    return found


def tool(name: str) -> str:
    return str(Path(os.environ["TEST_PREFIX"], "bin", name))


def processes_in(folder: Path) -> list[int]:
    """A job is known by its working folder, whatever parent its processes come to have."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == str(folder):
                found.append(int(pid))
    return found


class Job:
    """`pes` PEs, `per_node` to a node, under `launcher`: oshrun, hydra or none."""

    def __init__(
        self, scratch: Path, program: list[str], pes: int, per_node: int, launcher: str, **env: str
    ) -> None:
        self.pes, self.launcher = pes, launcher
        self.folder, self.log = scratch / "work", scratch / "output"
        self.folder.mkdir()
        launchers = {
            "oshrun": [tool("oshrun"), "-np", str(pes)],
            "hydra": [os.environ.get("TEST_HYDRA", ""), "-launcher", "fork", "-iface", "lo"]
            + ["-np", str(pes)],
            "none": [],
        }
        env = {"TEST_PES": str(pes), "TEST_PES_PER_NODE": str(per_node), **env}
        if per_node < pes:
            env["SYMHEAP_PES_PER_NODE"] = str(per_node)
        command = launchers[launcher] + program
        self.command = shlex.join([*(f"{name}={value}" for name, value in env.items()), *command])
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, "TMPDIR": str(self.folder), **env},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def lines(self, pattern: str) -> list[str]:
        return [line for line in self.output().splitlines() if re.search(pattern, line)]

    def await_lines(self, pattern: str, count: int = 1) -> list[str]:
        def look() -> list[str] | None:
            has_ended = self.process.poll() is not None
            found = self.lines(pattern)
            check(len(found) >= count or not has_ended, f"the job ended before it said: {pattern}")
            return found if len(found) >= count else None

        return until(look, pattern)

    def await_start(self) -> None:
        self.await_lines(r"^PE \d+ has started$", self.pes)

    def pid(self, pe: int) -> int:
        return int(self.await_lines(rf"^PE {pe} is process \d+$")[0].split()[-1])

    def stop(self, *pes: int) -> None:
        pids = [self.pid(pe) for pe in pes]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        threads = [stat for pid in pids for stat in Path(f"/proc/{pid}/task").glob("*/stat")]
        until(lambda: all(") T " in stat.read_text() for stat in threads), f"PEs {pes} to stop")

    def resume(self, *pes: int) -> None:
        for pe in pes:
            os.kill(self.pid(pe), signal.SIGCONT)

    def cue(self, name: str = "cue") -> None:
        (self.folder / name).touch()

    def end(self, patience: float = PATIENCE) -> int:
        until(lambda: self.process.poll() is not None, "the job to end", patience)
        until(lambda: not processes_in(self.folder), "the job's last process to go")
        return self.process.returncode

    def says(self, *patterns: str) -> None:
        """Each pattern matches exactly one line."""
        for pattern in patterns:
            found = len(self.lines(pattern))
            check(found == 1, f"{found} lines, not 1, match: {pattern}")

    def never_says(self, pattern: str) -> None:
        check(not self.lines(pattern), f"a line matches: {pattern}")

    def fails(self, *patterns: str, status: int | None = None) -> None:
        ended = self.end()
        check(ended != 0 and status in (None, ended), f"the job's status is {ended}")
        self.never_says("failed in|^passed$")
        self.says(*patterns)

    def passes(self) -> None:
        check(self.end() == 0, f"the job's status is {self.process.returncode}")
        self.says("^passed$")
        self.never_says("deadlock|mismatch|job ends")


@contextlib.contextmanager
def running(
    program: list[str], pes: int, per_node: int, launcher: str = "oshrun", **env: str
) -> Iterator[Job]:
    """A failure inside gets the job's command and output. Nothing of the job outlives this."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Path(scratch).resolve(), program, pes, per_node, launcher, **env)
        try:
            yield job
        except Failure as failure:
            raise Failure(f"{failure}\n$ {job.command}\n{job.output()}") from None
        else:
            TRANSCRIPTS.append(job.output())
            if os.environ.get("TEST_VERBOSE"):
                print(f"$ {job.command}\n{job.output()}", flush=True)
        finally:
            job.process.kill()
            job.process.wait()
            for pid in processes_in(job.folder):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
