//! The control thread's loop. It passes messages up and down the tree, acts on those from PE 0, and
//! ends the job when a connection closes or a link is lost.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use symheap_base::{LASTING, Level, clock, log};

use super::gather::{Gather, Mismatch};
use super::local_pes::LocalPes;
use super::messages::{Down, Part, Up};
use super::monitor::Monitor;
use super::offset::Offset;
use super::reporter::{self, Reporter};
use super::root::Root;
use super::shared::{Phase, Shared};
use crate::bootstrap;
use crate::exit::exit_now;
use crate::flush::flush_streams;
use crate::socket::{Connection, liveness};

/// The exit status of the PEs that end because another has died. `oshrun` prefers any other PE's
/// status to it.
const PEER_LOST: i32 = 125;
/// How long an ending job waits for one neighbour in the tree to flush.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(700);
/// An exit that takes this long to notice its dismissal is blocked by a call that it interrupted.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a PE that has lost its parent waits before it flushes and exits. Either could make a
/// launcher kill the PE that is about to report the loss.
const REPORT_DELAY: Duration = Duration::from_millis(200);

/// The report on a neighbour in the tree, if its socket's error means a lost link and not a death.
fn lost_link(me: u32, neighbour: u32, error: &io::Error) -> Option<String> {
    liveness::lost(format_args!("PE {neighbour}"), error)
        .map(|what| format!("symheap: PE {me} {what}"))
}

pub struct Relay<'a> {
    shared: &'a Shared,
    parent: Option<&'a Connection>,
    /// The children whose connections are still open.
    children: Vec<&'a Connection>,
    /// Only PE 0 has one.
    root: Option<Root>,
    monitor: Box<dyn Monitor>,
    gather: Gather,
    /// Whether this init's first gather has finished, which shows that every PE has called it.
    has_gathered: bool,
    stopped: bool,
    local_pes: LocalPes,
    reporter: Option<Box<dyn Reporter>>,
    offset: Offset,
}

impl<'a> Relay<'a> {
    pub fn new(shared: &'a Shared, monitor: Box<dyn Monitor>) -> Self {
        let membership = &shared.membership;
        Self {
            shared,
            parent: membership.parent.as_ref(),
            children: membership.children.iter().collect(),
            root: (membership.me == 0).then(|| Root::new(membership.layout.npes())),
            monitor,
            gather: Gather::default(),
            has_gathered: false,
            stopped: false,
            local_pes: LocalPes::default(),
            reporter: None,
            offset: Offset::default(),
        }
    }

    /// Returns when the job has finalized, been dismissed or ended.
    pub fn run(&mut self) {
        while !self.stopped {
            let neighbours: Vec<_> = self.parent.iter().chain(&self.children).copied().collect();
            let status = self.shared.membership.status.as_ref().map(AsFd::as_fd);
            let fds = neighbours
                .iter()
                .map(|neighbour| neighbour.socket.as_fd())
                .chain([self.shared.wakeup.as_fd()]);
            let mut fds: Vec<_> =
                fds.chain(status).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let limit = self.monitor.next_tick().saturating_duration_since(Instant::now());
            let _ = ppoll(&mut fds, Some(limit.into()), None);
            for (neighbour, fd) in neighbours.iter().zip(&fds) {
                if !self.stopped && (fd.any() != Some(false) || neighbour.check_link().is_err()) {
                    self.read_from(neighbour);
                }
            }
            let outbox = self.shared.take_outbox();
            self.ping();
            for message in outbox {
                if !self.stopped {
                    self.pass_up(self.shared.membership.me, message);
                }
            }
            if !self.stopped {
                self.run_monitor(
                    fds.get(neighbours.len() + 1).is_some_and(|fd| fd.any() == Some(true)),
                );
            }
        }
    }

    /// Takes over the reporter once init has set it, and returns it.
    fn reporter(&mut self) -> Option<&dyn Reporter> {
        self.reporter = self.reporter.take().or_else(|| self.shared.state.lock().reporter.take());
        self.reporter.as_deref()
    }

