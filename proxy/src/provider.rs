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
    /// The error's number, which is positive.
    pub code: i32,
    pub reason: String,
    pub remedy: &'static str,
}

pub type Result<T> = std::result::Result<T, ProviderError>;

/// Why RMA does not reach a GPU's memory.
#[derive(Clone, Debug)]
pub struct NoGpuRma {
    pub reason: String,
    /// Whether the user will know already, since the network has no RDMA or a setting forbids it.
    pub is_expected: bool,
}

/// Memory that its owner has registered for RMA, as its peers name it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Region {
    pub key: u64,
    /// The address that a peer gives for the region's first byte.
    pub address: u64,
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
    /// How many receives to keep posted.
    pub receives: usize,
    /// Whether a transfer's local memory must be registered even if it is the host's.
    pub needs_registration: bool,
    /// Whether RMA is both safe and cheap on the host's memory that is not symmetric.
    pub takes_private_host: bool,
    /// The same, for a GPU's.
    pub takes_private_gpu: bool,
    pub order: Order,
    /// Whether writes that are in order may go with no thread at their target.
    pub offloads: bool,
    /// Whether a write completes once the far NIC has it, so that only a later read or message on
    /// the same rail shows that it is in memory.
    pub completes_early: bool,
}

impl Limits {
    /// What holds on both of two NICs that have the same provider.
    #[must_use]
    pub fn common(self, other: Self) -> Self {
        let max_transfer = self.max_transfer.min(other.max_transfer);
        let (order, offloads) = (self.order.min(other.order), self.offloads && other.offloads);
        Self { max_transfer, order, offloads, ..self }
    }
}

/// What cannot pass an earlier write to the same PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    None,
    Writes,
    WritesAndSends,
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
        /// With none, the write completes only once its data is in the target's memory, unless
        /// the provider `completes_early`.
        cq_data: Option<u64>,
    },
    Read {
        pe: u32,
        dest: Dest,
        remote: Region,
    },
}

#[derive(Debug)]
pub enum Posted {
    /// The provider copied the message. No completion follows.
    Copied,
    /// A completion follows.
    Started,
    /// The provider has no room now. It makes some only when polled.
    Refused,
    /// The local memory of a read or a write cannot be registered.
    Unregistered(Box<ProviderError>),
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The work with this tag has finished with its buffer. `len` is the length of a received
    /// message.
    Completed { tag: u64, len: usize },
    /// All of a peer's write has arrived here.
    RemoteWrite { cq_data: u64 },
}

/// An endpoint on one NIC. It promises no order among messages, writes or completions, but for
/// `Limits::order`.
///
/// # Safety
/// The provider has finished with each buffer at the moment that the method which takes it names.
/// It reports one completion for each post that it has started, and no others.
pub unsafe trait Provider: Send {
    fn limits(&self) -> Limits;

    /// The device's name, for messages.
    fn nic(&self) -> &str;

    /// Names the memory that every message is sent from and received into. The provider uses it
    /// until it is dropped.
    fn use_buffers(&mut self, buffers: Dest) -> Result<()>;

    /// Fails, with the reason, unless RMA works on this GPU's memory. `sample` is some, and is used
    /// only during the call.
    fn use_gpu(&mut self, gpu: Accelerator, sample: Mapped) -> std::result::Result<(), NoGpuRma>;

    /// Opens memory to peers' reads and writes, until it is withdrawn or the provider is dropped.
    /// This PE's own transfers of it then need no registration.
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
