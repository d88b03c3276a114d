//! The host's end of the inbox: cuts jobs into orders, publishes them, and delivers their results.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::mapped::each_word;
use super::{INBOX_ORDERS, Inbox, InboxOrder, OrderKind, STAGING_BYTES, WAITER_BYTES};
use crate::copy::copy;
use crate::request::Atomic;

/// The widest unit that a GPU's thread moves at once.
const WIDEST: usize = 16;
/// A long range is cut into at most so many pieces, for as many blocks, none shorter than that.
const MOST_PIECES: usize = 128;
const SHORTEST_PIECE: usize = 16 << 10;
/// The longest range for one job, which keeps each piece well within 31 bits.
pub const LONGEST_RANGE: usize = MOST_PIECES << 28;
/// The most orders that one job takes: its pieces, and its ragged ends.
const JOB_ORDERS: usize = MOST_PIECES + 2 * WIDEST.ilog2() as usize;
/// Adjacent copies this long are parts of bulk data, and may land in any order. A shorter one may
/// be a flag that must land after its neighbour.
const BULK_BYTES: usize = 4096;

/// What a service kernel needs to know of a published batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Published {
    /// The numbers of its first order, and of one past its last.
    pub start: u64,
    pub end: u64,
    /// The most orders that can run side by side.
    pub blocks: u32,
    /// Whether some order is too long for a waiting thread.
    pub is_bulky: bool,
}

/// The batch that is being written, or is with the GPU.
pub struct Batch {
    inbox: NonNull<Inbox>,
    staging: NonNull<u8>,
    shape: Published,
    /// The bytes of staging memory that it uses.
    staged: usize,
    /// The `after` of the latest order.
    after: u64,
    /// If the latest job was bulk data through the staging memory: where it ended on the GPU, and
    /// whether it went there.
    bulk_end: Option<(usize, bool)>,
    /// Results to copy out once it is applied: where to, from where, and how many bytes.
    deliveries: Vec<(usize, usize, usize)>,
}

// SAFETY: the two pointers are to memory that is the batch's alone, on the host's side.
unsafe impl Send for Batch {}

/// The largest power of two, up to `most`, that divides `bits`.
fn width_of(bits: usize, most: usize) -> usize {
    1 << (bits | most).trailing_zeros()
}

impl InboxOrder {
    fn new(kind: OrderKind, dest: usize) -> Self {
        let (operand, comparand, after, len, amo, width, padding) = Default::default();
        Self { dest: dest as u64, operand, comparand, after, len, kind, amo, width, padding }
    }
}

impl Batch {
    /// # Safety
    /// As for `Gpu::open`.
    pub unsafe fn new(inbox: NonNull<Inbox>, staging: NonNull<u8>) -> Self {
        let (shape, deliveries) = (Published::default(), Vec::with_capacity(INBOX_ORDERS));
        Self { inbox, staging, shape, staged: 0, after: 0, bulk_end: None, deliveries }
    }

    fn inbox(&self) -> &Inbox {
        // SAFETY: it outlives the batch.
        unsafe { self.inbox.as_ref() }
    }

    pub fn orders(&self) -> usize {
        (self.shape.end - self.shape.start) as usize
    }

    /// Whether another job fits, or some of it.
    pub fn has_room(&self) -> bool {
        self.orders() + JOB_ORDERS <= INBOX_ORDERS && self.staged + WIDEST < STAGING_BYTES
    }

    /// Makes the next order wait for all before it.
    fn start_job(&mut self) {
        (self.after, self.bulk_end) = (self.shape.end, None);
    }

    fn push(&mut self, order: InboxOrder) {
        let slot = self.inbox().orders[self.shape.end as usize % INBOX_ORDERS].get();
        // SAFETY: the last batch is applied and this one is not published, so the slot is the host's.
        unsafe { slot.write(InboxOrder { after: self.after as u32, ..order }) };
        self.shape.end += 1;
        self.shape.blocks = self.shape.blocks.max((self.shape.end - self.after) as u32);
        self.shape.is_bulky |= order.len as usize > WAITER_BYTES;
    }

    /// Pushes the orders for a copy or a fill. No word that is aligned on both sides is split, since a
    /// kernel may be polling it.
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

