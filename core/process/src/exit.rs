//! How a PE ends without a finalize: through `shmem_global_exit`, or a plain `exit`.
//!
//! After a plain `exit` the PE completes what it has issued, and serves the other PEs until all of
//! them are exiting too. PE 0 then *dismisses* them, and each goes on with its exit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use symheap_base::{Level, Need, Routine, TICK, binding, log, report};
use symheap_job::{self as job, Control, Job, exit_now};
use symheap_profile::record::{self, Origin};
use symheap_proxy::spawn_without_signals;
use symheap_proxy::sync::Uncancellable;
use symheap_runtime::collective::{check_before_global_exit, check_earlier_calls};
use symheap_runtime::ordering::complete_all_unless;
use symheap_runtime::{Call, Pe, Platforms};
use symheap_watchdog::CANCEL_AFTER;

use crate::finalize::finalize;
use crate::globals::{EXITING, RUNNING, control, current, fail};

/// How long a PE that exits with a failure waits for operations that make no progress. It must give
/// up, because its exit is what ends the job.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// The argument of `exit`. Relaxed: the exiting thread both writes and reads it.
static STATUS: AtomicI32 = AtomicI32::new(0);

/// A destructor of the library runs after all of the program's exit handlers, which may still
/// communicate or finalize; and before libfabric's, which was loaded later.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = at_exit;

/// Arranges for `at_exit` to run, and to know the status.
pub fn register() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        STATUS.store(status & 0xff, Relaxed);
        // The destructors of what the program made before init come next.
        symheap_base::abandon_logger();
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(note_status, ptr::null_mut()) };
    // This keeps the linker from leaving the destructor in its archive.
    std::hint::black_box(&DESTRUCTOR);
}

/// The current PE, for code that runs only as the process exits.
fn exiting_pe() -> Option<&'static Pe> {
    // SAFETY: the process is exiting, and a finalize that races with that is the program's error.
    unsafe { current() }
}

/// Ends every PE. This one runs its exit handlers; the others only flush their streams.
pub fn global_exit(status: i32) -> ! {
    let _guard = Uncancellable::new();
    if let Some(pe) = exiting_pe().filter(|_| control().is_some())
        && let Err(error) = check_before_global_exit(&pe.transport, status)
    {
        fail(Routine::from(c"shmem_global_exit"), error);
    }
    let status = control().map_or(status, |control| control.end_job(status));
    halt(status);
    let has_kernel_waits = |pe: &Pe| pe.platforms.waits(&pe.transport).next().is_some();
    if exiting_pe().is_some_and(has_kernel_waits) || job::is_mpi_running() {
        // A GPU runtime's exit handler would wait for those kernels, and one that finalizes MPI
        // for the other PEs.
        job::flush_streams();
        exit_now(status);
    }
    std::process::exit(status)
}

/// Does what `exit(0)` does, but runs no exit handler of the program's or of another library's.
pub fn exit_without_handlers() -> ! {
    job::before_exit();
    at_exit();
    exit_now(0)
}

/// Keeps every thread out of libfabric and the rings, which are about to be torn down.
fn halt(status: i32) {
    EXITING.store(true, Relaxed);
    if exiting_pe().is_some_and(|pe| !pe.transport.engine().halt()) {
        // A signal handler has interrupted libfabric, whose destructor could wait for itself.
        job::flush_streams();
        exit_now(status);
    }
}

