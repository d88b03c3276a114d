//! `symheap-generate DIR` writes the whole C and Fortran APIs, and the man pages, under `DIR`.

// It is no part of the library, which the stencil's build script has to compile.
mod reference;

use std::{env, io};

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1);
    let folder = folder.ok_or_else(|| io::Error::other("usage: symheap-generate DIR"))?;
    reference::write_man_pages(folder.as_ref())?;
    symheap_generate::write(folder.as_ref(), |_| true)?;
    symheap_generate::fortran::write(folder.as_ref())
}
