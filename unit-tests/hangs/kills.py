"""Kills a random PE, or the launcher, at a random moment of a busy job. Each job must end, and
leave no process, socket or file behind."""

import argparse
import contextlib
import os
import random
import signal
import sys
import time
from pathlib import Path

from jobs import Failure, Job, check, processes_in, running, until


def holdings(job: Job) -> set[str]:
    """What the job's processes have open or mapped: paths, and names like `socket:[123]`."""
    held = set()
    for pid in processes_in(job.folder):
        with contextlib.suppress(OSError):
            held.update(Path(f"/proc/{pid}/maps").read_text().split())
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    held.add(os.readlink(fd))
    return held


def sockets() -> set[str]:
    found = set()
    for table, inode in (("unix", 6), ("tcp", 9), ("udp", 9)):
        for line in Path("/proc/net", table).read_text(errors="replace").splitlines()[1:]:
            found.add(f"socket:[{line.split()[inode]}]")
    return found


def started_pes(job: Job) -> list[int]:
    return sorted(int(line.split()[-1]) for line in job.lines(r"^PE \d+ is process \d+$"))


def kill_one(seed: int) -> None:
    dice = random.Random(seed)
    pes = dice.randint(2, 8)
    per_node = dice.choice([pes, (pes + 1) // 2, 1])
    launcher = dice.choice(["oshrun", "oshrun", "hydra"])
    is_launchers_turn = dice.random() < 0.3
    # From a millisecond to two seconds, so that start-up gets as many kills as the rest.
    delay = 2 ** dice.uniform(-10, 1)
    how = dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
    libfabric = dice.choice(["", os.environ.get("TEST_LIBFABRIC", "")])
    program = [os.environ["TEST_SCENES"], "churn"]
    with running(program, pes, per_node, launcher, LD_LIBRARY_PATH=libfabric) as job:
        time.sleep(delay)
        victim = job.process.pid
        if not is_launchers_turn:
            victim = dice.choice(until(lambda: started_pes(job), "a PE", pause=0.001))
        elif launcher == "hydra" and how == signal.SIGTERM:
            # Hydra can lose a signal that comes before it has started the program, ours or not.
            until(lambda: started_pes(job), "a PE", pause=0.001)
        held = holdings(job)
        check(job.process.poll() is None, "the job ended by itself")
        os.kill(victim, how)
        status = job.end()
        # Hydra's own status after a signal is its own affair.
        check(status != 0 or launcher == "hydra" and is_launchers_turn, "the job's status is 0")
        if launcher == "oshrun" and not is_launchers_turn:
            [rank] = [line.split()[1] for line in job.lines(f" is process {victim}$")]
            job.says(f"^symheap: .*PE {rank} was killed by signal {how.value} ")
        job.never_says("failed in|deadlock|mismatch|panicked|check the network")
        until(lambda: not held & sockets(), "the job's sockets to close")
        files = [name for name in held if name.startswith("/dev/shm/") and os.path.exists(name)]
        files += os.listdir(job.folder)
        check(not files, f"the job left files: {files}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=os.environ.get("KILLS", "200"))
    # That of the first kill. Each adds one.
    parser.add_argument("--seed", type=int, default=os.environ.get("SEED", "1"))
    args = parser.parse_args()
    failures = 0
    for seed in range(args.seed, args.seed + args.count):
        try:
            kill_one(seed)
        except Failure as failure:
            failures += 1
            print(f"FAILED with SEED={seed} KILLS=1: {failure}", flush=True)
    print(f"{args.count} kills from seed {args.seed}, of which {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
