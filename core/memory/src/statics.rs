//! Makes the executable's global and static variables a space, by moving its writable pages into
//! the node's memory file. They keep their protections.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use crate::executable::{Executable, holds_libc};
use crate::files::reserve;
use crate::mapping::{PAGE, page_size};
use crate::registered;
use crate::runs::{for_each_run, protect};
use crate::untouched::Untouched;

const SHARED: c_int = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_NORESERVE;

/// It is among the static data if the library is part of the executable.
static WITNESS: AtomicBool = AtomicBool::new(false);

fn hull(ranges: &[Range<usize>]) -> Range<usize> {
    ranges.first().map_or(0, |first| first.start)..ranges.last().map_or(0, |last| last.end)
}

/// Where the executable's static data is.
#[derive(Default)]
pub struct Image {
    /// The whole executable. What is not among the variables is read-only once loaded.
    pub constants: Range<usize>,
    pub variables: Range<usize>,
}

/// The executable's pages.
#[derive(Default)]
pub struct Segments {
    /// All that are mapped, in order.
    loaded: Vec<Range<usize>>,
    /// Those that stay writable once it is loaded, in order.
    writable: Vec<Range<usize>>,
    /// Whether the addresses of libc's functions are kept outside those.
    has_sealed_table: bool,
}

impl Segments {
    pub fn find() -> Self {
        let (executable, page) = (Executable::find(), page_size());
        let sealed = executable.of_type(libc::PT_GNU_RELRO).next();
        let mut floor = sealed.map_or(0, |header| executable.range(header).end);
        let mut segments = Self { has_sealed_table: sealed.is_some(), ..Self::default() };
        for header in executable.of_type(libc::PT_LOAD) {
            let Range { start, end } = executable.range(header);
            segments.loaded.push(start / page * page..end.next_multiple_of(page));
            if header.p_flags & libc::PF_W != 0 && end > floor {
                segments.writable.push(start.max(floor) / page * page..end.next_multiple_of(page));
                floor = end.next_multiple_of(page);
            }
        }
        segments
    }

    fn span(&self) -> Range<usize> {
        hull(&self.writable)
    }

    /// The address of a static buffer that is registered with io_uring.
    pub fn registered_buffer(&self) -> Option<usize> {
        registered::buffer_among(self.span())
    }

    /// The room that they need in the file.
    pub fn bytes(&self) -> usize {
        self.span().len().next_multiple_of(PAGE)
    }

    /// Gives them the room from `offset` in the file, for `Statics::move_to_file` to fill.
    pub fn place(self, file: &'static OwnedFd, offset: usize) -> io::Result<Statics> {
        reserve(file, offset + self.bytes())?;
        Ok(Statics { segments: self, file, offset, holds_libc: holds_libc() })
    }
}

/// Static data that lives in the node's file, for the rest of the process's life.
pub struct Statics {
    segments: Segments,
    file: &'static OwnedFd,
    offset: usize,
    holds_libc: bool,
}

/// Reads or writes the file by raw system call, because sanitizers' wrappers of `pread` and
/// `pwrite` object to the padding between variables.
///
/// # Safety
/// `memory` is valid for the call.
unsafe fn transfer(
    call: libc::c_long,
    file: &OwnedFd,
    mut memory: Range<usize>,
    mut offset: usize,
) -> io::Result<()> {
    while !memory.is_empty() {
        // SAFETY: passed on from the caller.
        let moved =
            unsafe { libc::syscall(call, file.as_raw_fd(), memory.start, memory.len(), offset) };
        if moved <= 0 {
            return Err(io::Error::last_os_error());
        }
        memory.start += moved as usize;
        offset += moved as usize;
    }
    Ok(())
}

impl Statics {
    pub fn image(&self) -> Image {
        Image { constants: hull(&self.segments.loaded), variables: self.span() }
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.segments.span()
    }

    fn offset_of(&self, address: usize) -> usize {
        self.offset + (address - self.span().start)
    }

    /// Whether libc's own variables are among them.
    pub fn holds_libc(&self) -> bool {
        self.holds_libc
    }

    /// Whether the caller's stack is.
    pub fn holds_own_stack(&self) -> bool {
        self.span().contains(&symheap_proxy::stack::stack_pointer())
    }

    pub fn untouched(&self) -> Option<Untouched> {
        Untouched::new(self.span(), page_size())
    }

    /// Whether the library can call libc while they are not mapped.
    pub fn can_be_absent(&self) -> bool {
        self.segments.has_sealed_table || !self.span().contains(&(&raw const WITNESS).addr())
    }

