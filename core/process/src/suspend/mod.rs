//! Suspends every other thread of the process, so that static data can be moved or copied.
//!
//! Write protection would not do: a thread that blocks SIGSEGV dies of the fault, and a system call
//! fails with EFAULT. Instead each thread is sent a `signal` that libc lets nobody block, and
//! sleeps in the handler. A system call that it was in starts again afterwards (`restart`), so a
//! wait on a futex finds the new page. A thread that blocks even that signal is stopped by a
//! `tracer`. `tasks` reads from /proc which threads there are, and what each is doing.
//!
//! For a fork, a sleeping thread is left alone, so that its time limit runs on. If that thread
//! wakes, it is signalled after all, and the work is done again.
//!
//! A suspended thread may own any lock, `malloc`'s or a sanitizer's too. So from the first signal
//! until the threads resume, nothing here allocates, and system calls are made without libc's
//! wrappers.

mod restart;
pub(super) mod signal;
mod tasks;
mod tracer;

use std::io;
use std::sync::{Mutex, PoisonError};

use symheap_base::{Error, Result};
use symheap_memory::Scratch;
use symheap_memory::syscall::pause;

use self::signal::{Blocked, Generation, Request};
use self::tasks::{Status, Task, Tasks};
use self::tracer::Tracer;

/// The passes for which a thread may block the signal before it is traced. libc itself blocks all
/// signals for short moments.
const PASSES_BEFORE_TRACING: u32 = 200;
/// The passes for which a thread that can be neither signalled nor traced gets to fall asleep.
const PASSES_BEFORE_FAILING: u32 = 10_000;

/// How far the suspension of one thread has got.
enum Stage {
    /// It has not been signalled. It had this `Status::activity` when it was first seen.
    Unsignalled(u64),
    /// It has been signalled, and was found blocking the signal in this many passes.
    Signalled(u32),
    InHandler,
    Traced(#[expect(dead_code, reason = "dropping it lets the thread go")] Tracer),
    /// Nothing can stop it, but it is asleep. All is well while its activity stays the same.
    Asleep(u64),
}

struct Thread {
    task: Task,
    request: &'static Request,
    stage: Stage,
}

enum Failure {
    /// More threads have started than there is room for, so another attempt is needed.
    TooManyThreads,
    /// The thread blocks the signal, cannot be traced, and does not stay asleep.
    Unstoppable(Task),
    System(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

/// One attempt to suspend all the other threads. Dropping it resumes them.
struct Suspension {
    tasks: Tasks,
    /// The threads that have been seen, and then empty slots.
    threads: Scratch<Option<Thread>>,
    /// One for each slot of `threads`.
    requests: &'static [Request],
    generation: Generation,
    can_signal: bool,
    skips_sleepers: bool,
}

/// At least `count` requests. They are never freed, since a thread that blocks the signal may still
/// take it at any later time.
fn requests(count: usize) -> io::Result<&'static [Request]> {
    static KEPT: Mutex<&[Request]> = Mutex::new(&[]);
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if kept.len() < count {
        *kept = Scratch::of_defaults(2 * count)?.leak();
    }
    Ok(*kept)
}

impl Thread {
    /// Whether a signalled thread can no longer run. Moves it to its next stage if that is due.
    fn is_stopped(&mut self, generation: Generation, status: &Status) -> Result<bool, Failure> {
        let passes = match &mut self.stage {
            Stage::Signalled(passes) => passes,
            // Its stack may be static data too, and it writes there until it sleeps.
            Stage::InHandler => return Ok(status.is_asleep()),
            Stage::Unsignalled(_) | Stage::Traced(_) | Stage::Asleep(_) => return Ok(true),
        };
        if self.request.is_answered(generation) {
            self.stage = Stage::InHandler;
            return Ok(false);
        }
        if !status.will_not_handle(signal::NUMBER) {
            return Ok(false);
        }
        *passes += 1;
        let is_due = *passes == PASSES_BEFORE_TRACING;
        if let Some(tracer) = is_due.then(|| Tracer::stop(status.id)).flatten() {
            self.stage = Stage::Traced(tracer);
        } else if *passes > PASSES_BEFORE_TRACING && status.is_asleep() {
            self.stage = Stage::Asleep(status.activity);
        } else if *passes > PASSES_BEFORE_FAILING {
            return Err(Failure::Unstoppable(self.task));
        }
        Ok(false)
    }
}

impl Suspension {
    fn new(tasks: Tasks, room: usize, skips_sleepers: bool) -> io::Result<Self> {
        let (threads, requests) = (Scratch::of_defaults(room)?, requests(room)?);
        let (generation, can_signal) = (Generation::new(), signal::install_handler());
        Ok(Self { tasks, threads, requests, generation, can_signal, skips_sleepers })
    }

