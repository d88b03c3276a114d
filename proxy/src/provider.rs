//! What the engine asks of a network: reliable messages in no order, and RMA.
//!
//! `fabric` is written against the [`Provider`] trait, and `libfabric` implements it.

use std::os::fd::RawFd;

use bytemuck::{Pod, Zeroable};

use crate::buffer::{Dest, Mapped, Source};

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

/// Memory that its owner has registered for RMA, as its peers name it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Region {
    pub key: u64,
    /// The address that a peer gives for the region's first byte.
    pub address: u64,
}

impl Region {
    /// Says that the provider cannot reach the memory, so transfers must be packed into messages.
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
    /// The most bytes in a message that costs the provider no more trips than a small one.
    pub max_message: usize,
    /// The most bytes in one read or write.
    pub max_transfer: usize,
    /// The bits of remote CQ data that a write carries to its target. They are the low 32 or more,
    /// or none if the provider's writes carry no such data.
    pub cq_data_mask: u64,
}

/// Something to post. A message's buffer is one of those given to `use_buffers`. Only a write or a
/// read may have its buffer on the GPU, and only once `use_gpu` has agreed.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Receives a message from any PE.
    Receive {
        dest: Dest,
    },
    Send {
        pe: u32,
        source: Source,
    },
    Write {
        pe: u32,
        source: Source,
        remote: Region,
        cq_data: u64,
    },
    Read {
        pe: u32,
        dest: Dest,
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
    /// The work with this tag has finished with its buffer. `len` is the length of a received
    /// message.
    Completed { tag: u64, len: usize },
    /// All of a peer's write has arrived here.
    RemoteWrite { cq_data: u64 },
}

/// One PE's endpoint. It promises no order among messages, writes or completions.
///
/// # Safety
/// The provider has finished with each buffer at the moment that the method which takes it names.
/// It reports one completion for each post that it has started, and no others.
pub unsafe trait Provider: Send {
    fn limits(&self) -> Limits;

    /// Names the memory that every message is sent from and received into. The provider uses it
    /// until it is dropped.
    fn use_buffers(&mut self, buffers: Dest) -> Result<()>;

    /// Whether RMA works on this GPU's memory. `sample` is some, and is used only during the call.
    fn use_gpu(&mut self, gpu: Accelerator, sample: Mapped) -> bool;

    /// Opens memory to peers' reads and writes, until it is withdrawn or the provider is dropped.
    fn expose(&mut self, memory: Mapped) -> Result<Region>;

    /// Closes a region that `expose` opened.
    fn withdraw(&mut self, region: Region);

    /// If this returns `Started`, the buffer is in use until the completion with that tag.
    fn post(&mut self, work: Work, tag: u64) -> Result<Posted>;

    /// Makes progress, and appends some of what has happened.
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()>;

    /// A file descriptor that becomes readable when `poll` has work, if the provider has one. It
    /// stays open until the provider is dropped.
    fn wait_fd(&self) -> Option<RawFd>;

    /// Arms `wait_fd`. False means that work is waiting already.
    fn may_sleep(&mut self) -> Result<bool>;
}
