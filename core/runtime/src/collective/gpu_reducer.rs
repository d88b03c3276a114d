//! The trait through which a reduction or a scan that the host calls has a kernel combine GPU
//! memory. `device/` implements it, and `reduce_on_gpu` uses it. One launch of that kernel is a
//! *fold*.

use symheap_base::Result;
use symheap_proxy::Dest;

use super::operation::{Arithmetic, Prefix};

/// One reduction or scan of arrays that the GPU can reach.
pub struct Fold<'a> {
    pub arithmetic: Arithmetic,
    /// `None` for a reduction.
    pub prefix: Option<Prefix>,
    /// In rank order: where each member's values are, and where its result goes, or 0 for nowhere.
    pub members: &'a [(usize, usize)],
    pub len: usize,
}

/// How a fold has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folded {
    Done,
    /// Its kernel did not start in time, and will touch none of the arrays.
    Cancelled,
}

/// Combines arrays with a kernel. No method waits, or calls a driver.
pub trait GpuReducer: Send {
    /// Host memory that the kernel can reach, for arrays that it otherwise cannot. It lives as long
    /// as the reducer.
    fn staging(&self) -> Dest;

    /// Whether to try a fold of that many members. Not while a cancelled kernel is still held up.
    fn is_ready(&self, members: usize) -> bool;

    /// # Safety
    /// The arrays hold `len` bytes of aligned elements until `poll` has answered. A member's two
    /// may be the same, and a reduction's members may share a result; no others overlap.
    unsafe fn start(&mut self, fold: &Fold);

    /// `None` until the latest fold has ended. Its kernel waits for these calls.
    fn poll(&mut self) -> Option<Result<Folded>>;
}
