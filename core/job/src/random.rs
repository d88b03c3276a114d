//! Random numbers from the system, for the job's token and for names that must not be guessed.

use std::io;

use symheap_base::{Error, Result};

pub fn random() -> Result<u64> {
    getrandom::u64()
        .map_err(|error| Error::system("get random bytes")(io::Error::other(error.to_string())))
}
