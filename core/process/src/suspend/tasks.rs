//! What /proc says of this process's threads, read without allocating.

use std::ffi::{CStr, c_int};
use std::io::{self, Write};

use nix::errno::Errno;
use symheap_memory::Scratch;
use symheap_memory::syscall::File;

use super::restart::SystemCall;
use super::signal::bit;

/// Enough for a status that lists the most groups that a user can be in.
const TEXT_BYTES: usize = 1 << 20;

/// `PF_EXITING`, among a task's flags.
const EXITING: u64 = 0x4;
/// `PF_IO_WORKER` and `PF_USER_WORKER`, which mark the threads that the kernel runs for the
/// process.
const WORKER: u64 = 0x10 | 0x4000;

/// A thread's number in /proc, which may belong to an outer namespace.
#[derive(Clone, Copy, PartialEq)]
pub struct Task(pub u64);

pub struct Status {
    /// The thread id that system calls take.
    pub id: i32,
    state: u8,
    pub is_exiting: bool,
    /// Whether it is one of the kernel's workers, or the main thread after its `pthread_exit`.
    pub runs_no_code: bool,
    pending: u64,
    blocked: u64,
    /// It grows whenever the thread runs. Context switches alone would not do: a thread counts as
    /// asleep before it has left its core, and can wake again without ever leaving.
    pub activity: u64,
}

impl Status {
    pub fn is_asleep(&self) -> bool {
        self.state == b'S'
    }

    /// Whether the thread is asleep, and has not run since it had that `activity`.
    pub fn has_slept_since(&self, activity: u64) -> bool {
        self.is_asleep() && self.activity == activity
    }

    /// Whether a signal that the thread was sent is blocked, or has been taken by a `sigwait`. For
    /// a thread that is stopped or in an uninterruptible sleep, that cannot be told, and the answer
    /// is no.
    pub fn will_not_handle(&self, signal: c_int) -> bool {
        matches!(self.state, b'R' | b'S') && (self.blocked | !self.pending) & bit(signal) != 0
    }
}

/// Opens a file under /proc/self.
fn open(path: std::fmt::Arguments) -> nix::Result<File> {
    let mut name = [0; 64];
    write!(&mut name[..63], "/proc/self/{path}").map_err(|_| Errno::ENAMETOOLONG)?;
    File::open(CStr::from_bytes_until_nul(&name).map_err(|_| Errno::ENAMETOOLONG)?)
}

fn number(word: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), radix).ok()
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The last number on the line that starts with `name`.
fn field(status: &[u8], name: &str, radix: u32) -> Option<u64> {
    let line =
        status.split(|byte| *byte == b'\n').find(|line| line.starts_with(name.as_bytes()))?;
    number(words(line).next_back()?, radix)
}

/// The nanoseconds for which one of this process's threads has run, or 0 if it has ended.
fn cpu_time(thread: i32) -> u64 {
    // This is how `pthread_getcpuclockid` names a thread's clock.
    let (clock, mut time) = (!thread << 3 | 6, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the call only fills in the time.
    unsafe { libc::syscall(libc::SYS_clock_gettime, clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Lists this process's threads. An error in reading only cuts the list short.
pub fn list() -> io::Result<impl Iterator<Item = Task>> {
    /// Where a `linux_dirent64` has its length and its name.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let folder = open(format_args!("task"))?;
    let (mut entries, mut unread) = ([0; 1024], 0..0);
    let next = move || {
        if unread.is_empty() {
            unread = 0..folder.read_entries(&mut entries).ok().filter(|n| *n > 0)?;
        }
        let entry = &entries[unread.start..unread.end];
        unread.start += usize::from(u16::from_ne_bytes([entry[LENGTH], entry[LENGTH + 1]]));
        Some(number(entry[NAME..].split(|byte| *byte == 0).next()?, 10).map(Task))
    };
    Ok(std::iter::from_fn(next).flatten())
}

/// Reads the threads' files in /proc, into one buffer.
pub struct Tasks {
    text: Scratch<u8>,
}

impl Tasks {
    pub fn new() -> io::Result<Self> {
        Ok(Self { text: Scratch::zeroed(TEXT_BYTES)? })
    }

    fn read(&mut self, path: std::fmt::Arguments) -> nix::Result<&[u8]> {
        let text = self.text.as_mut_slice();
        let len = open(path)?.read(text)?;
        Ok(&text[..len])
    }

    /// How many threads the process has.
    pub fn count(&mut self) -> io::Result<usize> {
        let count = field(self.read(format_args!("status"))?, "Threads:", 10);
        Ok(count.ok_or(io::ErrorKind::InvalidData)? as usize)
    }

    /// A thread's status, or `None` if it has ended.
    pub fn status(&mut self, task: Task) -> io::Result<Option<Status>> {
        match self.read_status(task) {
            Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    fn read_status(&mut self, Task(task): Task) -> nix::Result<Status> {
        let stat = self.read(format_args!("task/{task}/stat"))?;
        // The thread's name comes before these fields, in parentheses, and may hold any character.
        let fields = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let state = words(fields).next().ok_or(Errno::ESRCH)?[0];
        let flags = words(fields).nth(6).and_then(|flags| number(flags, 10)).unwrap_or(0);
        let status = self.read(format_args!("task/{task}/status"))?;
        let get = |name, radix| field(status, name, radix).unwrap_or(0);
        let id = field(status, "NSpid:", 10).unwrap_or(task) as i32;
        Ok(Status {
            id,
            state,
            is_exiting: flags & EXITING != 0,
            runs_no_code: flags & WORKER != 0 || state == b'Z',
            pending: get("SigPnd:", 16),
            blocked: get("SigBlk:", 16),
            activity: get("voluntary_ctxt", 10) + get("nonvoluntary_ctxt", 10) + cpu_time(id),
        })
    }

    /// The system call in which a thread sleeps, if any.
    pub fn system_call(&mut self, Task(task): Task) -> Option<SystemCall> {
        let mut words = words(self.read(format_args!("task/{task}/syscall")).ok()?);
        let mut call = SystemCall { number: number(words.next()?, 10)?, registers: [0; 8] };
        for register in &mut call.registers {
            *register = number(words.next()?, 16)?;
        }
        Some(call)
    }
}