    /// Asks the parent for its time, if a trace needs that now.
    fn ping(&mut self) {
        if self.reporter().is_some_and(Reporter::is_tracing)
            && let Some(parent) = self.parent
            && self.offset.take_ping(clock::now())
        {
            let _ = parent.send(&Up::Ping(clock::now()));
        }
    }

    /// Sends this PE's records toward PE 0, with those of the PEs below it.
    fn report(&mut self, is_end: bool) {
        if is_end {
            self.shared.update(|state| state.phase = Phase::Ending);
            flush_streams();
        }
        self.reporter();
        let upward = (self.parent, self.offset.conversion());
        match self.reporter.take() {
            Some(mut reporter) => reporter::gather(&mut *reporter, upward, &self.children),
            None => self.up(Up::Report(Part::Profile(Vec::new()))),
        }
    }

    fn run_monitor(&mut self, has_caller: bool) {
        for message in self.monitor.observe(has_caller) {
            self.up(Up::Monitor(message));
        }
        if self.monitor.has_timed_out() {
            // If PE 0 comes back, it must not take this PE's end for a crash.
            self.up(Up::End { status: 1, report: None });
            if !self.stopped {
                self.down(Down::End { status: 1 });
            }
        } else if let Some(root) = &mut self.root
            && let Some(decision) = root.advance(&mut *self.monitor)
        {
            self.down(decision);
        }
    }

    /// The report on a PE whose socket has closed.
    fn loss(&self, pe: u32) -> String {
        if self.has_gathered {
            return self.local_pes.death_report(pe);
        }
        // That PE may well have finalized after an earlier init, so the report must not say
        // otherwise.
        format!(
            "symheap: PE {pe} ended while others wait for it in shmem_init (it crashed, was killed or did not call it again), so the job ends"
        )
    }

    /// Receives one message, or deals with the connection's failure. A parent is always a lower PE.
    fn read_from(&mut self, neighbour: &Connection) {
        let me = self.shared.membership.me;
        if neighbour.pe > me {
            let message = neighbour.receive().unwrap_or_else(|error| {
                self.children.retain(|child| child.pe != neighbour.pe);
                let (status, report) = match lost_link(me, neighbour.pe, &error) {
                    Some(report) => (1, report),
                    None => (PEER_LOST, self.loss(neighbour.pe)),
                };
                Up::End { status, report: Some(report) }
            });
            return match message {
                Up::Ping(sent) => _ = neighbour.send(&Down::Pong { sent, time: clock::now() }),
                // It has come too late for `report`.
                Up::Report(_) => {}
                message => self.pass_up(neighbour.pe, message),
            };
        }
        let message = neighbour.receive().unwrap_or_else(|error| {
            self.parent = None;
            // This PE reports too, since PE 0's output may be on the other side of the cut.
            if let Some(report) = lost_link(me, neighbour.pe, &error) {
                log(Level::Error, report);
                return Down::End { status: 1 };
            }
            // PE 0 reports a dead leader, and PE 1 a dead PE 0. Before the first gather PE 1
            // may not be in init at all, so every PE reports.
            if neighbour.pe == 0 && me == 1 || !self.has_gathered {
                log(Level::Error, self.loss(neighbour.pe));
            } else {
                std::thread::sleep(REPORT_DELAY);
            }
            Down::End { status: PEER_LOST }
        });
        self.down(message);
    }

    /// Passes on a message of this PE's or a child's. A gather's part waits for the others.
    fn pass_up(&mut self, sender: u32, message: Up) {
        let Up::Share { part, last } = message else { return self.up(message) };
        let membership = self.shared.membership;
        match self.gather.add(sender, part, membership.children.len()) {
            Ok(None) => {}
            Ok(Some(part)) => self.up(Up::Share { part, last }),
            Err(Mismatch) => {
                let report = format!(
                    "symheap: PE {sender} is at another step of shmem_init or shmem_finalize than \
                     other PEs, so the job ends; run the same symheap release on every PE"
                );
                self.up(Up::End { status: 1, report: Some(report) });
            }
        }
    }