    fn push_copy(&mut self, dest: usize, source: usize, len: usize) {
        let order = InboxOrder::new(OrderKind::Copy, dest);
        self.push_range(InboxOrder { operand: source as u64, ..order }, len);
    }

    /// Starts a job through the staging memory, and takes room for as much of it as fits, lined up
    /// with its side on the GPU.
    fn stage(&mut self, on_gpu: usize, len: usize, is_to_gpu: bool) -> (*mut u8, usize) {
        let start = self.staged + on_gpu.wrapping_sub(self.staged) % WIDEST;
        let room = STAGING_BYTES - start;
        let (len, is_bulk) = (len.min(room), len >= BULK_BYTES);
        if !is_bulk || self.bulk_end != Some((on_gpu, is_to_gpu)) {
            self.start_job();
        }
        self.bulk_end = is_bulk.then_some((on_gpu + len, is_to_gpu));
        self.staged = start + len;
        (self.staging.as_ptr().wrapping_add(start), len)
    }

    /// Adds the start of a copy to the GPU, whose bytes `read` gives. Returns how many that was.
    pub fn store(&mut self, dest: usize, len: usize, read: impl FnOnce(&mut [u8])) -> usize {
        if len <= size_of::<u64>() && width_of(dest, len) == len {
            // GPUs are little-endian. A word in the order itself saves a read across the bus.
            let mut word = [0; 8];
            read(&mut word[..len]);
            let operand = u64::from_le_bytes(word);
            self.start_job();
            self.push_range(InboxOrder { operand, ..InboxOrder::new(OrderKind::Fill, dest) }, len);
            return len;
        }
        let (staged, len) = self.stage(dest, len, true);
        // SAFETY: the range is in the staging memory, which no published order uses.
        read(unsafe { std::slice::from_raw_parts_mut(staged, len) });
        self.push_copy(dest, staged as usize, len);
        len
    }

    /// Adds the start of a copy to the host. Returns how many bytes that was.
    pub fn load(&mut self, dest: usize, source: usize, len: usize) -> usize {
        let (staged, len) = self.stage(source, len, false);
        self.deliveries.push((dest, staged as usize, len));
        self.push_copy(staged as usize, source, len);
        len
    }

    /// Adds a copy that has both sides on a GPU.
    pub fn copy(&mut self, dest: usize, source: usize, len: usize) {
        self.start_job();
        if dest != source {
            self.push_copy(dest, source, len);
        }
    }

    pub fn zero(&mut self, dest: usize, len: usize) {
        self.start_job();
        self.push_range(InboxOrder::new(OrderKind::Fill, dest), len);
    }

    /// Adds an atomic. Unless `old` is 0, the word's old value goes there.
    pub fn atomic(&mut self, word: usize, width: usize, atomic: Atomic, old: usize) {
        if old != 0 {
            let result = self.inbox().results[self.shape.end as usize % INBOX_ORDERS].get();
            self.deliveries.push((old, result as usize, width));
        }
        let Atomic { amo, operand, comparand } = atomic;
        let (amo, len, width) = (amo as u8, width as u32, width as u8);
        let order = InboxOrder::new(OrderKind::Atomic, word);
        self.start_job();
        self.push(InboxOrder { operand, comparand, amo, len, width, ..order });
    }

    /// Hands the batch to the GPU, unless it is empty.
    pub fn publish(&mut self) -> Option<Published> {
        let Published { start, end, .. } = self.shape;
        // Release pairs with the acquires in the headers' `claim_as_waiter` and `run_service`.
        (start != end)
            .then(|| self.inbox().published.store(end as u32, Release))
            .map(|()| self.shape)
    }

    /// If the GPU has applied the batch, delivers its results and starts an empty one.
    ///
    /// # Safety
    /// The places that were given for results are still valid.
    pub unsafe fn finish(&mut self) -> bool {
        // Acquire pairs with the release in the headers' `finish_order`.
        if self.inbox().applied.load(Acquire) != self.shape.end as u32 {
            return false;
        }
        for (dest, source, len) in self.deliveries.drain(..) {
            // SAFETY: by the contract, and the GPU has finished writing.
            unsafe { copy(source as *const u8, dest as *mut u8, len) };
        }
        let end = self.shape.end;
        self.shape = Published { start: end, end, ..Published::default() };
        (self.staged, self.bulk_end) = (0, None);
        true
    }
}