    /// Whether a thread other than the caller can no longer run. Signals it if that is due.
    fn is_stopped(&mut self, task: Task, status: &Status) -> Result<bool, Failure> {
        let mut slots = self.threads.as_mut_slice().iter_mut().zip(self.requests);
        let (slot, request) = slots
            .find(|(slot, _)| slot.as_ref().is_none_or(|thread| thread.task == task))
            .ok_or(Failure::TooManyThreads)?;
        let thread = slot.get_or_insert(Thread {
            task,
            request,
            stage: Stage::Unsignalled(status.activity),
        });
        let Stage::Unsignalled(activity) = thread.stage else {
            return thread.is_stopped(self.generation, status);
        };
        if self.skips_sleepers && status.has_slept_since(activity) {
            return Ok(true);
        }
        thread.stage = Stage::Signalled(0);
        if self.can_signal {
            thread.request.send(self.generation, status.id, self.tasks.system_call(task))?;
        }
        Ok(false)
    }

    /// Visits every thread once, and returns whether none but the caller can run.
    fn pass(&mut self) -> Result<bool, Failure> {
        let (me, mut stopped) = (nix::unistd::gettid().as_raw(), 0);
        let mut all_stopped = true;
        for task in tasks::list()? {
            let is_stopped = match self.tasks.status(task)? {
                None => false,
                Some(status) if status.id == me || status.runs_no_code => true,
                Some(status) => !status.is_exiting && self.is_stopped(task, &status)?,
            };
            stopped += usize::from(is_stopped);
            all_stopped &= is_stopped;
        }
        // A listing can miss a thread that starts as another ends.
        Ok(all_stopped && self.tasks.count()? == stopped)
    }

    /// Whether a thread that was left asleep has run since the last pass.
    fn has_sleeper_run(&mut self) -> Result<bool, Failure> {
        let mut has_run = false;
        for Thread { task, stage, .. } in self.threads.as_mut_slice().iter_mut().flatten() {
            let (Stage::Asleep(activity) | Stage::Unsignalled(activity)) = *stage else { continue };
            match self.tasks.status(*task)? {
                Some(status) if status.has_slept_since(activity) => continue,
                _ if matches!(stage, Stage::Asleep(_)) => return Err(Failure::Unstoppable(*task)),
                Some(status) if !status.runs_no_code => {}
                // The thread has ended. The new stage keeps it from counting again.
                _ => *stage = Stage::Signalled(0),
            }
            has_run = true;
        }
        Ok(has_run)
    }

    fn run<T>(mut self, mut work: impl FnMut() -> T) -> Result<T, Failure> {
        loop {
            while !self.pass()? {
                pause();
            }
            let result = work();
            if !self.has_sleeper_run()? {
                return Ok(result);
            }
        }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        for thread in self.threads.as_mut_slice().iter_mut().rev().filter_map(Option::take) {
            thread.request.resume(self.generation);
        }
    }
}

fn attempt<T>(skips_sleepers: bool, mut work: impl FnMut() -> T) -> Result<T, Failure> {
    // This serves without /proc: the call changes nothing, and succeeds only if there is one
    // thread.
    let alone = || nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD).is_ok();
    let mut tasks = Tasks::new()?;
    match tasks.count().or_else(|error| if alone() { Ok(1) } else { Err(error) })? {
        1 => Ok(work()),
        count => Suspension::new(tasks, 2 * count + 16, skips_sleepers)?.run(work),
    }
}

/// Repeats `work` until no other thread has run during it. Sleeping threads are left alone. Returns
/// `None` if the others cannot be suspended. `work` must not allocate or take a lock.
pub fn with_running_threads_suspended<T>(_: &Blocked, mut work: impl FnMut() -> T) -> Option<T> {
    loop {
        match attempt(true, &mut work) {
            Err(Failure::TooManyThreads) => pause(),
            outcome => return outcome.ok(),
        }
    }
}

/// Runs `work` while no other thread and no signal handler can run. If it returns `None`, the
/// threads resume for a moment and it is tried again. It must not allocate or take a lock.
pub fn with_all_threads_suspended<T>(mut work: impl FnMut() -> Option<T>) -> Result<T> {
    let failed = Error::system("hold the program's threads through /proc");
    let _blocked = Blocked::new();
    loop {
        match attempt(false, &mut work) {
            Ok(Some(result)) => return Ok(result),
            Ok(None) | Err(Failure::TooManyThreads) => pause(),
            Err(Failure::System(error)) => return Err(failed(error)),
            Err(Failure::Unstoppable(Task(thread))) => {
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
