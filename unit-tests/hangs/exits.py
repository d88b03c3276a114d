"""Exits without finalize: with data still to deliver, and from signal handlers."""

import os
import signal
import time

from cases import EACH, cases, row, scene, soak_cases
from jobs import check

ENGINE = r"the engine has not moved for \d+ s \(a thread holds its lock; a signal handler may"
LOCKS = ["lane", "gate"]


@cases()
def an_exit_delivers_however_long_that_takes() -> None:
    with scene(EACH, "exit_behind 0", pes=2, SYMHEAP_WARN_AFTER="7") as job:
        job.await_lines("is ready", 2)
        job.stop(1)
        job.cue()
        job.await_lines(row("0", "exit .*waits for its transfers"))
        job.resume(1)
        job.passes()


@cases()
def a_failure_says_what_it_could_not_deliver() -> None:
    with scene(EACH, "exit_behind 6", pes=2) as job:
        job.await_lines("is ready", 2)
        job.stop(1)
        job.cue()
        job.fails("^symheap: PE 0: exit: its last operations are undelivered.* PE 1 ", status=6)


@cases(["same", "exit"], LOCKS)
def a_job_may_exit_from_handlers_in_the_middle_of_calls(others: str, lock: str) -> None:
    with scene(EACH, f"interrupted exit {others} {lock}", pes=2) as job:
        job.cue()
        check(job.end() == 0, "the job failed")
        job.never_says("^symheap:")


@soak_cases(["traffic", "wait"], range(20))
@cases(["traffic", "wait"], range(2))
def a_batch_systems_notice_ends_the_job_cleanly(where: str, round: int) -> None:
    with scene(EACH, f"notice {where}", pes=2) as job:
        job.await_lines("is ready", 2)
        time.sleep(0.15 * (round % 2))
        for pid in [job.pid(0), job.pid(1)]:
            os.kill(pid, signal.SIGTERM)
        check(job.end() == 0, "the job failed")
        job.never_says("^symheap:")


@cases([("exit", 0), ("fail", 6)], LOCKS)
def an_interrupted_pe_that_others_need_is_named(how: tuple[str, int], lock: str) -> None:
    with scene(EACH, f"interrupted {how[0]} waiting {lock}", pes=2) as job:
        job.cue()
        job.fails(f"^symheap: PE 0 exited with status {how[1]} without", status=how[1] or 1)


@cases(LOCKS)
def a_handler_may_end_the_job(lock: str) -> None:
    with scene(EACH, f"interrupted global_exit waiting {lock}", pes=2) as job:
        job.fails(status=7)


@cases(LOCKS)
def a_handler_that_calls_back_into_the_library_is_named(lock: str) -> None:
    with scene(EACH, f"interrupted finalize waiting {lock}", pes=2) as job:
        job.fails("^symheap: PE 0 called the library from a signal handler", row("0", ENGINE))
