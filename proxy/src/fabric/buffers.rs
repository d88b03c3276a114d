//! The fixed set of message buffers, and a message being written into one.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::message::{Header, MESSAGE_BYTES, record_bytes};
use crate::descriptor::Descriptor;

/// Requests and replies draw on separate pools, so a PE that floods can still answer.
#[derive(Clone, Copy)]
pub enum Pool {
    Requests,
    Replies,
}

const POOL_WORDS: usize = 3;
const POOLED: usize = POOL_WORDS * 64;
/// The buffers that are always posted to receive.
pub const RECEIVE_BUFFERS: Range<usize> = POOLED..POOLED + 32;

pub struct Buffers {
    memory: NonNull<[u64]>,
    /// A set bit is a free buffer. The lowest goes first, so light traffic touches few pages.
    free: [AtomicU64; POOL_WORDS],
}

// SAFETY: a buffer has one owner at a time: its `Packet`, or the provider that it is posted to.
unsafe impl Send for Buffers {}
// SAFETY: as above; `free` hands ownership over.
unsafe impl Sync for Buffers {}

impl Buffers {
    pub fn new() -> Self {
        let memory = vec![0u64; RECEIVE_BUFFERS.end * MESSAGE_BYTES / 8].into_boxed_slice();
        Self { memory: Box::leak(memory).into(), free: [u64::MAX; POOL_WORDS].map(AtomicU64::new) }
    }

    pub fn all(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.memory.cast(), self.memory.len() * 8)
    }

    /// The first `len` bytes of a buffer.
    pub fn get(&self, index: usize, len: usize) -> NonNull<[u8]> {
        assert!(index < RECEIVE_BUFFERS.end && len <= MESSAGE_BYTES);
        // SAFETY: the index was just checked.
        let start = unsafe { self.memory.cast::<u8>().add(index * MESSAGE_BYTES) };
        NonNull::slice_from_raw_parts(start, len)
    }

    /// An empty message, if the pool has a buffer left.
    pub fn take(&self, pool: Pool) -> Option<Packet> {
        let mut words = match pool {
            Pool::Requests => 0..POOL_WORDS - 1,
            Pool::Replies => POOL_WORDS - 1..POOL_WORDS,
        };
        let index = words.find_map(|word| {
            // Acquire pairs with the release in `give_back`.
            let without_lowest = |free: u64| Some(free & free.checked_sub(1)?);
            let free = self.free[word].fetch_update(Acquire, Relaxed, without_lowest).ok()?;
            Some(word * 64 + free.trailing_zeros() as usize)
        })?;
        Some(Packet {
            index,
            start: self.get(index, 0).cast(),
            len: size_of::<Header>(),
            records: 0,
        })
    }

    pub fn give_back(&self, index: usize) {
        // Release pairs with the acquire in `take`.
        self.free[index / 64].fetch_or(1 << (index % 64), Release);
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and the provider that used it is closed.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}

/// A message under construction. It owns its buffer.
pub struct Packet {
    index: usize,
    start: NonNull<u8>,
    len: usize,
    pub records: usize,
}

// SAFETY: nothing else points into the buffer.
unsafe impl Send for Packet {}

impl Packet {
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub fn fits(&self, payload: usize) -> bool {
        self.len + record_bytes(payload) <= MESSAGE_BYTES
    }

    /// Appends a record, and returns where its `payload` bytes go.
    #[inline]
    pub fn push(&mut self, descriptor: Descriptor, payload: usize) -> *mut u8 {
        assert!(self.fits(payload));
        // SAFETY: the record fits, and `len` is a multiple of 8 in a buffer aligned to 8.
        let payload_start = unsafe {
            let record = self.start.add(self.len).cast::<Descriptor>();
            record.write(descriptor);
            record.add(1)
        };
        self.len += record_bytes(payload);
        self.records += 1;
        payload_start.as_ptr().cast()
    }

    /// Writes the header, and returns the whole message.
    pub fn seal(&mut self, header: Header) -> NonNull<[u8]> {
        // SAFETY: the buffer is aligned to 8 and starts with room for the header.
        unsafe { self.start.cast().write(header) };
        NonNull::slice_from_raw_parts(self.start, self.len)
    }
}
