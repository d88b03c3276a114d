//! What one thread has done: sums for the profile, and events for the trace.

use std::panic::Location;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use symheap_base::{Routine, clock};

use super::caller::Callers;
use crate::data::{Awaited, Cost, Dropped, Event, Kind, Traffic, Words};

/// The most things that a thread's waits are told apart by. Later words are counted together.
const MOST_AWAITED: usize = 4096;

// Relaxed: they announce nothing.
/// The most events of each kind that this process keeps, or 0 if there is no trace.
static LIMIT: AtomicU64 = AtomicU64::new(0);
/// By kind: the events that are kept.
static KEPT: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

pub fn set_event_limit(limit: u32) {
    LIMIT.store(limit.into(), Relaxed);
}

pub fn is_tracing() -> bool {
    LIMIT.load(Relaxed) != 0
}

/// A site, as only this process knows it.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A return address.
    Code(usize),
    Source(&'static Location<'static>),
    Unknown,
    Ring,
    Proxy,
}

impl Origin {
    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Ring => Kind::Entry,
            Self::Proxy => Kind::Sleep,
            _ => Kind::Call,
        }
    }

    /// Tells the origins of one routine apart.
    fn key(self) -> usize {
        match self {
            Self::Code(address) => address,
            Self::Source(location) => std::ptr::from_ref(location).addr(),
            _ => 0,
        }
    }
}

/// The operations from one site on one PE.
#[derive(Default)]
pub struct Flow {
    pub traffic: Traffic,
    pub written: Option<Words>,
}

/// The call that the thread is in.
struct Open {
    event: Event,
    /// What its wait is for, and up to when that has been counted.
    wait: Option<(Awaited, u64)>,
}

#[derive(Default)]
pub struct Ledger {
    pub thread: i32,
    pub callers: Callers,
    pub sites: Vec<(Routine, Origin, Cost)>,
    /// Where each of `sites` is, by its routine's address and its origin's key.
    index: FxHashMap<(usize, usize), u32>,
    /// By site and target.
    pub flows: FxHashMap<(u32, u32), Flow>,
    pub waits: FxHashMap<Awaited, u64>,
    pub events: Vec<Event>,
    /// By kind.
    pub dropped: [Option<Dropped>; 3],
    open: Option<Open>,
}

impl Ledger {
    fn site(&mut self, routine: Routine, origin: Origin) -> u32 {
        *self.index.entry((routine.address(), origin.key())).or_insert_with(|| {
            self.sites.push((routine, origin, Cost::default()));
            self.sites.len() as u32 - 1
        })
    }

    pub fn begin(&mut self, routine: Routine, origin: Origin) {
        let (site, thread) = (self.site(routine, origin), self.thread);
        let event = Event { start: clock::now(), site, thread, ..Event::default() };
        self.open = Some(Open { event, wait: None });
    }

    pub fn end(&mut self, now: u64) {
        let Some(Open { event, .. }) = self.open.take() else { return };
        let end = now.max(event.start);
        let (bytes, time_ns, waiting_ns) = (event.bytes, end - event.start, event.waiting);
        self.add(Event { end, ..event }, Cost { calls: 1, bytes, time_ns, waiting_ns });
    }

    /// Entries overlap each other and the host's calls, so the profile gives them no time.
    pub fn add_entry(&mut self, name: Routine, event: Event, word: Option<u64>) {
        let site = self.site(name, Origin::Ring);
        if let Some(pe) = event.target {
            self.add_to_flow((site, pe), event.bytes, word);
        }
        self.add(Event { site, ..event }, Cost { calls: 1, bytes: event.bytes, ..Cost::default() });
    }

    fn add(&mut self, event: Event, cost: Cost) {
        let (_, origin, sum) = &mut self.sites[event.site as usize];
        *sum += cost;
        let (kind, limit) = (origin.kind(), LIMIT.load(Relaxed));
        let one_more = |kept| (kept < limit).then_some(kept + 1);
        if KEPT[kind as usize].fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            self.events.push(event);
        } else if limit != 0 {
            let first = Dropped { kind, count: 0, start: event.start, end: 0 };
            let dropped = self.dropped[kind as usize].get_or_insert(first);
            (dropped.count, dropped.end) = (dropped.count + 1, event.end);
        }
    }

    fn add_to_flow(&mut self, key: (u32, u32), bytes: u64, word: Option<u64>) {
        let Flow { traffic, written } = self.flows.entry(key).or_default();
        *traffic += Traffic { operations: 1, bytes };
        if let Some(word) = word.map(Words::one) {
            *written = Some(written.map_or(word, |words| words.with(word)));
        }
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        if let Some(Open { event, .. }) = &mut self.open {
            // A call that is about to be refused may name any size.
            event.bytes += (bytes as u64).min(1 << 48);
        }
    }

    pub fn transfer(&mut self, pe: u32, bytes: usize, word: Option<u64>) {
        self.add_bytes(bytes);
        if let Some(Open { event, .. }) = &mut self.open {
            event.target = Some(pe);
            let site = event.site;
            self.add_to_flow((site, pe), bytes as u64, word);
        }
    }

    /// Returns whether the pause is its wait's first, or `None` outside a call.
    pub fn pause(&mut self, is_new: bool) -> Option<bool> {
        let wait = &mut self.open.as_mut()?.wait;
        let is_first = is_new || wait.is_none();
        if is_first {
            *wait = Some((Awaited::Other, clock::now()));
        }
        Some(is_first)
    }

    pub fn set_awaited(&mut self, awaited: Awaited) {
        let Some(Open { event, wait: Some((current, _)) }) = &mut self.open else { return };
        *current = match (awaited, event.target) {
            // A call that waits for its own transfer waits for that transfer's target.
            (Awaited::Transfers, Some(pe)) => Awaited::Pe(pe),
            (Awaited::Word(_), _)
                if self.waits.len() >= MOST_AWAITED && !self.waits.contains_key(&awaited) =>
            {
                Awaited::Store
            }
            _ => awaited,
        };
        if let Awaited::Pe(pe) = *current {
            event.awaited = Some(pe);
        }
    }

    pub fn end_pause(&mut self, now: u64) {
        if let Some(Open { event, wait: Some((awaited, counted)) }) = &mut self.open {
            let time = now.saturating_sub(std::mem::replace(counted, now));
            event.waiting += time;
            *self.waits.entry(*awaited).or_default() += time;
        }
    }
}
