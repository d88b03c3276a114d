//! The receiving end of *sends*, the two-sided transfers that the host's collectives use.
//!
//! A send names no address. The target puts it together from its records, and queues it here until
//! a caller takes it. So its sender need not know that the receiver is ready. Nothing here limits
//! the queue: the collectives bound how far a sender runs ahead.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::sync::Mutex;

/// The most bytes in one send.
pub const MAX_SEND: usize = 1 << 20;
/// The most memory that is kept for later sends.
const SPARE_BYTES: usize = 2 * MAX_SEND;

/// Memory that is aligned for any element of a reduction.
type Buffer = Vec<u128>;

/// A send that has arrived, or is arriving.
#[derive(Debug)]
pub struct Received {
    pub pe: u32,
    /// The sender's choice. Sends from one PE on one channel arrive in order.
    pub channel: u16,
    buffer: Buffer,
    len: usize,
}

impl Received {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.buffer)[..self.len]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.buffer)[..self.len]
    }

    /// Stores a part, which so many bytes follow. Returns false if it does not fit.
    pub(crate) fn fill(&mut self, part: &[u8], following: usize) -> bool {
        let end = self.len.checked_sub(following);
        let range = end.and_then(|end| Some(end.checked_sub(part.len())?..end));
        range.map(|range| self.bytes_mut()[range].copy_from_slice(part)).is_some()
    }
}

#[derive(Debug, Default)]
struct State {
    arrived: VecDeque<Received>,
    spare: Vec<Buffer>,
    spare_bytes: usize,
}

#[derive(Debug, Default)]
pub struct ReceiveQueue {
    state: Mutex<State>,
    /// Relaxed: it only says when to take the lock, under which it is written.
    arrivals: AtomicU64,
    /// How many sends have been taken. It is like `arrivals`.
    taken: AtomicU64,
}

impl ReceiveQueue {
    /// Makes room for a send of `len` bytes, at most `MAX_SEND`.
    pub(crate) fn start(&self, pe: u32, channel: u16, len: usize) -> Received {
        let mut state = self.state.lock();
        let mut buffer = state.spare.pop().unwrap_or_default();
        state.spare_bytes -= size_of_val(&*buffer);
        drop(state);
        buffer.resize(buffer.len().max(len.div_ceil(size_of::<u128>())), 0);
        Received { pe, channel, buffer, len }
    }

    pub(crate) fn push(&self, received: Received) {
        let mut state = self.state.lock();
        state.arrived.push_back(received);
        self.arrivals.store(self.arrivals() + 1, Relaxed);
    }

    /// A count that grows whenever a send joins the queue.
    #[inline]
    pub fn arrivals(&self) -> u64 {
        self.arrivals.load(Relaxed)
    }

    /// Removes the oldest send that is `wanted`.
    #[inline]
    pub fn take(&self, wanted: impl FnMut(&Received) -> bool) -> Option<Received> {
        if self.taken.load(Relaxed) == self.arrivals() {
            return None;
        }
        let arrived = &mut self.state.lock().arrived;
        let index = arrived.iter().position(wanted)?;
        self.taken.store(self.taken.load(Relaxed) + 1, Relaxed);
        arrived.remove(index)
    }

    /// The first answer that `look` gives for a queued send. It is for the hang monitor, so it does
    /// not wait for a lock that stays held.
    pub fn find<T>(&self, look: impl FnMut(&Received) -> Option<T>) -> Option<T> {
        self.state.lock_unless_held()?.arrived.iter().find_map(look)
    }

    /// Keeps a send's memory for a later one.
    #[inline]
    pub fn recycle(&self, Received { buffer, .. }: Received) {
        let mut state = self.state.lock();
        let bytes = state.spare_bytes + size_of_val(&*buffer);
        if bytes <= SPARE_BYTES {
            state.spare.push(buffer);
            state.spare_bytes = bytes;
        }
    }
}
