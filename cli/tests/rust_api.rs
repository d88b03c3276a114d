//! The safe Rust API on several PEs and on each route. It lives here because it needs `oshrun`:
//! each test starts this same executable as a job, and the PEs run its body.

#[path = "../../examples/histogram.rs"]
mod histogram;

#[path = "rust_api/errors.rs"]
mod errors;
#[path = "rust_api/gpu.rs"]
mod gpu;
#[path = "rust_api/profile.rs"]
mod profile;
#[path = "rust_api/strided.rs"]
mod strided;
#[path = "rust_api/types.rs"]
mod types;

use std::collections::BTreeSet;
use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Output};

use symheap::{Array, Compare, ErrorKind, Reduction, Result, Shmem, Signal};

const NPES: usize = 4;
/// The layouts that a test runs in, each as the number of PEs on a node.
const LAYOUTS: [usize; 3] = [NPES, 2, 1];

fn launch(pes_per_node: usize, variables: &[(&str, &str)]) -> Output {
    let test = std::thread::current().name().unwrap().to_string();
    Command::new("timeout")
        .args(["-k", "5", "60", env!("CARGO_BIN_EXE_oshrun"), "-np", &NPES.to_string()])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &test, "--include-ignored", "--nocapture"])
        .env("SYMHEAP_PES_PER_NODE", pes_per_node.to_string())
        .envs(variables.iter().copied())
        .output()
        .unwrap()
}

fn is_pe() -> bool {
    env::var_os("PMI_FD").is_some()
}

fn as_job(layouts: &[usize], main: impl FnOnce() -> Result<()>) {
    as_job_with(layouts, &[], main);
}

fn as_job_with(layouts: &[usize], variables: &[(&str, &str)], main: impl FnOnce() -> Result<()>) {
    if is_pe() {
        return main().unwrap();
    }
    for &pes_per_node in layouts {
        let Output { status, stdout, stderr } = launch(pes_per_node, variables);
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        assert!(status.success(), "{pes_per_node} PEs a node: {status}\n{stderr}");
        assert_eq!(stdout.matches("1 passed").count(), NPES, "{stdout}");
    }
}

fn on_each_route(body: impl FnOnce(&Shmem, usize, usize) -> Result<()>) {
    as_job(&LAYOUTS, || {
        let shmem = symheap::init()?;
        body(&shmem, (shmem.my_pe() + 1) % NPES, (shmem.my_pe() + NPES - 1) % NPES)?;
        shmem.finalize()
    });
}

#[test]
fn the_histogram_example_runs() {
    as_job(&LAYOUTS, histogram::main);
}

#[test]
fn transfers_take_their_route() {
    on_each_route(|shmem, next, previous| {
        const LEN: usize = 50_000;
        let pattern =
            |pe: usize| Vec::from_iter((0..LEN as u32).map(|index| index * 7 + pe as u32));
        let (inbox, flag) = (shmem.alloc::<u32>(LEN)?, shmem.alloc::<u64>(1)?);
        let before = shmem.stats();
        shmem.pe(next)?.put_signal(&inbox, &pattern(shmem.my_pe()), &flag[0], Signal::Add(3))?;
        assert_eq!(shmem.wait_until(&flag[0], Compare::Greater, 0), 3);
        assert_eq!(inbox.to_vec(), pattern(previous));
        shmem.barrier()?;

        let mut copy = vec![0; LEN];
        let (head, tail) = copy.split_at_mut(10);
        shmem.nonblocking(|scope| {
            scope.get(head, &inbox[..10], next)?;
            scope.get(tail, &inbox[10..], next)
        })?;
        assert_eq!(copy, pattern(shmem.my_pe()));

        let after = shmem.stats();
        let is_near = shmem.world().translate(next, &shmem.shared()).is_some();
        let routes = (after.direct - before.direct, after.fabric - before.fabric);
        assert_eq!(routes, if is_near { (4, 0) } else { (0, 4) });
        inbox.free()
    });
}

