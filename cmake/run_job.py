"""Runs one job for ctest, and checks its status, its output and that it left no process."""

import argparse
import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
# A launcher may return while the PEs that it killed are still being torn down.
GRACE_SECONDS = 5.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--status", default="0", help="a number, or 'nonzero'")
    parser.add_argument("--timeout", type=float, required=True)
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--match", action="append", default=[], help="matches exactly one line")
    parser.add_argument("--reject", action="append", default=[], help="matches no line")
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def environment(additions: list[str]) -> dict[str, str]:
    """Drops the user's settings, except SYMHEAP_PROVIDER, with which tests try a real network."""
    setting = re.compile("SHMEM_|SMA_|SYMHEAP_(?!PROVIDER$)")
    kept = {name: value for name, value in os.environ.items() if not setting.match(name)}
    return kept | dict(addition.split("=", 1) for addition in additions)


def childless_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.01)
        except ChildProcessError:
            return True
    return False


def kill_descendants() -> None:
    """Kills our children, then their orphans, which become our children, until none is left."""
    while not childless_within(0.05):
        for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)


def run(args: argparse.Namespace) -> tuple[str, list[str]]:
    """Returns the job's output, and what was wrong with the way it ended."""
    # Whatever the job abandons becomes our child, whichever session or group it has moved to.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
        sys.exit("cannot become a subreaper")
    faults = []
    with tempfile.NamedTemporaryFile() as log, open(log.name, "a+", errors="replace") as output:
        # A test's process that outlives the launcher loses its stdout, so it appends to TEST_OUTPUT.
        variables = environment([*args.env, f"TEST_OUTPUT={log.name}"])
        try:
            status = subprocess.call(
                args.command,
                env=variables,
                timeout=args.timeout,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            if args.status not in (str(status), "nonzero" if status else "0"):
                faults.append(f"the job's status is {status}, not {args.status}")
            if not childless_within(GRACE_SECONDS):
                faults.append("the job left a process behind")
        except subprocess.TimeoutExpired:
            faults.append(f"the job was still running after {args.timeout:g} s")
        finally:
            kill_descendants()
        output.seek(0)
        return output.read(), faults


def main() -> int:
    args = parse_arguments()
    print("$", shlex.join(["env", *args.env, *args.command]), flush=True)
    output, faults = run(args)
    print(output, end="")
    for patterns, wanted in ((args.match, 1), (args.reject, 0)):
        for pattern in patterns:
            found = sum(1 for line in output.splitlines() if re.search(pattern, line))
            if found != wanted:
                faults.append(f"{found} lines, not {wanted}, match: {pattern}")
    for fault in faults:
        print("FAILED:", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
