//! `symheap demo`: runs a prebuilt `examples/stencil`, so the user needs no compiler or checkout.

use crate::args::{Demo, Job};
use crate::error::Error;
use crate::launch;

const PES_PER_NODE: &str = "SYMHEAP_PES_PER_NODE";

pub fn run(demo: &Demo) -> Result<u8, Error> {
    if demo.as_pe {
        return stencil::become_pe();
    }
    let is_unset = std::env::var(PES_PER_NODE).unwrap_or_default().trim().is_empty();
    let mut job = Job::default();
    job.first.pes = Some(demo.pes);
    job.first.host = vec!["localhost".into()];
    job.first.command = stencil::command()?;
    if is_unset {
        job.first.exports.push(format!("{PES_PER_NODE}={}", demo.pes.div_ceil(2)).into());
    }
    launch::run(&job)
}

/// After `cargo install`, the stencil is part of this program.
#[cfg(feature = "stencil")]
mod stencil {
    use std::ffi::OsString;

    use crate::error::Error;
    use crate::program;

    pub fn command() -> Result<Vec<OsString>, Error> {
        Ok(vec![program::own_path()?.into(), "demo".into(), "--as-pe".into()])
    }

    pub fn become_pe() -> Result<u8, Error> {
        Ok(symheap_stencil::run() as u8)
    }
}

/// In an install tree the stencil is a separate program, so the demo tests the tree's library.
#[cfg(not(feature = "stencil"))]
mod stencil {
    use std::ffi::OsString;
    use std::os::unix::process::CommandExt;

    use crate::error::Error;
    use crate::program;

    pub fn command() -> Result<Vec<OsString>, Error> {
        const FILE: &str = "libexec/symheap/stencil";
        Ok(vec![program::own_tree("symheap", FILE)?.join(FILE).into()])
    }

    pub fn become_pe() -> Result<u8, Error> {
        let stencil = &command()?[0];
        let error = std::process::Command::new(stencil).exec();
        let message = format!("demo: cannot run {stencil:?}: {error}; install symheap again");
        Err(Error { status: program::failure_status(&error), message })
    }
}