#[test]
fn a_scope_that_panics_still_completes() {
    on_each_route(|shmem, next, _| {
        let table = shmem.alloc::<u8>(1 << 20)?;
        table.iter().for_each(|byte| byte.store(5));
        shmem.barrier()?;
        let mut copy = vec![0; table.len()];
        let start = || {
            shmem.nonblocking::<()>(|scope| {
                scope.get(&mut copy, &table, next)?;
                std::panic::resume_unwind(Box::new(()))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(start)).is_err());
        assert!(copy.iter().all(|byte| *byte == 5));
        Ok(())
    });
}

#[test]
fn atomics_and_locks_exclude_pes_and_threads() {
    on_each_route(|shmem, _, _| {
        let (lock, plain, atomic) =
            (shmem.alloc_lock()?, shmem.alloc::<f64>(1)?, shmem.alloc::<i32>(1)?);
        let work = || -> Result<()> {
            let context = shmem.world().context();
            for _ in 0..50 {
                context.pe(1)?.add(&atomic[0], -1);
                let _guard = lock.acquire();
                shmem.pe(2)?.write(&plain[0], shmem.pe(2)?.read(&plain[0]) + 1.0);
            }
            Ok(())
        };
        std::thread::scope(|threads| {
            [(); 2].map(|()| threads.spawn(work)).map(|thread| thread.join().unwrap().unwrap())
        });
        shmem.barrier()?;
        assert_eq!((shmem.pe(1)?.load(&atomic[0]), shmem.pe(2)?.load(&plain[0])), (-400, 400.0));
        if shmem.my_pe() == 1 {
            assert!(shmem.test(&atomic[0], Compare::Less, 0));
            assert_eq!(shmem.wait_until_any(&atomic, Compare::Equal, -400), Some(0));
        }
        assert_eq!(shmem.pe(1)?.compare_swap(&atomic[0], 1, 2), -400);
        lock.free()
    });
}

#[test]
fn collectives_give_their_definitions() {
    on_each_route(|shmem, _, _| {
        let (world, me) = (shmem.world(), shmem.my_pe() as i64);
        let (one, all) = (shmem.alloc::<i64>(1)?, shmem.alloc::<i64>(8)?);
        world.fcollect(&all[..4], &[me])?;
        assert_eq!(all.to_vec()[..4], [0, 1, 2, 3]);
        assert_eq!(world.collect(&all, &vec![me; me as usize])?, 6);
        assert_eq!(all.to_vec()[..6], [1, 2, 2, 3, 3, 3]);
        world.alltoall(&all[..4], &[0, 10, 20, 30].map(|piece| piece + me))?;
        assert_eq!(all.to_vec()[..4], [0, 1, 2, 3].map(|from| from + 10 * me));
        one[0].store(me + 1);
        world.exclusive_sum(&all[..1], &one)?;
        world.inclusive_sum(&all[1..2], &one)?;
        assert_eq!(all.to_vec()[..2], [me * (me + 1) / 2, (me + 1) * (me + 2) / 2]);

        let (row, column) = world.split_2d(2)?;
        row.reduce(&one, &one, Reduction::Product)?;
        assert_eq!(one[0].load(), [2, 12][me as usize / 2]);
        column.broadcast(&one, 1)?;
        assert_eq!(one[0].load(), 12);
        row.destroy().and(column.destroy())
    });
}

#[test]
fn a_get_in_one_space_fires_triggers_in_another() {
    on_each_route(|shmem, next, _| {
        const LEN: usize = 10_000;
        let (a, b) = (shmem.world().space(8 * LEN)?, shmem.world().space(1 << 20)?);
        let (source, fetched) = (a.alloc::<u32>(LEN)?, b.alloc::<u32>(LEN)?);
        let (returned, words) = (b.alloc::<u32>(LEN)?, b.alloc::<u64>(3)?);
        assert_eq!(a.alloc::<u32>(LEN + 1).unwrap_err().kind(), ErrorKind::Exhausted);
        source.iter().for_each(|element| element.store(shmem.my_pe() as u32 + 1));
        shmem.barrier()?;

        let (peer, [got, back, never]) = (shmem.pe(next)?, [&words[0], &words[1], &words[2]]);
        peer.when(got, 1).put_signal(&returned, &fetched, back, Signal::Add(1))?;
        peer.when(got, 2).update(never, Signal::Set(1))?;
        peer.get_signal(&fetched, &source, got, Signal::Add(1))?;
        a.destroy()?;
        shmem.wait_until(back, Compare::Equal, 1);
        assert_eq!(returned.to_vec(), [shmem.my_pe() as u32 + 1; LEN]);
        assert_eq!((shmem.cancel_when(got, 0), never.load()), (1, 0));
        b.destroy()
    });
}

#[test]
fn refusals_are_errors_and_the_job_goes_on() {
    on_each_route(|shmem, next, _| {
        let (world, floats) = (shmem.world(), shmem.alloc::<f32>(3)?);
        let four = shmem.alloc::<u8>(4)?;
        let message = shmem.pe(NPES).err().unwrap().to_string();
        assert!(
            message
                .starts_with(&format!("symheap: PE {}: pe: PE 4 is out of range", shmem.my_pe()))
        );
        let refusals = [
            shmem.pe(1 << 32).err(),
            shmem.pe(next)?.put(&floats, &[1.0; 4]).err(),
            world.reduce(&floats, &floats, Reduction::Xor).err(),
            world.broadcast(&floats, NPES).err(),
            world.alltoall(&floats, &[0.0; 3]).err(),
            world.collect(&floats, &[1.0]).err(),
            world.alltoall(&four, &four).err(),
            world.reduce(&four[..3], &four[1..], Reduction::Sum).err(),
            world.split_strided(1, 2, 3).err(),
            shmem.world().destroy().err(),
        ];
        assert_eq!(
            refusals.map(|error| error.map(|error| error.kind())),
            [Some(ErrorKind::InvalidInput); 10]
        );
        assert_eq!(shmem.alloc::<u64>(usize::MAX).unwrap_err().kind(), ErrorKind::Exhausted);
        assert_eq!(floats.to_vec(), [0.0; 3]);
        Ok(())
    });
}

#[test]
fn drop_is_never_collective() {
    on_each_route(|shmem, _, _| {
        let owned = (
            shmem.alloc::<u8>(1)?,
            shmem.alloc_lock()?,
            shmem.world().split_2d(2)?,
            shmem.world().context(),
        );
        let flag = shmem.alloc::<u32>(1)?;
        // The other PEs keep their arrays, and make no collective call, until PE 0 has dropped its own.
        if shmem.my_pe() == 0 {
            drop(owned);
            (0..NPES).try_for_each(|pe| shmem.pe(pe).map(|peer| peer.store(&flag[0], 1)))?;
        }
        assert_eq!(shmem.wait_until(&flag[0], Compare::NotEqual, 0), 1);
        Ok(())
    });
}

/// A transfer of this many words is still in flight after a barrier.
const LONG: usize = 1 << 19;

/// Lets `start` begin a transfer from an array of ones to a second array, and frees the second.
/// The array that then takes its place must stay zero.
fn nothing_lands_after_a_free(start: impl Fn(&Shmem, [&Array<u64>; 3], usize) -> Result<()>) {
    on_each_route(|shmem, next, _| {
        let space = shmem.world().space(4 * 8 * LONG)?;
        for in_space in [false, true] {
            let alloc = |len| if in_space { space.alloc(len) } else { shmem.alloc(len) };
            let (freed, ones, words) = (alloc(LONG)?, alloc(LONG)?, alloc(2)?);
            ones.iter().for_each(|word| word.store(1));
            shmem.barrier()?;
            start(shmem, [&freed, &ones, &words], next)?;
            let address = freed.as_ptr();
            freed.free()?;
            assert_eq!(words[0].load(), 1, "the transfer outlasted the free");
            let successor = alloc(LONG)?;
            assert_eq!(successor.as_ptr(), address);
            assert!(successor.iter().all(|word| word.load() == 0));
        }
        Ok(())
    });
}

#[test]
fn a_free_completes_every_context() {
    nothing_lands_after_a_free(|shmem, [dest, source, words], next| {
        let context = shmem.world().context();
        context.pe(next)?.get_signal(dest, source, &words[0], Signal::Add(1))?;
        // Dropping it would complete the get.
        std::mem::forget(context);
        Ok(())
    });
}

#[test]
fn a_free_completes_the_triggers_that_others_have_fired() {
    nothing_lands_after_a_free(|shmem, [dest, source, words], next| {
        shmem.pe(next)?.when(&words[1], 1).get_signal(dest, source, &words[0], Signal::Add(1))?;
        shmem.barrier()?;
        // The others are already in their frees when PE 0 has done this.
        if shmem.my_pe() == 0 {
            assert!(source.iter().all(|word| word.load() == 1));
        }
        shmem.pe(next)?.add(&words[1], 1);
        Ok(())
    });
}

/// PE 0 makes the call `odd`, and the others allocate one word.
fn no_collective_follows_a_mismatch(odd: impl FnOnce(&Shmem) -> Result<()>) {
    // On one node every PE sees the mismatch.
    as_job(&[NPES], || {
        let shmem = symheap::init()?;
        let (array, space) = (shmem.alloc::<u64>(1)?, shmem.world().space(64)?);
        let first = if shmem.my_pe() == 0 { odd(&shmem) } else { shmem.alloc::<u64>(1).map(drop) };
        let results = [
            first,
            shmem.alloc::<u64>(1).map(drop),
            shmem.barrier(),
            shmem.shared().sync(),
            array.free(),
            space.destroy(),
            shmem.finalize(),
        ];
        assert_eq!(
            results.map(|result| result.map_err(|error| error.kind())),
            [Err(ErrorKind::Mismatch); 7]
        );
        Ok(())
    });
}

#[test]
fn heaps_that_differ_are_not_allocated_from() {
    no_collective_follows_a_mismatch(|shmem| shmem.alloc::<u64>(100).map(drop));
}

#[test]
fn a_lock_is_not_an_array_on_another_pe() {
    no_collective_follows_a_mismatch(|shmem| shmem.alloc_lock().map(drop));
}

#[test]
fn a_word_is_not_two_smaller_ones_on_another_pe() {
    no_collective_follows_a_mismatch(|shmem| shmem.alloc::<u32>(2).map(drop));
}

#[test]
fn a_reduction_shows_other_threads_no_partial_result() {
    on_each_route(|shmem, _, _| {
        // The short array fits in one exchange of a collective, and the long one does not.
        for len in [8, 20_000] {
            let (ones, sums) = (shmem.alloc::<u8>(len)?, shmem.alloc::<u8>(len)?);
            ones.iter().for_each(|one| one.store(1));
            let seen = std::thread::scope(|threads| {
                let reductions = threads.spawn(|| {
                    (0..20).try_for_each(|_| shmem.world().reduce(&sums, &ones, Reduction::Sum))
                });
                let mut seen = BTreeSet::new();
                while !reductions.is_finished() {
                    seen.insert(sums[0].load());
                    std::thread::yield_now();
                }
                reductions.join().unwrap().map(|()| seen)
            })?;
            // With several nodes of several PEs, a node's partial sum passes through `dest`.
            if len == 8 || matches!(shmem.shared().n_pes(), 1 | NPES) {
                assert!(seen.is_subset(&[0, NPES as u8].into()), "{len}: {seen:?}");
            }
            assert_eq!(sums.to_vec(), vec![NPES as u8; len]);
        }
        Ok(())
    });
}

#[test]
fn init_survives_a_panic_in_the_all_gather() {
    as_job(&[NPES], || {
        let gather = |_: &[u8], _: &mut [u8]| std::panic::resume_unwind(Box::new(()));
        assert!(catch_unwind(|| symheap::init_with_all_gather(0, 1, gather).is_ok()).is_err());
        symheap::init()?.finalize()
    });
}
