//! Holds every other thread of the process still, so that memory can be replaced under them.
//!
//! Write protection would not do: a thread that blocks SIGSEGV dies of the fault, and a system call
//! fails with EFAULT. Instead each thread is sent a signal that libc lets nobody block, and sleeps in
//! the handler. A system call that it was in starts again afterwards, so a wait on a futex finds the
//! new page. A thread that blocks even that signal is *deaf*, and is held with ptrace.
//!
//! A fork's hold is *gentle*: it leaves a sleeping thread alone, so that its time limit runs on. If
//! that thread wakes, it is signalled after all, and the work is done again.
//!
//! A held thread may own any lock, `malloc`'s or a sanitizer's too. So from the first signal to the
//! release, nothing here allocates, and system calls are made without libc's wrappers.

mod restart;
mod scratch;
pub(super) mod signal;
mod tasks;
mod tracer;

use std::sync::{Mutex, PoisonError};
use std::{io, ptr};

use symheap_base::{Error, Result};

use self::scratch::Scratch;
use self::signal::{Blocked, Summons, Ticket};
use self::tasks::{Status, Task, Tasks};
use self::tracer::Tracer;

/// The pause between two passes over the threads.
const PAUSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
/// The passes for which a thread may be deaf before it is traced. libc blocks all signals briefly.
const GRACE: u32 = 200;
/// The passes for which a deaf thread that cannot be traced gets to fall asleep.
const PATIENCE: u32 = 10_000;

enum Grip {
    /// It has not been signalled. It was asleep, and had been switched out that often.
    Spared(u64),
    /// It has been signalled, and has been seen to be deaf in that many passes.
    Signal(u32),
    /// It is in the handler.
    Answered,
    Traced(#[expect(dead_code, reason = "dropping it lets the thread go")] Tracer),
    /// Nothing holds it, but it is asleep. All is well if it has still been switched out that often.
    Asleep(u64),
}

struct Thread {
    task: Task,
    summons: &'static Summons,
    grip: Grip,
}

enum Failure {
    /// More threads have started than there is room for.
    Crowded,
    Deaf(Task),
    System(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

/// One attempt to hold them all. Dropping it lets them go.
struct Hold {
    tasks: Tasks,
    threads: Scratch<Thread>,
    /// One for each of `threads`.
    summonses: &'static [Summons],
    ticket: Ticket,
    can_signal: bool,
    is_gentle: bool,
}

/// At least that many. They are never freed, since a deaf thread may answer at any time.
fn summonses(count: usize) -> io::Result<&'static [Summons]> {
    static KEPT: Mutex<&[Summons]> = Mutex::new(&[]);
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if kept.len() < count {
        let mut more = Scratch::new(2 * count)?;
        (0..2 * count).for_each(|_| more.push(Summons::default()));
        *kept = more.leak();
    }
    Ok(*kept)
}

pub(super) fn pause() {
    // SAFETY: the call only reads the time.
    unsafe { libc::syscall(libc::SYS_nanosleep, &PAUSE, ptr::null::<u8>()) };
}

impl Thread {
    /// Whether it can no longer run. Tightens the grip if that is due.
    fn is_still(&mut self, ticket: Ticket, status: &Status) -> Result<bool, Failure> {
        let passes = match &mut self.grip {
            Grip::Signal(passes) => passes,
            // Its stack may be static data too, and it writes there until it sleeps.
            Grip::Answered => return Ok(status.is_asleep()),
            Grip::Spared(_) | Grip::Traced(_) | Grip::Asleep(_) => return Ok(true),
        };
        if self.summons.is_answered(ticket) {
            self.grip = Grip::Answered;
            return Ok(false);
        }
        if !status.is_deaf_to(signal::NUMBER) {
            return Ok(false);
        }
        *passes += 1;
        if let Some(tracer) = (*passes == GRACE).then(|| Tracer::stop(status.id)).flatten() {
            self.grip = Grip::Traced(tracer);
        } else if *passes > GRACE && status.is_asleep() {
            self.grip = Grip::Asleep(status.switches);
        } else if *passes > PATIENCE {
            return Err(Failure::Deaf(self.task));
        }
        Ok(false)
    }
}

impl Hold {
    fn new(tasks: Tasks, room: usize, is_gentle: bool) -> io::Result<Self> {
        let (threads, summonses) = (Scratch::new(room)?, summonses(room)?);
        let (ticket, can_signal) = (Ticket::new(), signal::install_handler());
        Ok(Self { tasks, threads, summonses, ticket, can_signal, is_gentle })
    }

