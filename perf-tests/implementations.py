"""How to build and start a program with symheap and with its peers."""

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
TIME_LIMIT_SECONDS = 120
GRACE_SECONDS = 5
# More than a launcher sends, and fewer than any line does over TCP.
TCP_PACKETS = 500
# In a launcher's options, this becomes `core` where symheap's oshrun binds, and `none` elsewhere.
BINDING = "{binding}"


class Failure(Exception):
    """A measurement that could not be made."""


def is_crowded(pes: int) -> bool:
    return pes > len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Implementation:
    name: str
    # The C compiler, with any options.
    compiler: Sequence[str]
    # What precedes `-np N PROGRAM`.
    launcher: Sequence[str]
    # The environment that forces each of the routes that it has.
    routes: Mapping[str, Mapping[str, str]]
    # The launcher's options that make a waiting PE yield its core, or None if it can only spin.
    yielding: Sequence[str] | None = ()

    def can_wait_among(self, pes: int) -> bool:
        """A PE that spins on a shared core makes each wait a time slice, and a table take hours."""
        return self.yielding is not None or not is_crowded(pes)

    def build(self, source: str, output: Path) -> Path:
        *start, wrapper = self.compiler
        if source.endswith(".cpp"):
            return build([*start, wrapper.removesuffix("cc") + "c++"], source, output)
        return build(self.compiler, source, output)

    def command(self, pes: int, program: Path, *args: str) -> list[str]:
        binding, options = ("none", self.yielding or ()) if is_crowded(pes) else ("core", ())
        launcher = [word.replace(BINDING, binding) for word in self.launcher]
        return [*launcher, *options, "-np", str(pes), str(program), *args]


def build(compiler: Sequence[str], source: str, output: Path, *libraries: str) -> Path:
    path = Path(__file__).resolve().with_name(source)
    standard = ["-std=c++17"] if source.endswith(".cpp") else []
    run([*compiler, *standard, "-O2", str(path), "-o", str(output), *libraries], {})
    return output


def symheap(prefix: Path, provider: str) -> Implementation:
    tcp = {"SYMHEAP_PES_PER_NODE": "1", "SYMHEAP_PROVIDER": provider, "SYMHEAP_STATS": "1"}
    compiler, launcher = (str(prefix / "bin" / name) for name in ("oshcc", "oshrun"))
    here = [launcher, "--host", "localhost"]
    return Implementation("symheap", [compiler], here, {"node": {}, "tcp": tcp})


def open_mpi(prefix: Path) -> Implementation:
    compiler, launcher = (str(prefix / "bin" / name) for name in ("oshcc", "oshrun"))
    version = re.search(r"(\d+)\.\d+", run([launcher, "--version"], {}))
    if not version:
        raise Failure(f"{launcher} gives no version; name the prefix of an Open MPI")
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", BINDING]
    if version[1] == "4":
        # With its memory patcher, it crashes at exit.
        options += ["--mca", "memory", "^patcher", "--mca", "oob_tcp_if_include", "lo"]
    node = {"UCX_TLS": "sm,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
    tcp = {**node, "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
    # Without these, collectives would stay in shared memory.
    tcp |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    # conda-forge's wrapper names a compiler that comes in another package.
    wrapper = ["env", "OSHMEM_CC=cc", compiler]
    routes = {"node": node, "tcp": tcp}
    yielding = ["--mca", "mpi_yield_when_idle", "1"]
    return Implementation(f"Open MPI {version[0]}", wrapper, [launcher, *options], routes, yielding)


def other(name: str, route: str, compiler: str, launcher: str, spins: bool) -> Implementation:
    if route not in ROUTES:
        raise Failure(f"{name}: {route!r} is not a route; use {' or '.join(ROUTES)}")
    try:
        commands = shlex.split(compiler), shlex.split(launcher)
    except ValueError as error:
        raise Failure(f"{name}: {error}; quote its commands as for a shell") from error
    return Implementation(name, *commands, {route: {}}, None if spins else ())


def loopback_packets() -> int:
    counts = re.search(r"\blo: *\d+ +(\d+)", Path("/proc/net/dev").read_text())
    return int(counts[1]) if counts else 0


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


def stop(launcher: subprocess.Popen[str]) -> None:
    """Lets a launcher end its PEs. One whose PEs block SIGTERM would wait for ever."""
    launcher.terminate()
    try:
        launcher.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        launcher.kill()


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
    timer = threading.Timer(TIME_LIMIT_SECONDS, stop, [process])
    timer.start()
    with process:
        try:
            yield job
            list(job.lines())
            process.wait()
        finally:
            timer.cancel()
            stop(process)
    if process.returncode != 0:
        raise Failure(f"{shlex.join(command)} ended with {process.returncode}:\n{job.output}")


def run(command: Sequence[str], settings: Mapping[str, str]) -> str:
    with started(command, settings) as job:
        pass
    return job.output


def run_over_tcp(command: Sequence[str], settings: Mapping[str, str]) -> str:
    packets = loopback_packets()
    output = run(command, settings)
    if loopback_packets() - packets < TCP_PACKETS:
        raise Failure(f"{shlex.join(command)} sent too little over loopback to have used TCP")
    return output
