//! The CUDA back end.

use symheap::raw::{Error, Pe, Result, Routine};

pub fn attach(_: &Pe, _: Routine) -> Result<()> {
    Err(Error::Device("this build has no CUDA back end".into()))
}
