//! Carries the transfers whose local memory the NIC would not register, such as read-only data.
//!
//! That shows only when a transfer is posted, by which time later work may be queued behind it. So
//! it is packed on a lane of its own, and counts as completed once that has finished.

use super::lane::Receipt;
use super::lane_id::LaneId;
use super::message::TransferId;
use super::origin::Origin;
use crate::request::Request;

struct Staged {
    id: TransferId,
    /// What the lane has yet to take.
    rest: Request,
    receipt: Option<Receipt>,
}

#[derive(Default)]
pub struct Staging(Vec<Staged>);

impl Staging {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, id: TransferId, rest: Request) {
        self.0.push(Staged { id, rest, receipt: None });
    }

    /// Packs what there is room for, and returns the transfers that have finished.
    pub fn advance(&mut self, origin: &Origin) -> impl Iterator<Item = TransferId> {
        let advance = |Staged { id, rest, receipt }: &mut Staged| {
            if receipt.is_none() {
                *receipt = origin.submit(LaneId::STAGING, id.pe(), rest, None, false).0;
                origin.hurry(LaneId::STAGING, id.pe());
            }
            receipt.is_some_and(|receipt| origin.has_finished(LaneId::STAGING, receipt))
        };
        self.0.extract_if(.., advance).map(|staged| staged.id)
    }
}
