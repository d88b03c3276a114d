//! The *exchange*, which every team collective is built from: all members synchronize, and a small
//! value is combined across them.
//!
//! Each member has *slots* in its area. A slot holds a payload, the call's arguments, and a *stamp*
//! that names the exchange and the call. The stamp is written last. Every exchange waits for every
//! neighbour, so nobody can start exchange `n + 2` while another still reads exchange `n`. Slots
//! therefore come in pairs, used alternately, and exchanges can run back to back.
//!
//! The members of a small team on one node read each other's slots. Otherwise each node's leader
//! gathers its neighbours, runs one of the `leaders`' algorithms, and publishes the result. Values
//! are always combined lower ranks first, so every member gets the same bits.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;
use symheap_base::SmallResult;
use symheap_proxy::{Dest, Mapped, Side, Source};

use super::channel::Channel;
use super::leaders;
use super::model::Algorithm;
use super::operation::Operation;
use super::participant::Participant;
use super::signature::Signature;
use crate::area::{SLOT_BYTES, area_offset};
use crate::envelope::ARGUMENTS;
use crate::local;
use crate::team::Team;
use crate::wait::Waiter;

/// A slot starts with its stamp: the exchange's number, and in the low 16 bits the signature's tag.
const STAMP: usize = 0;
/// Then comes the signature's first argument. Any others take the payload's place, which keeps them
/// in the stamp's cache line.
const ARGUMENT: usize = 8;
const PAYLOAD: usize = 16;
/// The most bytes that an exchange combines.
pub const PAYLOAD_BYTES: usize = SLOT_BYTES - PAYLOAD;
/// The largest team whose members all read each other.
const MOST_FLAT: usize = 32;

/// What a pair of slots is for. An area has one pair of each.
#[derive(Clone, Copy)]
enum Purpose {
    /// The owner's own value, for its neighbours.
    Arrival,
    /// A leader's result, for its neighbours.
    Outcome,
}

/// What an exchange combines, of at most `PAYLOAD_BYTES`. The two buffers may overlap.
///
/// It is passed by reference, as a signature is: copying what has just been stored piecemeal from
/// one future into the next stalls the processor.
pub struct Value<'a> {
    /// Where the combination is built up.
    pub dest: Dest,
    /// This member's contribution.
    pub source: Source,
    pub operation: &'a Operation,
    /// The only node whose members' contributions are not zeros, if there is one. The value then
    /// goes one way, and no member waits for all the others.
    pub root: Option<usize>,
}

/// The slots of an exchange that is under way.
struct Slots<'a> {
    me: Participant<'a>,
    /// `None` if the exchange only synchronizes. Both of its buffers are on the host, and nothing
    /// else uses its `dest` meanwhile.
    value: Option<&'a Value<'a>>,
}

impl<'a> Slots<'a> {
    #[inline(always)]
    fn stamp(&self) -> u64 {
        self.me.number << 16 | u64::from(self.me.signature.tag)
    }

    /// A near member's slot for this exchange.
    #[inline(always)]
    fn slot(&self, rank: u32, purpose: Purpose) -> Mapped {
        let Participant { waiter, team, number, .. } = self.me;
        let (member, index) =
            (team.members[rank as usize], 2 * purpose as usize + number as usize % 2);
        let slot =
            waiter.spaces().in_system(area_offset(member.area) + index * SLOT_BYTES, SLOT_BYTES);
        slot.on_host(member.pe).expect("a far slot")
    }

    /// Fills one of this PE's own slots. Its readers of two exchanges ago have finished.
    #[inline(always)]
    fn publish(&self, purpose: Purpose, payload: Option<Source>) {
        let Signature { tag, arguments } = self.me.signature;
        let slot = self.slot(self.me.team.rank, purpose);
        if let Some(payload) = payload {
            slot.dest().slice(PAYLOAD, payload.len()).copy_from(payload);
        }
        match Signature::count(*tag) {
            0 => {}
            1 => slot.dest().slice(ARGUMENT, 8).write(&arguments[0].to_ne_bytes()),
            _ => slot.dest().slice(ARGUMENT, 8 * ARGUMENTS).write(cast_slice(arguments)),
        }
        // This release pairs with the acquire in `arrival`.
        slot.slice(STAMP, 8).word().expect("a slot is aligned").store(self.stamp());
    }

    /// Waits until `writer` has filled a slot.
    #[inline]
    async fn arrival(&self, slot: &Mapped, writer: u32) -> SmallResult<()> {
        let stamp = slot.slice(STAMP, 8);
        let stamp = stamp.word().expect("a slot is aligned");
        // A later exchange's stamp ends the wait too, because the slot's owner may give its area to
        // a new team straight after this team's last exchange. The new team could overwrite
        // arguments before the stamp, but a team's last exchange has none. This acquire pairs with
        // the release in `publish`.
        let Participant { waiter, team, number, signature } = self.me;
        let look = || Some(stamp.load()).filter(|seen| seen >> 16 >= number);
        let seen = waiter.until_about(look, || self.me.need(writer)).await;
        let argument = move |index: usize| {
            let mut bytes = [0; 8];
            slot.source().slice(ARGUMENT + 8 * index, 8).read(&mut bytes);
            u64::from_ne_bytes(bytes)
        };
        let agrees = seen == self.stamp() && signature.has_arguments(argument);
        if !agrees && seen >> 16 == number {
            return Err(self
                .me
                .mismatch(team.pe(writer), Signature::received(seen as u16, argument)));
        }
        Ok(())
    }

