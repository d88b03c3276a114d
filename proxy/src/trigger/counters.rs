//! The armed triggers, by counter and then by threshold. A sweep looks once at each counter.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Acquire;

use super::Trigger;
use crate::gpu::{Gpu, Mark};
use crate::memory::{Located, Side};
use crate::sync::AtomicU64;

/// A counter that has triggers armed.
#[derive(Clone, Copy, Debug)]
pub struct Awaited {
    pub address: usize,
    /// The lowest threshold.
    pub threshold: u64,
    pub triggers: usize,
}

/// A read of a counter in GPU memory, which arrives later.
struct Peek {
    value: Box<u64>,
    mark: Mark,
    /// The latest `ask` before it began. `None` if a trigger has been armed since, when the
    /// counter may have been set back.
    asked: Option<u64>,
}

struct Counter {
    word: Located,
    /// By threshold, and then in the order of arming.
    armed: BTreeMap<(u64, u64), Trigger>,
    /// At most the lowest threshold, so that an idle sweep need not walk the tree.
    floor: u64,
    peek: Option<Peek>,
    /// The latest `ask` before the latest look.
    seen: u64,
}

#[derive(Default)]
pub struct Counters {
    all: Vec<Counter>,
    /// By address: the index in `all`.
    places: HashMap<usize, usize>,
    serial: u64,
}

// SAFETY: the words are those of triggers, which are lent to any thread.
unsafe impl Send for Counters {}

impl Counter {
    fn look(&mut self, gpu: &Gpu, asked: u64) -> Option<u64> {
        if self.word.side == Side::Host {
            self.seen = asked;
            // SAFETY: a counter is valid while it has triggers. Acquire pairs with whoever moved
            // it, so a trigger reads its source as they left it.
            return Some(unsafe { &*self.word.address.cast::<AtomicU64>() }.load(Acquire));
        }
        let Some(peek) = &self.peek else {
            let mut value = Box::new(0);
            // SAFETY: as above, and the counter keeps the box until the mark has finished.
            let mark = unsafe { gpu.peek((&raw mut *value).cast(), self.word.address, 8) };
            self.peek = Some(Peek { value, mark, asked: Some(asked) });
            return None;
        };
        let Peek { value, asked, .. } =
            (peek.mark <= gpu.finished()).then(|| self.peek.take())??;
        self.seen = asked?;
        Some(*value)
    }
}

impl Counters {
    pub fn insert(&mut self, trigger: Trigger) {
        let place = *self.places.entry(trigger.counter.address as usize).or_insert(self.all.len());
        if place == self.all.len() {
            self.all.push(Counter {
                word: trigger.counter,
                armed: BTreeMap::new(),
                floor: u64::MAX,
                peek: None,
                seen: 0,
            });
        }
        self.serial += 1;
        let counter = &mut self.all[place];
        counter.word = trigger.counter;
        counter.armed.insert((trigger.threshold, self.serial), trigger);
        counter.floor = counter.floor.min(trigger.threshold);
        counter.peek.iter_mut().for_each(|peek| peek.asked = None);
    }

    /// Moves what is due to `fired`. Returns the latest `ask` that every counter has been seen since.
    pub fn sweep(&mut self, gpu: &Gpu, asked: u64, fired: &mut VecDeque<Trigger>) -> u64 {
        let mut seen = asked;
        for place in (0..self.all.len()).rev() {
            let counter = &mut self.all[place];
            if counter.armed.is_empty() {
                if counter.peek.as_ref().is_none_or(|peek| peek.mark <= gpu.finished()) {
                    self.forget(place);
                }
                continue;
            }
            if let Some(value) = counter.look(gpu, asked).filter(|value| *value >= counter.floor) {
                while let Some(due) =
                    counter.armed.first_entry().filter(|first| first.key().0 <= value)
                {
                    fired.push_back(due.remove());
                }
                counter.floor = counter.armed.first_key_value().map_or(u64::MAX, |(key, _)| key.0);
            }
            seen = seen.min(counter.seen);
        }
        seen
    }

    fn forget(&mut self, place: usize) {
        self.places.remove(&(self.all.swap_remove(place).word.address as usize));
        if let Some(moved) = self.all.get(place) {
            self.places.insert(moved.word.address as usize, place);
        }
    }

    pub fn remove(&mut self, counter: Option<usize>, doomed: impl Fn(&Trigger) -> bool) -> u64 {
        let places = match counter {
            Some(address) => self.places.get(&address).map_or(0..0, |place| *place..place + 1),
            None => 0..self.all.len(),
        };
        let thin = |counter: &mut Counter| {
            let before = counter.armed.len();
            counter.armed.retain(|_, trigger| !doomed(trigger));
            (before - counter.armed.len()) as u64
        };
        self.all[places].iter_mut().map(thin).sum()
    }

    pub fn awaited(&self, such: &impl Fn(&Trigger) -> bool) -> impl Iterator<Item = Awaited> {
        self.all.iter().filter_map(move |Counter { word, armed, .. }| {
            let mut triggers = armed.values().filter(|trigger| such(trigger));
            let threshold = triggers.next()?.threshold;
            Some(Awaited {
                address: word.address as usize,
                threshold,
                triggers: 1 + triggers.count(),
            })
        })
    }
}
