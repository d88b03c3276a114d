//! The *exchange*, which every team collective is built from: all members synchronize, and a small
//! value is combined across them.
//!
//! Each member has *slots* in its area. A slot holds a payload, the call's arguments, and a *stamp*
//! that names the exchange and the call. The stamp is written last. Every exchange waits for every
//! member, so nobody can start exchange `n + 2` while another still reads exchange `n`. Each step
//! of an exchange therefore has two slots, used alternately, and exchanges can run back to back.
//!
//! The members of a small team on one node read each other's slots. Otherwise each node's leader
//! gathers its neighbours, the leaders combine by recursive doubling, and each publishes the
//! result. Values are always combined lower ranks first, so every member gets the same bits.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;
use symheap_base::{Error, Exchange, Need, SmallResult};
use symheap_memory::Symmetric;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Atomic, Dest, Mapped, Side, Source};

use super::operation::Operation;
use super::signature::{ARGUMENTS, Kind, Signature};
use super::transfer;
use crate::area::{SLOT_BYTES, area_offset};
use crate::call::Call;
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

/// What a pair of slots is for.
#[derive(Clone, Copy)]
enum Purpose {
    /// The owner's own value, for its neighbours.
    Arrival,
    /// A leader's result, for its neighbours.
    Outcome,
    /// Written by the leader that this one is paired with, if the nodes are no power of two.
    Pair,
    /// Written by the other leader in a round of recursive doubling.
    Round(u32),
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
}

/// One member's side of an exchange that is under way.
struct Participant<'a> {
    waiter: &'a Waiter<'a>,
    team: &'a Team,
    number: u64,
    signature: &'a Signature,
    /// `None` if the exchange only synchronizes. Both of its buffers are on the host, and nothing
    /// else uses its `dest` meanwhile.
    value: Option<&'a Value<'a>>,
}