    /// Sends a message toward PE 0, or on PE 0 decides on it.
    fn up(&mut self, message: Up) {
        if let Some(parent) = self.parent {
            // A failed send means a closed socket, which the next poll finds.
            let _ = parent.send(&message);
        } else if let Some(decision) =
            self.root.as_mut().and_then(|root| root.decide(message, &mut *self.monitor))
        {
            self.down(decision);
        }
    }

    /// Passes a message of PE 0's on to the children, and acts on it.
    fn down(&mut self, message: Down) {
        let is_end = matches!(message, Down::End { .. });
        let is_last = matches!(message, Down::Gathered { last: true, .. } | Down::Dismissed);
        if let Down::Pong { sent, time } = message {
            return self.offset.note_reply(sent, time, clock::now());
        } else if (is_end || is_last) && self.root.is_some() && self.reporter().is_some() {
            // No PE may exit before PE 0 has written, since a launcher may then kill the rest.
            self.down(Down::Report { is_end });
        }
        // A question skips a child whose socket is full, since this thread would block on a stopped
        // one.
        let is_question = matches!(message, Down::Ask(_));
        for child in self.children.iter().filter(|child| !is_question || child.has_room()) {
            let _ = match &message {
                Down::Gathered { whole, last } => {
                    let whole = self.gather.for_child(child.pe, whole);
                    child.send(&Down::Gathered { whole, last: *last })
                }
                message => child.send(message),
            };
        }
        match message {
            Down::Gathered { whole, last } => {
                self.gather = Gather::default();
                if !self.has_gathered {
                    self.local_pes = LocalPes::new(self.shared.membership);
                }
                (self.has_gathered, self.stopped) = (true, last);
                self.shared.update(|state| {
                    state.gathered = Some(whole);
                    state.phase = if last { Phase::Over } else { state.phase };
                });
            }
            Down::Ask(question) => {
                let answer = self.monitor.answer(&question);
                self.up(Up::Monitor(answer));
            }
            Down::Dismissed => self.dismiss(),
            Down::End { status } => self.end(status),
            Down::Report { is_end } => self.report(is_end),
            Down::Pong { .. } => {}
        }
    }

    /// Lets the exiting thread go on. If it stays blocked inside the library, this ends the
    /// process.
    fn dismiss(&mut self) {
        self.stopped = true;
        self.shared.update(|state| state.phase = Phase::Over);
        self.shared.is_dismissed.store(true, Relaxed);
        let Some((_, status)) = self.shared.waits.exit() else { return };
        // Sleeps are counted instead of reading the clock, to leave out time for which the process
        // was stopped.
        let has_resumed = (0..EXIT_TIMEOUT.as_millis() / LASTING.as_millis()).any(|_| {
            std::thread::sleep(LASTING);
            self.shared.exiting.get().is_some()
        });
        if !has_resumed {
            flush_streams();
            exit_now(status);
        }
    }

    /// Flushes this PE's output, and exits. No PE exits until all have flushed, because a launcher
    /// may kill the rest at the first exit: `Flushed` goes up the tree, and hang-ups come down.
    fn end(&mut self, status: i32) {
        self.stopped = true;
        self.shared.update(|state| state.phase = Phase::Ending);
        flush_streams();
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        // Silent children are counted, not inferred from the time: a socket's timeout may fire
        // before the deadline.
        let silent = self.children.iter().filter(|child| !has_flushed(child, deadline)).count();
        if self.monitor.has_timed_out() || silent > 0 {
            self.local_pes.wake_stopped(self.shared.membership);
        }
        if let Some(parent) = self.parent {
            parent.set_receive_timeout(2 * FLUSH_TIMEOUT);
            let _ = parent.send(&Up::Flushed);
            while parent.receive::<Down>().is_ok() {}
        }
        self.children.iter().for_each(|child| child.hang_up());
        bootstrap::before_job_ends();
        let by_itself = self.shared.update(|state| {
            state.phase = Phase::Ended(status);
            state.exits_by_itself
        });
        if !by_itself {
            exit_now(status);
        }
    }
}

fn has_flushed(child: &Connection, deadline: Instant) -> bool {
    child.set_deadline(deadline);
    std::iter::from_fn(|| child.receive().ok()).any(|message| matches!(message, Up::Flushed))
}
