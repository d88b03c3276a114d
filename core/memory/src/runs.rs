//! Splits pages into *runs* of one protection, without allocating. A program may have made some of
//! its static data a guard, read-only or executable.

use std::ffi::c_int;
use std::io;
use std::ops::Range;

use crate::mapping::READ_WRITE;

/// The lines of /proc/self/maps, read by calls that no sanitizer wraps.
struct Maps {
    file: libc::c_long,
    text: [u8; 1024],
    unread: Range<usize>,
}

impl Maps {
    fn open() -> Option<Self> {
        let (name, flags) = (c"/proc/self/maps".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        // SAFETY: the name ends with a zero.
        let file = unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, name, flags) };
        (file >= 0).then(|| Self { file, text: [0; 1024], unread: 0..0 })
    }

    fn byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            let (text, room) = (self.text.as_mut_ptr(), self.text.len());
            // SAFETY: the call writes no more than that.
            let len = unsafe { libc::syscall(libc::SYS_read, self.file, text, room) };
            self.unread = 0..len.try_into().ok()?;
        }
        self.unread.next().map(|at| self.text[at])
    }

    /// It takes the byte after the digits too.
    fn address(&mut self) -> Option<usize> {
        let mut address = 0;
        while let Some(digit) = char::from(self.byte()?).to_digit(16) {
            address = address << 4 | digit as usize;
        }
        Some(address)
    }

    fn line(&mut self) -> Option<(Range<usize>, c_int)> {
        let (pages, mut access) = (self.address()?..self.address()?, libc::PROT_NONE);
        for right in [libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC] {
            access |= if self.byte()? == b'-' { 0 } else { right };
        }
        while self.byte()? != b'\n' {}
        Some((pages, access))
    }
}

impl Drop for Maps {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::syscall(libc::SYS_close, self.file) };
    }
}

/// Gives `visit` what is mapped of `pages`, in order. It may remap the run that it is given. Without
/// /proc, all is taken to be readable and writable.
pub fn for_each_run(
    pages: &Range<usize>,
    mut visit: impl FnMut(Range<usize>, c_int) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut maps) = Maps::open() else { return visit(pages.clone(), READ_WRITE.bits()) };
    let mut done = pages.start;
    while done < pages.end {
        // The stack lies above any executable, so the list cannot end here.
        let (mapped, access) = maps.line().ok_or(io::ErrorKind::UnexpectedEof)?;
        let run = mapped.start.max(done)..mapped.end.min(pages.end);
        done = done.max(mapped.end);
        if !run.is_empty() {
            visit(run, access)?;
        }
    }
    Ok(())
}

/// Changes a run's protection, by a call that no library hooks.
///
/// # Safety
/// Nothing relies on an access that this takes away.
pub unsafe fn protect(run: &Range<usize>, access: c_int) -> io::Result<()> {
    // SAFETY: passed on from the caller.
    let result = unsafe { libc::syscall(libc::SYS_mprotect, run.start, run.len(), access) };
    Ok(nix::Error::result(result).map(drop)?)
}
