//! Checks that a program's device headers match this library, before either reads the other's data.

use symheap_base::{Error, Result};

use crate::state::ABI_VERSION;

/// `abi` is the `ABI_VERSION` of the headers that the program was built with.
pub fn check_abi(abi: u32) -> Result<()> {
    if abi != ABI_VERSION {
        return Err(Error::Device(format!(
            "the program was built with device headers of ABI version {abi}, but the library has \
             version {ABI_VERSION}; rebuild it with this library's oshc++"
        )));
    }
    Ok(())
}
