//! What a GPU's back end supplies to the queue of jobs: a few calls, and some pinned host memory.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::cpu_mapping::CpuMapping;
use super::inbox::Inbox;
use crate::buffer::{Dest, Side};

/// The size of the pinned memory through which the inbox's copies to and from the host go.
pub const STAGING_BYTES: usize = 1 << 20;

/// What a service kernel needs to know of a published batch of orders.
#[derive(Clone, Copy, Debug, Default)]
pub struct Published {
    /// The number of the batch's first order.
    pub start: u64,
    /// One past the number of its last order.
    pub end: u64,
    /// The most orders that can run side by side.
    pub blocks: u32,
    /// Whether some order is too long for a waiting thread.
    pub is_bulky: bool,
}

/// What the engine asks of a GPU. Any thread may call. No call may wait for the program's kernels,
/// nor for a lock that the driver may hold while it waits for them.
pub trait Device: Send + Sync {
    /// The CPU's mapping of the `len` bytes of GPU memory at `address`, if it has one.
    fn mapping(&self, address: usize, len: usize) -> Option<CpuMapping>;

    /// Has a service kernel launched for the batch, unless waiting kernels apply it first.
    fn request_service(&self, batch: Published);

    /// Fails, naming the driver's call, once the GPU can run no service kernel.
    fn check(&self) -> Result<(), String>;

    /// Why the service kernel has not applied the latest batch, for the report of a hang.
    fn obstacle(&self) -> String;

    /// Makes what a NIC has written to GPU memory visible to running kernels. On some GPUs only the
    /// driver can do that, so this call alone may need the driver's lock.
    fn flush_network_writes(&self) -> Result<(), String>;

    /// Whether kernels are known to see a NIC's writes in order, with no flush.
    fn orders_network_writes(&self) -> bool {
        false
    }
}

/// A GPU, with the host memory that it shares with one queue of jobs.
pub struct Resources {
    pub(super) device: Arc<dyn Device>,
    pub(super) staging: Dest,
    inbox: NonNull<Inbox>,
}

// SAFETY: the pointer stands for a reference to an `Inbox`, which is `Sync`.
unsafe impl Send for Resources {}

impl Resources {
    /// `staging` is `STAGING_BYTES` of host memory, aligned to 16.
    ///
    /// # Safety
    /// The inbox started zeroed. It and `staging` live as long as the device, which sees them at
    /// the same addresses and follows the inbox's protocol. No other queue uses them.
    pub unsafe fn new(device: Arc<dyn Device>, staging: Dest, inbox: NonNull<Inbox>) -> Self {
        assert_eq!((staging.len(), staging.side()), (STAGING_BYTES, Side::Host));
        assert!(staging.address().addr().is_multiple_of(16), "unaligned staging memory");
        Self { device, staging, inbox }
    }

    pub(super) fn inbox(&self) -> &Inbox {
        // SAFETY: the inbox lives as long as the device, which `self` keeps.
        unsafe { self.inbox.as_ref() }
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Resources").field("inbox", &self.inbox).finish_non_exhaustive()
    }
}
