//! The bootstrap channel: what every kind of bootstrap gives to `join`. Each PE sends PE 0 a short
//! string, its *note*, and gets an *answer* back.

use symheap_base::{Error, Result};
use symheap_proxy::MAX_PES;

use crate::socket::Connection;

/// Carries short strings to PE 0 and back. Every PE must call `gather`, `scatter`
/// and `finish` in the same order.
pub trait Channel {
    /// This PE's number, and the job's size.
    fn place(&self) -> (u32, u32);

    /// Returns every PE's note on PE 0, and nothing on the others.
    fn gather(&mut self, note: &str) -> Result<Vec<String>>;

    /// PE 0 gives an answer for every PE, and each gets its own.
    fn scatter(&mut self, answers: Vec<String>) -> Result<String>;

    /// A connection that becomes readable when another PE has failed, if there is one.
    fn alarm(&self) -> Option<&Connection> {
        None
    }

    /// Fails if another PE is known to have ended. A PE that waits calls it now and then.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Closes the channel, and returns the job's outcome, given this PE's. A failure ends the other
    /// PEs.
    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()>;
}

/// Checks a PE's number and a job's size that the program or the launcher has given.
pub fn check_place(pe: i64, npes: i64) -> Result<(u32, u32)> {
    if !(0..npes).contains(&pe) || npes > MAX_PES.into() {
        return Err(Error::Argument(format!(
            "PE {pe} of {npes} is no place in a job; give a size from 1 to {MAX_PES}, and a PE \
             below it"
        )));
    }
    Ok((pe as u32, npes as u32))
}
