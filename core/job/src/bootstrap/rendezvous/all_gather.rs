//! Passes a rendezvous's ID through the program's own all-gather, in two rounds. The first checks
//! the PEs' numbers and finds whether all are on one machine. In the second, PE 0 sends the ID.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use symheap_base::{Error, Result};

use super::id::{ServerId, digest};
use super::server;
use crate::socket::machine_name;

/// Fills its second argument with every PE's first, in the order of the PEs.
pub type AllGather<'a> = dyn FnMut(&[u8], &mut [u8]) -> io::Result<()> + 'a;

/// The bytes that each PE sends in the first round: its number, the job's size and its machine's
/// digest.
const FIRST_ROUND_BYTES: usize = 24;
/// The bytes that each PE sends in the second round: from PE 0, an ID or the start of an error.
const ID_ROUND_BYTES: usize = 256;

/// One all-gather of `size` bytes. Returns every PE's value, or `None` for one that cannot be read.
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

/// Starts a server on PE 0, and returns its ID on every PE.
pub fn share_server_id(all_gather: &mut AllGather, (me, npes): (u32, u32)) -> Result<ServerId> {
    // If /proc cannot be read, joining fails later, and the server tells every PE.
    let machine = digest(machine_name().ok());
    let mut is_one_machine = true;
    for (part, pe) in
        round(all_gather, npes, (((me, npes), machine), FIRST_ROUND_BYTES))?.iter().zip(0..)
    {
        let (_, theirs) =
            part.filter(|(place, _)| *place == (pe, npes)).ok_or_else(|| misplaced(pe, npes))?;
        is_one_machine &= theirs == machine;
    }

    let mine = (me == 0).then(|| {
        server::start(is_one_machine)
            .map(|it| it.into_bytes().to_vec())
            .map_err(|error| error.to_string().bytes().take(ID_ROUND_BYTES - 8).collect::<Vec<_>>())
    });
    match round(all_gather, npes, (mine, ID_ROUND_BYTES))?.swap_remove(0).flatten() {
        Some(Ok(id)) => ServerId::from_bytes(&id),
        Some(Err(why)) => Err(Error::Launch(format!("on PE 0, {}", String::from_utf8_lossy(&why)))),
        None => Err(misplaced(0, npes)),
    }
}
