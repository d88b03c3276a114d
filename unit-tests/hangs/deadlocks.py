"""Every PE is blocked."""

from cases import (
    ALONE,
    DEADLOCK,
    EACH,
    HYDRA_ONE,
    HYDRA_TWO,
    ONE,
    TWO,
    Setup,
    at,
    cases,
    on_flag,
    row,
    scene,
    soak_cases,
)
from jobs import check


@soak_cases([ONE, TWO, EACH, HYDRA_ONE, HYDRA_TWO])
@cases([ONE, EACH, HYDRA_TWO])
def each_kind_of_wait_is_described(setup: Setup) -> None:
    block = f"byte 12 of a heap block of 40 bytes allocated {at('allocation')}"
    with scene(setup, "tangle", pes=6) as job:
        job.fails(
            DEADLOCK,
            row("0", on_flag()),
            row("1", f"shmem_int_wait_until {at('block')} waits for {block} to be >= 5.* sees -7$"),
            row("2-3", f"shmem_set_lock {at('lock')} .* lock turnstile, which PE 0 holds$"),
            row("4-5", f"shmem_barrier_all {at('barrier')} .* which lacks PEs 0-3$"),
            status=1,
        )
        check(len(job.lines("^symheap:  ")) == 4, "the report has other lines")


@cases()
def a_pe_with_no_launcher_is_watched() -> None:
    with scene(ALONE, "lock_twice") as job:
        job.fails(DEADLOCK, row("0", ".* turnstile, which this PE has taken already$"), status=1)


@soak_cases([ONE, TWO])
@cases([ONE])
def a_wait_on_several_words_shows_one_that_it_lacks(setup: Setup) -> None:
    with scene(setup, "sets") as job:
        job.fails(
            DEADLOCK,
            row("0", r"shmem_long_wait_until_all .* byte 16 of cells .* == 9, and sees 0$"),
            row("1", r"shmem_long_wait_until_any .* byte 8 of cells \(one of . words\) to be > 3"),
            row("2", r"shmem_long_wait_until_some_vector .* cells \(one of 2 words\) to be == 4"),
            row("3", f"shmem_signal_wait_until .* arrivals to be == {2**64 - 1}, and sees 2$"),
        )


@soak_cases([ONE, TWO])
@cases([ONE])
def threads_that_join_waiters_are_blocked(setup: Setup) -> None:
    with scene(setup, "joiners") as job:
        # The last PE's main thread has exited, and with it went the way to the program's symbols.
        job.fails(DEADLOCK, row("0-2", on_flag()), row("3", "shmem_long_wait_until waits .* 0$"))


@cases()
def a_pe_whose_last_thread_has_exited_is_blocked() -> None:
    with scene(ONE, "threadless", SYMHEAP_WARN_AFTER="never") as job:
        job.fails(DEADLOCK, row("0-2", on_flag()), row("3", "has no thread left"))


@cases(["names", "names_plain"])
def cxx_has_its_lines_or_without_debug_information_its_functions(program: str) -> None:
    place = at("halo", "names.cpp") if program == "names" else r"in solver::Halo<int>::await\S*"
    with scene(ONE, "", program) as job:
        job.fails(DEADLOCK, row("0-3", f"shmem_int_wait_until {place}.* for solver::ready to be"))


@soak_cases(["tcp", "tcp;ofi_rxm", "sockets"], ["system", "2.x"])
@cases(["tcp;ofi_rxm", "sockets"], ["system"])
def the_providers_threads_are_the_librarys(provider: str, release: str) -> None:
    env = {"SYMHEAP_PROVIDER": provider} | ({"LD_LIBRARY_PATH": ""} if release == "system" else {})
    with scene(EACH, "wait_after_traffic", pes=2, **env) as job:
        job.fails(DEADLOCK, row("0-1", on_flag()))


@cases()
def a_stripped_program_gets_no_place_rather_than_a_wrong_one() -> None:
    with scene(ONE, "", "names_stripped") as job:
        job.fails(DEADLOCK, row("0-3", r"shmem_int_wait_until waits for byte \d+ of static data"))