    /// Says whether a child that is forked from now on has them mapped. Failure changes nothing.
    pub fn set_inherited(&self, is_inherited: bool) {
        let advice = if is_inherited { libc::MADV_DOFORK } else { libc::MADV_DONTFORK };
        for segment in &self.segments.writable {
            // SAFETY: the advice does not change this process's memory.
            unsafe { libc::syscall(libc::SYS_madvise, segment.start, segment.len(), advice) };
        }
    }

    pub(super) fn for_each_run(
        &self,
        mut visit: impl FnMut(Range<usize>, c_int) -> io::Result<()>,
    ) -> io::Result<()> {
        self.segments.writable.iter().try_for_each(|segment| for_each_run(segment, &mut visit))
    }

    /// Writes a run to the file, but for pages of zeros. Those stay holes, so a large unused array
    /// costs nothing.
    fn save(
        &self,
        run: Range<usize>,
        access: c_int,
        is_untouched: impl Fn(usize) -> bool,
    ) -> io::Result<()> {
        let (page, is_hidden) = (page_size(), access & libc::PROT_READ == 0);
        if is_hidden {
            // SAFETY: it takes no access away.
            unsafe { protect(&run, access | libc::PROT_READ) }?;
        }
        for start in run.clone().step_by(page).filter(|start| !is_untouched(*start)) {
            // SAFETY: the page is readable. Volatile, since it is not ours to make a slice of.
            let is_zero = |word: usize| unsafe { (word as *const u64).read_volatile() } == 0;
            if !(start..start + page).step_by(8).all(is_zero) {
                let offset = self.offset_of(start);
                // SAFETY: as above.
                unsafe { transfer(libc::SYS_pwrite64, self.file, start..start + page, offset) }?;
            }
        }
        // SAFETY: that is the protection that the program chose.
        if is_hidden { unsafe { protect(&run, access) } } else { Ok(()) }
    }

    /// Copies the pages, and maps the file in their place. A store in between would be lost, so
    /// every other thread is held. Therefore it does not allocate, and calls the kernel directly.
    pub fn move_to_file(&self, untouched: Option<&mut Untouched>) -> io::Result<()> {
        let span = self.span();
        let untouched = untouched.and_then(Untouched::look);
        let is_untouched = |start: usize| untouched.as_ref().is_some_and(|is| is(start));
        // Large constants can lie between the variables, and neighbours read them from the file too.
        for loaded in &self.segments.loaded {
            let pages = loaded.start.max(span.start)..loaded.end.min(span.end);
            if !pages.is_empty() {
                for_each_run(&pages, |run, access| self.save(run, access, is_untouched))?;
            }
        }
        self.for_each_run(|run, access| {
            let [access, flags, file] =
                [access, SHARED, self.file.as_raw_fd()].map(libc::c_long::from);
            let (start, len, offset) = (run.start, run.len(), self.offset_of(run.start));
            // SAFETY: the file now has the same bytes.
            let mapped =
                unsafe { libc::syscall(libc::SYS_mmap, start, len, access, flags, file, offset) };
            Ok(Errno::result(mapped).map(drop)?)
        })
    }

    /// Maps the same pages again through libc, where MPI's caches of registered memory listen.
    pub fn tell_libc(&self) -> io::Result<()> {
        self.for_each_run(|run, access| {
            let (file, offset) = (self.file.as_raw_fd(), self.offset_of(run.start) as i64);
            // SAFETY: that part of the file is there already.
            let mapped =
                unsafe { libc::mmap(run.start as *mut _, run.len(), access, SHARED, file, offset) };
            Ok(Errno::result(mapped).map(drop)?)
        })
    }

    /// Reads all that has been touched from the file.
    ///
    /// # Safety
    /// The memory at `snapshot` is as long as the span, and the caller's to write.
    pub(super) unsafe fn copy_to(&self, snapshot: usize) -> io::Result<()> {
        let (mut from, end) = (self.offset, self.offset + self.span().len());
        let seek = |from: usize, whence| {
            lseek(self.file, from as i64, whence).map_or(end, |to| end.min(to as usize))
        };
        while from < end {
            let start = seek(from, Whence::SeekData);
            from = seek(start, Whence::SeekHole);
            let memory = snapshot + (start - self.offset)..snapshot + (from - self.offset);
            // SAFETY: passed on from the caller.
            unsafe { transfer(libc::SYS_pread64, self.file, memory, start) }?;
        }
        Ok(())
    }
}
