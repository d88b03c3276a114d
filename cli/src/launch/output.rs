//! Forwarding the PEs' output, on one thread for oshrun's stdout and one for its stderr, or on a
//! single thread if both are the same file.
//!
//! A slow reader blocks that thread, and through the pipes the PEs, but never the supervisor.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::Pid;

use super::lines::Merger;
use super::poll::readable;

/// How long PE 0's unfinished line waits before it may be shown as a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
const READ_SIZE: usize = 1 << 16;
/// How much is read from a source after the job's end. A pipe holds no more, so the rest would come
/// from a process that a PE left behind.
const LAST_BYTES: usize = 1 << 20;

/// A channel for a PE's output: our end, which never blocks, and the PE's.
pub fn pipe() -> io::Result<(File, OwnedFd)> {
    let (ours, theirs) = io::pipe()?;
    fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((OwnedFd::from(ours).into(), theirs.into()))
}

/// As [`pipe`], but a terminal if our stdout is one, so that C's stdio flushes each line.
pub fn stdout_channel() -> io::Result<(File, OwnedFd)> {
    // A large job can use up the pseudo-terminals, and its remaining PEs then get pipes.
    if io::stdout().is_terminal() { terminal().or_else(|_| pipe()) } else { pipe() }
}

fn terminal() -> io::Result<(File, OwnedFd)> {
    let ours =
        posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    grantpt(&ours)?;
    unlockpt(&ours)?;
    let theirs =
        File::options().write(true).custom_flags(libc::O_NOCTTY).open(ptsname_r(&ours)?)?;
    let mut settings = tcgetattr(&theirs)?;
    cfmakeraw(&mut settings);
    tcsetattr(&theirs, SetArg::TCSANOW, &settings)?;
    Ok((OwnedFd::from(ours).into(), theirs.into()))
}

/// One stream of one PE.
pub struct Source {
    pub channel: File,
    /// What starts each of its lines on oshrun's stream.
    pub tag: String,
    /// A file that gets its bytes unchanged.
    pub file: Option<File>,
    /// Whether it goes to oshrun's stream at all.
    pub is_shown: bool,
}

pub struct Output {
    /// oshrun's own messages, which are one more stream into stderr.
    notes: File,
    /// Closed to tell the threads that the job has ended.
    running: Option<PipeWriter>,
    /// Reads end-of-file once every thread has finished.
    done: PipeReader,
    threads: Vec<JoinHandle<bool>>,
    /// Set when a destination fails, before its thread closes the PEs' pipes.
    broken: Arc<OnceLock<()>>,
}

impl Output {
    /// Starts to forward each PE's stdout and stderr. `pe0` is the process that may prompt.
    pub fn start(stdout: Vec<Source>, mut stderr: Vec<Source>, pe0: Pid) -> io::Result<Self> {
        let (notes_source, notes) = pipe()?;
        fcntl(&notes, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        stderr.push(Source {
            channel: notes_source,
            tag: String::new(),
            file: None,
            is_shown: true,
        });
        let (ended, running) = io::pipe()?;
        let (done, working) = io::pipe()?;
        let mut output = Self {
            notes: notes.into(),
            running: Some(running),
            done,
            threads: Vec::new(),
            broken: Arc::default(),
        };

        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let err = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        // Two threads that wrote to one file would cut into each other's lines.
        let routes = if identity(&out)? == identity(&err)? {
            let prompting = vec![0, stdout.len()];
            vec![("stdout", out, stdout.into_iter().chain(stderr).collect(), prompting)]
        } else {
            vec![("stdout", out, stdout, vec![0]), ("stderr", err, stderr, vec![0])]
        };
        for (name, sink, sources, prompting) in routes {
            let mut forwarder = Forwarder {
                to_terminal: sink.is_terminal(),
                merger: Merger::new(
                    Blocking(sink),
                    sources.iter().map(|source: &Source| source.tag.clone()).collect(),
                ),
                sources: sources.into_iter().map(Some).collect(),
                buffer: vec![0; READ_SIZE],
                prompting,
                pe0,
            };
            let (ended, working) = (ended.try_clone()?, working.try_clone()?);
            let broken = Arc::clone(&output.broken);
            output.threads.push(std::thread::Builder::new().name(name.into()).spawn(
                move || {
                    let _working = working;
                    // When this fails the sources close, and a PE that writes again gets SIGPIPE.
                    match forwarder.run(&ended).inspect_err(|_| *broken.get_or_init(|| ())) {
                        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                            note(io::stderr(), &format!("cannot write the job's {name}: {error}"));
                            false
                        }
                        _ => true,
                    }
                },
            )?);
        }
        Ok(output)
    }

