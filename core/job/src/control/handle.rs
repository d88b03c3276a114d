//! The control channel, as the PE's other threads use it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::pthread::pthread_self;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use symheap_base::{Error, LASTING, Level, Need, Result, Routine, Waits, log};

use super::gather::{Part, Whole};
use super::job::Job;
use super::messages::Up;
use super::monitor::Monitor;
use super::relay::Relay;
use super::reporter::Reporter;
use super::shared::{Phase, Shared, State};
use crate::exit::exit_now;
use crate::flush::flush_streams;
use crate::membership::Membership;

/// How long PE 0 gets to act on a failure, before the failing PE prints the report itself.
const ROOT_TIMEOUT: Duration = Duration::from_secs(2);

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be serialized")
}

fn decode<T: DeserializeOwned>(values: Option<Vec<&[u8]>>) -> Result<Vec<T>> {
    let read = |bytes| postcard::from_bytes(bytes).map_err(|_| unreadable());
    values.ok_or_else(unreadable)?.into_iter().map(read).collect()
}

fn unreadable() -> Error {
    Error::Launch(
        "cannot read another PE's start-up data; run the same symheap release on every PE".into(),
    )
}

/// The handle of the control thread. Both live from an init to its finalize.
pub struct Control {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Control {
    /// Starts the control thread, which runs `monitor`.
    pub fn start(
        membership: &'static Membership,
        waits: Arc<Waits>,
        monitor: Box<dyn Monitor>,
    ) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared::new(membership, waits)?);
        let thread = symheap_proxy::spawn_without_signals("symheap-control", {
            let shared = shared.clone();
            move || Relay::new(&shared, monitor).run()
        });
        let thread = thread.map_err(Error::system("start a thread"))?;
        Ok(Arc::new(Self { shared, thread: Mutex::new(Some(thread)) }))
    }

    /// Waits while `pending` holds, and enters the table of waits if that lasts.
    fn wait_while(
        &self,
        state: &mut MutexGuard<State>,
        (routine, need): (Routine, Need),
        pending: fn(&mut State) -> bool,
    ) {
        if self.shared.changed.wait_while_for(state, pending, LASTING).timed_out() {
            self.shared
                .waits
                .during(routine, need, || self.shared.changed.wait_while(state, pending));
        }
    }

    /// `last` marks the gather of finalize.
    fn gather(&self, part: Part, last: bool) -> Whole {
        let mut state = self.shared.send(Up::Share { part, last });
        let routine = if last { c"shmem_finalize" } else { c"shmem_init" };
        self.wait_while(&mut state, (routine.into(), Need::Everyone), |state| {
            state.gathered.is_none()
        });
        state.gathered.take().expect("the wait has ended")
    }

    /// Returns every PE's value, by PE. Every PE must call it. Equal values travel as one, but a
    /// value that differs on each PE or machine costs the job the square of its size.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, mine: &T) -> Result<Vec<T>> {
        let part = Part::for_all(self.shared.membership.me, encode(mine));
        decode(self.gather(part, false).of_all())
    }

    /// Returns the values of this machine's PEs, in their order. Every PE of the job must call it.
    pub fn gather_on_machine<T: Serialize + DeserializeOwned>(&self, mine: &T) -> Result<Vec<T>> {
        let Membership { me, layout, .. } = self.shared.membership;
        let machine = layout.first_on_machine(*me);
        decode(
            self.gather(Part::for_machine(machine, *me, encode(mine)), false).of_machine(machine),
        )
    }

    /// Returns the least of every PE's value. Every PE must call it.
    pub fn least(&self, mine: u64) -> Result<u64> {
        self.gather(Part::Least(mine), false).least().ok_or_else(unreadable)
    }

    /// Has the control thread gather this PE's records before the job ends. Every PE must call it.
    pub fn set_reporter(&self, reporter: Box<dyn Reporter>) {
        self.shared.state.lock().reporter = Some(reporter);
        let _ = self.shared.wakeup.write(1);
    }

    /// Waits for every PE to finalize, and stops the control thread.
    pub fn finish(&self) {
        self.gather(Part::Least(0), true);
        self.thread.lock().take().map(JoinHandle::join);
    }

    /// Tells PE 0 that this PE is exiting without finalize, and has delivered everything.
    pub fn leave(&self, status: i32) {
        drop(self.shared.send(Up::Left { pe: self.shared.membership.me, status }));
    }

    /// Whether every PE is exiting, so that this one need serve no longer.
    pub fn is_dismissed(&self) -> bool {
        self.shared.is_dismissed.load(Relaxed)
    }

    /// Records that the calling thread goes on to run the remaining exit handlers.
    pub fn resume_exit(&self, status: i32) {
        self.shared.exiting.get_or_init(|| (pthread_self(), status));
    }

    /// Ends every other PE, and returns the status that this one should exit with.
    pub fn end_job(&self, status: i32) -> i32 {
        self.shared.state.lock().exits_by_itself = true;
        let status = self.ask_to_end(status, None).unwrap_or(status);
        self.resume_exit(status);
        status
    }

    /// Asks PE 0 to end the job, and waits until all PEs have flushed. Returns the job's status, or
    /// `None` if PE 0 did not answer.
    fn ask_to_end(&self, status: i32, report: Option<String>) -> Option<i32> {
        let mut state = self.shared.send(Up::End { status, report });
        self.shared.changed.wait_while_for(
            &mut state,
            |state| state.phase == Phase::Running,
            ROOT_TIMEOUT,
        );
        self.shared.changed.wait_while(&mut state, |state| state.phase == Phase::Ending);
        if let Phase::Ended(status) = state.phase { Some(status) } else { None }
    }
}

impl Job for Control {
    fn fail(&self, report: String) -> ! {
        exit_now(self.ask_to_end(1, Some(report.clone())).unwrap_or_else(|| {
            log(Level::Error, &report);
            flush_streams();
            1
        }))
    }

    fn exit(&self, status: i32) -> ! {
        flush_streams();
        exit_now(self.ask_to_end(status, None).unwrap_or(status))
    }

    fn claim_exit(&self, status: i32) {
        drop(self.shared.send(Up::Claim { status }));
    }

    fn is_ending(&self, timeout: Duration) -> bool {
        let running = |state: &mut State| state.phase == Phase::Running;
        !self
            .shared
            .changed
            .wait_while_for(&mut self.shared.state.lock(), running, timeout)
            .timed_out()
    }

    fn exit_if_over(&self) {
        if let Some((_, status)) =
            self.shared.exiting.get().filter(|(thread, _)| *thread == pthread_self())
        {
            flush_streams();
            exit_now(*status);
        }
    }

    fn waits(&self) -> &Waits {
        &self.shared.waits
    }
}
