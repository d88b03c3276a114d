//! The memory that messages are sent from and received into, and how one is written there.
//!
//! It is one fixed block, so that a provider can register it once. `lane` and `target` take buffers
//! to fill, and `network` gives them back when the provider has finished with them.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;

use super::message::{Header, record_bytes};
use crate::buffer::{Dest, Side, Source};
use crate::descriptor::Descriptor;

/// Requests and replies draw on separate pools, so a PE that sends a flood can still reply. So does
/// the staging lane, since requests may hold their buffers while they wait for it.
#[derive(Clone, Copy)]
pub enum Pool {
    Requests,
    Replies,
    Staging,
}

const POOL_WORDS: usize = 4;
/// The staging pool has only a part of the last word, since it is seldom used but always pinned.
const STAGING_BUFFERS: usize = 16;
/// The buffers from this one on are always posted to receive.
pub const FIRST_RECEIVE: usize = (POOL_WORDS - 1) * 64 + STAGING_BUFFERS;

/// A buffer has one owner at a time: the pool, a `Packet`, or the provider that it is posted to.
pub struct Buffers {
    /// Owns the memory, which is reached only through `all`.
    _memory: Vec<u64>,
    all: Dest,
    /// The size of one buffer.
    message_bytes: usize,
    /// A set bit is a free buffer. The lowest goes first, so light traffic touches few pages.
    free: [AtomicU64; POOL_WORDS],
}

impl Buffers {
    pub fn new(message_bytes: usize, receives: usize) -> Self {
        let mut memory = vec![0u64; (FIRST_RECEIVE + receives) * message_bytes / 8 + 1];
        // The provider fills the receive buffers in turn, so each of a job's first messages would
        // take a page fault. That lasts about as long as the message's trip.
        for index in FIRST_RECEIVE..FIRST_RECEIVE + receives {
            memory[index * message_bytes / 8] = black_box(0);
        }
        let (start, len) = (memory.as_mut_ptr().cast(), size_of_val(&*memory));
        // SAFETY: the `Network` keeps the buffers until its provider has closed. All else that uses
        // them is a lane or a GPU job, which only a live engine advances.
        let all = unsafe { Dest::new(start, len, Side::Host) };
        let free = [u64::MAX, u64::MAX, u64::MAX, (1 << STAGING_BUFFERS) - 1].map(AtomicU64::new);
        Self { _memory: memory, all, message_bytes, free }
    }

    pub fn all(&self) -> Dest {
        self.all
    }

    /// A byte beyond the buffers, for reads whose data nobody wants.
    pub fn scratch(&self) -> Dest {
        self.all.skip(self.all.len() - 1)
    }

    pub fn get(&self, index: usize) -> Dest {
        self.all.slice(index * self.message_bytes, self.message_bytes)
    }

    /// An empty message, if the pool has a buffer left.
    pub fn take(&self, pool: Pool) -> Option<Packet> {
        let mut words = match pool {
            Pool::Requests => 0..2,
            Pool::Replies => 2..3,
            Pool::Staging => 3..4,
        };
        let index = words.find_map(|word| {
            // Acquire pairs with the release in `give_back`.
            let without_lowest = |free: u64| Some(free & free.checked_sub(1)?);
            let free = self.free[word].fetch_update(Acquire, Relaxed, without_lowest).ok()?;
            Some(word * 64 + free.trailing_zeros() as usize)
        })?;
        Some(Packet { index, buffer: self.get(index), len: size_of::<Header>(), records: 0 })
    }

    pub fn give_back(&self, index: usize) {
        // Release pairs with the acquire in `take`.
        self.free[index / 64].fetch_or(1 << (index % 64), Release);
    }
}

/// Writes a value at the start of a packet's memory with plain stores, where `Dest::write` would
/// call `memmove`.
#[inline(always)]
fn write<T: Pod>(room: Dest, value: T) {
    assert!(room.len() >= size_of::<T>());
    // SAFETY: the room is host memory of that size. Its packet owns it, and lends only payloads.
    unsafe { room.address().cast::<T>().write_unaligned(value) };
}

/// A message under construction. It owns its buffer.
pub struct Packet {
    index: usize,
    buffer: Dest,
    /// The bytes so far, with room for the header.
    len: usize,
    pub records: usize,
}

impl Packet {
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether there is room for a record with a payload of that many bytes.
    #[inline]
    pub fn fits(&self, payload: usize) -> bool {
        self.len + record_bytes(payload) <= self.buffer.len()
    }

    /// The largest payload that still fits.
    #[inline]
    pub fn room(&self) -> usize {
        (self.buffer.len() - self.len).saturating_sub(size_of::<Descriptor>())
    }

    /// Appends a record, and returns the room for its `payload` bytes. Panics unless it `fits`.
    #[inline]
    pub fn push(&mut self, descriptor: Descriptor, payload: usize) -> Dest {
        self.try_push(descriptor, payload).expect("a record that does not fit")
    }

    /// As `push`, or `None` if the record does not fit.
    #[inline(always)]
    pub fn try_push(&mut self, descriptor: Descriptor, payload: usize) -> Option<Dest> {
        let record = self.buffer.try_slice(self.len, record_bytes(payload))?;
        self.len += record.len();
        self.records += 1;
        write(record, descriptor);
        record.try_slice(size_of::<Descriptor>(), payload)
    }

    /// As `try_push`, but the record goes before the others. No GPU job may be filling those.
    #[cold]
    pub fn try_push_first(&mut self, descriptor: Descriptor, payload: usize) -> Option<Dest> {
        self.try_push(descriptor, payload)?;
        let body = self.buffer.slice(0, self.len).skip(size_of::<Header>());
        // SAFETY: the packet owns this host memory, and nothing has it on loan.
        let bytes = unsafe { std::slice::from_raw_parts_mut(body.address(), body.len()) };
        bytes.rotate_right(record_bytes(payload));
        body.try_slice(size_of::<Descriptor>(), payload)
    }

    /// The records so far.
    pub fn body(&self) -> Source {
        self.buffer.source().slice(0, self.len).skip(size_of::<Header>())
    }

    /// Writes the header, and returns the whole message.
    pub fn seal(&mut self, header: Header) -> Source {
        write(self.buffer, header);
        self.buffer.source().slice(0, self.len)
    }
}
