//! Copies and atomics on GPU memory, which the CPU cannot simply touch.
//!
//! Each such operation becomes a *job* in one queue, which [`Gpu`] owns. Jobs are numbered and
//! finish in order, so one [`JobNumber`] says how far the GPU has got. The engine advances the
//! queue, and holds back signals, replies and acknowledgements until the jobs before them have
//! finished.
//!
//! A call to the GPU's driver can wait for a running kernel, which may itself be waiting for a job.
//! So the engine never calls the driver for a job, and a waiting kernel can do the job itself.
//! `queue` has each job done in one of three ways:
//!
//! - by the CPU, through a mapping of the GPU's memory (`cpu_mapping`);
//! - by the GPU, which takes orders from the `inbox` (`batch` writes them);
//! - by a neighbour's GPU, for an atomic that this one cannot apply (`forward`, `mailbox`).

mod batch;
mod cpu_mapping;
mod device;
mod forward;
mod handle;
mod inbox;
mod job;
mod mailbox;
mod pending;
mod queue;

pub use cpu_mapping::CpuMapping;
pub use device::{Device, Published, Resources, STAGING_BYTES};
pub use forward::ForwardedRange;
pub use handle::Gpu;
pub use inbox::{INBOX_ORDERS, Inbox, InboxOrder, OrderKind, WAITER_BYTES};
pub use job::JobNumber;
pub use mailbox::{Mailbox, Mailboxes};
pub(crate) use pending::PendingJob;
