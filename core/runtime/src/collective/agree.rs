//! Making one member's failure every member's, so that all return from a collective alike.

use super::Signature;
use super::exchange::{PAYLOAD_BYTES, Payload};
use crate::error::{Error, Result};
use crate::team::Team;
use crate::wait::Call;

const FAILED: u64 = u64::MAX;

impl Call<'_> {
    /// Every member's word by rank, or else `Error::Refused` with the first failure.
    pub(crate) async fn agree(
        &self,
        team: &Team,
        signature: Signature,
        mine: std::result::Result<u64, &Error>,
    ) -> Result<Vec<u64>> {
        let words = self.gather_words(team.into(), signature, mine.unwrap_or(FAILED)).await?;
        let Some(rank) = words.iter().position(|word| *word == FAILED) else { return Ok(words) };
        let cause = mine.err().filter(|_| rank == team.rank() as usize).map(Error::to_string);
        let cause = cause.as_deref().unwrap_or_default().as_bytes();
        let (part, mut text) = (&cause[..cause.len().min(PAYLOAD_BYTES)], [0; PAYLOAD_BYTES]);
        let part = Payload::with(0, part);
        // SAFETY: `text` has room for a whole payload.
        unsafe { self.merge(team, signature, part.as_ptr(), text.as_mut_ptr(), text.len()) }
            .await?;
        let cause = String::from_utf8_lossy(&text).trim_end_matches('\0').into();
        Err(Error::Refused { pe: team.members[rank].pe, cause })
    }
}
