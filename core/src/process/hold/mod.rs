//! Holds every other thread of the process still, so that memory can be replaced under them.
//!
//! Write protection would not do: a thread that blocks SIGSEGV dies of the fault, and a system call
//! fails with EFAULT. Instead each thread is sent a signal that libc lets nobody block, and sleeps in
//! the handler. A system call that it was in starts again afterwards, so a wait on a futex finds the
//! new page. A thread that blocks even that signal is *deaf*, and is held with ptrace.
//!
//! A held thread may own any lock, `malloc`'s or a sanitizer's too. So from the first signal to the
//! release, nothing here allocates, and system calls are made without libc's wrappers.

mod restart;
mod signal;
mod tasks;
mod tracer;

use std::{fs, io, ptr};

use self::signal::{Blocked, Summons};
use self::tasks::{Status, Task, Tasks};
use self::tracer::Tracer;
use crate::error::{Error, Result};

/// The pause between two passes over the threads.
const PAUSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
/// The passes for which a thread may be deaf before it is traced. libc blocks all signals briefly.
const GRACE: u32 = 200;
/// The passes for which a deaf thread that cannot be traced gets to fall asleep.
const PATIENCE: u32 = 10_000;

enum Grip {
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
    threads: Vec<Thread>,
    /// One for each of `threads`. They are never freed, since a deaf thread may answer at any time.
    summonses: &'static [Summons],
    can_signal: bool,
}

fn pause() {
    // SAFETY: the call only reads the time.
    unsafe { libc::syscall(libc::SYS_nanosleep, &PAUSE, ptr::null::<u8>()) };
}

impl Thread {
    /// Whether it can no longer run. Tightens the grip if that is due.
    fn is_still(&mut self, status: &Status) -> Result<bool, Failure> {
        let passes = match &mut self.grip {
            Grip::Signal(passes) => passes,
            // Its stack may be static data too, and it writes there until it sleeps.
            Grip::Answered => return Ok(status.is_asleep()),
            Grip::Traced(_) | Grip::Asleep(_) => return Ok(true),
        };
        if self.summons.is_answered() {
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
    fn new(room: usize) -> Self {
        let summonses = Vec::from_iter((0..room).map(|_| Summons::default())).leak();
        let can_signal = signal::install_handler();
        Self { tasks: Tasks::new(), threads: Vec::with_capacity(room), summonses, can_signal }
    }

    /// Whether a thread other than the caller can no longer run. Signals it if it is new.
    fn is_still(&mut self, task: Task, status: &Status) -> Result<bool, Failure> {
        if let Some(thread) = self.threads.iter_mut().find(|thread| thread.task == task) {
            return thread.is_still(status);
        }
        let summons = self.summonses.get(self.threads.len()).ok_or(Failure::Crowded)?;
        self.threads.push(Thread { task, summons, grip: Grip::Signal(0) });
        if self.can_signal {
            summons.send(status.id, self.tasks.system_call(task))?;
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

    fn run<T>(mut self, work: impl FnOnce() -> T) -> Result<T, Failure> {
        while !self.pass()? {
            pause();
        }
        let result = work();
        for Thread { task, grip, .. } in &self.threads {
            let Grip::Asleep(switches) = *grip else { continue };
            let status = self.tasks.status(*task)?;
            if !status.is_some_and(|status| status.is_asleep() && status.switches == switches) {
                return Err(Failure::Deaf(*task));
            }
        }
        Ok(result)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.threads.drain(..).for_each(|thread| thread.summons.release());
    }
}

fn count_threads() -> io::Result<usize> {
    // Without /proc: this call changes nothing, and succeeds only in a process of one thread.
    let alone = || nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD).is_ok();
    let count = fs::read_dir("/proc/self/task").map(Iterator::count);
    count.or_else(|error| if alone() { Ok(1) } else { Err(error) })
}

/// Runs `work` while no other thread and no signal handler can, again until it returns something.
/// It must not allocate or take a lock.
pub fn with_others_held<T>(mut work: impl FnMut() -> Option<T>) -> Result<T> {
    let failed = Error::system("hold the program's threads through /proc");
    let _blocked = Blocked::new();
    loop {
        let outcome = match count_threads() {
            Ok(1) => Ok(work()),
            Ok(count) => Hold::new(2 * count + 16).run(&mut work),
            Err(error) => Err(error.into()),
        };
        match outcome {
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
