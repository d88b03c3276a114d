"""Loops of the program's own that amount to a wait, and loops that only look like one."""

import time

from cases import (
    ALONE,
    EACH,
    ONE,
    TIMEOUT,
    WARNING,
    Setup,
    at,
    cases,
    row,
    scene,
    soak_cases,
)

ON_FLAG = f"shmem_long_test {at('test', 'polls.c')} polls for flag to be == 1, and sees 0$"
LINES = {
    "test": ON_FLAG,
    "holds": "shmem_long_test .* polls flag, which stays 0$",
    "any": r"shmem_long_test_any .* polls for words \(one of 40 words\) to be != 0, and sees 0$",
    "each": r"shmem_long_test .* polls for (byte \d+ of )?words to be == 1",
    "signal": "shmem_signal_fetch .* polls arrivals, which stays 2$",
    "fetch": f"shmem_long_atomic_fetch {at('fetch', 'polls.c')} polls flag on PE 1, which stays 0$",
    "add": "shmem_long_atomic_fetch_add .* polls flag on PE 1, which stays 0$",
    "swap": "shmem_long_atomic_compare_swap .* polls flag on PE 1, which stays 0$",
    "get": "shmem_long_g .* polls flag on PE 1, which stays 0$",
    "nbi": "shmem_long_atomic_fetch_nbi .* polls flag on PE 1, which stays 0$",
    "pair": "shmem_long_get .* polls words on PE 1, which stays 0$",
    "six": r"shmem_long_get .* polls (byte \d+ of )?words on PE 1, which stays 0$",
    "locked": "shmem_long_g .* polls flag on PE 1, which stays 0$",
    "lock": f"shmem_test_lock {at('lock', 'polls.c')} polls the lock lock, which stays taken$",
}
# Long enough for a loop to be found and for the limit to pass, twice over.
LIMIT, WATCHED = "2", 6


@soak_cases(LINES, ["tight", "sleeping", "yielding"], [ONE, EACH])
@cases(LINES, ["sleeping"], [ONE])
@cases(["test"], ["tight"], [ONE])
@cases(["fetch"], ["tight"], [EACH])
@cases(["nbi"], ["sleeping"], [EACH])
def a_job_that_only_polls_times_out(call: str, pace: str, setup: Setup) -> None:
    with scene(setup, f"everyone_polls {call} {pace}", pes=2, SYMHEAP_TIMEOUT=LIMIT) as job:
        job.fails(TIMEOUT, row("(0-)?1", LINES[call]), status=1)


@cases()
def a_poll_gets_the_warning_of_a_long_wait() -> None:
    with scene(ALONE, "everyone_polls test sleeping", SYMHEAP_WARN_AFTER="1") as job:
        job.await_lines(WARNING)
        job.await_lines(row("0", ON_FLAG))


@cases()
def a_loop_that_does_nothing_else_waits_although_the_job_moves() -> None:
    with scene(ONE, "amid_traffic tight", pes=2, SYMHEAP_TIMEOUT=LIMIT) as job:
        job.fails(TIMEOUT, row("0", "shmem_long_test .* polls for flag"), row("1", "is running"))


def is_left_alone(words: str, setup: Setup) -> None:
    with scene(setup, words, pes=2, SYMHEAP_TIMEOUT=LIMIT, SYMHEAP_WARN_AFTER=LIMIT) as job:
        job.await_start()
        time.sleep(WATCHED)
        job.cue()
        job.passes()
        job.never_says("^symheap:")


@soak_cases(["sleeping", "busy", "bursts"], [ONE, EACH])
@cases(["sleeping", "bursts"], [ONE])
def a_pe_that_works_between_polls_while_the_job_moves_is_left_alone(how: str, setup: Setup) -> None:
    is_left_alone(f"amid_traffic {how}", setup)


@soak_cases(["counting", "reading", "locking"])
@cases(["rare_puts", "collectives", "giving_up"])
def a_loop_that_moves_or_has_ended_is_left_alone(how: str) -> None:
    is_left_alone(f"not_waiting {how}", ALONE)


@cases()
def a_loop_that_computes_never_times_out() -> None:
    with scene(ALONE, "not_waiting working", SYMHEAP_TIMEOUT="1", SYMHEAP_WARN_AFTER="3") as job:
        job.await_lines(row("0", "shmem_long_test .* polls for flag .*, between other work$"))
        job.cue()
        job.passes()


@cases()
def a_loop_that_sleeps_may_outlive_a_pe() -> None:
    with scene(ONE, "outliving", pes=2, SYMHEAP_WARN_AFTER="600") as job:
        job.await_lines("^symheap: warning: PE 1 exited with status 0 without")
        job.cue()
        job.passes()
