//! The one PE that this process is: init, finalize, exit and fork. Only this module and the
//! bootstrap hold globals.

mod exit;
mod fork;
mod hold;
mod statics;

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_proxy::Proxy;
use symheap_proxy::stack::with_stack;
use symheap_proxy::sync::Uncancellable;

pub use self::exit::global_exit;
pub use self::fork::{note_wrapped_fork, watch_forks, wrap_fork};
use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::job::{self, Control, Membership, exit_now, say};
pub use crate::job::{ID_BYTES, Launcher, Way, new_id};
use crate::pe::{Detour, Job, Pe};
use crate::routine::{Routine, report};
use crate::settings::{self, Settings};
use crate::space::spill::place_for_statics;
use crate::space::statics::{Segments, Statics};
use crate::startup::make_pe;

/// What a program asks of init.
#[derive(Clone, Copy)]
pub struct Options {
    /// Whether global and static variables become symmetric.
    pub statics: bool,
    /// Whether several threads may be in the library at once.
    pub multithreaded: bool,
    /// Whether exit finalizes, as it does after `start_pes`.
    pub implicit_finalize: bool,
}

/// One life of the library, from an init to its finalize.
struct Life {
    // The proxy stops before the PE is freed.
    proxy: Proxy,
    pe: Arc<Pe>,
    control: Arc<Control>,
    /// Inits that no finalize has matched yet.
    depth: u32,
    prints_stats: bool,
    implicit_finalize: bool,
}

static MEMBERSHIP: OnceCell<Membership> = OnceCell::new();
static STATICS: OnceCell<Statics> = OnceCell::new();
static LIFE: Mutex<Option<Life>> = Mutex::new(None);
/// Apart from `LIFE`, because a failure may come while init or finalize holds that.
static CONTROL: Mutex<Option<Arc<Control>>> = Mutex::new(None);
static CURRENT: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
static FORKED: AtomicBool = AtomicBool::new(false);
/// Set once the job is ending, when exit handlers that finalize must not wait for anyone.
static EXITING: AtomicBool = AtomicBool::new(false);

/// The PE, if the library is initialized.
///
/// # Safety
/// The reference is not used after the last finalize.
#[inline(always)]
pub unsafe fn current<'a>() -> Option<&'a Pe> {
    // SAFETY: `LIFE` keeps the PE until then. Acquire pairs with the release in `init`.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Why there is no current PE.
#[cold]
pub fn absence() -> Error {
    match MEMBERSHIP.get() {
        _ if FORKED.load(Relaxed) => Error::Forked,
        Some(_) => Error::Finalized,
        None => Error::NotInitialized,
    }
}

/// This PE's number and the job's size, from the first init on.
pub fn identity() -> Option<(u32, u32)> {
    MEMBERSHIP.get().map(|membership| (membership.me, membership.layout.npes()))
}

/// This PE's number for a message, at any time.
pub fn own_number() -> u32 {
    identity().map_or_else(job::launcher_rank, |(me, _)| me)
}

/// This process's PE and the job's size, before init too.
pub fn own_place() -> (u32, u32) {
    identity().unwrap_or_else(|| (job::launcher_rank(), job::launcher_size()))
}

/// Whether the job has ended, and this process is running its exit handlers.
pub fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// Runs a wait for the other PEs that an init makes in another library.
pub fn while_starting(routine: Routine, wait: impl FnOnce()) -> Result<()> {
    job::within_limits(routine, Settings::usable().limits(), || {
        wait();
        Ok(())
    })
}

/// Whether the next finalize is only a barrier.
pub fn is_nested() -> bool {
    control().is_some() && LIFE.lock().as_ref().is_some_and(|life| life.depth > 1)
}

fn control() -> Option<Arc<Control>> {
    (!FORKED.load(Relaxed) && !EXITING.load(Relaxed)).then(|| CONTROL.lock().clone())?
}

/// Reports an error, once for the job, and ends every PE.
#[cold]
pub fn fail(routine: Routine, error: impl std::fmt::Display) -> ! {
    let _guard = Uncancellable::new();
    let report = report(own_number(), routine, error);
    if let Some(control) = control() {
        control.fail(report);
    }
    job::flush_streams();
    if job::claim_report() {
        say(format_args!("{report}"));
    }
    exit_now(1)
}

fn first_init(
    routine: Routine,
    settings: &Settings,
    options: Options,
    way: Way,
) -> Result<&'static Membership> {
    let segments = options.statics.then(Segments::find);
    let join = || job::join(way, settings, segments.as_ref().map_or(0, Segments::bytes));
    let membership = job::within_limits(routine, settings.limits(), join)?;
    let membership = MEMBERSHIP.get_or_init(|| membership);
    if membership.me == 0 {
        for warning in settings::misspellings() {
            say(format_args!("{}", report(0, routine, format_args!("warning: {warning}"))));
        }
    }
    if let Some(segments) = segments {
        let (file, offset) = place_for_statics(membership)?;
        statics::share(segments, file, offset)?;
    }
    watch_forks();
    exit::watch_exit();
    crate::watch::count_forks();
    Ok(membership)
}

