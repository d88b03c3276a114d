//! System calls made directly, for code that must not enter libc's wrappers.
//!
//! That code runs in a signal handler, in the middle of `fork`, or while the other threads are
//! suspended. A wrapper may be a cancellation point, and sanitizers and MPI replace wrappers with
//! their own, which take locks. Nothing here allocates, locks or uses a static. A failure sets
//! `errno`.

use std::ffi::{CStr, c_int, c_long};
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicI32, AtomicU32};

use nix::errno::Errno;

/// Makes a system call in a forked child that has no static data yet. A failure returns a negative
/// number, and may leave `errno` as it is.
///
/// On aarch64 even libc's `syscall` is out of reach then, if the library is part of the executable:
/// calls go through a table for lazy binding, which is static data.
///
/// # Safety
/// As for that call.
#[inline(always)]
pub(crate) unsafe fn without_statics(number: c_long, [a, b, c, d, e]: [usize; 5]) -> c_long {
    let result;
    // SAFETY: the caller answers for the call, which changes no register but x0.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, options(nostack));
        #[cfg(target_arch = "x86_64")]
        (result = libc::syscall(number, a, b, c, d, e));
    }
    result
}

/// This process's id, `without_statics`.
pub fn process_id() -> libc::pid_t {
    // SAFETY: the call takes no argument, and changes nothing.
    unsafe { without_statics(libc::SYS_getpid, [0; 5]) as libc::pid_t }
}

/// An open descriptor. Unlike `OwnedFd`, it is closed without libc's `close`.
pub struct File(RawFd);

impl File {
    /// Opens a file or a folder for reading.
    pub fn open(path: &CStr) -> nix::Result<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path ends with a zero.
        let fd = unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) };
        Errno::result(fd).map(|fd| Self(fd as RawFd))
    }

    /// A new pipe's two ends, the one for reading first.
    pub fn pipe() -> nix::Result<[Self; 2]> {
        let mut ends: [RawFd; 2] = [0; 2];
        // SAFETY: the call writes two descriptors.
        let result = unsafe { libc::syscall(libc::SYS_pipe2, &raw mut ends, libc::O_CLOEXEC) };
        Errno::result(result).map(|_| ends.map(Self))
    }

    pub fn fd(&self) -> RawFd {
        self.0
    }

    pub fn read(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        fill(Input::Read, self.0, buffer, 0)
    }

    /// Reads a folder's next entries, each a `linux_dirent64`.
    pub fn read_entries(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        fill(Input::Entries, self.0, buffer, 0)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

/// The calls that take a descriptor, a buffer to fill and its length.
#[repr(i64)]
enum Input {
    Read = libc::SYS_read,
    ReadAt = libc::SYS_pread64,
    Entries = libc::SYS_getdents64,
}

fn fill(call: Input, fd: RawFd, buffer: &mut [u8], offset: usize) -> nix::Result<usize> {
    // SAFETY: each of these calls writes only within the buffer.
    let len =
        unsafe { libc::syscall(call as c_long, fd, buffer.as_mut_ptr(), buffer.len(), offset) };
    Errno::result(len).map(|len| len as usize)
}

pub(crate) fn read_at(fd: RawFd, buffer: &mut [u8], offset: usize) -> nix::Result<usize> {
    fill(Input::ReadAt, fd, buffer, offset)
}

pub fn write(fd: RawFd, bytes: &[u8]) -> nix::Result<usize> {
    let start = bytes.as_ptr() as usize;
    write_memory(fd, start..start + bytes.len(), None)
}

/// Writes the bytes at some addresses, which need not make a valid slice: other threads may own
/// them.
pub(crate) fn write_memory(
    fd: RawFd,
    memory: Range<usize>,
    offset: Option<usize>,
) -> nix::Result<usize> {
    let (call, offset) = offset.map_or((libc::SYS_write, 0), |offset| (libc::SYS_pwrite64, offset));
    // SAFETY: the kernel only reads the range, and fails if that is not mapped.
    let len = unsafe { libc::syscall(call, fd, memory.start, memory.len(), offset) };
    Errno::result(len).map(|len| len as usize)
}

/// Sleeps for a moment, between two polls of something that another thread will change.
pub fn pause() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
    // SAFETY: the call only reads the time.
    unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0usize) };
}

/// A 32-bit word on which the threads of this process can sleep.
pub struct Futex(usize);

impl From<&AtomicU32> for Futex {
    fn from(word: &AtomicU32) -> Self {
        Self(word.as_ptr() as usize)
    }
}

impl From<&AtomicI32> for Futex {
    fn from(word: &AtomicI32) -> Self {
        Self(word.as_ptr() as usize)
    }
}

impl Futex {
    /// Sleeps if the word holds `value`. It may return for no reason.
    pub fn wait(self, value: u32) {
        self.call(libc::FUTEX_WAIT, value);
    }

    /// Wakes at most that many threads.
    pub fn wake(self, threads: u32) {
        self.call(libc::FUTEX_WAKE, threads);
    }

    fn call(self, operation: c_int, value: u32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: neither operation writes memory, and there is no time limit to read.
        unsafe { libc::syscall(libc::SYS_futex, self.0, operation, value, 0usize) };
    }
}

/// The kinds of `madvise` that change none of this process's memory.
#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Hint {
    DontDump = libc::MADV_DONTDUMP,
    DontFork = libc::MADV_DONTFORK,
    DoFork = libc::MADV_DOFORK,
}

/// A failure is ignored, and leaves the pages as they were.
pub(crate) fn advise(pages: Range<usize>, hint: Hint) {
    // SAFETY: see `Hint`.
    unsafe { libc::syscall(libc::SYS_madvise, pages.start, pages.len(), hint as c_int) };
}
