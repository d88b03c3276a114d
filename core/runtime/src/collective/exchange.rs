//! The step that every team collective is built from: all members meet, and a small value is
//! combined across them.
//!
//! Each member has an *area* of *slots* in its system space. A slot holds a payload and a *stamp*
//! that names the step and the call, and is written stamp last. Every step waits for every member, so two
//! slots for each purpose, used in turn, let steps run back to back: nobody can start step
//! `s + 2` while another still reads step `s`.
//!
//! A small team on one node reads each other's slots. Otherwise each node's leader gathers its
//! neighbours, the leaders combine by recursive doubling, and each publishes the result. Values
//! are always combined lower ranks first, so every member gets the same bits.

use std::borrow::Borrow;
use std::mem::{MaybeUninit, offset_of};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Atomic, MAX_PES};

use super::signature::ARGUMENTS;
use super::{Kind, Operation, Reduction, Signature};
use crate::context::SYSTEM_LANE;
use crate::error::{Error, SmallResult};
use crate::space::Symmetric;
use crate::team::Team;
use crate::wait::Call;
use crate::watch::{Exchange, Need};

/// The most bytes that ride in a slot.
pub const PAYLOAD_BYTES: usize = 496;
/// The largest team whose members all read each other.
const MOST_FLAT: usize = 32;

#[repr(C, align(128))]
struct Slot {
    /// The step, and in the low 16 bits the signature's tag.
    stamp: AtomicU64,
    /// The signature's first argument. Any others take the payload's place, in the same cache line.
    argument: u64,
    payload: MaybeUninit<[u8; PAYLOAD_BYTES]>,
}

/// What a pair of slots is for.
#[derive(Clone, Copy)]
enum Purpose {
    /// Written by the owner for its neighbours.
    Arrival,
    Outcome,
    /// Written by another leader: when the count of nodes is no power of two, and in each round.
    Fold,
    Round(u32),
}

/// After the slots comes the *board*, a word that its owner posts for members to get.
pub const BOARD_OFFSET: usize = (3 + MAX_PES.ilog2() as usize) * 2 * size_of::<Slot>();
pub const AREA_BYTES: usize = BOARD_OFFSET + align_of::<Slot>();

/// One member's part of a value, with zeros where the others' parts go.
pub struct Payload([u8; PAYLOAD_BYTES]);

impl Payload {
    pub const ZEROS: &Self = &Self([0; PAYLOAD_BYTES]);

    pub fn with(offset: usize, part: &[u8]) -> Self {
        let mut payload = [0; PAYLOAD_BYTES];
        payload[offset..offset + part.len()].copy_from_slice(part);
        Self(payload)
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

/// Folds the second operand, of `len` bytes, into the first.
pub type Combine<'a> = &'a dyn Fn(*mut u8, *const u8, usize);

/// One step in progress.
struct Step<'a> {
    call: &'a Call<'a>,
    team: &'a Team,
    number: u64,
    stamp: u64,
    signature: &'a Signature,
    /// Where the value is built up, and its length.
    value: *mut u8,
    len: usize,
    combine: Combine<'a>,
}

impl Step<'_> {
    #[inline]
    fn arguments(&self) -> &[u64] {
        &self.signature.arguments[..Signature::count(self.signature.tag)]
    }

    /// A member's PE, and its slot for this step.
    #[inline]
    fn slot(&self, rank: u32, purpose: Purpose) -> (u32, Symmetric<'_>) {
        let pair = match purpose {
            Purpose::Arrival => 0,
            Purpose::Outcome => 1,
            Purpose::Fold => 2,
            Purpose::Round(round) => 3 + round as usize,
        };
        let member = self.team.members[rank as usize];
        let offset =
            member.area_offset() + (2 * pair + self.number as usize % 2) * size_of::<Slot>();
        (member.pe, self.call.pe.spaces().in_system(offset))
    }

    #[inline]
    fn publish(&self, purpose: Purpose, payload: *const u8) {
        let slot = self.slot(self.team.rank, purpose).1.local().cast::<Slot>();
        // SAFETY: the slot is this PE's, and its readers of two steps ago have finished.
        unsafe {
            self.copy(payload, (&raw mut (*slot).payload).cast());
            let arguments = &raw mut (*slot).argument;
            match Signature::count(self.signature.tag) {
                0 => {}
                1 => arguments.write(self.signature.arguments[0]),
                _ => arguments.cast::<[u64; ARGUMENTS]>().write(self.signature.arguments),
            }
            // Release pairs with the acquire in `arrival`.
            (*slot).stamp.store(self.stamp, Release);
        }
    }

