//! Makes the executable's global and static variables a space, by moving its writable pages into
//! the node's memory file. They keep their addresses and protections.
//!
//! [`Segments`] finds the pages, and becomes [`Statics`] once they have a place in the file. The
//! process crate suspends the other threads for the move, and gives a forked child a `ForkCopy`.

use std::ffi::{c_int, c_long};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;

use nix::unistd::{Whence, lseek};

use crate::executable::{Executable, holds_libc};
use crate::files::reserve;
use crate::mapping::{PAGE, page_size};
use crate::registered;
use crate::runs::{Run, for_each_run};
use crate::syscall::{self, Hint};
use crate::untouched::Untouched;

/// Only its address is used. That is among the static data if the library is part of the
/// executable.
static MARKER: AtomicBool = AtomicBool::new(false);

/// The smallest range that covers some sorted ranges.
fn hull(ranges: &[Range<usize>]) -> Range<usize> {
    ranges.first().map_or(0, |first| first.start)..ranges.last().map_or(0, |last| last.end)
}

/// Where the executable's static data is.
#[derive(Default)]
pub struct Image {
    /// The whole executable. What is not among the variables is read-only once loaded.
    pub constants: Range<usize>,
    /// From the first writable page to the last.
    pub variables: Range<usize>,
}

/// The executable's pages.
#[derive(Default)]
pub struct Segments {
    /// All the segments that are mapped, in order.
    loaded: Vec<Range<usize>>,
    /// The pages that stay writable once the executable is loaded, in order.
    writable: Vec<Range<usize>>,
    /// Whether a RELRO segment keeps the global offset table out of `writable`. One that an older
    /// linker has ended at a multiple of 4 KiB may share a larger page with the variables.
    has_relro: bool,
    page_size: usize,
}

impl Segments {
    pub fn find() -> Self {
        let (executable, page) = (Executable::find(), page_size());
        let relro = executable.of_type(libc::PT_GNU_RELRO).next();
        let relro_end = relro.map(|header| executable.range(header).end);
        let mut floor = relro_end.unwrap_or(0);
        let mut segments = Self { page_size: page, ..Self::default() };
        for header in executable.of_type(libc::PT_LOAD) {
            let Range { start, end } = executable.range(header);
            segments.loaded.push(start / page * page..end.next_multiple_of(page));
            if header.p_flags & libc::PF_W != 0 && end > floor {
                segments.writable.push(start.max(floor) / page * page..end.next_multiple_of(page));
                floor = end.next_multiple_of(page);
            }
        }
        segments.has_relro = relro_end.is_some_and(|end| end <= segments.span().start);
        segments
    }

    fn span(&self) -> Range<usize> {
        hull(&self.writable)
    }

    /// The address of a static buffer that is registered with io_uring.
    pub fn registered_buffer(&self) -> Option<usize> {
        registered::buffer_among(self.span())
    }

    /// The bytes that the writable pages need in the file.
    pub fn bytes(&self) -> usize {
        self.span().len().next_multiple_of(PAGE)
    }

    /// Reserves those bytes from `offset` in the file, for `Statics::move_to_file` to fill.
    pub fn place(self, file: &'static OwnedFd, offset: usize) -> io::Result<Statics> {
        reserve(file, offset + self.bytes())?;
        Ok(Statics { segments: self, file, offset, holds_libc: holds_libc(), is_moved: false })
    }
}

/// Static data that lives in the node's file, for the rest of the process's life.
pub struct Statics {
    segments: Segments,
    file: &'static OwnedFd,
    offset: usize,
    holds_libc: bool,
    /// Whether `move_to_file` has succeeded.
    is_moved: bool,
}

/// Repeats a read or a write until it has moved `len` bytes. `call` is told how many are done.
///
/// Both go by raw system call, because sanitizers' wrappers object to the padding between
/// variables.
fn transfer(len: usize, mut call: impl FnMut(usize) -> nix::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match call(done)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved,
        }
    }
    Ok(())
}

/// How `mmap` is called.
#[derive(Clone, Copy)]
enum Through {
    Kernel,
    Libc,
}

impl Statics {
    pub fn image(&self) -> Image {
        Image { constants: hull(&self.segments.loaded), variables: self.span() }
    }

    pub(crate) fn page_size(&self) -> usize {
        self.segments.page_size
    }

    /// From the first writable page to the last.
    pub(crate) fn span(&self) -> Range<usize> {
        self.segments.span()
    }

    fn offset_of(&self, address: usize) -> usize {
        self.offset + (address - self.span().start)
    }

    /// Whether libc's own variables are part of the static data, as it is linked statically.
    pub fn holds_libc(&self) -> bool {
        self.holds_libc
    }

    /// Whether the calling thread's stack is part of the static data.
    pub fn holds_own_stack(&self) -> bool {
        self.span().contains(&symheap_proxy::stack::stack_pointer())
    }

