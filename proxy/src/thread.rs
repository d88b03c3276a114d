//! The proxy thread, which drives the engine whenever no host thread does.
//!
//! In a loop, it observes the situation, asks the policy in `progress` what to do, and then either
//! polls or sleeps on the `doorbell`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io, mem, panic, process};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::engine::Engine;
use crate::progress::{
    Action, HostThreads, Kernels, Load, Progress, SHORTEST_TIMER, Situation, TURN, Turns,
    could_have_free_core,
};
use crate::ring::PendingEntries;
use crate::scheduler::{Follower, bind_this_thread, others_cpu_time, set_time_slice};

/// The longest that a busy proxy puts off waking a host thread.
const LATEST_WAKING: Duration = Duration::from_micros(50);
/// The shortest time slice that Linux grants.
const SHORT_SLICE: Duration = Duration::from_micros(100);
/// Stands for the time since something that has never happened.
const LONG_AGO: Duration = Duration::from_secs(3600);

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

/// Where the proxy runs, and how it may wait.
#[derive(Clone, Copy, Debug)]
pub struct ProxyOptions {
    pub progress: Progress,
    /// The cores that the proxy and the PE's other threads have between them.
    pub cores: f32,
    /// The core to bind the proxy to. With none, it may run wherever its creator may.
    pub core: Option<usize>,
    /// Whether the library may change the proxy's affinity, because nobody else has chosen it.
    pub may_move: bool,
}

/// The running thread. Dropping it stops the thread and waits for it.
#[derive(Debug)]
pub struct Proxy {
    engine: Arc<Engine>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn start(engine: Arc<Engine>, options: ProxyOptions) -> io::Result<Self> {
        engine.handover.listen(&engine.parts)?;
        let stop = Arc::new(AtomicBool::new(false));
        let (report, started) = mpsc::sync_channel(1);
        let thread = spawn_without_signals("symheap-proxy", {
            let (engine, stop) = (engine.clone(), stop.clone());
            move || {
                if options.may_move && !could_have_free_core(options.cores, Kernels::None) {
                    engine.handover.follower.get_or_init(Follower::of_this_thread);
                }
                let _ = report.send(options.core.map_or(Ok(()), bind_this_thread));
                // The default slack is 50 µs, which is longer than most of the proxy's timers.
                let _ = prctl::set_timerslack(1000);
                let mut worker = Worker::new(&engine, options);
                while !stop.load(Relaxed) {
                    worker.act();
                }
            }
        })?;
        let proxy = Self { engine, stop, thread: Some(thread) };
        started.recv().map_err(io::Error::other)??;
        Ok(proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Relaxed: the doorbell's system calls order this before the proxy's next look.
        self.stop.store(true, Relaxed);
        self.engine.handover.doorbell.ring();
        self.engine.handover.follower.get().map(Follower::release);
        self.thread.take().map(JoinHandle::join);
    }
}

fn host_threads(engine: &Engine) -> HostThreads {
    if engine.handover.doorbell.has_waiters() {
        HostThreads::Waiting
    } else if engine.sleepers.is_empty() {
        HostThreads::Away
    } else {
        HostThreads::Sleeping
    }
}

fn kernels(engine: &Engine) -> Kernels {
    match engine.has_rings() {
        false => Kernels::None,
        true if engine.has_host_kernels() => Kernels::OnHost,
        true => Kernels::OnDevice,
    }
}

/// The proxy thread's own state, from which it describes the situation to the policy.
struct Worker<'a> {
    engine: &'a Engine,
    options: ProxyOptions,
    load: Load,
    turns: Turns,
    /// When a pass of this thread last moved anything.
    moved_at: Option<Instant>,
    /// When a pass of any thread was last seen to have moved a ring's entry or a GPU job.
    rings_moved_at: Option<Instant>,
    /// When something first moved that sleeping host threads have not been woken for.
    unannounced_since: Option<Instant>,
    /// Whether the policy's latest choice was to block.
    blocks: bool,
    /// `Engine::ring_passes` and `Doorbell::calls`, as last seen.
    ring_passes: u64,
    calls: u32,
    /// Whether the latest yield found nothing else to run.
    is_alone: bool,
}

impl<'a> Worker<'a> {
    fn new(engine: &'a Engine, options: ProxyOptions) -> Self {
        let load = Load::new(Instant::now(), others_cpu_time());
        let (moved_at, rings_moved_at, unannounced_since, blocks, ring_passes, calls, is_alone) =
            Default::default();
        Self {
            engine,
            options,
            load,
            turns: Turns::default(),
            moved_at,
            rings_moved_at,
            unannounced_since,
            blocks,
            ring_passes,
            calls,
            is_alone,
        }
    }

    fn observe(&mut self, now: Instant) -> Situation {
        let Self { engine, options, load, .. } = self;
        let ring_passes = engine.ring_passes();
        if mem::replace(&mut self.ring_passes, ring_passes) != ring_passes {
            self.rings_moved_at = Some(now);
        }
        if could_have_free_core(options.cores, kernels(engine)) {
            load.sample(now, others_cpu_time);
        }
        let since = |then: Option<Instant>| then.map_or(LONG_AGO, |then| now - then);
        Situation {
            setting: options.progress,
            cores: options.cores,
            busy_cores: load.busy_cores,
            is_preempted: load.is_preempted(now),
            host: host_threads(engine),
            kernels: kernels(engine),
            idle: since(self.moved_at),
            rings_idle: since(self.rings_moved_at),
            is_gpu_busy: engine.gpu().is_busy(),
            lacks_events: engine.lacks_events(),
            has_triggers: engine.triggers().pending() != 0,
        }
    }