    /// Whether a thread other than the caller can no longer run. Signals it if that is due.
    fn is_still(&mut self, task: Task, status: &Status) -> Result<bool, Failure> {
        let known = self.threads.iter().position(|thread| thread.task == task);
        let index = known.unwrap_or(self.threads.len());
        if known.is_none() {
            if self.threads.is_full() {
                return Err(Failure::Crowded);
            }
            let (summons, grip) = (&self.summonses[index], Grip::Spared(status.switches));
            self.threads.push(Thread { task, summons, grip });
        }
        let thread = &mut self.threads[index];
        let Grip::Spared(switches) = thread.grip else {
            return thread.is_still(self.ticket, status);
        };
        if self.is_gentle && status.has_slept_since(switches) {
            return Ok(true);
        }
        thread.grip = Grip::Signal(0);
        if self.can_signal {
            thread.summons.send(self.ticket, status.id, self.tasks.system_call(task))?;
        }
        Ok(false)
    }

    /// Looks at every thread once, and returns whether all are still.
    fn pass(&mut self) -> Result<bool, Failure> {
        let (me, mut still) = (nix::unistd::gettid().as_raw(), 0);
        let mut all_still = true;
        for task in tasks::list()? {
            let is_still = match self.tasks.status(task)? {
                None => false,
                Some(status) if status.id == me || status.runs_no_code => true,
                Some(status) => !status.is_exiting && self.is_still(task, &status)?,
            };
            still += usize::from(is_still);
            all_still &= is_still;
        }
        // A listing can miss a thread that starts as another ends.
        Ok(all_still && self.tasks.count()? == still)
    }

    /// Whether a spared thread has run since the last pass.
    fn has_one_woken(&mut self) -> Result<bool, Failure> {
        let mut has_woken = false;
        for Thread { task, grip, .. } in self.threads.iter_mut() {
            let (Grip::Asleep(switches) | Grip::Spared(switches)) = *grip else { continue };
            match self.tasks.status(*task)? {
                Some(status) if status.has_slept_since(switches) => continue,
                _ if matches!(grip, Grip::Asleep(_)) => return Err(Failure::Deaf(*task)),
                Some(status) if !status.runs_no_code => {}
                // It has ended, and counts just this once.
                _ => *grip = Grip::Signal(0),
            }
            has_woken = true;
        }
        Ok(has_woken)
    }

    fn run<T>(mut self, mut work: impl FnMut() -> T) -> Result<T, Failure> {
        loop {
            while !self.pass()? {
                pause();
            }
            let result = work();
            if !self.has_one_woken()? {
                return Ok(result);
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        while let Some(thread) = self.threads.pop() {
            thread.summons.release(self.ticket);
        }
    }
}

fn attempt<T>(is_gentle: bool, mut work: impl FnMut() -> T) -> Result<T, Failure> {
    // Without /proc: this call changes nothing, and succeeds only in a process of one thread.
    let alone = || nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD).is_ok();
    let mut tasks = Tasks::new()?;
    match tasks.count().or_else(|error| if alone() { Ok(1) } else { Err(error) })? {
        1 => Ok(work()),
        count => Hold::new(tasks, 2 * count + 16, is_gentle)?.run(work),
    }
}

/// Runs `work` until it has had a turn in which no other thread ran. `None` if they cannot be held.
/// Neither this nor `work` may allocate or take a lock, and the caller has its signals `Blocked`.
pub fn with_others_still<T>(_: &Blocked, mut work: impl FnMut() -> T) -> Option<T> {
    loop {
        match attempt(true, &mut work) {
            Err(Failure::Crowded) => pause(),
            outcome => return outcome.ok(),
        }
    }
}

/// Runs `work` while no other thread and no signal handler can, again until it returns something.
/// It must not allocate or take a lock.
pub fn with_others_held<T>(mut work: impl FnMut() -> Option<T>) -> Result<T> {
    let failed = Error::system("hold the program's threads through /proc");
    let _blocked = Blocked::new();
    loop {
        match attempt(false, &mut work) {
            Ok(Some(result)) => return Ok(result),
            Ok(None) | Err(Failure::Crowded) => pause(),
            Err(Failure::System(error)) => return Err(failed(error)),
            Err(Failure::Deaf(Task(thread))) => {
                return Err(Error::Launch(format!(
                    "cannot hold thread {thread} while static data moves to shared memory: it blocks \
                     signal {}, which libc reserves, and ptrace is refused; start that thread after \
                     init, or have it block signals with pthread_sigmask",
                    signal::NUMBER
                )));
            }
        }
    }
}
