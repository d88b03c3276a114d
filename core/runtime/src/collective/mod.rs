//! Collectives. Each is a resumable state machine, built on `exchange` and on puts and gets.

mod active_set;
mod agree;
mod broadcast;
mod exchange;
mod gather;
mod group;
mod operation;
mod reduce;
mod reduce_on_gpu;
mod signature;
mod split;

use std::borrow::Borrow;
use std::ops::Range;

pub use active_set::ActiveSet;
pub use exchange::AREA_BYTES;
pub use group::Group;
pub use operation::{Arithmetic, Kernel, Number, Operation, Reduction};
pub use reduce::Prefix;
pub use signature::{Kind, Signature};
pub use split::Triplet;
use symheap_proxy::LaneId;

use crate::error::{Result, SmallResult};
use crate::pe::Pe;
use crate::routine::Routine;
use crate::wait::Call;

/// The part of `len` bytes that falls to one of `owners`. Parts are whole cache lines, and so
/// whole elements; a short array has few owners, since each costs a message to every member.
fn piece(len: usize, owners: usize, owner: usize) -> Range<usize> {
    let each = len.div_ceil(owners).max(4096).next_multiple_of(64);
    (owner * each).min(len)..((owner + 1) * each).min(len)
}

impl Call<'_> {
    /// Completes the default context's operations, and then meets every PE. Direct stores need
    /// no fence of their own: the meeting's release and acquire carry them.
    #[inline]
    pub(crate) async fn barrier(&self, signature: impl Borrow<Signature>) -> SmallResult<()> {
        if self.pe.engine.has_duties() {
            self.quiet(LaneId::DEFAULT, None).await;
        }
        self.meet(self.pe.world(), signature.borrow()).await
    }
}

impl Pe {
    pub fn barrier_all(&self, routine: Routine) -> Result<()> {
        Ok(self.block_on(routine, async |call| call.barrier(&Signature::BARRIER).await)?)
    }
}