    /// Allocates what `move_to_file` needs to skip the pages that were never touched.
    pub fn untouched(&self) -> Option<Untouched> {
        Untouched::new(self.span(), self.page_size())
    }

    /// Whether the library can run while the static data is unmapped. It cannot if the global
    /// offset table, through which it calls its other crates and libc, is part of that data.
    pub fn can_be_absent(&self) -> bool {
        self.segments.has_relro || !self.span().contains(&(&raw const MARKER).addr())
    }

    /// Sets whether a child that is forked from now on has the static data mapped.
    pub fn set_inherited(&self, is_inherited: bool) {
        let hint = if is_inherited { Hint::DoFork } else { Hint::DontFork };
        self.segments.writable.iter().for_each(|segment| syscall::advise(segment.clone(), hint));
    }

    pub(crate) fn for_each_run(
        &self,
        mut visit: impl FnMut(Run) -> io::Result<()>,
    ) -> io::Result<()> {
        self.segments.writable.iter().try_for_each(|segment| for_each_run(segment, &mut visit))
    }

    /// Writes a run to the file, except for pages of zeros. Those stay holes, so a large unused
    /// array costs nothing.
    fn save(&self, run: Run, is_untouched: impl Fn(usize) -> bool) -> io::Result<()> {
        let (page, is_unreadable) = (self.page_size(), run.access() & libc::PROT_READ == 0);
        if is_unreadable {
            run.protect(libc::PROT_READ)?;
        }
        for start in run.pages().step_by(page).filter(|start| !is_untouched(*start)) {
            // SAFETY: the page is readable. The read is volatile, since the program owns the page.
            let is_zero = |word: usize| unsafe { (word as *const u64).read_volatile() } == 0;
            if !(start..start + page).step_by(8).all(is_zero) {
                let (file, offset) = (self.file.as_raw_fd(), self.offset_of(start));
                transfer(page, |done| {
                    syscall::write_memory(file, start + done..start + page, Some(offset + done))
                })?;
            }
        }
        if is_unreadable { run.protect(libc::PROT_NONE) } else { Ok(()) }
    }

    /// Maps the file in place of the writable pages. It follows the `save` of all of them.
    fn map_file(&self, through: Through) -> io::Result<()> {
        const FLAGS: c_int = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_NORESERVE;
        self.for_each_run(|run| {
            let (start, len, access) = (run.pages().start, run.pages().len(), run.access());
            let (file, offset) = (self.file.as_raw_fd(), self.offset_of(start) as i64);
            let wide = c_long::from;
            // SAFETY: the file has the same bytes as the pages, which keep their protection.
            let mapped = unsafe {
                match through {
                    Through::Kernel => {
                        let (access, flags, file) = (wide(access), wide(FLAGS), wide(file));
                        libc::syscall(libc::SYS_mmap, start, len, access, flags, file, offset)
                    }
                    Through::Libc => {
                        libc::mmap(start as *mut _, len, access, FLAGS, file, offset) as c_long
                    }
                }
            };
            Ok(nix::Error::result(mapped).map(drop)?)
        })
    }

    /// Copies the pages to the file, and maps the file in their place.
    ///
    /// A store in between would be lost, so the caller has suspended every other thread. Those may
    /// own any lock, so this does not allocate, and calls the kernel directly.
    pub fn move_to_file(&mut self, untouched: Option<&mut Untouched>) -> io::Result<()> {
        let span = self.span();
        let untouched = untouched.and_then(Untouched::scan);
        let is_untouched = |start: usize| untouched.as_ref().is_some_and(|is| is(start));
        // Large constants can lie between the variables, and neighbours read them from the file
        // too.
        for loaded in &self.segments.loaded {
            let pages = loaded.start.max(span.start)..loaded.end.min(span.end);
            if !pages.is_empty() {
                for_each_run(&pages, |run| self.save(run, is_untouched))?;
            }
        }
        self.map_file(Through::Kernel).map(|()| self.is_moved = true)
    }

    /// Maps the moved pages again, through libc. MPI hooks libc's `mmap`, and so learns that the
    /// registrations that it has cached for these addresses are stale.
    pub fn notify_mmap_hooks(&self) -> io::Result<()> {
        assert!(self.is_moved, "static data is not in the file yet");
        self.map_file(Through::Libc)
    }

    /// Reads the data from the file into `copy`, which is as long as the span. Holes are skipped.
    pub(crate) fn copy_to(&self, copy: &mut [u8]) -> io::Result<()> {
        let (mut from, end) = (self.offset, self.offset + copy.len());
        let seek = |from: usize, whence| {
            lseek(self.file, from as i64, whence).map_or(end, |to| end.min(to as usize))
        };
        while from < end {
            let start = seek(from, Whence::SeekData);
            from = seek(start, Whence::SeekHole);
            let data = &mut copy[start - self.offset..from - self.offset];
            transfer(data.len(), |done| {
                syscall::read_at(self.file.as_raw_fd(), &mut data[done..], start + done)
            })?;
        }
        Ok(())
    }
}
