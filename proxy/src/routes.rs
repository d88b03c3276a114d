//! What a pass lends to the rings' servers and the triggers, so that they can carry a request out:
//! mapped memory and the GPU's queue for the direct route, and the lanes for the fabric route.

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