/// The library's part of a plain `exit`.
///
/// That may be called in a signal handler, and then block for good on a lock that the interrupted
/// call holds. So this first tells the control thread, which can end the process instead.
extern "C" fn at_exit() {
    let (routine, status) = (Routine::from(c"exit"), STATUS.load(Relaxed));
    let (Some(pe), Some(control)) = (exiting_pe(), control()) else { return };
    let _guard = Uncancellable::new();
    if let Some(cause) = binding::breakage() {
        // With a failure as its status, the program has told its user already.
        if status != 0 {
            control.exit(status);
        }
        fail(routine, format_args!("the job ends after {cause}"));
    }
    control.waits().begin_exit(status);
    let _call = record::Call::new(routine, Origin::Unknown);
    let implicit = RUNNING.try_lock().and_then(|mut running| {
        running
            .as_mut()
            .filter(|running| running.implicit_finalize && status == 0)
            .map(|running| running.depth = 1)
    });
    if implicit.is_some() {
        // SAFETY: the program has ended.
        return unsafe { finalize(routine) }.map_or_else(|error| fail(routine, error), drop);
    }
    job::flush_streams();
    let call = pe.call(routine);
    deliver(call, &control, status);
    let mismatch =
        |is_over| check_earlier_calls(call.transport, is_over).err().filter(|_| status == 0);
    if let Some(error) = mismatch(false) {
        fail(routine, error);
    }
    control.leave(status);
    // This thread drives the engine as it waits, since a wait that a signal has interrupted may be
    // keeping the proxy from doing so.
    call.block_on(async |waiter| {
        waiter
            .until_about(|| control.is_dismissed().then_some(()), || Need::Dismissal { status })
            .await
    });
    // A send that came after the first look is found only now, when PE 0 may have gone.
    if let Some(error) = mismatch(true) {
        log(Level::Error, report(call.transport.me(), routine, error));
        exit_now(1);
    }
    control.resume_exit(status);
    // No PE is left to end a kernel's wait, and no hang monitor to report it.
    await_kernels(call, &pe.platforms, status);
    halt(status);
    if call.engine().has_host_kernels() {
        // A kernel may not have begun its wait yet, and its runtime's destructor waits for it.
        let _ = spawn_without_signals("symheap-control", move || {
            loop {
                thread::sleep(TICK);
                await_kernels(call, &pe.platforms, status);
            }
        });
    }
}

/// Waits for the kernels' waits and operations as long as finalize would. If any is unfinished
/// then, it ends the process.
fn await_kernels(call: Call, platforms: &Platforms, status: i32) {
    let unfinished = || {
        let mut waits = platforms.waits(call.transport);
        let has_entries = || !call.engine().outstanding().rings.is_empty();
        waits.next().map(|wait| wait.routine).or_else(|| has_entries().then(|| "a call".into()))
    };
    let mut waited = Duration::ZERO;
    while let Some(routine) = unfinished() {
        if waited >= CANCEL_AFTER {
            let loss = format_args!(
                "every PE has exited, and {routine} in a kernel is still unfinished, so it is \
                 cancelled; wait for kernels and queued calls before exit"
            );
            log(Level::Error, report(call.transport.me(), call.routine, loss));
            job::flush_streams();
            exit_now(status.max(1));
        }
        thread::sleep(TICK);
        waited += TICK;
    }
}

/// Completes what this PE has issued, however long that takes. With a failure as its status, it
/// gives up once nothing has moved for `STALL_TIMEOUT`.
fn deliver(call: Call, control: &Control, status: i32) {
    let positions = || {
        let links = call.engine().outstanding().links;
        links.iter().map(|link| link.completed + 1).sum::<u64>()
    };
    let latest = Cell::new((Instant::now(), 0));
    let has_stalled = || {
        let (since, before) = latest.get();
        since.elapsed() >= STALL_TIMEOUT && {
            let now = positions();
            latest.set((Instant::now(), now));
            now == before
        }
    };
    if status != 0 {
        latest.set((Instant::now(), positions()));
    }
    let is_delivered =
        complete_all_unless(call, || control.is_dismissed() || status != 0 && has_stalled());
    if !is_delivered && !control.is_dismissed() {
        let links = call.engine().outstanding().links;
        let target = links.first().map_or("their target".into(), |link| format!("PE {}", link.pe));
        let seconds = STALL_TIMEOUT.as_secs();
        let loss = format_args!(
            "its last operations are undelivered, as none has reached {target} for {seconds} s; \
             check that it is running, and the network"
        );
        log(Level::Error, report(call.transport.me(), call.routine, loss));
    }
}
