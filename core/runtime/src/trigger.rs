//! Triggered operations: checking and arming them, and what becomes of those that never fire.

use symheap_proxy::descriptor::SpaceId;
use symheap_proxy::trigger::{MAX_TRIGGERS, Trigger};
use symheap_proxy::{Action, Atomic, Located, Request, Sequel, Side};

use crate::collective::{Operation, Reduction, Signature};
use crate::condition::load;
use crate::error::{Error, Result};
use crate::job::say;
use crate::pe::Pe;
use crate::rma::{Signal, Toward, non_null};
use crate::routine::{Routine, report};
use crate::space::Symmetric;
use crate::team::Team;
use crate::wait::Call;
use crate::watch::object_name;

/// The most counters that a report names.
pub(crate) const MOST_NAMED: usize = 8;

/// When an operation fires: once this PE's counter is at least the threshold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct When {
    pub counter: usize,
    pub threshold: u64,
}

impl Toward<'_> {
    /// A checked range on the target, as a request. One of no bytes may have any address.
    fn remote(self, address: usize, len: usize, action: Action) -> Result<Request> {
        if len == 0 {
            return Ok(self.pe.request(self.pe.spaces().in_system(0), 0, action));
        }
        let spaces = self.pe.spaces();
        let at = spaces.find(address, len)?;
        spaces.check_local(action.local() as usize)?;
        at.require_member(self.target)?;
        Ok(self.pe.request(at, len, action))
    }

    fn remote_word(self, address: usize, atomic: Atomic) -> Result<Request> {
        self.pe.spaces().find_words(address, 8, 1)?;
        self.remote(address, 8, Action::Atomic { atomic, old: std::ptr::null_mut() })
    }

    /// # Safety
    /// The requests' own pointers are valid until the trigger has finished or is cancelled.
    unsafe fn arm(
        self,
        when: When,
        requests: [Request; 2],
        sequel: Option<(Symmetric, Sequel)>,
    ) -> Result<()> {
        let (spaces, engine) = (self.pe.spaces(), &self.pe.engine);
        let counter =
            spaces.find_words(when.counter, 8, 1).map_err(|cause| Error::Counter(cause.into()))?;
        let own = counter.place().space;
        let local = spaces.id_at(requests[0].action.local() as usize).unwrap_or(own);
        let signal = sequel.map_or(requests[1].place, |(word, _)| word.place()).space;
        let trigger = Trigger {
            counter: Located { address: counter.local(), side: counter.side() },
            threshold: when.threshold,
            pe: self.target,
            requests,
            sequel: sequel.map(|(_, sequel)| sequel),
            spaces: [own, local, requests[0].place.space, signal],
        };
        // SAFETY: it is checked, and the caller vouches for the rest.
        if !unsafe { engine.arm(trigger) } {
            return Err(Error::TooManyTriggers { limit: MAX_TRIGGERS });
        }
        // SAFETY: the counter is checked.
        if counter.side() == Side::Host && unsafe { load(counter.local(), 8) } >= when.threshold {
            self.pe.notice_counters(self.routine);
        }
        Ok(())
    }

    /// # Safety
    /// `source` is valid for `len` bytes until a quiet after the firing, or until a cancel.
    pub unsafe fn put_signal_when(
        self,
        when: When,
        (dest, source, len): (usize, *const u8, usize),
        signal: Signal,
    ) -> Result<()> {
        if len > 0 {
            non_null(source, "source")?;
        }
        let requests = [
            self.remote(dest, len, Action::Put { source })?,
            self.remote_word(signal.address, signal.atomic()?)?,
        ];
        // SAFETY: passed on from the caller.
        unsafe { self.arm(when, requests, None) }
    }

    /// The signal is this PE's own.
    ///
    /// # Safety
    /// `dest` is valid for `len` bytes until the signal, or until a cancel.
    pub unsafe fn get_signal_when(
        self,
        when: When,
        (dest, source, len): (*mut u8, usize, usize),
        signal: Signal,
    ) -> Result<()> {
        if len > 0 {
            non_null(dest, "dest")?;
        }
        let get = self.remote(source, len, Action::Get { dest })?;
        // SAFETY: passed on from the caller.
        unsafe {
            self.arm(when, [get, Request { len: 0, ..get }], Some(self.pe.own_signal(signal)?))
        }
    }

    /// An atomic that fetches nothing, on a word of 8 bytes.
    ///
    /// # Safety
    /// The word may be written at any time until it has fired, or until a cancel.
    pub unsafe fn atomic_when(self, when: When, word: usize, atomic: Atomic) -> Result<()> {
        let update = self.remote_word(word, atomic)?;
        // SAFETY: it has no pointer of its own.
        unsafe { self.arm(when, [Request { len: 0, ..update }, update], None) }
    }
}

