//! The *ballot*, with which every collective starts: members pass round what they have called.
//!
//! Its transfers are the same whatever the call is. So members that disagree still finish it, all
//! learn of the mismatch, and none has written anything. A small reduction's value rides along, and
//! a barrier is nothing more.

use std::fmt;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use symheap_base::Error;
use symheap_proxy::{Dest, Source};

use crate::collective::Operation;

/// The most bytes of a value that rides in a ballot.
pub const MOST_RIDING: usize = 4096;
pub const BALLOT_BYTES: usize = size_of::<Claims>() + MOST_RIDING;

/// What a member says of its call.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Signature {
    /// The call's name, and what else must agree, in words. Each is padded with zeros.
    pub name: [u8; 32],
    pub detail: [u8; 32],
    /// Either is `u64::MAX` if the call has none.
    pub bytes: u64,
    pub root: u64,
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [name, detail] = [&self.name, &self.detail]
            .map(|text| String::from_utf8_lossy(text).trim_end_matches('\0').to_owned());
        out.write_str(&name)?;
        if self.bytes != u64::MAX {
            write!(out, " of {} bytes", self.bytes)?;
        }
        if !detail.is_empty() {
            write!(out, " ({detail})")?;
        }
        if self.root != u64::MAX {
            write!(out, " with PE {} as its root", self.root)?;
        }
        Ok(())
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Claim {
    signature: Signature,
    pe: u64,
}

/// Two of the claims that have been heard, which differ if any do.
type Claims = [Claim; 2];

/// The claims, and then the value.
#[derive(Default)]
pub struct Ballot(Vec<u8>);

fn claims(ballot: &[u8]) -> Claims {
    pod_read_unaligned(&ballot[..size_of::<Claims>()])
}

impl Ballot {
    pub fn new(pe: u32, signature: Signature, value: Source) -> Self {
        let mut bytes = vec![0; size_of::<Claims>() + value.len()];
        let (claims, room) = bytes.split_at_mut(size_of::<Claims>());
        claims.copy_from_slice(bytes_of(&[Claim { signature, pe: pe.into() }; 2]));
        value.read(room);
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn replace(&mut self, theirs: &[u8]) {
        theirs.clone_into(&mut self.0);
    }

    /// Adds another member's ballot. Both may do so, and they get the same bits because each puts
    /// the lower one's first.
    pub fn merge(&mut self, theirs: &[u8], is_theirs_lower: bool, operation: Option<&Operation>) {
        let mut higher = theirs.to_vec();
        if is_theirs_lower {
            std::mem::swap(&mut self.0, &mut higher);
        }
        let ([first, second], [third, fourth]) = (claims(&self.0), claims(&higher));
        let mut others = [second, third, fourth].into_iter();
        if let Some(odd) = others.find(|claim| claim.signature != first.signature) {
            self.0[size_of::<Claim>()..size_of::<Claims>()].copy_from_slice(bytes_of(&odd));
        } else if let Some(operation) = operation {
            let start = size_of::<Claims>();
            // SAFETY: nothing else uses either vector during the call.
            let values = unsafe { (Dest::of(&mut self.0[start..]), Source::of(&higher[start..])) };
            operation.apply(values.0, values.1);
        }
    }

    /// Copies out the value of a finished ballot, unless some member's call was not `ours`.
    pub fn conclude(&self, ours: Signature, value: Dest) -> Result<(), Error> {
        if let Some(Claim { signature, pe }) =
            claims(&self.0).into_iter().find(|claim| claim.signature != ours)
        {
            let (ours, theirs) = (ours.to_string(), signature.to_string());
            return Err(Error::Mismatch { ours, pe: pe as u32, theirs });
        }
        value.write(&self.0[size_of::<Claims>()..]);
        Ok(())
    }
}
