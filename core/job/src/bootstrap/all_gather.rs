//! Invites the PEs to a meeting through the program's own all-gather, in two rounds.

use std::io;

use symheap_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::invitation::{Invitation, digest};
use crate::join::machine_name;

/// Fills its second argument with every PE's first, in the order of the PEs.
pub type AllGather<'a> = dyn FnMut(&[u8], &mut [u8]) -> io::Result<()> + 'a;

/// Room for a place and a machine's digest, and for an ID or the start of an error.
const PLACE_BYTES: usize = 24;
const INVITATION_BYTES: usize = 256;

/// Every PE's value. One that cannot be read is `None`.
fn round<T: Serialize + DeserializeOwned>(
    all_gather: &mut AllGather,
    npes: u32,
    (mine, size): (T, usize),
) -> Result<Vec<Option<T>>> {
    let (mut part, mut all) = (vec![0; size], vec![0xff; size * npes as usize]);
    postcard::to_slice(&mine, &mut part).expect("each round has room for its value");
    all_gather(&part, &mut all).map_err(|error| {
        Error::Launch(format!("the program's all-gather failed ({error}); see its own output"))
    })?;
    Ok(all.chunks(size).map(|part| postcard::from_bytes(part).ok()).collect())
}

fn misplaced(position: u32, npes: u32) -> Error {
    Error::Argument(format!(
        "the all-gather's part {position} is not from PE {position} of {npes}; give each process \
         its position in the all-gather as its PE, and all the same size"
    ))
}

pub fn invite(all_gather: &mut AllGather, (me, npes): (u32, u32)) -> Result<Invitation> {
    // If /proc cannot be read, the meeting will tell everyone.
    let machine = digest(machine_name().ok());
    let mut is_one_machine = true;
    for (part, pe) in round(all_gather, npes, (((me, npes), machine), PLACE_BYTES))?.iter().zip(0..)
    {
        let (_, theirs) =
            part.filter(|(place, _)| *place == (pe, npes)).ok_or_else(|| misplaced(pe, npes))?;
        is_one_machine &= theirs == machine;
    }

    let mine = (me == 0).then(|| {
        Invitation::to_new_meeting(is_one_machine).map(|it| it.into_id().to_vec()).map_err(
            |error| error.to_string().bytes().take(INVITATION_BYTES - 8).collect::<Vec<_>>(),
        )
    });
    match round(all_gather, npes, (mine, INVITATION_BYTES))?.swap_remove(0).flatten() {
        Some(Ok(id)) => Invitation::from_id(&id),
        Some(Err(why)) => Err(Error::Launch(format!("on PE 0, {}", String::from_utf8_lossy(&why)))),
        None => Err(misplaced(0, npes)),
    }
}