    /// Writes the value into a far leader's slot.
    async fn send(&self, rank: u32, purpose: Purpose) {
        let (pe, slot) = self.slot(rank, purpose);
        let arguments = Action::Put { source: self.arguments().as_ptr().cast() };
        let stamp =
            Action::Atomic { atomic: Atomic::new(Amo::Swap, self.stamp), old: ptr::null_mut() };
        let parts = [
            (offset_of!(Slot, payload), self.len, Action::Put { source: self.value }),
            (offset_of!(Slot, argument), size_of_val(self.arguments()), arguments),
            (offset_of!(Slot, stamp), 8, stamp),
        ];
        for (offset, len, action) in parts {
            // SAFETY: each part lies in the slot, and is small enough to be copied at once.
            unsafe { self.call.start(SYSTEM_LANE, pe, slot.plus(offset), len, action) }.await;
        }
        // This PE may find its own wait over and go on to long work, while the other still waits.
        self.call.pe.flush();
    }

    /// Waits for a near member's slot, which `writer` fills, and returns its payload.
    #[inline]
    async fn arrival(&self, owner: u32, purpose: Purpose, writer: u32) -> SmallResult<*mut u8> {
        let (pe, slot) = self.slot(owner, purpose);
        let slot = slot.near(pe).expect("a far slot").cast::<Slot>();
        // SAFETY: the slot is mapped, and this field is only ever accessed atomically.
        let stamp = unsafe { &(*slot).stamp };
        // A later step counts too: after a team's last, its owner may reuse the area at once.
        // That last step has no arguments, which could be overwritten before the stamp is.
        // Acquire pairs with the release in `publish`, or with the engine's atomic for `send`.
        let look = || Some(stamp.load(Acquire)).filter(|seen| seen >> 16 >= self.number);
        let seen = self.call.until_about(look, || self.need(writer)).await;
        // SAFETY: the slot has room for any arguments, and those of this stamp stay for two steps.
        let argument = move |index| unsafe { (&raw const (*slot).argument).add(index).read() };
        let agrees = seen == self.stamp && self.signature.has_arguments(argument);
        if !agrees && seen >> 16 == self.number {
            return Err(self.mismatch(writer, Signature::received(seen as u16, argument)));
        }
        // SAFETY: a field of the mapped slot.
        Ok(unsafe { (&raw mut (*slot).payload).cast() })
    }

    #[cold]
    fn need(&self, rank: u32) -> Need {
        let awaited = self.team.members[rank as usize].pe;
        Need::Exchange(Exchange {
            step: self.number,
            is_world: ptr::eq(self.team, &**self.call.pe.world()),
            is_finalize: (0..2)
                .any(|nested| *self.signature == Signature::new(Kind::Finalize, nested)),
            ..self.team.meeting(self.signature.to_string(), awaited, false)
        })
    }

    #[cold]
    fn mismatch(&self, rank: u32, theirs: Signature) -> Box<Error> {
        let pe = self.team.members[rank as usize].pe;
        self.signature.mismatch(self.call.pe.spaces(), pe, theirs).into()
    }

    #[inline]
    fn copy(&self, source: *const u8, dest: *mut u8) {
        if self.len > 0 {
            // SAFETY: callers pass the value, the source or a payload, each of `len` bytes.
            unsafe { ptr::copy(source, dest, self.len) };
        }
    }

    #[inline]
    fn fold(&self, into: *mut u8, higher: *const u8) {
        if self.len > 0 {
            (self.combine)(into, higher, self.len);
        }
    }

    /// Makes the value the combination of this node's arrivals.
    #[inline]
    async fn gather_node(&self) -> SmallResult<()> {
        for (index, &rank) in self.team.near.iter().enumerate() {
            let payload = self.arrival(rank, Purpose::Arrival, rank).await?;
            if index == 0 { self.copy(payload, self.value) } else { self.fold(self.value, payload) }
        }
        Ok(())
    }