impl Call<'_> {
    /// Waits until the triggers whose counters have arrived are issued.
    #[inline]
    pub(crate) async fn settle_triggers(&self) {
        let triggers = self.pe.engine.triggers();
        if triggers.pending() != 0 {
            let asked = triggers.ask();
            self.until(|| triggers.has_settled(asked)).await;
        }
    }

    /// Meets the team with everything complete, however long a chain of triggers that takes. Then
    /// cancels the triggers that are left, on one space or on all, and says so.
    pub(crate) async fn come_to_rest(
        &self,
        team: &Team,
        signature: Signature,
        space: Option<SpaceId>,
    ) -> Result<()> {
        let triggers = self.pe.engine.triggers();
        let touches = |trigger: &Trigger| space.is_none_or(|space| trigger.spaces.contains(&space));
        let sum = Operation::of::<u64>(Reduction::Sum).expect("words have a sum");
        // SAFETY: `exchange` passes on two payloads of `len` bytes.
        let combine = |into, other, len| unsafe { sum.apply(into, other, len) };
        let mut issued = None;
        loop {
            // Triggers that leave the space alone may go on firing for ever.
            let before = triggers.count(touches);
            self.quiet_all().await;
            let mut totals = [before, triggers.count(touches)];
            let (value, len) = (totals.as_mut_ptr().cast::<u8>(), size_of_val(&totals));
            // SAFETY: the value is two words.
            unsafe { self.exchange(team, signature, (value, value, len), &combine) }.await?;
            // With the same triggers armed since before the last meeting, none is about to fire.
            if totals[0] == 0 || issued.replace(totals[0]) == Some(totals[1]) {
                break;
            }
        }
        self.pe.cancel_and_report(self.routine, touches);
        self.quiet_all().await;
        Ok(())
    }
}

impl Pe {
    /// Fires what is due. A caller that has seen a counter arrive may then set it back.
    #[inline]
    pub(crate) fn notice_counters(&self, routine: Routine) {
        #[cold]
        fn settle(pe: &Pe, routine: Routine) {
            pe.block_on(routine, async |call| call.settle_triggers().await);
        }
        if self.engine.triggers().pending() != 0 {
            settle(self, routine);
        }
    }

    fn cancel_and_report(&self, routine: Routine, doomed: impl Fn(&Trigger) -> bool) {
        let triggers = self.engine.triggers();
        let awaited = triggers.awaited(MOST_NAMED, &doomed);
        let count = if awaited.is_empty() { 0 } else { triggers.cancel(None, doomed) };
        if count > 0 {
            let named = awaited
                .iter()
                .map(|on| format!("{} >= {}", object_name(self, on.address), on.threshold));
            let what = format_args!(
                "cancelled {count} trigger{} that never fired, waiting for {}; fire them, or use shmemx_cancel_when",
                if count == 1 { "" } else { "s" },
                Vec::from_iter(named).join(", ")
            );
            say(format_args!("{}", report(self.me(), routine, what)));
        }
    }

    /// For a block that is about to be freed, whose next owner would fire them or be their victim.
    pub(crate) fn cancel_triggers_on(&self, routine: Routine, block: usize, size: usize) {
        let Ok(start) = self.spaces().find(block, size).map(|at| at.place()) else { return };
        let holds = |address: *const u8| (address as usize).wrapping_sub(block) < size;
        let touches = |request: &Request| {
            let is_target = request.place.space == start.space
                && request.place.offset.wrapping_sub(start.offset) < size as u64;
            request.len > 0 && (is_target || holds(request.action.local()))
        };
        self.cancel_and_report(routine, |trigger| {
            holds(trigger.counter.address)
                || trigger.requests.iter().any(touches)
                || trigger.sequel.is_some_and(|sequel| holds(sequel.word.address))
        });
    }

    /// Disarms the counter's triggers from a threshold up, unless it has reached them already.
    pub fn cancel_when(&self, routine: Routine, When { counter, threshold }: When) -> Result<u64> {
        self.spaces().find_words(counter, 8, 1).map_err(|cause| Error::Counter(cause.into()))?;
        self.notice_counters(routine);
        Ok(self.engine.triggers().cancel(Some(counter), |trigger| trigger.threshold >= threshold))
    }
}