/// Starts the library, or counts one more init if it is running.
pub fn init(routine: Routine, options: Options, way: Way) -> Result<Arc<Pe>> {
    with_stack(|| start(routine, options, way))
}

fn start(routine: Routine, options: Options, way: Way) -> Result<Arc<Pe>> {
    if FORKED.load(Relaxed) {
        return Err(Error::Forked);
    }
    let _guard = Uncancellable::new();
    let mut life = LIFE.lock();
    // A bad setting waits for the control channel, through which the job reports it just once.
    let settings = Settings::from_environment();
    let usable = Settings::usable();
    let membership = match (MEMBERSHIP.get(), way) {
        (None, way) => first_init(routine, &usable, options, way)?,
        (Some(membership), Way::Launcher) => membership,
        (Some(membership), way) => {
            let confirm = || job::confirm(way, &usable, membership);
            job::within_limits(routine, usable.limits(), confirm).map(|()| membership)?
        }
    };
    if let Some(life) = &mut *life {
        life.depth += u32::from(!options.implicit_finalize);
        life.pe.multithreaded.fetch_or(options.multithreaded, Relaxed);
        return Ok(life.pe.clone());
    }
    let control = match self::control() {
        Some(left_by_a_failed_init) => left_by_a_failed_init,
        None => CONTROL.lock().insert(Control::start(membership, usable.limits())?).clone(),
    };
    let settings = settings?;
    let statics = STATICS.get().map(Statics::image);
    let pe = Arc::new(make_pe(membership, &control, &settings, statics, options.multithreaded)?);
    if settings.stats {
        pe.add_detour(Detour::Counting);
    }
    control.watch(&pe);
    let proxy = Proxy::start(pe.engine.clone(), pe.placement.proxy)
        .map_err(Error::system("start the proxy thread"))?;
    // Static data may be addressed as soon as init returns, so every PE must be ready by then.
    pe.barrier_all(routine)?;
    // Release pairs with the acquire in `current`.
    CURRENT.store(Arc::as_ptr(&pe).cast_mut(), Release);
    let Options { implicit_finalize, .. } = options;
    *life = Some(Life {
        proxy,
        pe: pe.clone(),
        control,
        depth: 1,
        prints_stats: settings.stats,
        implicit_finalize,
    });
    Ok(pe)
}

/// Matches one init, and returns whether that was the last. The others are barriers.
///
/// # Safety
/// After the last, nothing uses the PE or its symmetric memory.
pub unsafe fn finalize(routine: Routine) -> Result<bool> {
    with_stack(|| stop(routine))
}

fn stop(routine: Routine) -> Result<bool> {
    if FORKED.load(Relaxed) || EXITING.load(Relaxed) {
        return Ok(false);
    }
    let _guard = Uncancellable::new();
    let mut guard = LIFE.lock();
    let Some(life) = guard.as_mut() else {
        // Programs finalize twice, often once from an exit handler. That harms nothing.
        return MEMBERSHIP.get().map(|_| false).ok_or(Error::NotInitialized);
    };
    let pe = &life.pe;
    if life.depth > 1 {
        life.depth -= 1;
        return pe.barrier_all(routine).map(|()| false);
    }
    pe.drain_kernels(routine)?;
    let signature = Signature::new(Kind::Finalize, 0);
    pe.block_on(routine, async |call| call.come_to_rest(pe.world(), signature, None).await)?;
    if life.prints_stats {
        say(format_args!("symheap stats: pe={} {}", pe.me(), pe.stats()?));
    }
    // The proxy serves slower PEs meanwhile. After this nobody needs this PE's memory.
    life.control.finish();
    CURRENT.store(ptr::null_mut(), Relaxed);
    CONTROL.lock().take();
    let Life { proxy, pe, .. } = guard.take().ok_or(Error::Finalized)?;
    drop(proxy);
    if pe.home.job.waits().is_any_polling() {
        // A thread whose cancellation is still pending must not find its memory gone.
        pe.engine.halt();
        std::mem::forget(pe);
        return Ok(true);
    }
    pe.spaces().discard()?;
    Ok(true)
}