    /// Recursive doubling. Where the nodes exceed a power of two, the first few pair up, and
    /// one of each pair sits out.
    async fn combine_nodes(&self) -> SmallResult<()> {
        let Team { leaders, node, rank: me, .. } = self.team;
        let rounds = leaders.len().ilog2();
        let pairs = leaders.len() - (1 << rounds);
        let mate = (*node < 2 * pairs).then(|| leaders[node ^ 1]);
        if let Some(mate) = mate {
            if node % 2 == 1 {
                self.send(mate, Purpose::Fold).await;
                self.copy(self.arrival(*me, Purpose::Fold, mate).await?, self.value);
                return Ok(());
            }
            self.fold(self.value, self.arrival(*me, Purpose::Fold, mate).await?);
        }
        let seat = if mate.is_some() { node / 2 } else { node - pairs };
        for round in 0..rounds {
            let other = seat ^ (1 << round);
            let partner = leaders[if other < pairs { 2 * other } else { other + pairs }];
            self.send(partner, Purpose::Round(round)).await;
            let theirs = self.arrival(*me, Purpose::Round(round), partner).await?;
            if seat < other {
                self.fold(self.value, theirs);
            } else {
                self.fold(theirs, self.value);
                self.copy(theirs, self.value);
            }
        }
        if let Some(mate) = mate {
            self.send(mate, Purpose::Fold).await;
        }
        Ok(())
    }
}

impl Call<'_> {
    /// Meets the team, and leaves the combination of every member's `source` in `dest`. Here and
    /// below, the quickest calls lend their signature to save a copy.
    ///
    /// # Safety
    /// Both are valid for `len` bytes, at most `PAYLOAD_BYTES`, and suit `combine`. They may overlap.
    #[inline]
    pub(crate) async unsafe fn exchange(
        &self,
        team: &Team,
        signature: impl Borrow<Signature>,
        (dest, source, len): (*mut u8, *const u8, usize),
        combine: Combine<'_>,
    ) -> SmallResult<()> {
        let mut copy = MaybeUninit::<Payload>::uninit();
        let is_staged = self.pe.has_gpu() || team.has_racing_arrays();
        let copy = is_staged.then_some(copy.as_mut_ptr().cast::<u8>());
        // SAFETY: passed on from the caller, and the copy has room for any value.
        unsafe {
            if let Some(copy) = copy {
                self.copy(copy, source, len).await;
            }
            let sides = copy.map_or((dest, source, len), |copy| (copy, copy, len));
            self.exchange_on_host(team, signature.borrow(), sides, combine).await?;
            if let Some(copy) = copy {
                self.copy(dest, copy, len).await;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `exchange`, with both in host memory.
    #[inline]
    pub(crate) async unsafe fn exchange_on_host(
        &self,
        team: &Team,
        signature: &Signature,
        (dest, source, len): (*mut u8, *const u8, usize),
        combine: Combine<'_>,
    ) -> SmallResult<()> {
        debug_assert!(len <= PAYLOAD_BYTES && (len == 0 || Signature::count(signature.tag) <= 1));
        self.pe.note_change(self.routine);
        let number = team.next_step();
        let stamp = number << 16 | u64::from(signature.tag);
        let step = Step { call: self, team, number, stamp, signature, value: dest, len, combine };
        let flat = team.leaders.len() == 1 && team.near.len() <= MOST_FLAT;
        let leader = team.near[0];
        step.publish(Purpose::Arrival, source);
        if flat || team.rank == leader {
            step.gather_node().await?;
        } else {
            step.copy(step.arrival(leader, Purpose::Outcome, leader).await?, dest);
        }
        if !flat && team.rank == leader {
            step.combine_nodes().await?;
            step.publish(Purpose::Outcome, dest);
        }
        Ok(())
    }

    /// Puts the members' parts together in `dest`.
    ///
    /// # Safety
    /// `mine` and `dest` are valid for `len` bytes, at most `PAYLOAD_BYTES`. They may overlap.
    pub(crate) async unsafe fn merge(
        &self,
        team: &Team,
        signature: impl Borrow<Signature>,
        mine: *const u8,
        dest: *mut u8,
        len: usize,
    ) -> SmallResult<()> {
        let or = Operation::of::<u8>(Reduction::Or).expect("bytes have a bitwise or");
        // SAFETY: `exchange` passes on two payloads of `len` bytes.
        let combine = |into, other, len| unsafe { or.apply(into, other, len) };
        // SAFETY: passed on from the caller.
        unsafe { self.exchange(team, signature.borrow(), (dest, mine, len), &combine) }.await
    }

    /// Returns once every member has called it.
    #[inline]
    pub(crate) async fn meet(
        &self,
        team: &Team,
        signature: impl Borrow<Signature>,
    ) -> SmallResult<()> {
        let signature = signature.borrow();
        // SAFETY: no bytes move.
        unsafe {
            self.exchange_on_host(team, signature, (ptr::null_mut(), ptr::null(), 0), &|_, _, _| {})
        }
        .await
    }
}
