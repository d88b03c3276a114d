//! What can go wrong in the engine. Each fault ends the job.

use crate::descriptor::Descriptor;
use crate::provider::ProviderError;
use crate::ring::Entry;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Provider(#[from] ProviderError),

    #[error(
        "PE {origin} addressed {} bytes at offset {:#x} of space {}, which this PE does not have; \
         make the same allocations on every PE, and free nothing that is still in use",
        .descriptor.len, .descriptor.offset, .descriptor.space
    )]
    OutOfBounds { origin: u32, descriptor: Descriptor },

    #[error("PE {origin} sent {what}; run the same symheap release on every PE")]
    Protocol { origin: u32, what: &'static str },

    #[error("cannot start the engine: {0}; raise the limits on open files and threads (ulimit)")]
    System(std::io::Error),

    #[error("{0}")]
    Gpu(String),

    /// A kernel's call found that its arguments were bad. The platform that runs it can decode the
    /// entry.
    #[error("a kernel on platform {platform} reported bad input: {entry:?}")]
    Kernel { platform: usize, entry: Entry },

    #[error(
        "a ring holds an invalid entry, {0:?}; look for a stray write by a kernel, \
         or for memory freed under one"
    )]
    BadEntry(Entry),
}
