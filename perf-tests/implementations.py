"""How to build and start a program with symheap and with Open MPI."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROUTES = ("node", "tcp")
TIME_LIMIT_SECONDS = 300


class Failure(Exception):
    """A measurement that could not be made."""


@dataclass(frozen=True)
class Implementation:
    bin: Path
    launch_options: Sequence[str]
    # The environment that forces each of ROUTES.
    routes: Mapping[str, Mapping[str, str]]

    def build(self, source: str, output: Path) -> Path:
        wrapper = ["oshcc"] if source.endswith(".c") else ["oshc++", "-std=c++17"]
        path = Path(__file__).resolve().with_name(source)
        run([str(self.bin / wrapper[0]), *wrapper[1:], "-O2", str(path), "-o", str(output)], {})
        return output

    def command(self, pes: int, program: Path, *args: str) -> list[str]:
        return [
            str(self.bin / "oshrun"),
            *self.launch_options,
            "-np",
            str(pes),
            str(program),
            *args,
        ]


def symheap(prefix: Path, provider: str) -> Implementation:
    tcp = {"SYMHEAP_PES_PER_NODE": "1", "SYMHEAP_PROVIDER": provider, "SYMHEAP_STATS": "1"}
    return Implementation(prefix / "bin", [], {"node": {}, "tcp": tcp})


def open_mpi(prefix: Path) -> Implementation:
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
    # With its memory patcher, Open MPI 4.1 crashes at exit.
    options += ["--mca", "memory", "^patcher"]
    transport = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "lo"}
    node = {"UCX_TLS": "sm,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
    # Without the MPI settings, collectives would stay in shared memory.
    tcp = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", "OMPI_MCA_btl": "self,tcp", **transport}
    return Implementation(prefix / "bin", options, {"node": node, "tcp": tcp})


def require_routes(output: str, *routes: str) -> None:
    """Checks in the output of SYMHEAP_STATS that PE 0 used each of symheap's routes."""
    for route in routes:
        if not re.search(rf"^symheap stats: pe=0 .*\b{route}=[1-9]", output, re.MULTILINE):
            raise Failure(f"the job made no use of the {route} route:\n{output}")


@dataclass
class Job:
    process: subprocess.Popen[str]
    # stdout and stderr, as far as they have been read.
    output: str = ""

    def lines(self) -> Iterator[str]:
        assert self.process.stdout
        for line in self.process.stdout:
            self.output += line
            yield line


@contextmanager
def started(command: Sequence[str], settings: Mapping[str, str]) -> Iterator[Job]:
    """Runs a command under the time limit. Leaving the block waits for it to succeed."""
    chosen_here = ("SYMHEAP_PES_PER_NODE", "SYMHEAP_STATS")
    inherited = {name: value for name, value in os.environ.items() if name not in chosen_here}
    try:
        process = subprocess.Popen(
            command,
            env={**inherited, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}; check its prefix") from error
    job = Job(process)
    # SIGTERM, so that the launcher ends its PEs.
    timer = threading.Timer(TIME_LIMIT_SECONDS, process.terminate)
    timer.start()
    with process:
        try:
            yield job
            list(job.lines())
            process.wait()
        finally:
            timer.cancel()
            process.terminate()
    if process.returncode != 0:
        raise Failure(f"{shlex.join(command)} ended with {process.returncode}:\n{job.output}")


def run(command: Sequence[str], settings: Mapping[str, str]) -> str:
    with started(command, settings) as job:
        pass
    return job.output
