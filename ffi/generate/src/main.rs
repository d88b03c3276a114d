//! `symheap-generate DIR` writes the whole C and Fortran APIs under `DIR`.

use std::{env, io};

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1);
    let folder = folder.ok_or_else(|| io::Error::other("usage: symheap-generate DIR"))?;
    symheap_generate::reference::write_man_pages(folder.as_ref())?;
    symheap_generate::write(folder.as_ref(), |_| true)?;
    symheap_generate::fortran::write(folder.as_ref())
}
