//! The *exchange*, which every team collective is built from: all members synchronize, and a small
//! value is combined across them.
//!
//! Each member has *slots* in its area. A slot holds a payload, the call's arguments, and a *stamp*
//! that names the exchange and the call. The stamp is written last. Every exchange waits for every
//! member, so nobody can start exchange `n + 2` while another still reads exchange `n`. Two slots
//! for each purpose, used alternately, therefore let exchanges run back to back.
//!
//! The members of a small team on one node read each other's slots. Otherwise each node's leader
//! gathers its neighbours, the leaders combine by recursive doubling, and each publishes the result.
//! Values are always combined lower ranks first, so every member gets the same bits.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;
use symheap_base::{Error, Exchange, Need, SmallResult};
use symheap_memory::Symmetric;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Atomic, Dest, Mapped, Side, Source};

use super::operation::{Operation, Reduction};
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

/// One member's side of an exchange that is under way.
struct Participant<'a> {
    waiter: &'a Waiter<'a>,
    team: &'a Team,
    number: u64,
    signature: &'a Signature,
    /// Where the combined value is built up, on the host.
    value: Dest,
    /// `None` if there is no value.
    operation: Option<&'a Operation>,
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
    #[inline]
    fn publish(&self, purpose: Purpose, payload: Source) {
        let (slot, arguments) =
            (self.near_slot(self.team.rank, purpose), &self.signature.arguments);
        if !payload.is_empty() {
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
        // A payload is small enough for the engine to copy at once, so the value may change next.
        let payload = slot.slice(PAYLOAD, self.value.len());
        transfer::start(waiter, pe, payload, Action::Put(self.value.source())).await;
        transfer::put_bytes(waiter, pe, slot.slice(ARGUMENT, 8 * ARGUMENTS), cast_slice(arguments))
            .await;
        transfer::start(waiter, pe, slot.slice(STAMP, 8), stamp).await;
        // This PE may find its own wait over and go on to long work, while the other still waits.
        waiter.engine().flush();
    }

    /// Waits for a near member's slot, which `writer` fills, and returns its payload.
    #[inline]
    async fn arrival(&self, owner: u32, purpose: Purpose, writer: u32) -> SmallResult<Dest> {
        let slot = self.near_slot(owner, purpose);
        let stamp = slot.slice(STAMP, 8);
        let stamp = stamp.word().expect("a slot is aligned");
        // A later exchange counts too: after a team's last, its owner may reuse the area at once.
        // That last exchange has no arguments, which could be overwritten before the stamp is.
        // This acquire pairs with the release in `publish`, or with the engine's atomic for `send`.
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
        Ok(slot.dest().slice(PAYLOAD, self.value.len()))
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

    #[inline]
    fn set_value(&self, payload: Dest) {
        if self.operation.is_some() {
            self.value.copy_from(payload.source());
        }
    }

    /// Combines a higher rank's value into a lower one's.
    #[inline]
    fn fold(&self, lower: Dest, higher: Dest) {
        if let Some(operation) = self.operation {
            operation.apply(lower, higher.source());
        }
    }

    /// Makes the value the combination of this node's arrivals.
    #[inline]
    async fn gather_node(&self) -> SmallResult<()> {
        for (index, &rank) in self.team.near.iter().enumerate() {
            let payload = self.arrival(rank, Purpose::Arrival, rank).await?;
            if index == 0 { self.set_value(payload) } else { self.fold(self.value, payload) }
        }
        Ok(())
    }

    /// Recursive doubling among the leaders. Where the nodes exceed a power of two, the first few
    /// pair up, and the second of each pair only gives its value and gets the result.
    async fn combine_nodes(&self) -> SmallResult<()> {
        let Team { leaders, node, rank: me, .. } = self.team;
        let rounds = leaders.len().ilog2();
        let pairs = leaders.len() - (1 << rounds);
        let mate = (*node < 2 * pairs).then(|| leaders[node ^ 1]);
        if let Some(mate) = mate {
            if node % 2 == 1 {
                self.send(mate, Purpose::Pair).await;
                self.set_value(self.arrival(*me, Purpose::Pair, mate).await?);
                return Ok(());
            }
            self.fold(self.value, self.arrival(*me, Purpose::Pair, mate).await?);
        }
        // This leader's index among those that take part in the rounds.
        let index = if mate.is_some() { node / 2 } else { node - pairs };
        for round in 0..rounds {
            let other = index ^ (1 << round);
            let partner = leaders[if other < pairs { 2 * other } else { other + pairs }];
            self.send(partner, Purpose::Round(round)).await;
            let theirs = self.arrival(*me, Purpose::Round(round), partner).await?;
            if index < other {
                self.fold(self.value, theirs);
            } else {
                self.fold(theirs, self.value);
                self.set_value(theirs);
            }
        }
        if let Some(mate) = mate {
            self.send(mate, Purpose::Pair).await;
        }
        Ok(())
    }
}

/// One exchange. Both buffers are on the host, and nothing else uses `value` meanwhile.
#[inline]
async fn exchange(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    (value, mine): (Dest, Source),
    operation: Option<&Operation>,
) -> SmallResult<()> {
    debug_assert!(value.is_empty() || Signature::count(signature.tag) <= 1);
    Call::of(waiter).note_change();
    let me =
        Participant { waiter, team, number: team.next_exchange(), signature, value, operation };
    let is_flat = team.leaders.len() == 1 && team.near.len() <= MOST_FLAT;
    let leader = team.near[0];
    me.publish(Purpose::Arrival, mine);
    if is_flat || team.rank == leader {
        me.gather_node().await?;
    } else {
        me.set_value(me.arrival(leader, Purpose::Outcome, leader).await?);
    }
    if !is_flat && team.rank == leader {
        me.combine_nodes().await?;
        me.publish(Purpose::Outcome, value.source());
    }
    Ok(())
}

/// Returns once every member has called it.
#[inline]
pub fn sync_team(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
) -> impl Future<Output = SmallResult<()>> {
    exchange(waiter, team, signature, (Dest::EMPTY, Source::EMPTY), None)
}

/// Leaves the combination of every member's `source` in `dest`. They are the program's arrays, on
/// either side, of at most `PAYLOAD_BYTES`, and may overlap.
#[inline]
pub async fn combine(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    (dest, source): (Dest, Source),
    operation: &Operation,
) -> SmallResult<()> {
    let on_host = dest.side() == Side::Host && source.side() == Side::Host;
    let mut room = MaybeUninit::<[u8; PAYLOAD_BYTES]>::uninit();
    // SAFETY: the room is filled before it is read, and outlives the copies and the exchange.
    let room = unsafe { Dest::new(room.as_mut_ptr().cast(), PAYLOAD_BYTES, Side::Host) };
    let staged = (!on_host || team.has_racing_arrays()).then(|| room.slice(0, source.len()));
    if let Some(staged) = staged {
        local::copy(waiter, staged, source).await;
    }
    let sides = staged.map_or((dest, source), |staged| (staged, staged.source()));
    exchange(waiter, team, signature, sides, Some(operation)).await?;
    if let Some(staged) = staged {
        local::copy(waiter, dest, staged.source()).await;
    }
    Ok(())
}

/// Replaces a value of the library's, of at most `PAYLOAD_BYTES`, with its combination over the team.
#[inline]
pub async fn combine_bytes(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    value: &mut [u8],
    operation: Operation,
) -> SmallResult<()> {
    // SAFETY: an exchange has finished with its value when it returns.
    let value = unsafe { Dest::of(value) };
    exchange(waiter, team, signature, (value, value.source()), Some(&operation)).await
}

/// The operation that puts a value together from parts. Each member has zeros for the others' parts.
#[inline]
pub fn merging() -> Operation {
    Operation::of::<u8>(Reduction::Or).expect("bytes have a bitwise or")
}

/// `combine_bytes` with `merging`.
#[inline]
pub fn merge_bytes(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    value: &mut [u8],
) -> impl Future<Output = SmallResult<()>> {
    combine_bytes(waiter, team, signature, value, merging())
}
