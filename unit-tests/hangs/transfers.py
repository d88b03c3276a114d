"""Transfers that do not move."""

from typing import Any

from cases import EACH, HYDRA_TWO, SILENT, TWO, Setup, at, cases, row, scene, soak_cases

STALL = r"a put of 32 bytes to PE 3 has not moved for \d+ s \(queue: submitted \d+, completed \d+, "


@soak_cases([TWO, EACH, HYDRA_TWO])
@cases([HYDRA_TWO])
def a_transfer_to_a_stopped_pe_shows_its_positions(setup: Setup) -> None:
    with scene(setup, "transfer", SYMHEAP_WARN_AFTER="2") as job:
        job.await_lines("is ready", 4)
        job.stop(3)
        job.cue()
        job.await_lines(row("0", STALL))
        job.await_lines(row("0", f"shmem_quiet {at('quiet')} waits for its transfers"))
        job.await_lines(row("3", SILENT))
        job.resume(3)
        job.passes()


@cases([EACH])
def a_kernels_transfer_to_a_stopped_pe_shows_its_ring(setup: Setup) -> None:
    with scene(setup, "stalled kernel", "queued_cxx", pes=2, SYMHEAP_WARN_AFTER="2") as job:
        job.await_lines("is process", 2)
        job.stop(1)
        job.cue()
        job.await_lines(row("0", r"an entry in .* ring \d has not moved .*\(ring: submitted \d+, "))
        job.await_lines(row("0", "a get of 8 bytes from PE 1 has not moved"))
        job.resume(1)
        job.passes()


@soak_cases(["system", "2.x"])
@cases(["2.x"])
def a_broken_connection_ends_the_job(release: str) -> None:
    env: dict[str, Any] = {"LD_LIBRARY_PATH": ""} if release == "system" else {}
    with scene(TWO, "cut broken", SYMHEAP_WARN_AFTER="2", SYMHEAP_PROVIDER="tcp", **env) as job:
        job.await_lines("is ready", 4)
        job.cue()
        job.await_lines(row("0", "a get of 1048576 bytes from PE 3 has not moved"))
        job.cue("break")
        job.fails("^symheap: PE 0: proxy: .* failed toward PE 3: .*check the network", status=1)


@soak_cases()
def a_transfer_to_a_pe_that_answers_gets_two_minutes() -> None:
    with scene(TWO, "cut deaf", SYMHEAP_PROVIDER="tcp") as job:
        job.await_lines("is ready", 4)
        job.cue()
        job.end(patience=240)
        job.fails("^symheap: a transfer from PE . has made no progress for 120 s", row("0", STALL))