    /// Prints a message of oshrun's own, between the PEs' lines and without blocking.
    pub fn note(&self, message: &str) {
        note(&self.notes, message);
    }

    /// Whether a destination has failed, so that PEs get SIGPIPE.
    pub fn is_broken(&self) -> bool {
        self.broken.get().is_some()
    }

    /// Tells the threads to deliver what is left. Returns a descriptor that is readable once they
    /// have.
    pub fn drain(&mut self) -> BorrowedFd<'_> {
        self.running = None;
        self.done.as_fd()
    }

    /// After draining, whether no output was lost to an error.
    pub fn succeeded(self) -> bool {
        self.threads.into_iter().all(|thread| thread.join().unwrap_or(false))
    }
}

fn note(mut to: impl Write, message: &str) {
    // There is nowhere left to report a failure of stderr.
    let _ = to.write_all(format!("symheap: oshrun: {message}\n").as_bytes());
}

/// One thread's work: it copies whole lines from its sources to one destination.
struct Forwarder {
    /// `None` once a source has ended.
    sources: Vec<Option<Source>>,
    merger: Merger<Blocking>,
    buffer: Vec<u8>,
    to_terminal: bool,
    /// The indices of PE 0's sources, whose unfinished line may be a prompt.
    prompting: Vec<usize>,
    pe0: Pid,
}

impl Forwarder {
    fn run(&mut self, ended: &PipeReader) -> io::Result<()> {
        let count = self.sources.len();
        let mut prompt_due = None;
        loop {
            let sources = self.sources.iter().map(|source| Some(source.as_ref()?.channel.as_fd()));
            let ready = readable(sources.chain([Some(ended.as_fd())]), prompt_due)?;
            if ready.contains(&count) {
                return (0..count).try_for_each(|index| self.finish(index));
            }
            for index in ready {
                self.forward(index)?;
            }
            prompt_due = self.show_prompt(prompt_due)?;
        }
    }

    /// Reads once from a source, and returns the number of bytes that it had.
    fn forward(&mut self, index: usize) -> io::Result<usize> {
        let Some(source) = &mut self.sources[index] else { return Ok(0) };
        match source.channel.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                let bytes = &self.buffer[..count];
                source.file.as_mut().map(|file| file.write_all(bytes)).transpose()?;
                source.is_shown.then(|| self.merger.push(index, bytes)).transpose()?;
                return Ok(count);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A pseudo-terminal reports its end with EIO, where a pipe returns 0.
            Ok(0) | Err(_) => {
                self.sources[index] = None;
                self.merger.release(index)?;
            }
        }
        Ok(0)
    }

    /// Delivers what a source holds now. It does not wait for end-of-file, because a process that a
    /// PE left behind may keep the source open.
    fn finish(&mut self, index: usize) -> io::Result<()> {
        let mut total = 0;
        while total < LAST_BYTES
            && let count @ 1.. = self.forward(index)?
        {
            total += count;
        }
        self.merger.release(index)
    }

    /// Shows PE 0's unfinished line once it is `due`, if it seems to be a prompt. Returns when to
    /// check again.
    fn show_prompt(&mut self, due: Option<Instant>) -> io::Result<Option<Instant>> {
        if !self.prompting.iter().any(|&index| self.merger.holds(index)) {
            return Ok(None);
        }
        let now = Instant::now();
        match due {
            Some(due) if now < due => Ok(Some(due)),
            // In a file or pipe, an unfinished line is more often the edge of a stdio buffer.
            Some(_) if self.to_terminal || is_reading_stdin(self.pe0) => {
                self.prompting.iter().try_for_each(|&index| self.merger.release(index))?;
                Ok(None)
            }
            _ => Ok(Some(now + PROMPT_DELAY)),
        }
    }
}

fn is_reading_stdin(process: Pid) -> bool {
    let call = std::fs::read_to_string(format!("/proc/{process}/syscall"));
    call.is_ok_and(|call| call.starts_with(&format!("{} 0x0 ", libc::SYS_read)))
}

/// A destination whose writes block even if another process has made it non-blocking.
struct Blocking(File);

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    poll(
                        &mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    )?;
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
