//! Init, finalize, exit and the simple queries. It also has the C layer's hooks: for the library's
//! loading, for `fork`, and for the bad arguments that the C layer finds itself.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use symheap_base::{Error, Routine, binding, warn};
use symheap_device::{Api, install_vendors};
use symheap_job::{Bootstrap, ID_BYTES};
use symheap_process::{self as process, Options};
use symheap_runtime::Stats;

use crate::current::{current, with_pe};

const THREAD_SINGLE: c_int = 0;
const THREAD_MULTIPLE: c_int = 3;

/// The highest level that has been asked for. Every level gets the same thread-safe library.
static THREAD_LEVEL: AtomicI32 = AtomicI32::new(THREAD_SINGLE);

/// Runs when the library loads, ahead of the program's own fork handlers.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_load(wraps_fork: bool, stacks_lock: Option<&'static AtomicI32>) {
    install_vendors();
    process::watch_forks();
    if wraps_fork {
        process::note_wrapped_fork(stacks_lock);
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_wrap_fork(real: extern "C" fn() -> c_int) -> c_int {
    process::wrap_fork(|| real())
}

/// Returns the thread level that is provided, or -1 if `level` is not a thread level.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_init(
    routine: Routine,
    level: c_int,
    implicit_finalize: bool,
) -> c_int {
    init(routine, level, implicit_finalize, Bootstrap::Launcher)
}

fn init(routine: Routine, level: c_int, implicit_finalize: bool, bootstrap: Bootstrap) -> c_int {
    // Another library's constructor may call this before ours has run.
    install_vendors();
    Api::of(routine).note_start();
    if !(THREAD_SINGLE..=THREAD_MULTIPLE).contains(&level) {
        let error = format_args!("{level} is not a thread level; use a SHMEM_THREAD_ constant");
        warn(process::own_number(), routine, error);
        return -1;
    }
    // Another language keeps none of its variables in the executable.
    let statics = binding::routine().is_none();
    let options = Options { statics, multithreaded: level == THREAD_MULTIPLE, implicit_finalize };
    process::init(routine, options, bootstrap)
        .unwrap_or_else(|error| process::refuse(routine, error));
    crate::profile::observe_if_profiled();
    crate::sandia::create_early_heaps();
    THREAD_LEVEL.fetch_max(level, Relaxed).max(level)
}

/// `shmemx_uniqueid_t`.
pub type Id = [u8; ID_BYTES];
/// `shmemx_allgather_t`.
pub type AllGather = Option<extern "C" fn(*const u8, *mut u8, usize, *mut c_void) -> c_int>;

fn not_null<T>(routine: Routine, what: &'static str, pointer: Option<T>) -> T {
    pointer.unwrap_or_else(|| process::fail(routine, Error::Null { what }))
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_get_id(routine: Routine, id: Option<&mut Id>) {
    let id = not_null(routine, "id", id);
    *id = symheap_job::new_id().unwrap_or_else(|error| process::refuse(routine, error));
}

/// Returns as `symheap_init` does.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_init_with_id(
    routine: Routine,
    level: c_int,
    id: Option<&Id>,
    pe: c_int,
    npes: c_int,
) -> c_int {
    let id = not_null(routine, "id", id);
    init(routine, level, false, Bootstrap::Id { id, pe: pe.into(), npes: npes.into() })
}

/// Returns as `symheap_init` does.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_init_with_all_gather(
    routine: Routine,
    level: c_int,
    function: AllGather,
    context: *mut c_void,
    pe: c_int,
    npes: c_int,
) -> c_int {
    let function = not_null(routine, "allgather", function);
    let all_gather = &mut |mine: &[u8], all: &mut [u8]| match function(
        mine.as_ptr(),
        all.as_mut_ptr(),
        mine.len(),
        context,
    ) {
        0 => Ok(()),
        status => Err(io::Error::other(format!("it returned {status}"))),
    };
    init(
        routine,
        level,
        false,
        Bootstrap::AllGather { all_gather, pe: pe.into(), npes: npes.into() },
    )
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_finalize(routine: Routine) {
    Api::of(routine).note_start();
    // SAFETY: the specification allows no use of the library after the last finalize.
    if unsafe { process::finalize(routine) }.unwrap_or_else(|error| process::refuse(routine, error))
    {
        crate::teams::forget_all();
        crate::spaces::forget_all();
        THREAD_LEVEL.store(THREAD_SINGLE, Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_global_exit(status: c_int) -> ! {
    process::global_exit(status)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_is_initialized() -> bool {
    current().is_some()
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_thread_level() -> c_int {
    THREAD_LEVEL.load(Relaxed)
}

/// This PE's number and the job's size. They are known after finalize and in a forked child too,
/// since programs print them there.
#[inline]
fn identity(routine: Routine) -> (u32, u32) {
    process::identity().unwrap_or_else(|| process::fail(routine, Error::NotInitialized))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_my_pe(routine: Routine) -> c_int {
    identity(routine).0 as c_int
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_n_pes(routine: Routine) -> c_int {
    identity(routine).1 as c_int
}

/// `shmemx_stats_t`.
#[repr(C)]
struct CStats([u64; 4]);

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_stats(routine: Routine) -> CStats {
    let Stats { direct, ring, fabric, messages, .. } = with_pe(routine, |pe| pe.stats());
    CStats([direct, ring, fabric, messages])
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_overflow(routine: Routine, count: usize, size: usize) -> ! {
    process::fail(routine, Error::Overflow { count, size })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_null(routine: Routine, what: Routine) -> ! {
    process::fail(
        routine,
        format_args!("{what} is a null pointer; pass the address of valid memory"),
    )
}
