//! Entry points for the stream headers, under `symheap/stream/`, which declare them.
//!
//! They name a queued call for messages, and let the headers warn or end the job. They also run the
//! headers' own waits, so that the hang monitor sees those, and make finalize wait for the work of
//! a stream that runs on a host thread.

use std::ffi::{CStr, c_char, c_void};

use symheap_base::{Need, Routine, ThinCStr, warn};
use symheap_device::{Api, attach_host_threads, attaching, check_abi, names, streams};
use symheap_process as process;
use symheap_profile::record::{self, Origin, Pause};

use crate::current::{current, with_pe};
use crate::handles::Handle;
use crate::teams::team;

/// The name of the stream routine with this number. The job ends if the library is not running, or
/// the headers are of another version.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_name_routine(abi: u32, routine: u8) -> Routine {
    let name = streams::name(routine).into();
    with_pe(name, |_| check_abi(abi).map(|()| name))
}

/// As `symheap_device_name_routine`, for a call that is about to be queued. `called` is a vendor's
/// name for it, or null.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_name_queued(
    abi: u32,
    routine: u8,
    called: *const c_char,
) -> Routine {
    // SAFETY: the headers pass a static string, such as `__func__`.
    let called = (!called.is_null()).then(|| unsafe { CStr::from_ptr(called) }.into());
    names::note_queued(routine, called.map_or(Api::Symheap, Api::of));
    let name = called.unwrap_or_else(|| streams::name(routine).into());
    with_pe(name, |_| check_abi(abi).map(|()| name))
}

/// What a header's wait is for. It must match `Awaited` in `symheap/stream/wait.hpp`.
#[repr(u8)]
#[derive(Clone, Copy)]
#[expect(dead_code, reason = "only the headers construct these values")]
enum Awaited {
    Queued,
    AllQueued,
    Driver,
}

impl From<Awaited> for Need {
    fn from(awaited: Awaited) -> Self {
        match awaited {
            Awaited::Queued => Self::Queued,
            Awaited::AllQueued => Self::Kernels,
            Awaited::Driver => Self::Driver,
        }
    }
}

/// Quiets the default context, and then polls until `is_over`. It returns at once in a process that
/// is no longer a PE, where nothing could end the wait.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_await(
    routine: Routine,
    awaited: Awaited,
    is_over: extern "C" fn(*mut c_void) -> bool,
    closure: *mut c_void,
) {
    if let Some(pe) = current().filter(|_| !process::is_exiting()) {
        let _call = record::Call::new(routine, Origin::Unknown);
        // The wait may be for an answer to a put that this PE has yet to complete.
        pe.contexts.default().quiet(pe.call(routine));
        pe.call(routine).poll_until(awaited.into(), || is_over(closure));
    }
}

/// Runs `wait`, which blocks, and keeps it in the table of waits meanwhile.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_block(
    routine: Routine,
    awaited: Awaited,
    wait: extern "C" fn(*mut c_void),
    closure: *mut c_void,
) {
    let _call = record::Call::new(routine, Origin::Unknown);
    let _pause = Pause::begin(true);
    record::waits_for(&awaited.into(), |_| None);
    // The PE is not used once the wait has begun.
    match current().map(|pe| pe.call(routine).blocking_wait(awaited.into())) {
        Some(run) => run(|| wait(closure)),
        None => wait(closure),
    }
}

/// Runs `wait`, which waits for the other PEs before init, under the time limits of init.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_block_to_start(
    routine: Routine,
    wait: extern "C" fn(*mut c_void),
    closure: *mut c_void,
) {
    process::while_starting(routine, || wait(closure))
        .unwrap_or_else(|error| process::fail(routine, error));
}

/// A team's size, or 0 for a bad handle, which the call's kernel then reports.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_team_size(routine: Routine, handle: Handle) -> u32 {
    with_pe(routine, |pe| Ok(team(pe, handle).map_or(0, |team| team.size())))
}

/// Attaches host threads, and makes finalize wait for a matching `symheap_device_release_host`.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_hold_host(abi: u32, routine: Routine) {
    with_pe(routine, |pe| attaching(abi, || attach_host_threads(pe)));
    streams::hold_host();
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_release_host() {
    streams::release_host();
}

/// Says why a call is about to return its failure value.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_warn(routine: Routine, reason: ThinCStr) {
    let reason = reason.get().to_string_lossy();
    warn(process::own_number(), routine, reason);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_fail(routine: Routine, reason: ThinCStr) {
    process::fail(routine, reason.get().to_string_lossy())
}
