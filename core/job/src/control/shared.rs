//! The state that the control thread shares with the PE's other threads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::pthread::Pthread;
use once_cell::sync::OnceCell;
use parking_lot::{Condvar, Mutex, MutexGuard};
use symheap_base::{Error, Result, Waits};

use super::gather::Whole;
use super::messages::Up;
use super::reporter::Reporter;
use crate::membership::Membership;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Running,
    /// Every PE has finalized, or every PE is exiting.
    Over,
    /// The job is being ended, and the PEs are flushing their output.
    Ending,
    /// This process may now exit, with this status.
    Ended(i32),
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    /// The result of a gather, until its caller takes it.
    pub gathered: Option<Whole>,
    /// Whether a thread of the program will run the exit handlers when the job ends. Otherwise the
    /// control thread ends the process.
    pub exits_by_itself: bool,
    /// What records this PE, until the control thread takes it.
    pub reporter: Option<Box<dyn Reporter>>,
    /// Messages that the control thread has yet to send.
    outbox: Vec<Up>,
}

pub struct Shared {
    pub membership: &'static Membership,
    /// Readable while the outbox has messages.
    pub wakeup: EventFd,
    pub state: Mutex<State>,
    /// Notified by `update`.
    pub changed: Condvar,
    pub waits: Arc<Waits>,
    /// The thread that goes on to run the exit handlers, and its status.
    pub exiting: OnceCell<(Pthread, i32)>,
    /// Whether every PE is exiting. Relaxed accesses suffice, since it publishes nothing else.
    pub is_dismissed: AtomicBool,
}

impl Shared {
    pub fn new(membership: &'static Membership, waits: Arc<Waits>) -> Result<Self> {
        let wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(Error::system("create an eventfd"))?;
        let (state, changed, exiting, is_dismissed) = Default::default();
        Ok(Self { membership, wakeup, state, changed, waits, exiting, is_dismissed })
    }

    /// Changes the state, and wakes the threads that wait for it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Hands a message to the control thread. The state stays locked, for a wait for the reply.
    pub fn send(&self, message: Up) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.outbox.push(message);
        let _ = self.wakeup.write(1);
        state
    }

    pub fn take_outbox(&self) -> Vec<Up> {
        let _ = self.wakeup.read();
        std::mem::take(&mut self.state.lock().outbox)
    }
}
