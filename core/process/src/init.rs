//! Init. The first one joins the job and shares static data, which last until the process exits. An
//! init makes a new PE if none is running. Otherwise it is *nested*, and is only counted.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use symheap_base::{Error, Result, Routine, Waits, set_log_level, warn};
use symheap_job::{self as job, Bootstrap, Control, Membership, Settings, settings};
use symheap_memory::{Segments, Statics};
use symheap_proxy::Proxy;
use symheap_proxy::stack::with_stack;
use symheap_proxy::sync::Uncancellable;
use symheap_runtime::Pe;
use symheap_runtime::collective::barrier_all;

use crate::globals::{self, CONTROL, CURRENT, FORKED, KEPT, MEMBERSHIP, RUNNING, Running, STATICS};
use crate::monitor::{self, HangMonitor};
use crate::separate_files::place_for_statics;
use crate::startup::make_pe;
use crate::{exit, fork, profile, statics};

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

/// Runs `wait`, in which init waits for the other PEs through another library such as MPI. If that
/// takes too long, it is reported like any other wait.
pub fn while_starting(routine: Routine, wait: impl FnOnce()) -> Result<()> {
    job::within_limits(routine, Settings::usable().limits(), || {
        wait();
        Ok(())
    })
}

/// Starts the library, or counts one more init if it is running.
pub fn init(routine: Routine, options: Options, bootstrap: Bootstrap) -> Result<Arc<Pe>> {
    with_stack(|| start(routine, options, bootstrap))
}

/// Does what only the first init does.
fn join(
    routine: Routine,
    settings: &Settings,
    options: Options,
    bootstrap: Bootstrap,
) -> Result<&'static Membership> {
    let segments = options.statics.then(Segments::find);
    let join = || job::join(bootstrap, settings, segments.as_ref().map_or(0, Segments::bytes));
    let membership = job::within_limits(routine, settings.limits(), join)?;
    let membership = MEMBERSHIP.get_or_init(|| membership);
    if membership.me == 0 {
        for warning in settings::misspellings() {
            warn(0, routine, format_args!("warning: {warning}"));
        }
    }
    if let Some(segments) = segments {
        let (file, offset) = place_for_statics(membership)?;
        statics::share(segments, file, offset)?;
    }
    fork::watch_forks();
    exit::register();
    monitor::count_forks();
    Ok(membership)
}

/// Starts the control thread, unless an init that failed has left it running.
fn start_control(membership: &'static Membership, settings: &Settings) -> Result<Arc<Control>> {
    if let Some(control) = globals::control() {
        return Ok(control);
    }
    let waits = Arc::<Waits>::default();
    let monitor = Box::new(HangMonitor::new(membership, waits.clone(), settings.limits()));
    Ok(CONTROL.lock().insert(Control::start(membership, waits, monitor)?).clone())
}

fn start(routine: Routine, options: Options, bootstrap: Bootstrap) -> Result<Arc<Pe>> {
    if FORKED.load(Relaxed) {
        return Err(Error::Forked);
    }
    let _guard = Uncancellable::new();
    let mut running = RUNNING.lock();
    // A bad setting is reported only once the control channel is up, so that the job prints it just
    // once. Until then `usable` has defaults in place of bad values.
    let (settings, usable) = (Settings::from_environment(), Settings::usable());
    set_log_level(usable.log_level());
    let membership = match (MEMBERSHIP.get(), bootstrap) {
        (None, bootstrap) => join(routine, &usable, options, bootstrap)?,
        (Some(membership), Bootstrap::Launcher) => membership,
        (Some(membership), bootstrap) => {
            let confirm = || job::confirm(bootstrap, &usable, membership);
            job::within_limits(routine, usable.limits(), confirm).map(|()| membership)?
        }
    };
    if let Some(Running { pe, depth, .. }) = &mut *running {
        *depth += u32::from(!options.implicit_finalize);
        if options.multithreaded {
            pe.transport.allow_threads();
        }
        return Ok(pe.clone());
    }
    if let Some(kept) = KEPT.lock().take() {
        kept.transport.spaces().discard()?;
    }
    let control = start_control(membership, &usable)?;
    let settings = settings?;
    let statics = STATICS.get().map(Statics::image);
    let pe = Arc::new(make_pe(membership, &control, &settings, statics, options.multithreaded)?);
    if settings.stats {
        pe.transport.start_counting();
    }
    monitor::observe(&pe);
    let proxy = Proxy::start(pe.transport.engine().clone(), pe.transport.placement().proxy)
        .map_err(Error::system("start the proxy thread"))?;
    // Static data may be addressed as soon as init returns, so every PE must be ready by then.
    barrier_all(pe.call(routine), pe.teams.world())?;
    pe.transport.placement().spread();
    profile::start();
    // Release pairs with the acquire in `current`.
    CURRENT.store(Arc::as_ptr(&pe).cast_mut(), Release);
    let (prints_stats, Options { implicit_finalize, .. }) = (settings.stats, options);
    *running =
        Some(Running { proxy, pe: pe.clone(), control, depth: 1, prints_stats, implicit_finalize });
    Ok(pe)
}
