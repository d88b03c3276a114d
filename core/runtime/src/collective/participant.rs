//! [`Participant`], which names one member's side of one exchange, and describes its waits.

use symheap_base::{Error, Exchange, Need};

use super::model::Model;
use super::signature::{Kind, Signature};
use crate::call::Call;
use crate::envelope::{Envelope, Purpose};
use crate::team::Team;
use crate::wait::Waiter;

#[derive(Clone, Copy)]
pub struct Participant<'a> {
    pub waiter: &'a Waiter<'a>,
    pub team: &'a Team,
    pub number: u64,
    pub signature: &'a Signature,
}

impl<'a> Participant<'a> {
    /// Begins the team's next exchange.
    #[inline(always)]
    pub fn begin(waiter: &'a Waiter<'a>, team: &'a Team, signature: &'a Signature) -> Self {
        Call::of(waiter).note_change();
        Self { waiter, team, number: team.next_exchange(), signature }
    }

    #[inline]
    pub fn model(&self) -> Model {
        Model::of(self.waiter.transport, self.team)
    }

    #[inline]
    pub fn envelope(&self, purpose: Purpose) -> Envelope {
        Envelope::new(self.number, purpose, self.signature.tag, self.signature.arguments)
    }

    /// Describes a wait for the member `awaited`.
    #[cold]
    pub fn need(&self, awaited: u32) -> Need {
        let is_finalize = |nested| *self.signature == Signature::new(Kind::Finalize, nested);
        Need::Exchange(Exchange {
            number: self.number,
            is_world: self.team.is_world,
            is_finalize: (0..2).any(is_finalize),
            ..self.team.describe_exchange(self.signature.to_string(), self.team.pe(awaited), false)
        })
    }

    #[cold]
    pub fn mismatch(&self, pe: u32, theirs: Signature) -> Box<Error> {
        self.signature.mismatch(self.waiter.spaces(), pe, theirs).into()
    }
}
