//! The armed triggers, by counter and then by threshold. A *sweep* reads each counter once, and
//! takes out the triggers that are due.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::operation::Trigger;
use crate::buffer::{Dest, Mapped};
use crate::gpu::{Gpu, JobNumber};

/// A counter that has triggers armed, for a report.
#[derive(Clone, Copy, Debug)]
pub struct ArmedCounter {
    pub address: usize,
    /// The lowest threshold.
    pub threshold: u64,
    pub triggers: usize,
}

/// A read of a counter in GPU memory, which arrives later.
struct Peek {
    /// The 8 bytes that the job writes.
    value: Vec<u8>,
    job: JobNumber,
    /// The latest sweep request before the read began. It is `None` if a trigger has been armed
    /// since: the counter may have been set back for that trigger, so the value is of no use.
    request: Option<u64>,
}

struct Counter {
    word: Mapped,
    /// By threshold, and then in the order of arming.
    armed: BTreeMap<(u64, u64), Trigger>,
    /// At most the lowest threshold, so that an idle sweep need not walk the tree.
    floor: u64,
    peek: Option<Peek>,
    /// The latest sweep request that the counter has been read since.
    seen: u64,
}

#[derive(Default)]
pub struct Counters {
    all: Vec<Counter>,
    /// Each counter's index in `all`, by its address.
    indices: HashMap<usize, usize>,
    /// Counts the triggers, to keep those with one threshold in order.
    serial: u64,
}

impl Counter {
    /// The counter's value. One in GPU memory gives `None` until a read of it has arrived.
    fn read(&mut self, gpu: &Gpu, request: u64) -> Option<u64> {
        if let Some(word) = self.word.word() {
            self.seen = request;
            // The load acquires, so a trigger reads its source as whoever moved the counter left
            // it.
            return Some(word.load());
        }
        let Some(peek) = &self.peek else {
            let mut value = vec![0; size_of::<u64>()];
            // SAFETY: the `Peek` keeps the bytes, and is neither read nor removed until its job is
            // over.
            let job = gpu.peek(unsafe { Dest::of(&mut value) }, self.word.source());
            self.peek = Some(Peek { value, job, request: Some(request) });
            return None;
        };
        let peek = (peek.job <= gpu.finished()).then(|| self.peek.take())??;
        self.seen = peek.request?;
        Some(bytemuck::pod_read_unaligned(&peek.value))
    }
}

impl Counters {
    pub fn insert(&mut self, trigger: Trigger) {
        let index =
            *self.indices.entry(trigger.counter.address() as usize).or_insert(self.all.len());
        if index == self.all.len() {
            self.all.push(Counter {
                word: trigger.counter,
                armed: BTreeMap::new(),
                floor: u64::MAX,
                peek: None,
                seen: 0,
            });
        }
        self.serial += 1;
        let counter = &mut self.all[index];
        counter.word = trigger.counter;
        counter.armed.insert((trigger.threshold, self.serial), trigger);
        counter.floor = counter.floor.min(trigger.threshold);
        counter.peek.iter_mut().for_each(|peek| peek.request = None);
    }

    /// Moves what is due to `fired`. `request` is the latest sweep request. Returns the latest one
    /// that every counter has been read since.
    pub fn sweep(&mut self, gpu: &Gpu, request: u64, fired: &mut VecDeque<Trigger>) -> u64 {
        let mut seen = request;
        for index in (0..self.all.len()).rev() {
            let counter = &mut self.all[index];
            if counter.armed.is_empty() {
                if counter.peek.as_ref().is_none_or(|peek| peek.job <= gpu.finished()) {
                    self.forget(index);
                }
                continue;
            }
            if let Some(value) = counter.read(gpu, request).filter(|value| *value >= counter.floor)
            {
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

    fn forget(&mut self, index: usize) {
        self.indices.remove(&(self.all.swap_remove(index).word.address() as usize));
        if let Some(moved) = self.all.get(index) {
            self.indices.insert(moved.word.address() as usize, index);
        }
    }

    /// Removes the triggers that match, from one counter or from all, and returns how many.
    pub fn remove(&mut self, counter: Option<usize>, matches: impl Fn(&Trigger) -> bool) -> u64 {
        let indices = match counter {
            Some(address) => self.indices.get(&address).map_or(0..0, |index| *index..index + 1),
            None => 0..self.all.len(),
        };
        let remove_from = |counter: &mut Counter| {
            let before = counter.armed.len();
            counter.armed.retain(|_, trigger| !matches(trigger));
            (before - counter.armed.len()) as u64
        };
        self.all[indices].iter_mut().map(remove_from).sum()
    }

    /// The counters that have matching triggers.
    pub fn armed(&self, matches: &impl Fn(&Trigger) -> bool) -> impl Iterator<Item = ArmedCounter> {
        self.all.iter().filter_map(move |Counter { word, armed, .. }| {
            let mut triggers = armed.values().filter(|trigger| matches(trigger));
            let threshold = triggers.next()?.threshold;
            Some(ArmedCounter {
                address: word.address() as usize,
                threshold,
                triggers: 1 + triggers.count(),
            })
        })
    }
}
