//! The host's end of the inbox: cuts jobs into orders, publishes them, and delivers their results.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cpu_mapping::each_word;
use super::device::{Published, Resources, STAGING_BYTES};
use super::inbox::{INBOX_ORDERS, InboxOrder, OrderKind, WAITER_BYTES};
use super::job::HostBytes;
use crate::atomic::Atomic;
use crate::buffer::{Dest, Mapped, Source};

/// The widest unit that a GPU's thread moves at once.
const WIDEST: usize = 16;
/// A long range is cut into at most this many pieces, so that as many blocks can share the work.
const MOST_PIECES: usize = 128;
/// Only a range's last piece is shorter than this.
const SHORTEST_PIECE: usize = 16 << 10;
/// The longest range for one job, which keeps each piece well within 31 bits.
pub const LONGEST_RANGE: usize = MOST_PIECES << 28;
/// The most orders that one job takes: its pieces, and the words at its unaligned ends.
const JOB_ORDERS: usize = MOST_PIECES + 2 * WIDEST.ilog2() as usize;
/// Adjacent copies this long are parts of bulk data, and may land in any order. A shorter one may
/// be a flag that must land after its neighbour.
const BULK_BYTES: usize = 4096;

/// A result that goes to the host once the GPU has applied the batch.
enum Delivery {
    Staged { dest: Dest, staged: Source },
    OldValue { dest: Dest, order: u64 },
}

/// The batch of orders that is being written, or is with the GPU.
pub struct Batch {
    resources: Resources,
    shape: Published,
    /// Whether the GPU has the batch, whose orders the host must then leave alone.
    is_published: bool,
    /// The bytes of staging memory that the batch uses.
    staged: usize,
    /// The `after` of the latest order.
    after: u64,
    /// If the latest job was bulk data through the staging memory: the GPU address at which it
    /// ended, and whether it was a copy to the GPU.
    bulk_end: Option<(usize, bool)>,
    deliveries: Vec<Delivery>,
}

/// The largest power of two, up to `most`, that divides `bits`.
fn width_of(bits: usize, most: usize) -> usize {
    1 << (bits | most).trailing_zeros()
}

/// An order whose other fields are all zeros.
fn blank_order(kind: OrderKind, dest: usize) -> InboxOrder {
    let (operand, comparand, after, len, amo, width, padding) = Default::default();
    InboxOrder { dest: dest as u64, operand, comparand, after, len, kind, amo, width, padding }
}

impl Batch {
    pub fn new(resources: Resources) -> Self {
        let (shape, deliveries) = (Published::default(), Vec::with_capacity(INBOX_ORDERS));
        Self {
            resources,
            shape,
            is_published: false,
            staged: 0,
            after: 0,
            bulk_end: None,
            deliveries,
        }
    }

    pub fn orders(&self) -> usize {
        (self.shape.end - self.shape.start) as usize
    }

    /// Whether the batch has room for another job, or for a part of one.
    pub fn has_room(&self) -> bool {
        self.orders() + JOB_ORDERS <= INBOX_ORDERS && self.staged + WIDEST < STAGING_BYTES
    }

    /// Makes the next order wait for all before it.
    fn start_job(&mut self) {
        (self.after, self.bulk_end) = (self.shape.end, None);
    }

    fn push(&mut self, order: InboxOrder) {
        assert!(!self.is_published && self.orders() < INBOX_ORDERS);
        let slot = self.resources.inbox().orders[self.shape.end as usize % INBOX_ORDERS].get();
        // SAFETY: the last batch is applied and this one is not published, so the slot is the
        // host's.
        unsafe { slot.write(InboxOrder { after: self.after as u32, ..order }) };
        self.shape.end += 1;
        self.shape.blocks = self.shape.blocks.max((self.shape.end - self.after) as u32);
        self.shape.is_bulky |= order.len as usize > WAITER_BYTES;
    }

    /// Pushes the orders for a copy or a fill. No word that is aligned on both sides is split,
    /// since a kernel may be polling it.
    fn push_range(&mut self, whole: InboxOrder, len: usize) {
        let (dest, copies) = (whole.dest as usize, whole.kind == OrderKind::Copy);
        let skew = if copies { dest ^ whole.operand as usize } else { 0 };
        let widest = width_of(skew, if len <= WAITER_BYTES { 8 } else { WIDEST });
        let mut push = |start: usize, end: usize| {
            let width = width_of((dest + start) | (end - start), widest) as u8;
            let (dest, len) = ((dest + start) as u64, (end - start) as u32);
            let operand = whole.operand + if copies { start as u64 } else { 0 };
            if len > 0 {
                self.push(InboxOrder { dest, operand, len, width, ..whole });
            }
        };
        let head = (dest.wrapping_neg() % widest).min(len);
        let tail = len - (len - head) % widest;
        let piece = len.div_ceil(MOST_PIECES).max(1).next_multiple_of(SHORTEST_PIECE);
        each_word(dest, head, |at, width| push(at, at + width));
        (head..tail).step_by(piece).for_each(|start| push(start, tail.min(start + piece)));
        each_word(dest + tail, len - tail, |at, width| push(tail + at, tail + at + width));
    }

