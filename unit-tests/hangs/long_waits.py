"""Waits that might still end. A false alarm fails these."""

import os
import time
from typing import Any

from cases import (
    ALONE,
    HYDRA_TWO,
    ONE,
    PAST_DEADLOCK,
    SILENT,
    TIMEOUT,
    TWO,
    WARNING,
    Setup,
    cases,
    on_flag,
    row,
    scene,
    soak_cases,
)
from jobs import check


@soak_cases(["sleeper", "helper", "joined_helper", "child", "daemon"], [ONE, TWO])
@soak_cases(["helper"], [ALONE, HYDRA_TWO])
@cases(["helper", "joined_helper", "child", "daemon"], [ONE])
@cases(["helper"], [HYDRA_TWO])
@cases(["computer"], [TWO])
def what_may_still_act_gets_one_warning(how: str, setup: Setup) -> None:
    with scene(setup, f"late {how}", SYMHEAP_WARN_AFTER=PAST_DEADLOCK) as job:
        job.await_lines(WARNING)
        job.cue()
        job.passes()
        if how == "helper":
            job.says(WARNING, row("0(-3)?", on_flag()), row("[03]", "has 1 thread"))
        elif how in ("child", "daemon"):
            job.says(WARNING, row("0-2", on_flag()), row("3", "has 1 thread or child"))
        else:
            job.says(WARNING, row("0-2", on_flag()), row("3", "is running"))


@soak_cases([ONE, TWO])
@cases([ONE])
def a_warning_is_not_repeated(setup: Setup) -> None:
    with scene(setup, "one_absent 1", SYMHEAP_WARN_AFTER="0.5") as job:
        job.await_start()
        job.await_lines(WARNING)
        # The limit passes ten more times.
        time.sleep(5)
        job.cue()
        job.passes()
        job.says(row("0, 2-3", on_flag()))


@soak_cases([ONE, TWO])
@cases([TWO])
def pes_may_take_turns_to_be_slow(setup: Setup) -> None:
    with scene(setup, "turns") as job:
        job.passes()


@soak_cases([0, 2, 3], [ONE, TWO])
@cases([3], [ONE])
@cases([0], [HYDRA_TWO])
def a_stopped_pe_is_a_long_wait(pe: int, setup: Setup) -> None:
    with scene(setup, f"one_absent {pe}", SYMHEAP_WARN_AFTER=PAST_DEADLOCK) as job:
        job.await_start()
        job.stop(pe)
        job.await_lines(SILENT)
        job.await_lines(on_flag())
        job.resume(pe)
        job.cue()
        job.passes()
        # A stopped leader silences its node, which may then add a warning of its own.
        if (pe, setup) != (2, TWO):
            job.says(WARNING, row(str(pe), SILENT))


@soak_cases([0, 3], [ONE, TWO, HYDRA_TWO])
@cases([0], [ONE])
@cases([3], [HYDRA_TWO])
def the_timeout_ends_a_job_with_a_stopped_pe(pe: int, setup: Setup) -> None:
    with scene(setup, f"one_absent {pe}", SYMHEAP_TIMEOUT=PAST_DEADLOCK) as job:
        job.await_start()
        job.stop(pe)
        job.fails(TIMEOUT, row("1-3" if pe == 0 else "0-2", on_flag()), row(str(pe), SILENT))
        job.never_says("crashed")


@cases()
def a_stopped_pe_is_woken_when_the_wait_for_it_ends_early() -> None:
    hasty = os.environ["TEST_HASTY"]
    with scene(HYDRA_TWO, "one_absent 3", SYMHEAP_TIMEOUT=PAST_DEADLOCK, LD_PRELOAD=hasty) as job:
        job.await_start()
        job.stop(3)
        job.fails(TIMEOUT, row("3", SILENT))


@soak_cases([ALONE, ONE, HYDRA_TWO])
@cases([ONE])
def the_timeout_ends_a_wait_that_might_still_end(setup: Setup) -> None:
    with scene(setup, "late helper", SYMHEAP_TIMEOUT="3") as job:
        job.fails(TIMEOUT, row("0(-3)?", on_flag()), status=1)


@soak_cases([ONE, TWO], ["started", "starting"])
@cases([ONE], ["started", "starting"])
def time_does_not_count_while_the_whole_job_is_stopped(setup: Setup, moment: str) -> None:
    tardy: dict[str, Any] = {"TEST_TARDY_PE": "3"} if moment == "starting" else {}
    with scene(setup, "one_absent 3", SYMHEAP_TIMEOUT="8", SYMHEAP_WARN_AFTER="1", **tardy) as job:
        job.await_lines("the job goes on")
        job.stop(0, 1, 2, 3)
        time.sleep(8)
        job.resume(0, 1, 2, 3)
        # The watchdog gets a few looks at the waits before they end.
        time.sleep(0.6)
        job.cue()
        job.passes()


@soak_cases([0, 3], [ONE, HYDRA_TWO])
@cases([3], [ONE, HYDRA_TWO])
def a_pe_that_is_late_to_start_is_a_long_wait(pe: int, setup: Setup) -> None:
    with scene(setup, "nothing", TEST_TARDY_PE=str(pe), SYMHEAP_WARN_AFTER="1") as job:
        warning = "^symheap: PE .: shmem_init: has waited 1 s .*the job goes on"
        job.await_lines(warning)
        # The others reach the limit too.
        time.sleep(2)
        job.cue()
        job.passes()
        job.says(warning)


@soak_cases([ONE, HYDRA_TWO])
@cases([HYDRA_TWO])
def the_timeout_ends_a_job_whose_pe_never_starts(setup: Setup) -> None:
    with scene(setup, "nothing", TEST_TARDY_PE="3", SYMHEAP_TIMEOUT="1") as job:
        job.fails()
        check(job.lines("shmem_init: has waited 1 s .*SYMHEAP_TIMEOUT"), "the limit is not named")
