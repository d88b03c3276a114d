//! Makes the executable's global and static variables a space, by moving its writable pages into
//! the node's memory file; and gives a forked child a private copy of them again.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, ptr};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::executable::{Executable, holds_libc};
use super::mapping::{READ_WRITE, map_over};
use super::untouched::Untouched;
use super::{PAGE, reserve};

/// The space's name, in messages.
pub(super) const NAME: &str = "static data";

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` has no conditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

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
}

impl Segments {
    pub fn find() -> Self {
        let (executable, page) = (Executable::find(), page_size());
        let sealed = executable.of_type(libc::PT_GNU_RELRO).next();
        let mut floor = sealed.map_or(0, |header| executable.range(header).end);
        let mut segments = Self::default();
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

thread_local! {
    /// The forking thread's copy. It is not a static, which could itself be among the shared pages.
    static SNAPSHOT: Cell<*mut c_void> = const { Cell::new(libc::MAP_FAILED) };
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

    fn span(&self) -> Range<usize> {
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

    /// Copies the pages, and maps the file in their place. A store in between would be lost, so
    /// every other thread is held. Therefore it does not allocate, and calls the kernel directly.
    pub fn move_to_file(&self, untouched: Option<&mut Untouched>) -> io::Result<()> {
        let page = page_size();
        // Large constants can lie between the variables, and neighbours read them from the file too.
        let pages = self.segments.loaded.iter().flat_map(|loaded| loaded.clone().step_by(page));
        let span = self.span();
        let untouched = untouched.and_then(Untouched::look);
        let is_untouched = |start: usize| untouched.as_ref().is_some_and(|is| is(start));
        for start in pages.filter(|start| span.contains(start) && !is_untouched(*start)) {
            // SAFETY: the page is mapped. Volatile, since it is not ours to make a slice of.
            let is_zero = |word: usize| unsafe { (word as *const u64).read_volatile() } == 0;
            // Pages of zeros stay holes, so a large unused array costs nothing.
            if !(start..start + page).step_by(8).all(is_zero) {
                // SAFETY: as above.
                unsafe {
                    transfer(
                        libc::SYS_pwrite64,
                        self.file,
                        start..start + page,
                        self.offset_of(start),
                    )
                }?;
            }
        }
        let flags = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let [access, flags, file] =
            [READ_WRITE.bits(), flags, self.file.as_raw_fd()].map(libc::c_long::from);
        for segment in &self.segments.writable {
            let (start, len, offset) =
                (segment.start, segment.len(), self.offset_of(segment.start));
            // SAFETY: the file now has the same bytes.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_mmap, start, len, access, flags, file, offset)
            })?;
        }
        Ok(())
    }

    /// Maps the same pages again through libc, where MPI's caches of registered memory listen.
    pub fn tell_libc(&self) -> io::Result<()> {
        for segment in &self.segments.writable {
            // SAFETY: that part of the file is there already.
            unsafe {
                map_over(segment.start, segment.len(), self.file, self.offset_of(segment.start))
            }?;
        }
        Ok(())
    }

    /// Takes the child's copy now: once the fork has happened the parent may write again. Returns
    /// false if there is no memory for it.
    pub fn before_fork(&self) -> bool {
        let (len, flags) =
            (self.span().len(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        SNAPSHOT.set(unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE.bits(), flags, -1, 0) });
        if SNAPSHOT.get() != libc::MAP_FAILED && self.fill(SNAPSHOT.get() as usize).is_err() {
            self.after_fork_in_parent();
        }
        SNAPSHOT.get() != libc::MAP_FAILED
    }

    fn fill(&self, snapshot: usize) -> io::Result<()> {
        let (mut from, end) = (self.offset, self.offset + self.span().len());
        let seek = |from: usize, whence| {
            lseek(self.file, from as i64, whence).map_or(end, |to| end.min(to as usize))
        };
        while from < end {
            let start = seek(from, Whence::SeekData);
            from = seek(start, Whence::SeekHole);
            let memory = snapshot + (start - self.offset)..snapshot + (from - self.offset);
            // SAFETY: the snapshot is as long as the span.
            unsafe { transfer(libc::SYS_pread64, self.file, memory, start) }?;
        }
        Ok(())
    }

    pub fn after_fork_in_parent(&self) {
        // SAFETY: the snapshot is this thread's own mapping. Unmapping `MAP_FAILED` just fails.
        unsafe { libc::munmap(SNAPSHOT.replace(libc::MAP_FAILED), self.span().len()) };
    }

    /// Returns false if the child still shares its parent's variables.
    pub fn after_fork_in_child(&self) -> bool {
        let snapshot = SNAPSHOT.replace(libc::MAP_FAILED);
        let replace = |segment: &Range<usize>| {
            let copy = snapshot.wrapping_byte_add(segment.start - self.span().start);
            let (len, flags) = (segment.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
            // SAFETY: the copy has the bytes that the segment had at the fork.
            unsafe { libc::mremap(copy, len, len, flags, segment.start) != libc::MAP_FAILED }
        };
        snapshot != libc::MAP_FAILED && self.segments.writable.iter().all(replace)
    }
}
