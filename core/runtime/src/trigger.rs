//! Triggered operations: checking and arming them, and cancelling those that never fire.
//!
//! The engine keeps the armed triggers and fires them.

use symheap_base::{Error, Result};
use symheap_memory::{Spaces, Symmetric};
use symheap_proxy::descriptor::Place;
use symheap_proxy::trigger::{MAX_TRIGGERS, Trigger};
use symheap_proxy::{Action, Atomic, LocalSignal, Request, Source};

use crate::blocks::Blocks;
use crate::buffer::{Input, Output};
use crate::call::Call;
use crate::ordering::fire_due_triggers;
use crate::rma::{Signal, Target};

/// The most counters that a report names.
pub const MOST_NAMED: usize = 8;

/// When an operation fires: once this PE's counter is at least the threshold. The operation's local
/// memory is lent until it has completed or is cancelled.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct When {
    pub counter: usize,
    pub threshold: u64,
}

/// Checks a transfer's two sides. One of no bytes may have any addresses, and gives no request.
fn request(target: Target, address: usize, action: Action) -> Result<Option<Request>> {
    if action.is_empty() {
        return Ok(None);
    }
    let range = target.call.spaces().find(address, action.len())?;
    action
        .local()
        .map_or(Ok(()), |local| target.call.spaces().check_local(local.address().addr()))?;
    range.require_member(target.pe)?;
    Ok(Some(Request::new(range.place(), action)))
}

fn update(target: Target, word: usize, atomic: Atomic) -> Result<Option<Request>> {
    target.call.spaces().find_words(word, 8, 1)?;
    request(target, word, Action::Atomic { atomic, width: 8 })
}

impl When {
    fn find_counter(self, spaces: &Spaces) -> Result<Symmetric<'_>> {
        spaces.find_words(self.counter, 8, 1).map_err(|cause| Error::Counter(cause.into()))
    }

    /// Arms up to two requests for the target, and then perhaps a signal on this PE. `local` is the
    /// address of the first one's local buffer.
    fn arm(
        self,
        target: Target,
        requests: [Option<Request>; 2],
        local: Option<usize>,
        signal: Option<(Symmetric, Atomic)>,
    ) -> Result<()> {
        let (call, spaces) = (target.call, target.call.spaces());
        let counter = self.find_counter(spaces)?;
        let own = counter.place().space;
        let [first, second] = requests.map(|request| request.map(|request| request.place().space));
        let local = local.and_then(|address| spaces.id_at(address));
        let last = signal.map(|(word, _)| word.place().space).or(second);
        let nothing = Request::new(Place { space: own, offset: 0 }, Action::Put(Source::EMPTY));
        let trigger = Trigger {
            counter: counter.local(),
            threshold: self.threshold,
            pe: target.pe,
            requests: requests.map(|request| request.unwrap_or(nothing)),
            signal: signal.map(|(word, atomic)| LocalSignal { word: word.local(), atomic }),
            spaces: [None, local, first, last].map(|space| space.unwrap_or(own)),
        };
        if !call.engine().arm(trigger) {
            return Err(Error::TooManyTriggers { limit: MAX_TRIGGERS });
        }
        if counter.local().word().is_some_and(|counter| counter.load() >= self.threshold) {
            fire_due_triggers(call);
        }
        Ok(())
    }

    pub fn put_signal(
        self,
        target: Target,
        dest: usize,
        source: Input,
        signal: Signal,
    ) -> Result<()> {
        let put =
            request(target, dest, Action::Put(source.check(target.call.transport, "source")?))?;
        self.arm(
            target,
            [put, update(target, signal.address, signal.atomic()?)?],
            Some(source.address()),
            None,
        )
    }

    /// Arms a get, and an update of a signal on this PE that follows its data.
    pub fn get_signal(
        self,
        target: Target,
        dest: Output,
        source: usize,
        signal: Signal,
    ) -> Result<()> {
        let get = request(target, source, Action::Get(dest.check(target.call.transport, "dest")?))?;
        self.arm(
            target,
            [get, None],
            Some(dest.address()),
            Some(signal.check(target.call.spaces())?),
        )
    }

    /// An atomic that fetches nothing, on a word of 8 bytes.
    pub fn atomic(self, target: Target, word: usize, atomic: Atomic) -> Result<()> {
        self.arm(target, [None, update(target, word, atomic)?], None, None)
    }

    /// Disarms the counter's triggers from the threshold up, unless the counter has reached them
    /// already. Returns how many those were.
    pub fn cancel(self, call: Call) -> Result<u64> {
        self.find_counter(call.spaces())?;
        fire_due_triggers(call);
        let is_doomed = |trigger: &Trigger| trigger.threshold >= self.threshold;
        Ok(call.engine().triggers().cancel(Some(self.counter), is_doomed))
    }
}

/// Cancels the triggers that are `doomed`, and warns of them.
pub(crate) fn cancel_with_warning(call: Call, blocks: &Blocks, doomed: impl Fn(&Trigger) -> bool) {
    let triggers = call.engine().triggers();
    let counters = triggers.armed_counters(MOST_NAMED, &doomed);
    let count = if counters.is_empty() { 0 } else { triggers.cancel(None, doomed) };
    if count > 0 {
        let named = counters
            .iter()
            .map(|on| format!("{} >= {}", blocks.name(call.spaces(), on.address), on.threshold));
        call.warn(format_args!(
            "cancelled {count} trigger{} that never fired, waiting for {}; fire them, or use shmemx_cancel_when",
            if count == 1 { "" } else { "s" },
            Vec::from_iter(named).join(", ")
        ));
    }
}

/// Cancels the triggers that touch a block which is about to be freed. Its next owner would fire
/// them, or be overwritten by them.
pub(crate) fn cancel_on_block(call: Call, blocks: &Blocks, block: usize, size: usize) {
    let Ok(start) = call.spaces().find(block, size).map(Symmetric::place) else { return };
    let holds = |address: *const u8| address.addr().wrapping_sub(block) < size;
    let touches = |request: &Request| {
        let Place { space, offset } = request.place();
        let is_target = space == start.space && offset.wrapping_sub(start.offset) < size as u64;
        let is_local = request.action().local().is_some_and(|local| holds(local.address()));
        !request.is_empty() && (is_target || is_local)
    };
    cancel_with_warning(call, blocks, |trigger| {
        holds(trigger.counter.address())
            || trigger.requests.iter().any(touches)
            || trigger.signal.is_some_and(|signal| holds(signal.word.address()))
    });
}
