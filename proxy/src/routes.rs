//! The three ways in which a request can reach its target: mapped memory, the GPU's queue and the
//! fabric. Each pass of the engine lends them to the rings' servers and the triggers.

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
