//! What the engine asks of a network: unordered reliable messages, and RMA.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use crate::memory::Side;

/// A failed call to the network library, and what it said.
#[derive(Debug, thiserror::Error)]
#[error("{call} failed{}: {reason}; {remedy}", .pe.map_or(String::new(), |pe| format!(" toward PE {pe}")))]
pub struct ProviderError {
    pub call: &'static str,
    pub pe: Option<u32>,
    pub reason: String,
    pub remedy: &'static str,
}

pub type Result<T> = std::result::Result<T, ProviderError>;

/// Memory that its owner has opened to RMA.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Region {
    pub key: u64,
    /// What a peer calls the region's first byte.
    pub address: u64,
}

impl Region {
    /// Says that the provider cannot reach the memory, so transfers must be packed.
    pub const NONE: Self = Self { key: 0, address: u64::MAX };
}

/// A GPU, as a provider needs it named.
#[derive(Clone, Copy, Debug)]
pub enum Accelerator {
    Cuda { ordinal: i32 },
    LevelZero { index: i32 },
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes in one read or write.
    pub max_transfer: usize,
    /// The bits of the notice that a write carries, which its target sees once the data has landed.
    /// They are the low 32 or more, or none if there are no notices.
    pub notice_mask: u64,
}

/// One unit of work. `local` stays valid until the work completes.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub work: Work,
    pub local: NonNull<[u8]>,
    /// Only a write or a read can be on the GPU, and only once `use_gpu` has agreed.
    pub side: Side,
    /// Comes back in the completion.
    pub tag: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// From any PE, into a message buffer.
    Receive,
    /// From a message buffer.
    Send {
        pe: u32,
    },
    Write {
        pe: u32,
        remote: Region,
        notice: u64,
    },
    Read {
        pe: u32,
        remote: Region,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// The provider copied the message. No completion follows.
    Copied,
    /// A completion follows.
    Started,
    /// The provider has no room now. It makes some only when polled.
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The post's local memory is its owner's again. `len` is the length of a received message.
    Completed { tag: u64, len: usize },
    /// A peer's write has landed here.
    Landed { notice: u64 },
}

/// One PE's endpoint. It promises no order, among messages, writes or completions.
pub trait Provider: Send {
    fn limits(&self) -> Limits;

    /// Names the memory that every message is sent from and received into.
    ///
    /// # Safety
    /// The memory outlives the provider.
    unsafe fn use_buffers(&mut self, buffers: NonNull<[u8]>) -> Result<()>;

    /// Whether RMA works on this GPU's memory, of which `sample` is some.
    ///
    /// # Safety
    /// The sample is live.
    unsafe fn use_gpu(&mut self, gpu: Accelerator, sample: NonNull<[u8]>) -> bool;

    /// Opens memory to peers' reads and writes.
    ///
    /// # Safety
    /// The memory outlives the provider, or is withdrawn first.
    unsafe fn expose(&mut self, memory: NonNull<[u8]>, side: Side) -> Result<Region>;

    /// Takes back what `expose` opened.
    fn withdraw(&mut self, region: Region);

    /// # Safety
    /// `post.local` is valid until its completion, and a message's lies within the buffers.
    unsafe fn post(&mut self, post: Post) -> Result<Posted>;

    /// Makes progress, and appends some of what has happened.
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()>;

    /// A descriptor that becomes readable when `poll` has work, if the provider has one.
    fn wait_fd(&self) -> Option<RawFd>;

    /// Arms `wait_fd`. False means that work is waiting already.
    fn may_sleep(&mut self) -> Result<bool>;
}