    /// Makes a slot's payload the value so far.
    #[inline(always)]
    fn take(&self, slot: &Mapped) {
        if let Some(Value { dest, .. }) = self.value {
            dest.copy_from(slot.source().slice(PAYLOAD, dest.len()));
        }
    }

    /// Combines the payload of a higher rank's slot into the value.
    #[inline(always)]
    fn fold_higher(&self, slot: &Mapped) {
        if let Some(Value { dest, operation, .. }) = self.value {
            operation.apply(*dest, slot.source().slice(PAYLOAD, dest.len()));
        }
    }

    /// Publishes this member's arrival. Then, if it `gathers`, it waits for all its neighbours and
    /// combines their values. Otherwise it waits for the leader's result.
    #[inline(always)]
    async fn meet_neighbours(&self, gathers: bool) -> SmallResult<()> {
        let near = &self.me.team.near;
        self.publish(Purpose::Arrival, self.value.map(|value| value.source));
        if !gathers {
            let slot = &self.slot(near[0], Purpose::Outcome);
            return self.arrival(slot, near[0]).await.map(|()| self.take(slot));
        }
        for &rank in near {
            let slot = &self.slot(rank, Purpose::Arrival);
            if rank != self.me.team.rank {
                self.arrival(slot, rank).await?;
            }
            if rank == near[0] { self.take(slot) } else { self.fold_higher(slot) }
        }
        Ok(())
    }

    /// An exchange in which the leader runs `body` once its neighbours have come, while they wait.
    #[inline]
    async fn through_leader(
        &self,
        body: impl AsyncFnOnce(&Channel<'a>) -> SmallResult<()>,
    ) -> SmallResult<()> {
        let (is_leader, is_alone) = (self.me.team.is_leader(), self.me.team.near.len() == 1);
        if is_alone {
            self.value.inspect(|value| value.dest.copy_from(value.source));
        } else {
            self.meet_neighbours(is_leader).await?;
        }
        if is_leader {
            Channel::with(self.me, body).await?;
        }
        if is_leader && !is_alone {
            self.publish(Purpose::Outcome, self.value.map(|value| value.dest.source()));
        }
        Ok(())
    }
}

/// One exchange.
#[inline]
pub(super) async fn exchange(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    value: Option<&Value<'_>>,
) -> SmallResult<()> {
    debug_assert!(value.is_none() || Signature::count(signature.tag) <= 1);
    let slots = Slots { me: Participant::begin(waiter, team, signature), value };
    if team.nodes() == 1 && team.near.len() <= MOST_FLAT {
        return slots.meet_neighbours(true).await;
    }
    if value.is_none_or(|value| value.root.is_none()) {
        team.restore_credit(&waiter.transport.broadcasts);
    }
    slots
        .through_leader(async |channel| match value {
            Some(&Value { dest, root: Some(root), .. }) => {
                leaders::broadcast_value(channel, root, dest).await
            }
            _ => {
                let (dest, operation) = value.map_or((Dest::EMPTY, &Operation::MERGE), |value| {
                    (value.dest, value.operation)
                });
                let by_tree = *team
                    .exchanges_by_tree
                    .get_or_init(|| slots.me.model().exchange().0 == Algorithm::Tree);
                let algorithm = if by_tree { Algorithm::Tree } else { Algorithm::Doubling };
                leaders::reduce(channel, dest, operation, algorithm).await
            }
        })
        .await
}

/// An exchange in which each leader runs `body`, once its neighbours have come and while they wait.
#[inline]
pub(super) async fn through_leaders<'a>(
    me: Participant<'a>,
    body: impl AsyncFnOnce(&Channel<'a>) -> SmallResult<()>,
) -> SmallResult<()> {
    Slots { me, value: None }.through_leader(body).await
}

/// An exchange that waits only for this node's members. It leaves the network to the caller.
pub(super) async fn sync_node(me: Participant<'_>) -> SmallResult<()> {
    through_leaders(me, async |_| Ok(())).await
}

/// Returns once every member has called it.
#[inline]
pub async fn sync_team(waiter: &Waiter<'_>, team: &Team, signature: &Signature) -> SmallResult<()> {
    exchange(waiter, team, signature, None).await
}

/// An exchange of the program's arrays, which may be on either side.
#[inline]
pub async fn combine(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    value: &Value<'_>,
) -> SmallResult<()> {
    if value.dest.side() == Side::Host
        && value.source.side() == Side::Host
        && !team.has_racing_arrays()
    {
        return exchange(waiter, team, signature, Some(value)).await;
    }
    let mut room = MaybeUninit::<[u8; PAYLOAD_BYTES]>::uninit();
    // SAFETY: the room is filled before it is read, and outlives the copies and the exchange.
    let room = unsafe { Dest::new(room.as_mut_ptr().cast(), PAYLOAD_BYTES, Side::Host) };
    let staged = room.slice(0, value.source.len());
    local::copy(waiter, staged, value.source).await;
    exchange(
        waiter,
        team,
        signature,
        Some(&Value { dest: staged, source: staged.source(), ..*value }),
    )
    .await?;
    local::copy(waiter, value.dest, staged.source()).await;
    Ok(())
}

/// Replaces a value of the library's, of at most `PAYLOAD_BYTES`, with its combination over the
/// team.
#[inline]
pub async fn combine_bytes(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    bytes: &mut [u8],
    operation: &Operation,
) -> SmallResult<()> {
    // SAFETY: an exchange has finished with its value when it returns.
    let dest = unsafe { Dest::of(bytes) };
    exchange(
        waiter,
        team,
        signature,
        Some(&Value { dest, source: dest.source(), operation, root: None }),
    )
    .await
}
