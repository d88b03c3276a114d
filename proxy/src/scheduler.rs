//! What the proxy thread asks of Linux's scheduler: its core, its time slice, and CPU times.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

use crate::sync::Mutex;

fn only(core: usize) -> nix::Result<CpuSet> {
    let mut cores = CpuSet::new();
    cores.set(core).map(|()| cores)
}

pub fn bind_this_thread(core: usize) -> nix::Result<()> {
    sched_setaffinity(gettid(), &only(core)?)
}

/// Sets this thread's time slice.
///
/// From Linux 6.12, a thread with a shorter slice than the running one takes the core as it wakes.
/// Zero is the default, which threads that yield to each other need. Earlier releases ignore
/// the setting.
pub fn set_time_slice(slice: Duration) {
    // SAFETY: all zeros is a valid value, and the calls use only `size` bytes of it.
    unsafe {
        let (mut attributes, size) =
            (mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// The CPU time of all the process's threads but this one.
pub fn others_cpu_time() -> Duration {
    let [own, all] = [ClockId::CLOCK_THREAD_CPUTIME_ID, ClockId::CLOCK_PROCESS_CPUTIME_ID]
        .map(|clock| clock.now().map_or(Duration::ZERO, Duration::from));
    all.saturating_sub(own)
}

/// Keeps the proxy thread on the core where a host thread last left the library.
///
/// When every core is busy, Linux tends to wake the proxy on the core that a message came through.
/// There it holds up another PE, and contends for the engine with its own PE's thread, which goes
/// on running.
pub struct Follower {
    thread: Pid,
    /// The core that the proxy was last sent to. Relaxed: a stale value costs a call, or delays
    /// one.
    core: AtomicUsize,
    /// The affinity that the proxy started with, and the one that it has now. `None` after
    /// `release`.
    affinities: Mutex<Option<[CpuSet; 2]>>,
}

impl Follower {
    pub fn of_this_thread() -> Self {
        let thread = gettid();
        let affinities = Mutex::new(sched_getaffinity(thread).ok().map(|cores| [cores; 2]));
        Self { thread, core: AtomicUsize::new(usize::MAX), affinities }
    }

    /// Sends the proxy to the caller's core.
    #[inline]
    pub fn follow(&self) {
        if let Ok(core) = sched_getcpu()
            && self.core.load(Relaxed) != core
        {
            self.core.store(core, Relaxed);
            self.set_affinity(only(core).ok());
        }
    }

    /// Gives the proxy back its first affinity, and moves it no more.
    pub fn release(&self) {
        self.set_affinity(None);
    }

    /// Sets the affinity, or with `None` restores it. If someone else has bound the thread
    /// meanwhile, it stays as they left it.
    #[cold]
    fn set_affinity(&self, wanted: Option<CpuSet>) {
        let mut affinities = self.affinities.lock();
        let is_ours = |[_, now]: &[CpuSet; 2]| sched_getaffinity(self.thread) == Ok(*now);
        *affinities = affinities.filter(is_ours).and_then(|[first, _]| {
            sched_setaffinity(self.thread, &wanted.unwrap_or(first)).ok()?;
            Some([first, wanted?])
        });
    }
}
