//! The shared memory through which `forward` sends atomics to a neighbour.
//!
//! Each PE has one mailbox. As the *sender*, it leaves atomics there for one neighbour at a time,
//! the *owner* of the memory, which answers in the same mailbox with the words' old values.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use crate::descriptor::Descriptor;

/// The most atomics in a mailbox at once.
pub const MAILBOX_ATOMICS: usize = 16;

/// An atomic as it lies in a mailbox.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Forwarded {
    pub descriptor: Descriptor,
    pub operand: u64,
    pub comparand: u64,
}

const FORWARDED_WORDS: usize = size_of::<Forwarded>() / size_of::<u64>();

/// One PE's mailbox. All zeros is the initial state.
///
/// The atomics and their results belong to the owner from `send` until `answer`, and otherwise to
/// the sender. Those two calls order them, so their own accesses are relaxed.
#[repr(C, align(128))]
#[derive(Debug, Default)]
pub struct Mailbox {
    /// Written by the sender. From the low bits up: the owner, the number of atomics, and a serial.
    sent: AtomicU64,
    /// Written by the owner: the value of `sent` that it has answered.
    answered: AtomicU64,
    atomics: [[AtomicU64; FORWARDED_WORDS]; MAILBOX_ATOMICS],
    results: [AtomicU64; MAILBOX_ATOMICS],
}

const COUNT_SHIFT: u32 = 32;
const SERIAL_SHIFT: u32 = 40;

impl Mailbox {
    pub(super) fn set_atomic(&self, index: usize, atomic: Forwarded) {
        let values: [u64; FORWARDED_WORDS] = bytemuck::cast(atomic);
        self.atomics[index].iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }

    pub(super) fn atomic(&self, index: usize) -> Forwarded {
        bytemuck::cast(self.atomics[index].each_ref().map(|word| word.load(Relaxed)))
    }

    pub(super) fn set_result(&self, index: usize, old: u64) {
        self.results[index].store(old, Relaxed);
    }

    pub(super) fn result(&self, index: usize) -> u64 {
        self.results[index].load(Relaxed)
    }

    /// Sends the first `count` atomics. Whatever was sent before has been answered.
    pub(super) fn send(&self, owner: u32, count: usize) {
        let serial = (self.sent.load(Relaxed) >> SERIAL_SHIFT) + 1;
        let sent = serial << SERIAL_SHIFT | (count as u64) << COUNT_SHIFT | u64::from(owner);
        // Release pairs with the acquire in `waiting_for`.
        self.sent.store(sent, Release);
    }

    pub(super) fn is_answered(&self) -> bool {
        // Acquire pairs with the release in `answer`.
        self.answered.load(Acquire) == self.sent.load(Relaxed)
    }

    /// How many atomics wait for that owner's answer.
    #[inline]
    pub(super) fn waiting_for(&self, owner: u32) -> usize {
        // Acquire pairs with the release in `answer`. This load comes first: otherwise an old
        // `sent` could be compared with another owner's later answer, and seem unanswered.
        let answered = self.answered.load(Acquire);
        // Acquire pairs with the release in `send`.
        let sent = self.sent.load(Acquire);
        let is_open = sent as u32 == owner && answered != sent;
        if is_open { usize::from((sent >> COUNT_SHIFT) as u8).min(MAILBOX_ATOMICS) } else { 0 }
    }

    pub(super) fn answer(&self) {
        // Release pairs with the acquire in `is_answered`.
        self.answered.store(self.sent.load(Relaxed), Release);
    }
}

/// The mailboxes of a node, as one PE has them mapped.
#[derive(Debug)]
pub struct Mailboxes {
    pub(super) me: u32,
    // The references are not truly static, so none leaves with a longer life than `self`.
    own: &'static Mailbox,
    neighbours: Vec<(u32, &'static Mailbox)>,
}

impl Mailboxes {
    /// `all` has each PE of the node with its mailbox, `me` included.
    ///
    /// # Safety
    /// Each mailbox started zeroed, and outlives the result.
    pub unsafe fn new(me: u32, all: impl IntoIterator<Item = (u32, NonNull<Mailbox>)>) -> Self {
        // SAFETY: the mailbox is initialised, and outlives every use of the reference.
        let all = all.into_iter().map(|(pe, mailbox)| (pe, unsafe { mailbox.as_ref() }));
        let (own, neighbours): (Vec<_>, _) = all.partition(|(pe, _)| *pe == me);
        Self { me, own: own[0].1, neighbours }
    }

    pub(super) fn own(&self) -> &Mailbox {
        self.own
    }

    /// Each neighbour, with its mailbox.
    #[inline]
    pub(super) fn neighbours(&self) -> &[(u32, &Mailbox)] {
        &self.neighbours
    }

    /// Whether a neighbour waits for this PE's answer.
    #[inline]
    pub(super) fn has_requests(&self) -> bool {
        self.neighbours.iter().any(|(_, mailbox)| mailbox.waiting_for(self.me) != 0)
    }
}