    /// Does one thing that the policy asks for.
    fn act(&mut self) {
        let now = Instant::now();
        let situation = self.observe(now);
        let action = situation.action();
        self.engine.sleepers.set_must_stay_awake(situation.needs_host_to_poll());
        if mem::replace(&mut self.blocks, action == Action::Block) != self.blocks {
            self.engine.handover.doorbell.set_polling(!self.blocks);
            set_time_slice(if self.blocks { SHORT_SLICE } else { Duration::ZERO });
        }
        match action {
            Action::Block => self.block(now, situation),
            _ => self.poll_or_yield(now, action == Action::TakeTurns),
        }
    }

    /// Wakes sleeping host threads if something has moved. One that wakes may take the proxy's
    /// core, so the proxy calls this once it has run out of work, or after `LATEST_WAKING`.
    fn wake_sleepers(&mut self) {
        if self.unannounced_since.take().is_some() {
            self.engine.sleepers.wake_all();
        }
    }

    /// Makes passes from `now` until one moves something, or for `length`. Returns whether one did.
    fn poll(&mut self, now: Instant, length: Duration) -> bool {
        while !self.engine.parts.try_pass() {
            if length.is_zero() || now.elapsed() >= length {
                return false;
            }
        }
        self.moved_at = Some(now);
        if now - *self.unannounced_since.get_or_insert(now) > LATEST_WAKING {
            self.wake_sleepers();
        }
        true
    }

    /// Keeps the core while a kernel that shares it waits for some entries. Returns whether they
    /// have completed, so that the kernel should have the core at once.
    fn serve_waiting_kernel(&mut self, now: Instant) -> bool {
        let parts = &self.engine.parts;
        let awaited = parts.attached_rings().find_map(PendingEntries::awaited);
        let Some((entries, deadline)) = awaited.zip(self.turns.deadline(now)) else { return false };
        loop {
            self.poll(now, Duration::ZERO);
            if entries.is_done() {
                // The kernel may now compute for a whole time slice.
                parts.try_catch_up();
                return true;
            }
            let latest = Instant::now();
            if latest >= deadline {
                self.turns.note_miss(latest);
                return false;
            }
        }
    }

    /// Whether a host thread is in the library, or is likely to be back within a turn. After a lone
    /// call that awaited no PE, the program may be polling plain memory for an answer.
    fn expects_host_call(&mut self) -> bool {
        let doorbell = &self.engine.handover.doorbell;
        let calls = doorbell.calls();
        let made = calls.wrapping_sub(mem::replace(&mut self.calls, calls));
        let has_awaited_peer = made != 0 && doorbell.take_wait_for_peer();
        made > 1 || has_awaited_peer || doorbell.has_waiters()
    }

    /// Polls briefly, and yields the core if nothing moves.
    fn poll_or_yield(&mut self, now: Instant, takes_turns: bool) {
        let turn = if self.is_alone { TURN } else { Duration::ZERO };
        if self.expects_host_call() {
            // Passes here would only keep the engine's lock from that thread.
            while now.elapsed() < turn {
                hint::spin_loop();
            }
        } else {
            let has_served = takes_turns && self.serve_waiting_kernel(now);
            if !has_served && self.poll(now, turn) {
                return;
            }
        }
        self.wake_sleepers();
        let yielded = Instant::now();
        thread::yield_now();
        let back = Instant::now();
        self.is_alone = self.load.note_yield(back, [yielded - now, back - yielded], takes_turns);
    }

    /// Sleeps, and then makes a pass before anything else, since someone is probably waiting.
    fn block(&mut self, now: Instant, situation: Situation) {
        let Self { engine, .. } = *self;
        if situation.last_poll().is_some_and(|length| self.poll(now, length)) {
            return;
        }
        engine.handover.doorbell.set_armed(true);
        if let Some(sleep) = engine.handover.prepare_to_sleep(&engine.parts) {
            // What host threads did before the doorbell was armed shows only in a fresh
            // observation.
            let timer = self.observe(now).timer(sleep.must_poll);
            let timer = if sleep.is_contended { Some(SHORTEST_TIMER) } else { timer };
            self.wake_sleepers();
            let mut sleep = || engine.handover.doorbell.sleep(!sleep.is_contended, timer);
            let has_event = match engine.parts.observer.get() {
                Some(observer) => observer.sleep(&mut sleep),
                None => sleep(),
            };
            if has_event {
                // A software provider serves a peer's read with no event, so no pass would count it
                // as work, and each of a run of reads would have to wake this thread.
                let woken = Instant::now();
                self.moved_at = Some(woken);
                self.unannounced_since.get_or_insert(woken);
            }
        }
        engine.handover.doorbell.set_armed(false);
        self.poll(Instant::now(), Duration::ZERO);
    }
}
