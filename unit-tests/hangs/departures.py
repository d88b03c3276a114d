"""A PE crashes, is killed or exits, while others need it."""

import os
import signal
from pathlib import Path

from cases import EACH, HYDRA_ONE, HYDRA_TWO, ONE, TWO, Setup, cases, scene, soak_cases
from jobs import until


# With two nodes, PE 2 leads the second and PE 3 is its neighbour.
@soak_cases(["crash", "kill", "vanish"], [0, 2, 3], [TWO, HYDRA_TWO])
@soak_cases(["crash", "kill", "vanish"], [0, 3], [ONE, HYDRA_ONE])
@cases(["crash"], [0, 2, 3], [TWO, HYDRA_TWO])
@cases(["kill", "vanish"], [3], [ONE, HYDRA_ONE])
@cases(["bail"], [3], [HYDRA_ONE])
def a_death_is_named(how: str, pe: int, setup: Setup) -> None:
    with scene(setup, f"departure {how} {pe} busy") as job:
        job.await_start()
        job.cue()
        job.fails()
        job.never_says(f"^symheap: PE [^{pe}] (ended|was killed)")
        if how == "vanish":
            job.says(f"^symheap: PE {pe} ended without shmem_finalize")
        elif how == "bail":
            job.says(f"^symheap: PE {pe} exited with status 7 without shmem_finalize")
        else:
            job.says(f"^symheap: .*PE {pe} .*{'SIGSEGV' if how == 'crash' else 'SIGKILL'}")


@soak_cases([("exit", "barrier"), ("exit", "wait"), ("fail", "busy")], [0, 2, 3], [TWO])
@soak_cases([("exit", "barrier"), ("fail", "busy")], [0, 3], [ONE, HYDRA_TWO])
@cases([("exit", "barrier"), ("fail", "busy")], [3], [ONE, HYDRA_TWO])
@soak_cases([("exit", "poll")], [0, 3], [ONE, TWO])
@cases([("exit", "wait"), ("exit", "poll")], [0], [TWO])
def an_exit_is_named(how: tuple[str, str], pe: int, setup: Setup) -> None:
    status = 6 if how[0] == "fail" else 0
    with scene(setup, f"departure {how[0]} {pe} {how[1]}") as job:
        job.cue()
        job.fails(
            f"^symheap: PE {pe} exited with status {status} without shmem_finalize",
            status=status or 1,
        )


@soak_cases([ONE])
@cases([TWO])
def an_exit_is_named_beside_a_loop_of_fetches(setup: Setup) -> None:
    # Whether the job also ends depends on whether the fetches ever sleep.
    with scene(setup, "departure exit 0 fetch", SYMHEAP_WARN_AFTER="600") as job:
        job.cue()
        job.await_lines("^symheap: (warning: )?PE 0 exited with status 0 without shmem_finalize")


@soak_cases([TWO, HYDRA_TWO])
@cases([ONE])
def a_pe_that_misses_a_second_init_is_named(setup: Setup) -> None:
    with scene(setup, "second_init") as job:
        job.fails("^symheap: PE 3 ended while others wait for it in shmem_init")
        job.never_says("without shmem_finalize")


@cases()
def a_signal_is_named_even_while_libfabric_loads() -> None:
    """Debian's brings a library that catches SIGTERM, and then exits with 1."""
    with scene(EACH, "one_absent 0", pes=2, LD_LIBRARY_PATH="") as job:
        status = Path(f"/proc/{job.pid(1)}/status")

        def is_due() -> bool:
            caught = int(status.read_text().split("SigCgt:")[1].split()[0], 16)
            return bool(caught >> (signal.SIGTERM - 1) & 1 or job.lines("PE 1 has started"))

        until(is_due, "libfabric to load", pause=0.005)
        os.kill(job.pid(1), signal.SIGTERM)
        job.fails("^symheap: .*PE 1 was killed by signal 15", status=143)
