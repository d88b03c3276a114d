//! The layout of the *system space*, which holds the library's own symmetric words.
//!
//! | From | Holds |
//! |---|---|
//! | 0 | The teams' areas and scratches for kernels' collectives. The GPU heap starts with the same |
//! | `MAILBOX_OFFSET` | The mailbox, through which neighbours ask for atomics on this PE's GPU |
//! | `PINS_OFFSET` | The word that says whether a GPU has pinned this PE's memory |
//! | `AREAS_OFFSET` | An area for each team's collectives on the host, mapped as it is needed |

use symheap_proxy::gpu::Mailbox;

pub const KERNEL_AREAS: usize = 2048;
pub const KERNEL_AREA_BYTES: usize = 4096;
/// The room for the scratches, which `device/src/state.rs` lays out.
const KERNEL_SCRATCH_BYTES: usize = 8 << 20;
pub const KERNEL_BYTES: usize = KERNEL_AREAS * KERNEL_AREA_BYTES + KERNEL_SCRATCH_BYTES;
pub const MAILBOX_OFFSET: usize = KERNEL_BYTES;
pub(crate) const PINS_OFFSET: usize = MAILBOX_OFFSET + size_of::<Mailbox>();
pub const AREAS_OFFSET: usize = PINS_OFFSET + align_of::<Mailbox>();
