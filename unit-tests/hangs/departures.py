"""A PE crashes, is killed or exits, while others need it."""

from cases import HYDRA_ONE, HYDRA_TWO, ONE, TWO, Setup, cases, scene, soak_cases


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
@cases([("exit", "wait")], [0], [TWO])
def an_exit_is_named(how: tuple[str, str], pe: int, setup: Setup) -> None:
    status = 6 if how[0] == "fail" else 0
    with scene(setup, f"departure {how[0]} {pe} {how[1]}") as job:
        job.cue()
        job.fails(
            f"^symheap: PE {pe} exited with status {status} without shmem_finalize",
            status=status or 1,
        )
