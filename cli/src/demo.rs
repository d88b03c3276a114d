//! `symheap demo`: `examples/stencil`, with no compiler and no checkout.

use crate::args::{Demo, Job};
use crate::{Error, launch, program};

const PES_PER_NODE: &str = "SYMHEAP_PES_PER_NODE";

pub fn run(demo: &Demo) -> Result<u8, Error> {
    if demo.as_pe {
        return be_a_pe();
    }
    if std::env::var_os(PES_PER_NODE).is_none() {
        // SAFETY: the process has one thread.
        unsafe { std::env::set_var(PES_PER_NODE, demo.pes.div_ceil(2).to_string()) };
    }
    let command = vec![program::own_path()?.into(), "demo".into(), "--as-pe".into()];
    launch::run(&Job { pes: demo.pes, command })
}

#[cfg(feature = "stencil")]
fn be_a_pe() -> Result<u8, Error> {
    Ok(symheap_stencil::run() as u8)
}

/// In an install tree the stencil is an ordinary program, so the demo tries the tree's library.
#[cfg(not(feature = "stencil"))]
fn be_a_pe() -> Result<u8, Error> {
    use std::os::unix::process::CommandExt;

    let stencil = program::own_prefix()?.join("libexec/symheap/stencil");
    let error = std::process::Command::new(&stencil).exec();
    Err(Error {
        status: program::failure_status(&error),
        message: format!(
            "demo: cannot run {stencil:?}: {error}; run symheap from an install tree, or through \
             a symbolic link into one"
        ),
    })
}
