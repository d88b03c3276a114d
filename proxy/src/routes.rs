//! What the engine carries a ring's entry or a trigger out with.

use crate::fabric::Origin;
use crate::gpu::Gpu;
use crate::memory::Memory;

pub struct Routes<'a> {
    pub me: u32,
    pub npes: u32,
    pub memory: &'a dyn Memory,
    pub gpu: &'a Gpu,
    /// `None` in a job of one node.
    pub origin: Option<&'a Origin>,
}
