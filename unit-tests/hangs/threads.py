"""Which threads and signal handlers might end a wait, and threads that are cancelled."""

import os
import signal
import sys

from cases import (
    ALONE,
    DEADLOCK,
    EACH,
    HYDRA_ONE,
    ONE,
    PAST_DEADLOCK,
    TWO,
    WARNING,
    Setup,
    cases,
    on_flag,
    row,
    scene,
    soak_cases,
)
from jobs import running

UNLESS_SIGNAL = "^symheap: warning: every PE is blocked .* PE 3 handles SIG.*the job goes on$"


@soak_cases(["openmp", "pool"], [ONE, TWO, ALONE])
@cases(["openmp", "pool"], [ONE])
def idle_threads_hide_no_deadlock(how: str, setup: Setup) -> None:
    with scene(setup, f"idle {how}") as job:
        job.fails(DEADLOCK, row("0(-3)?", on_flag()), status=1)


@cases()
def a_pe_that_is_parked_outside_the_library_is_blocked() -> None:
    with scene(ONE, "idle main") as job:
        job.fails(DEADLOCK, row("0-2", on_flag()), row("3", "is blocked outside the library"))


@cases([("idle_mpich", HYDRA_ONE), ("idle_ompi_c", ALONE)])
def mpis_threads_hide_no_deadlock(how: tuple[str, Setup]) -> None:
    # Alone, Open MPI would otherwise start a daemon as the PE's child.
    with scene(how[1], "", how[0], pes=2, OMPI_MCA_ess_singleton_isolated="1") as job:
        job.fails(DEADLOCK, row("0(-1)?", "shmem_long_wait_until .* waits for flag"))


@soak_cases(["pair"])
@cases(["timed", "reader"])
def a_thread_that_something_may_wake_is_not_idle(how: str) -> None:
    with scene(ALONE, f"drowsy {how}", SYMHEAP_WARN_AFTER=PAST_DEADLOCK) as job:
        job.await_lines(WARNING)
        if how != "reader":
            job.cue()
            job.passes()


@soak_cases(["alarm", "profile", "outsider", "parked"], [ONE, TWO])
@cases(["alarm", "profile", "outsider", "parked"], [ONE])
def a_handler_that_could_end_the_wait_makes_a_deadlock_a_warning(how: str, setup: Setup) -> None:
    with scene(setup, f"signalled {how}", SYMHEAP_WARN_AFTER="600") as job:
        job.await_lines(UNLESS_SIGNAL)
        job.cue()
        if how in ("outsider", "parked"):
            os.kill(job.pid(3), signal.SIGUSR1)
        job.passes()
        job.says(UNLESS_SIGNAL)


@cases()
def a_daemon_may_signal_later() -> None:
    with scene(ONE, "signalled daemon", SYMHEAP_WARN_AFTER=PAST_DEADLOCK) as job:
        job.await_lines(WARNING)
        job.cue()
        job.passes()


@cases()
def a_handler_does_not_excuse_a_mismatch() -> None:
    with scene(ONE, "handled_mismatch") as job:
        job.fails(DEADLOCK, "^symheap:   mismatch: ")


@soak_cases(["wait", "traffic"], [ONE, EACH])
@cases(["wait"], [ONE, EACH])
@cases(["traffic"], [EACH])
def a_thread_can_be_cancelled(how: str, setup: Setup) -> None:
    with scene(setup, f"cancelled {how}", pes=2) as job:
        job.passes()


@cases([ONE, EACH])
def finalize_frees_nothing_under_a_thread_that_still_waits(setup: Setup) -> None:
    with scene(setup, "cancelled_in_a_queue", pes=2, SYMHEAP_WARN_AFTER="1") as job:
        job.await_lines(row("1", "shmem_set_lock .* waits for the lock"))
        job.cue()
        job.passes()


@cases()
def pythons_handler_of_sigint_hides_no_deadlock() -> None:
    program = """if True:
        import ctypes, os
        shmem = ctypes.CDLL(os.environ["TEST_PREFIX"] + "/lib/libsymheap.so")
        shmem.shmem_init()
        shmem.shmem_calloc.restype = ctypes.c_void_p
        word = ctypes.c_void_p(shmem.shmem_calloc(ctypes.c_size_t(1), ctypes.c_size_t(8)))
        shmem.shmem_long_wait_until(word, 1, ctypes.c_long(1))
    """
    with running([sys.executable, "-c", program], 2, 2, "oshrun") as job:
        job.fails(DEADLOCK, status=1)
