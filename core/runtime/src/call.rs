//! [`Call`], which nearly every function of this crate takes: a PE's transport, and the name of the
//! routine that the program called.
//!
//! Its methods are the ways in which a call can wait, warn or end the job. Each gives that name, so
//! that a message or the report of a hang says which routine it is about.

use std::fmt::Display;

use symheap_base::{Need, Routine, Stack, report};
use symheap_memory::{Spaces, Symmetric};
use symheap_proxy::Engine;

use crate::polls::Reading;
use crate::slow_path::Reason;
use crate::transport::Transport;
use crate::wait::{Waiter, block_on};

/// The PE's transport, and the name of the routine for messages.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub transport: &'a Transport,
    pub routine: Routine,
}

impl<'a> Call<'a> {
    /// The call that a waiter is blocking in.
    #[inline(always)]
    pub(crate) fn of(waiter: &Waiter<'a>) -> Self {
        Self { transport: waiter.transport, routine: waiter.routine }
    }

    #[inline(always)]
    pub fn spaces(self) -> &'a Spaces {
        self.transport.spaces()
    }

    #[inline(always)]
    pub fn engine(self) -> &'a Engine {
        self.transport.engine()
    }

    /// Runs `body` to its end on this thread.
    #[inline(always)]
    pub fn block_on<T>(self, body: impl AsyncFnOnce(&Waiter) -> T) -> T {
        block_on(self.transport, self.routine, body)
    }

    /// Drives the engine until `is_over` returns true. It is for conditions outside this crate,
    /// such as the end of a stream's work, and `need` describes the wait if it lasts.
    pub fn poll_until(self, need: Need, mut is_over: impl FnMut() -> bool) {
        self.block_on(async |waiter| {
            waiter.until_about(|| is_over().then_some(()), || need.clone()).await
        });
    }

    /// Makes calls to a GPU's driver that may wait for running kernels, so that the report of a
    /// hang can say so.
    pub fn in_driver<T>(self, calls: impl FnOnce() -> T) -> T {
        self.transport.job().waits().during(self.routine, Need::Driver, calls)
    }

    /// Returns a function that runs a wait which blocks instead of polling, on any thread. It does
    /// not borrow the PE, since the wait's end may let another thread finalize.
    pub fn blocking_wait<T, W: FnOnce() -> T>(self, need: Need) -> impl FnOnce(W) -> T + use<T, W> {
        let (job, call) = (self.transport.job().clone(), (self.routine, Stack::here()));
        move |wait| {
            if need != Need::Driver {
                job.exit_if_over();
            }
            job.waits().during_at(call, need, wait)
        }
    }

    /// Says why the call fails or loses something. The job goes on.
    pub fn warn(self, error: impl Display) {
        symheap_base::warn(self.transport.me(), self.routine, error);
    }

    /// Ends the job unless `pe` has a copy of the range.
    #[inline]
    pub(crate) fn expect_member(self, range: Symmetric, pe: u32) {
        if let Err(error) = range.require_member(pe) {
            self.transport.job().fail(report(self.transport.me(), self.routine, error));
        }
    }

    /// Runs an operation. If `polls` wants a sample of that `kind`, `describe` says what the
    /// operation has read, or `None` if it has changed something.
    #[inline(always)]
    pub(crate) fn sampled<T: Copy + Default>(
        self,
        kind: Reason,
        operation: impl Fn() -> T,
        describe: impl Fn(T) -> Option<Reading>,
    ) -> T {
        let Transport { polls, slow_path, .. } = self.transport;
        polls.sampled(slow_path, (kind, self.routine), operation, describe)
    }

    /// Tells `polls`, if it is sampling, that this thread has changed something.
    #[inline]
    pub(crate) fn note_change(self) {
        self.sampled(Reason::SampleWrites, || (), |()| None);
    }
}
