"""The waits of kernels and queued calls."""

import os
import re
from contextlib import AbstractContextManager

from cases import EACH, HYDRA_ONE, ONE, TIMEOUT, WARNING, Setup, cases, row, scene, soak_cases
from jobs import Job, check

# Without their toolchains, ctest lists the survival tests of these two as skipped.
SYCL, LIBCUDA = (
    [name] * bool(os.environ.get(f"TEST_QUEUED_{name.upper()}")) for name in ("sycl", "libcuda")
)


def queued(platform: str, setup: Setup, words: str, **env: str) -> AbstractContextManager[Job]:
    if platform == "libcuda":
        folders = [
            os.path.dirname(os.environ["TEST_LIBCUDA"]),
            os.environ.get("TEST_LIBFABRIC", ""),
        ]
        env["LD_LIBRARY_PATH"] = ":".join(folders)
    return scene(setup, words, f"queued_{platform}", pes=2, **env)


def in_kernel(how: str) -> str:
    if how == "barrier":
        return row("1", "symheap::barrier_all in a kernel is in a collective .* which lacks PE 0$")
    routine = "wait_until_all" if how == "queued" else "wait_until"
    return row("1", f"symheap::{routine} in a kernel waits for a heap block .* > 7, and sees 0$")


@soak_cases(["cxx"], ["queued", "kernel", "thread", "barrier"], [ONE, EACH])
@soak_cases(SYCL, ["queued", "kernel"], [ONE])
@soak_cases(LIBCUDA, ["queued"], [ONE, EACH])
@cases(["cxx"], ["kernel", "thread", "barrier"], [ONE])
@cases(["cxx"], ["queued"], [EACH, HYDRA_ONE])
@cases(SYCL + LIBCUDA, ["queued"], [ONE])
def finalize_cancels_a_wait_that_nothing_can_end(platform: str, how: str, setup: Setup) -> None:
    warn_after = "1" if how == "thread" else "never"
    with queued(platform, setup, f"stranded {how}", SYMHEAP_WARN_AFTER=warn_after) as job:
        if how == "thread":
            job.await_lines(in_kernel(how))
            job.cue()
        job.fails("^symheap: every PE is in shmem_finalize .* cancelled", status=1)
        check(
            re.search(f"cancelled.*\n(.*\n)*{in_kernel(how)}", job.output(), re.MULTILINE),
            "no routine",
        )


@soak_cases(["cxx"], ["queued", "kernel"], [ONE, EACH])
@soak_cases(LIBCUDA, ["queued"], [ONE])
@cases(["cxx"], ["queued"], [ONE])
@cases(SYCL, ["kernel"], [EACH])
def a_kernels_wait_that_may_end_gets_a_warning(platform: str, how: str, setup: Setup) -> None:
    # Later than a cancellation would come.
    with queued(platform, setup, f"late {how}", SYMHEAP_WARN_AFTER="7") as job:
        job.await_lines(in_kernel(how))
        job.cue()
        job.passes()
        check(job.lines(WARNING), "there is no warning")


@soak_cases(["cxx"], ["queued", "kernel", "barrier"], [ONE, EACH])
@cases(["cxx"], ["kernel"], [ONE, EACH])
@cases(["cxx"], ["barrier"], [ONE])
def a_pe_that_leaves_a_kernel_waiting_ends_the_job(platform: str, how: str, setup: Setup) -> None:
    with queued(platform, setup, f"deserted {how}") as job:
        job.fails("^symheap: PE 0 exited with status 0 without", in_kernel(how), status=1)


@cases(SYCL + LIBCUDA)
def beside_a_runtimes_busy_threads_that_pe_is_named_in_a_warning(platform: str) -> None:
    with queued(platform, ONE, "deserted queued", SYMHEAP_WARN_AFTER="1000") as job:
        job.await_lines("^symheap: warning: PE 0 exited with status 0 without")
        job.await_lines(in_kernel("queued"))


@cases(["cxx", *SYCL, *LIBCUDA])
def an_exit_cancels_a_wait_that_nothing_can_end(platform: str) -> None:
    with queued(platform, ONE, "abandoned queued", SYMHEAP_WARN_AFTER="1") as job:
        job.await_lines(in_kernel("queued"))
        job.cue()
        job.fails("^symheap: PE 1: exit: .*symheap::wait_until_all .* cancelled", status=1)


@cases(LIBCUDA)
def a_host_that_polls_gpu_memory_times_out(platform: str) -> None:
    with queued(platform, ONE, "polling host", SYMHEAP_TIMEOUT="2") as job:
        job.fails(TIMEOUT, row("(0-)?1", "shmem_long_g .* polls a heap block"), status=1)
