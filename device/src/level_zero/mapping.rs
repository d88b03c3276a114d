//! Maps device memory for the CPU, through the file descriptor in its IPC handle. The proxy can
//! then store to the GPU's memory with no help from a kernel.

use std::os::fd::AsFd;

use super::driver::{Copier, Memory};
use crate::mappings::{self, Registration};
use crate::mmap::Mmap;

/// Drop it before the memory.
pub struct Mapping {
    /// It drops first, so that the proxy cannot find a mapping that has gone.
    _registration: Registration,
    _mmap: Mmap,
}

impl Mapping {
    /// Maps a new allocation of this process's, and overwrites its first word to test the mapping.
    /// Returns `None` if the driver gives none that works. The proxy then uses the inbox.
    pub fn new(memory: &Memory, copier: &mut Copier) -> Option<Self> {
        let fd = mappings::are_allowed().then(|| memory.export().ok()?.fd)??;
        let mmap = Mmap::shared(fd.as_fd(), memory.bytes()).ok()?;
        // The driver may cut small allocations from a larger one, whose start the descriptor names.
        let token = !(memory.start() as u64);
        copier.write(memory.region(), &[token]).ok()?;
        // SAFETY: the write has shown that the memory has a first word, and so the mapping has.
        if unsafe { mmap.start().cast::<u64>().read_volatile() } != token {
            return None;
        }
        let on_gpu = memory.start()..memory.start() + memory.bytes();
        Some(Self {
            _registration: Registration::new(on_gpu, mmap.start().addr().get()),
            _mmap: mmap,
        })
    }
}