    /// Pushes the orders that fill `dest` from the start of `source`.
    fn push_copy(&mut self, dest: Dest, source: Source) {
        let order = blank_order(OrderKind::Copy, dest.address() as usize);
        self.push_range(InboxOrder { operand: source.address() as u64, ..order }, dest.len());
    }

    /// Starts a job that goes through the staging memory. Returns room there for as much of the job
    /// as fits, with the same alignment as its range on the GPU.
    fn stage(&mut self, on_gpu: Source, is_to_gpu: bool) -> Dest {
        let (on_gpu, len) = (on_gpu.address() as usize, on_gpu.len());
        let start = self.staged + on_gpu.wrapping_sub(self.staged) % WIDEST;
        let room = STAGING_BYTES - start;
        let (len, is_bulk) = (len.min(room), len >= BULK_BYTES);
        if !is_bulk || self.bulk_end != Some((on_gpu, is_to_gpu)) {
            self.start_job();
        }
        self.bulk_end = is_bulk.then_some((on_gpu + len, is_to_gpu));
        self.staged = start + len;
        self.resources.staging.slice(start, len)
    }

    /// Adds as much of a copy to the GPU as fits. Returns how many bytes that was.
    pub fn store(&mut self, dest: Dest, bytes: HostBytes) -> usize {
        let (address, len) = (dest.address() as usize, dest.len());
        if len <= size_of::<u64>() && width_of(address, len) == len {
            // A word in the order itself saves the GPU a read across the bus. GPUs are
            // little-endian.
            let mut word = [0; 8];
            bytes.read(0, &mut word[..len]);
            let operand = u64::from_le_bytes(word);
            self.start_job();
            self.push_range(InboxOrder { operand, ..blank_order(OrderKind::Fill, address) }, len);
            return len;
        }
        let staged = self.stage(dest.source(), true);
        bytes.copy_to(staged);
        self.push_copy(dest.slice(0, staged.len()), staged.source());
        staged.len()
    }

    /// Adds as much of a copy to the host as fits. Returns how many bytes that was.
    pub fn load(&mut self, dest: Dest, source: Source) -> usize {
        let staged = self.stage(source, false);
        let dest = dest.slice(0, staged.len());
        self.deliveries.push(Delivery::Staged { dest, staged: staged.source() });
        self.push_copy(staged, source);
        staged.len()
    }

    /// Adds a copy that has both sides on a GPU, and fills `dest` from the start of `source`.
    pub fn copy(&mut self, dest: Dest, source: Source) {
        self.start_job();
        if dest.source().address() != source.address() {
            self.push_copy(dest, source.slice(0, dest.len()));
        }
    }

    pub fn zero(&mut self, dest: Dest) {
        self.start_job();
        self.push_range(blank_order(OrderKind::Fill, dest.address() as usize), dest.len());
    }

    /// Adds an atomic, whose old value goes to `old`. Returns the number of its order.
    pub fn atomic(&mut self, word: Mapped, atomic: Atomic, old: Option<Dest>) -> u64 {
        let number = self.shape.end;
        self.deliveries.extend(old.map(|dest| Delivery::OldValue { dest, order: number }));
        let Atomic { amo, operand, comparand } = atomic;
        let (amo, len, width) = (amo as u8, word.len() as u32, word.len() as u8);
        let order = blank_order(OrderKind::Atomic, word.address() as usize);
        self.start_job();
        self.push(InboxOrder { operand, comparand, amo, len, width, ..order });
        number
    }

    /// The old value that an atomic order found. It is there from `finish` until the next
    /// `publish`.
    pub fn old_value(&self, order: u64) -> u64 {
        // Relaxed: `finish` has acquired it.
        self.resources.inbox().results[order as usize % INBOX_ORDERS].load(Relaxed)
    }

    /// Hands the batch to the GPU, unless it is empty.
    pub fn publish(&mut self) -> Option<Published> {
        if self.orders() == 0 {
            return None;
        }
        self.is_published = true;
        // Release pairs with the acquires in the headers' `claim_as_waiter` and `run_service`.
        self.resources.inbox().published.store(self.shape.end as u32, Release);
        Some(self.shape)
    }

    /// If the GPU has applied the batch, delivers its results, starts an empty one and returns
    /// true.
    pub fn finish(&mut self) -> bool {
        let end = self.shape.end;
        // Acquire pairs with the release in the headers' `finish_order`.
        if self.resources.inbox().applied.load(Acquire) != end as u32 {
            return false;
        }
        for delivery in &self.deliveries {
            match *delivery {
                Delivery::Staged { dest, staged } => dest.copy_from(staged),
                Delivery::OldValue { dest, order } => dest.write_word(self.old_value(order)),
            }
        }
        self.deliveries.clear();
        self.shape = Published { start: end, end, ..Published::default() };
        (self.is_published, self.staged, self.bulk_end) = (false, 0, None);
        true
    }
}
