//! Bugs that a test can switch on for its own thread, to show that the simulation finds them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::provider::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    BacklogAwaitsCompletions,
    RmaIgnoresFences,
    GpuWritesUnflushed,
    /// A bit of `mr_mode`.
    ModeIgnored(u32),
}

thread_local! {
    pub static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
    /// The PEs that have seen no event since a post was refused.
    static REFUSED: RefCell<BTreeSet<u32>> = RefCell::default();
}

impl Bug {
    pub fn is_on(self) -> bool {
        PLANTED.get() == Some(self)
    }
}

pub fn note_refusal(pe: u32) {
    if Bug::BacklogAwaitsCompletions.is_on() {
        REFUSED.with_borrow_mut(|refused| refused.insert(pe));
    }
}

pub fn awaits_a_completion(pe: u32, latest: &[Event]) -> bool {
    REFUSED.with_borrow_mut(|refused| {
        if !latest.is_empty() {
            refused.remove(&pe);
        }
        refused.contains(&pe)
    })
}
