//! The control channel, as the PE's other threads use it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use symheap_base::{say, Error, Result, Routine, LASTING, Need, Waits};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::pthread::{Pthread, pthread_self};
use once_cell::sync::OnceCell;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::join::Membership;
use crate::peer::Up;
use crate::relay::Relay;
use crate::{exit_now, flush_streams};
use crate::monitor::Monitor;

/// How long PE 0 gets to act on a failure, before the failing PE speaks for itself.
const ROOT_PATIENCE: Duration = Duration::from_secs(2);
/// An exit that takes this long to notice its dismissal is blocked by a call that it interrupted.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// What a PE needs of the job around it.
pub trait Job: Send + Sync {
    /// Prints the report, unless another PE has failed first, and ends every PE.
    fn fail(&self, report: String) -> !;

    /// Ends every PE with a status, from any thread. It runs no exit handler.
    fn exit(&self, status: i32) -> ! {
        self.fail(Error::GlobalExit(status).to_string())
    }

    /// Whether the job finalizes or ends within `patience`.
    fn is_ending(&self, patience: Duration) -> bool;

    /// Exits if this thread is running exit handlers after the job's end, when no wait can finish.
    fn exit_if_over(&self);

    /// Where a wait that lasts enters itself.
    fn waits(&self) -> &Waits;
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Running,
    /// Every PE has finalized, or every PE has left.
    Over,
    Ending,
    Ended(i32),
}

#[derive(Default)]
pub(super) struct State {
    pub phase: Phase,
    pub gathered: Option<Vec<Vec<u8>>>,
    /// Whether a thread of the program will run the exit handlers when the job ends.
    pub exits_by_itself: bool,
    outbox: Vec<Up>,
}

/// Lives from an init to its finalize, as its thread does.
pub struct Control {
    pub(super) membership: &'static Membership,
    pub(super) wakeup: EventFd,
    state: Mutex<State>,
    changed: Condvar,
    waits: Arc<Waits>,
    /// The thread that goes on to run the exit handlers, and its status.
    exiting: OnceCell<(Pthread, i32)>,
    /// Relaxed: it announces nothing else.
    is_dismissed: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Control {
    pub fn start(membership: &'static Membership, waits: Arc<Waits>, monitor: Box<dyn Monitor>) -> Result<Arc<Self>> {
        let wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(Error::system("create an eventfd"))?;
        let (state, changed, exiting, is_dismissed, thread) = Default::default();
        let control = Arc::new(Self {
            membership,
            wakeup,
            state,
            changed,
            waits,
            exiting,
            is_dismissed,
            thread,
        });
        let thread = symheap_proxy::spawn_without_signals("symheap-control", {
            let control = control.clone();
            move || Relay::new(&control, monitor).run()
        });
        *control.thread.lock() = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(control)
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub(super) fn take_outbox(&self) -> Vec<Up> {
        let _ = self.wakeup.read();
        std::mem::take(&mut self.state.lock().outbox)
    }

    /// Waits while `pending` holds, and lets the watchdog know if that lasts.
    fn wait_while(
        &self,
        state: &mut MutexGuard<State>,
        (routine, need): (Routine, Need),
        pending: fn(&mut State) -> bool,
    ) {
        if self.changed.wait_while_for(state, pending, LASTING).timed_out() {
            self.waits.during(routine, need, || self.changed.wait_while(state, pending));
        }
    }

    fn send(&self, message: Up) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.outbox.push(message);
        let _ = self.wakeup.write(1);
        state
    }

    fn exchange(&self, bytes: Vec<u8>, last: bool) -> Vec<Vec<u8>> {
        let mut state = self.send(Up::Share { pe: self.membership.me, bytes, last });
        let routine = if last { c"shmem_finalize" } else { c"shmem_init" };
        self.wait_while(&mut state, (routine.into(), Need::Everyone), |state| {
            state.gathered.is_none()
        });
        state.gathered.take().unwrap_or_default()
    }

    /// Every PE's value, by PE.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, mine: &T) -> Result<Vec<T>> {
        let shares = postcard::to_stdvec(mine).and_then(|bytes| {
            self.exchange(bytes, false).iter().map(|share| postcard::from_bytes(share)).collect()
        });
        shares.map_err(|error| Error::Launch(format!("cannot read another PE's start-up data ({error}); run the same symheap release on every PE")))
    }

    /// Meets every PE for the last time in this init, and stops the thread.
    pub fn finish(&self) {
        self.exchange(Vec::new(), true);
        self.thread.lock().take().map(JoinHandle::join);
    }

    /// Says that this PE, which exits without finalize, has delivered everything.
    pub fn leave(&self, status: i32) {
        drop(self.send(Up::Left { pe: self.membership.me, status }));
    }

    /// Whether every PE is exiting, so that this one need serve no longer.
    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }

    /// Says that this thread goes on to the remaining exit handlers.
    pub fn resume_exit(&self, status: i32) {
        self.exiting.get_or_init(|| (pthread_self(), status));
    }

    /// Lets the exit go on, or ends the process if that is blocked inside the library.
    pub(super) fn dismiss(&self) {
        self.update(|state| state.phase = Phase::Over);
        self.is_dismissed.store(true, Relaxed);
        let Some((_, status)) = self.waits.exit() else { return };
        // Steps are counted, so that time for which the process was stopped is not.
        let has_resumed = (0..EXIT_PATIENCE.as_millis() / LASTING.as_millis()).any(|_| {
            std::thread::sleep(LASTING);
            self.exiting.get().is_some()
        });
        if !has_resumed {
            flush_streams();
            exit_now(status);
        }
    }

    /// Ends every other PE, and returns the status that this one should exit with.
    pub fn end_job(&self, status: i32) -> i32 {
        self.state.lock().exits_by_itself = true;
        let status = self.ask_to_end(status, None).unwrap_or(status);
        self.resume_exit(status);
        status
    }

    /// The job's status, or `None` if PE 0 did not answer.
    fn ask_to_end(&self, status: i32, report: Option<String>) -> Option<i32> {
        let mut state = self.send(Up::End { status, report });
        self.changed.wait_while_for(
            &mut state,
            |state| state.phase == Phase::Running,
            ROOT_PATIENCE,
        );
        self.changed.wait_while(&mut state, |state| state.phase == Phase::Ending);
        if let Phase::Ended(status) = state.phase { Some(status) } else { None }
    }
}

impl Job for Control {
    fn fail(&self, report: String) -> ! {
        exit_now(self.ask_to_end(1, Some(report.clone())).unwrap_or_else(|| {
            say(format_args!("{report}"));
            flush_streams();
            1
        }))
    }

    fn exit(&self, status: i32) -> ! {
        flush_streams();
        exit_now(self.ask_to_end(status, None).unwrap_or(status))
    }

    fn is_ending(&self, patience: Duration) -> bool {
        let running = |state: &mut State| state.phase == Phase::Running;
        !self.changed.wait_while_for(&mut self.state.lock(), running, patience).timed_out()
    }

    fn exit_if_over(&self) {
        if let Some((_, status)) =
            self.exiting.get().filter(|(thread, _)| *thread == pthread_self())
        {
            flush_streams();
            exit_now(*status);
        }
    }

    fn waits(&self) -> &Waits {
        &self.waits
    }
}