impl Participant<'_> {
    #[inline(always)]
    fn stamp(&self) -> u64 {
        self.number << 16 | u64::from(self.signature.tag)
    }

    /// A member's PE, and its slot for this exchange.
    #[inline(always)]
    fn slot(&self, rank: u32, purpose: Purpose) -> (u32, Symmetric<'_>) {
        let pair = match purpose {
            Purpose::Arrival => 0,
            Purpose::Outcome => 1,
            Purpose::Pair => 2,
            Purpose::Round(round) => 3 + round as usize,
        };
        let (member, index) =
            (self.team.members[rank as usize], 2 * pair + self.number as usize % 2);
        let offset = area_offset(member.area) + index * SLOT_BYTES;
        (member.pe, self.waiter.spaces().in_system(offset, SLOT_BYTES))
    }

    #[inline(always)]
    fn near_slot(&self, rank: u32, purpose: Purpose) -> Mapped {
        let (pe, slot) = self.slot(rank, purpose);
        slot.on_host(pe).expect("a far slot")
    }

    /// Fills one of this PE's own slots. Its readers of two exchanges ago have finished.
    #[inline(always)]
    fn publish(&self, purpose: Purpose, payload: Option<Source>) {
        let (slot, arguments) =
            (self.near_slot(self.team.rank, purpose), &self.signature.arguments);
        if let Some(payload) = payload {
            slot.dest().slice(PAYLOAD, payload.len()).copy_from(payload);
        }
        match Signature::count(self.signature.tag) {
            0 => {}
            1 => slot.dest().slice(ARGUMENT, 8).write(&arguments[0].to_ne_bytes()),
            _ => slot.dest().slice(ARGUMENT, 8 * ARGUMENTS).write(cast_slice(arguments)),
        }
        // This release pairs with the acquire in `arrival`.
        slot.slice(STAMP, 8).word().expect("a slot is aligned").store(self.stamp());
    }

    /// Writes the value into a far leader's slot.
    async fn send(&self, rank: u32, purpose: Purpose) {
        let (waiter, (pe, slot)) = (self.waiter, self.slot(rank, purpose));
        let arguments = &self.signature.arguments[..Signature::count(self.signature.tag)];
        let stamp = Action::Atomic { atomic: Atomic::new(Amo::Swap, self.stamp()), width: 8 };
        if let Some(Value { dest, .. }) = self.value {
            // A payload is small enough for the engine to copy at once, so the value may change
            // next.
            transfer::start(
                waiter,
                pe,
                slot.slice(PAYLOAD, dest.len()),
                Action::Put(dest.source()),
            )
            .await;
        }
        transfer::put_bytes(waiter, pe, slot.slice(ARGUMENT, 8 * ARGUMENTS), cast_slice(arguments))
            .await;
        transfer::start(waiter, pe, slot.slice(STAMP, 8), stamp).await;
        // This PE may find its own wait over and go on to long work, while the other still waits.
        waiter.engine().flush();
    }

    /// Waits until `writer` has filled a near slot.
    #[inline]
    async fn arrival(&self, slot: &Mapped, writer: u32) -> SmallResult<()> {
        let stamp = slot.slice(STAMP, 8);
        let stamp = stamp.word().expect("a slot is aligned");
        // A later exchange's stamp ends the wait too, because the slot's owner may give its area to
        // a new team straight after this team's last exchange. The new team could overwrite
        // arguments before the stamp, but a team's last exchange has none. This acquire pairs with
        // the release in `publish`, or with the engine's atomic for `send`.
        let look = || Some(stamp.load()).filter(|seen| seen >> 16 >= self.number);
        let seen = self.waiter.until_about(look, || self.need(writer)).await;
        let argument = move |index: usize| {
            let mut bytes = [0; 8];
            slot.source().slice(ARGUMENT + 8 * index, 8).read(&mut bytes);
            u64::from_ne_bytes(bytes)
        };
        let agrees = seen == self.stamp() && self.signature.has_arguments(argument);
        if !agrees && seen >> 16 == self.number {
            return Err(self.mismatch(writer, Signature::received(seen as u16, argument)));
        }
        Ok(())
    }

    #[cold]
    fn need(&self, awaited: u32) -> Need {
        let is_finalize = |nested| *self.signature == Signature::new(Kind::Finalize, nested);
        Need::Exchange(Exchange {
            number: self.number,
            is_world: self.team.is_world,
            is_finalize: (0..2).any(is_finalize),
            ..self.team.describe_exchange(self.signature.to_string(), self.team.pe(awaited), false)
        })
    }

    #[cold]
    fn mismatch(&self, rank: u32, theirs: Signature) -> Box<Error> {
        self.signature.mismatch(self.waiter.spaces(), self.team.pe(rank), theirs).into()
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

    /// As `fold_higher`, for a lower rank's payload, which must be the first operand.
    fn fold_lower(&self, slot: &Mapped) {
        if let Some(Value { dest, operation, .. }) = self.value {
            operation.apply(slot.dest().slice(PAYLOAD, dest.len()), dest.source());
            self.take(slot);
        }
    }

    /// Recursive doubling among the leaders. Where the nodes exceed a power of two, the first few
    /// pair up, and the second of each pair only gives its value and gets the result.
    async fn combine_nodes(&self) -> SmallResult<()> {
        let Team { leaders, node, rank: me, .. } = self.team;
        let rounds = leaders.len().ilog2();
        let pairs = leaders.len() - (1 << rounds);
        let mate = (*node < 2 * pairs).then(|| leaders[node ^ 1]);
        if let Some(mate) = mate {
            let slot = &self.near_slot(*me, Purpose::Pair);
            if node % 2 == 1 {
                self.send(mate, Purpose::Pair).await;
                return self.arrival(slot, mate).await.map(|()| self.take(slot));
            }
            self.arrival(slot, mate).await?;
            self.fold_higher(slot);
        }
        // This leader's index among those that take part in the rounds.
        let index = if mate.is_some() { node / 2 } else { node - pairs };
        for round in 0..rounds {
            let other = index ^ (1 << round);
            let partner = leaders[if other < pairs { 2 * other } else { other + pairs }];
            self.send(partner, Purpose::Round(round)).await;
            let slot = &self.near_slot(*me, Purpose::Round(round));
            self.arrival(slot, partner).await?;
            if index < other { self.fold_higher(slot) } else { self.fold_lower(slot) }
        }
        if let Some(mate) = mate {
            self.send(mate, Purpose::Pair).await;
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
    Call::of(waiter).note_change();
    let me = Participant { waiter, team, number: team.next_exchange(), signature, value };
    let is_flat = team.leaders.len() == 1 && team.near.len() <= MOST_FLAT;
    let leader = team.near[0];
    me.publish(Purpose::Arrival, value.map(|value| value.source));
    if !is_flat && team.rank != leader {
        let slot = &me.near_slot(leader, Purpose::Outcome);
        return me.arrival(slot, leader).await.map(|()| me.take(slot));
    }
    for &rank in &team.near {
        let slot = &me.near_slot(rank, Purpose::Arrival);
        me.arrival(slot, rank).await?;
        if rank == leader { me.take(slot) } else { me.fold_higher(slot) }
    }
    if !is_flat {
        me.combine_nodes().await?;
        me.publish(Purpose::Outcome, value.map(|value| value.dest.source()));
    }
    Ok(())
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
    exchange(waiter, team, signature, Some(&Value { dest, source: dest.source(), operation })).await
}
