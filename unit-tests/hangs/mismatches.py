"""PEs disagree in a collective."""

from cases import EACH, HYDRA_TWO, ONE, TWO, Setup, cases, scene, soak_cases
from jobs import check

SIDES = {
    "routine": ("a barrier or sync|shmem_barrier_all", "a reduction of 8 bytes"),
    "size": ("an fcollect of 24 bytes", "an fcollect of 16 bytes"),
    "root": ("from root 0", "from root 1"),
    "allocation": ("an allocation of 100 bytes", "an allocation of 200 bytes"),
    "type": ("reduction of 8 bytes .*(int|i64|long)", "reduction of 8 bytes .*(float|f64|double)"),
    "set_size": ("a reduction of 8 bytes", "a reduction of 16 bytes"),
    "split": ("start 3, stride -1 and size 2", "start 3, stride -1 and size 3"),
    "set_members": ("PEs? [0-2].* shmem_barrier", "PE 3.* shmem_barrier"),
    "teams": ("shmem_team_sync .* lacks PE 3", "PE 3: .* lacks PEs 0-2", "sync on another team"),
    "finalize": ("a barrier or sync|shmem_barrier_all", "shmem_finalize"),
    "team_finalize": ("shmem_team_sync", "shmem_finalize"),
}


@soak_cases(SIDES, [ONE, TWO, EACH])
@soak_cases(["size", "teams", "finalize"], [HYDRA_TWO])
@cases(SIDES, [ONE])
@cases(["root", "allocation", "finalize"], [EACH])
@cases(["size", "teams"], [HYDRA_TWO])
def both_sides_are_shown(what: str, setup: Setup) -> None:
    with scene(setup, f"mismatch {what}") as job:
        job.fails("^symheap: .*mismatch: ", status=1)
        for side in SIDES[what]:
            check(job.lines(f"^symheap: .*({side})"), f"no line shows: {side}")


@cases()
def a_skipped_broadcast_is_named() -> None:
    with scene(EACH, "skipped_broadcast") as job:
        job.fails("^symheap: +PE 3: has not joined a broadcast of 8 bytes from root 0, which PE 2")
