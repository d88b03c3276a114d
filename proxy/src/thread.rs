//! The proxy thread: drives the engine whenever no host thread does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, panic, process};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::bell::LONGEST_NAP;
use crate::engine::Engine;

/// A yield is slower than a ring's round trip. So while yields come back this soon, and show that
/// nobody else wants the core, the proxy polls for a while between them.
const EMPTY_YIELD: Duration = Duration::from_micros(2);
const BETWEEN_YIELDS: Duration = Duration::from_micros(5);
/// How long the proxy keeps polling after the last thing moved.
const HOT: Duration = Duration::from_micros(300);
/// After that it sleeps for this share of its idle time, within these bounds. The upper one is
/// the most that a cold ring waits, and sets what an idle job costs.
const IDLE_SHARE: u32 = 8;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);
/// While a host thread drives, the proxy naps: for this long, and then twice as long each time.
const FIRST_NAP: Duration = Duration::from_micros(100);
const SLACK_NAP: Duration = Duration::from_micros(800);
/// A host thread counts as driving if its effort grows this often, and as busy if this often.
const DRIVING_PERIOD: Duration = Duration::from_micros(6);
const BUSY_PERIOD: Duration = Duration::from_nanos(1500);

/// Starts a library thread. Signals stay with the user's threads, and a panic ends the process,
/// because a job that has lost one of these threads would hang.
pub fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let previous = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_or_else(|_| process::abort());
    });
    previous.thread_set_mask()?;
    spawned
}

/// The running thread. Dropping it stops the thread and waits for it.
pub struct Proxy {
    engine: Arc<Engine>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn start(engine: Arc<Engine>) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let thread = spawn_without_signals("symheap-proxy", {
            let (engine, stop) = (engine.clone(), stop.clone());
            move || run(&engine, &stop)
        })?;
        Ok(Self { engine, stop, thread: Some(thread) })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Relaxed: the bell's system calls order this before the proxy's next look.
        self.stop.store(true, Relaxed);
        self.engine.bell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(engine: &Engine, stop: &AtomicBool) {
    let mut last_moved = Instant::now() - HOT;
    let mut host = HostWatch { since: Instant::now(), effort: 0, nap: FIRST_NAP };
    let mut has_own_core = false;
    while !stop.load(Relaxed) {
        let now = Instant::now();
        if let Some(nap) = host.nap(engine, now) {
            engine.bell.nap(nap);
        } else if engine.serve() || has_own_core && now - last_moved < HOT && poll(engine, now) {
            last_moved = now;
        } else if now - last_moved < HOT {
            let before = Instant::now();
            thread::yield_now();
            has_own_core = before.elapsed() < EMPTY_YIELD;
        } else {
            engine.bell.set_armed(true);
            if let Some(sleep) = engine.prepare_to_sleep() {
                let timer = ((now - last_moved) / IDLE_SHARE).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
                engine.bell.sleep(sleep.fd, sleep.must_poll.then_some(timer));
            }
            engine.bell.set_armed(false);
        }
    }
}

/// Makes passes until something moves, for a few microseconds from `start`.
fn poll(engine: &Engine, start: Instant) -> bool {
    std::iter::repeat_with(|| engine.serve())
        .find(|moved| *moved || start.elapsed() > BETWEEN_YIELDS)
        .is_some_and(|moved| moved)
}

/// Measures how busily host threads drive the engine.
struct HostWatch {
    since: Instant,
    effort: u64,
    nap: Duration,
}

impl HostWatch {
    fn restart(&mut self, engine: &Engine, now: Instant) {
        (self.since, self.effort) = (now, engine.bell.effort());
    }

    /// How long to stand aside, if a host thread is driving.
    fn nap(&mut self, engine: &Engine, now: Instant) -> Option<Duration> {
        let effort = (engine.bell.effort() - self.effort).min(u32::MAX.into()) as u32;
        let elapsed = now - self.since;
        if DRIVING_PERIOD * effort >= elapsed.max(FIRST_NAP / 2) {
            self.restart(engine, now);
            // Naps double, so the wait for the proxy stays in proportion to the time spent driving.
            // After the longest, or a slack one, the thread has probably left.
            let is_slack = BUSY_PERIOD * effort < elapsed;
            let nap = if is_slack { self.nap.min(SLACK_NAP) } else { self.nap };
            self.nap = if nap == LONGEST_NAP { FIRST_NAP } else { nap * 2 };
            return Some(nap);
        }
        if elapsed >= FIRST_NAP {
            self.restart(engine, now);
            self.nap = FIRST_NAP;
        }
        None
    }
}
