//! Splits pages into *runs* that have one protection, without allocating.
//!
//! A program may have made some of its static data a guard page, read-only or executable. `statics`
//! and `fork_copy` replace those pages run by run, so that each keeps its protection.

use std::ffi::{c_int, c_long};
use std::io;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::mapping::READ_WRITE;
use crate::syscall::File;

/// Mapped pages, with the protection that the program has given them. Only `for_each_run` makes
/// one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    start: usize,
    end: usize,
    access: c_long,
}

impl Run {
    fn new(Range { start, end }: Range<usize>, access: c_int) -> Self {
        Self { start, end, access: access.into() }
    }

    pub fn pages(self) -> Range<usize> {
        self.start..self.end
    }

    /// Its `PROT_` flags.
    pub fn access(self) -> c_int {
        self.access as c_int
    }

    /// Gives the pages the program's protection, and `extra` access beside it.
    pub fn protect(self, extra: c_int) -> io::Result<()> {
        let (len, access) = (self.end - self.start, self.access | c_long::from(extra));
        // SAFETY: it takes away no access that the program had.
        let result = unsafe { libc::syscall(libc::SYS_mprotect, self.start, len, access) };
        Ok(nix::Error::result(result).map(drop)?)
    }
}

/// A reader of /proc/self/maps.
struct Maps {
    file: File,
    text: [u8; 1024],
    unread: Range<usize>,
}

impl Maps {
    fn open() -> Option<Self> {
        Some(Self { file: File::open(c"/proc/self/maps").ok()?, text: [0; 1024], unread: 0..0 })
    }

    fn byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            self.unread = 0..self.file.read(&mut self.text).ok()?;
        }
        self.unread.next().map(|at| self.text[at])
    }

    /// Reads a hexadecimal number, and the separator after it.
    fn address(&mut self) -> Option<usize> {
        let mut address = 0;
        while let Some(digit) = char::from(self.byte()?).to_digit(16) {
            address = address << 4 | digit as usize;
        }
        Some(address)
    }

    /// The next mapping's addresses and protection.
    fn line(&mut self) -> Option<(Range<usize>, c_int)> {
        let (pages, mut access) = (self.address()?..self.address()?, libc::PROT_NONE);
        for right in [libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC] {
            access |= if self.byte()? == b'-' { 0 } else { right };
        }
        while self.byte()? != b'\n' {}
        Some((pages, access))
    }
}

/// Gives `visit` the mapped parts of `pages`, in order. It may remap the run that it is given.
/// Without /proc, all the pages are taken to be readable and writable.
pub fn for_each_run(
    pages: &Range<usize>,
    mut visit: impl FnMut(Run) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut maps) = Maps::open() else {
        return visit(Run::new(pages.clone(), READ_WRITE.bits()));
    };
    let mut done = pages.start;
    while done < pages.end {
        // The stack lies above any executable, so the list cannot end here.
        let (mapped, access) = maps.line().ok_or(io::ErrorKind::UnexpectedEof)?;
        let run = mapped.start.max(done)..mapped.end.min(pages.end);
        done = done.max(mapped.end);
        if !run.is_empty() {
            visit(Run::new(run, access))?;
        }
    }
    Ok(())
}
