//! Posts a short message as RMA writes instead, so that it needs no thread at the target.
//!
//! That suits a message that only stores: puts, signals that set, and atomic sets. Each record
//! becomes one write from the message's own buffer, and the provider keeps them in order. Whatever
//! reads or adds stays with the target's engine, since a NIC's atomics and a CPU's do not mix. So
//! does a burst, for which one message is cheaper than many writes.

use super::awaited::{Awaited, Content};
use super::keys::{Keys, KnownKeys, OPTIONAL};
use super::lane_id::LaneId;
use super::link::{Link, Transfer};
use super::message::{Record, split_record};
use super::paths::Paths;
use crate::buffer::{Side, Source};
use crate::descriptor::{Amo, Descriptor, Op, Place};
use crate::provider::Region;
use crate::segment::segment_of;

/// A lane that has so many keys asks for no more on behalf of small puts.
const MOST_KEYS: usize = 1 << 16;

/// Why a message stays one.
enum Obstacle {
    /// Nobody has asked for this segment's keys.
    Unknown(Place),
    Other,
}

/// Makes writes of the link's next message, if it can.
pub fn prepare(
    (paths, lane): (&Paths, LaneId),
    (pe, link): (u32, &mut Link),
    keys: &mut KnownKeys,
    awaited: &mut Awaited,
) {
    let Some((index, packet)) = link.offloadable() else { return };
    let (records, rail) = (packet.body(), paths.rail(lane, pe, 0));
    let segment = match plan(records, (pe, rail), keys, link) {
        Ok((side, last)) => {
            link.offload(side, last);
            return;
        }
        Err(Obstacle::Unknown(segment)) => Some(segment),
        Err(Obstacle::Other) => None,
    };
    link.pieces.clear();
    // The question goes first in this message. So it is answered before anyone can see the put, and
    // then free its block.
    if let Some(segment) = segment.filter(|_| keys.len() < MOST_KEYS && !awaited.is_full()) {
        let content = Content::Keys(segment, paths.rails_to(pe));
        let descriptor =
            Descriptor { amo: OPTIONAL, ..Descriptor::new(Op::Locate, segment, content.len()) };
        let room = link.offloadable().and_then(|(_, packet)| packet.try_push_first(descriptor, 8));
        if let Some(word) = room {
            awaited.add((pe, link, index), content, word);
            keys.insert((pe, segment), None);
        }
    }
}

fn only_stores(Record { op, descriptor, .. }: &Record) -> bool {
    *op == Op::Put || *op == Op::Atomic && descriptor.amo == Amo::Swap as u8
}

/// Gives the link a write for each record, and returns the side that they all go to and the place of
/// the last. Writes to the host and to a GPU travel different ways, so nothing orders them.
fn plan(
    records: Source,
    (pe, rail): (u32, usize),
    known: &KnownKeys,
    link: &mut Link,
) -> Result<(Side, Region), Obstacle> {
    // SAFETY: the link's packet owns the buffer, the GPU has filled it, and the lane is locked.
    let bytes = unsafe { std::slice::from_raw_parts(records.address(), records.len()) };
    let all = || {
        std::iter::successors(split_record(bytes), |(_, rest)| split_record(rest))
            .map(|(record, _)| record)
    };
    if !all().all(|record| only_stores(&record)) {
        return Err(Obstacle::Other);
    }
    let (mut side, mut last) = (None, None);
    for Record { op, descriptor, payload } in all() {
        let place = descriptor.place();
        let keys =
            known.get(&(pe, segment_of(place))).ok_or(Obstacle::Unknown(segment_of(place)))?;
        let fits = |keys: &&Keys| {
            descriptor.len as usize <= keys.room(place)
                && keys.offload.is_some_and(|own| own == *side.get_or_insert(own))
        };
        let remote = keys.as_ref().filter(fits).ok_or(Obstacle::Other)?.remote(rail, place);
        // An atomic's operand is a whole word, whose low bytes come first.
        let at = payload.as_ptr().addr() - bytes.as_ptr().addr();
        link.pieces.push_back(Transfer::Piece(records.slice(at, descriptor.len as usize), remote));
        (last, link.has_signalled) = (Some(remote), op == Op::Atomic);
    }
    side.zip(last).ok_or(Obstacle::Other)
}
