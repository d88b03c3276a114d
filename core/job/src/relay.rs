//! The control thread: passes messages along the tree, and acts on those from the root.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use symheap_base::{say};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::control::{Control, Phase};
use crate::launcher::{self, Witness};
use crate::link;
use crate::peer::{Down, Peer, Up};
use crate::root::Root;
use crate::monitor::Monitor;
use crate::{exit_now, flush_streams};

/// The status of the PEs that end because another has died. `oshrun` looks past it.
const PEER_LOST: i32 = 125;
/// How long an ending job waits for one neighbour in the tree to flush.
const FLUSH_PATIENCE: Duration = Duration::from_millis(700);

/// How long a PE that has lost its parent keeps still. Its output or its exit may make a launcher
/// kill the PE that is about to report the loss.
const REPORTERS_LEAD: Duration = Duration::from_millis(200);

/// The report on a peer whose socket failed so, if that means a lost link and not a death.
fn lost_link(me: u32, peer: u32, error: &io::Error) -> Option<String> {
    link::lost(format_args!("PE {peer}"), error).map(|what| format!("symheap: PE {me} {what}"))
}

pub struct Relay<'a> {
    control: &'a Control,
    parent: Option<&'a Peer>,
    /// Those still alive.
    children: Vec<&'a Peer>,
    /// Only PE 0 has one.
    root: Option<Root>,
    monitor: Box<dyn Monitor>,
    /// Whether the PEs have met since this init began.
    has_met: bool,
    stopped: bool,
    witness: Witness,
}

impl<'a> Relay<'a> {
    pub fn new(control: &'a Control, monitor: Box<dyn Monitor>) -> Self {
        let membership = &control.membership;
        Self {
            control,
            parent: membership.parent.as_ref(),
            children: membership.children.iter().collect(),
            root: (membership.me == 0).then(|| Root::new(membership.layout.npes())),
            monitor,
            has_met: false,
            stopped: false,
            witness: Witness::default(),
        }
    }

    /// Returns when the job has finalized, been dismissed or ended.
    pub fn run(&mut self) {
        while !self.stopped {
            let peers: Vec<_> = self.parent.iter().chain(&self.children).copied().collect();
            let status = self.control.membership.status.as_ref().map(AsFd::as_fd);
            let fds =
                peers.iter().map(|peer| peer.socket.as_fd()).chain([self.control.wakeup.as_fd()]);
            let mut fds: Vec<_> =
                fds.chain(status).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let limit = self.monitor.next_tick().saturating_duration_since(Instant::now());
            let _ = ppoll(&mut fds, Some(limit.into()), None);
            for (peer, fd) in peers.iter().zip(&fds) {
                if !self.stopped && (fd.any() != Some(false) || peer.check_link().is_err()) {
                    self.hear(peer);
                }
            }
            for message in self.control.take_outbox() {
                if !self.stopped {
                    self.up(message);
                }
            }
            if !self.stopped {
                self.run_monitor(fds.get(peers.len() + 1).is_some_and(|fd| fd.any() == Some(true)));
            }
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
        if self.has_met {
            return self.witness.obituary(pe);
        }
        // It may well have finalized, after an earlier init.
        format!(
            "symheap: PE {pe} ended while others wait for it in shmem_init (it crashed, was killed or did not call it again), so the job ends"
        )
    }

    fn hear(&mut self, peer: &Peer) {
        let me = self.control.membership.me;
        if peer.pe > me {
            let message = peer.receive().unwrap_or_else(|error| {
                self.children.retain(|child| child.pe != peer.pe);
                let (status, report) = match lost_link(me, peer.pe, &error) {
                    Some(report) => (1, report),
                    None => (PEER_LOST, self.loss(peer.pe)),
                };
                Up::End { status, report: Some(report) }
            });
            return self.up(message);
        }
        let message = peer.receive().unwrap_or_else(|error| {
            self.parent = None;
            // PE 0's report may not reach whoever reads this side's output.
            if let Some(report) = lost_link(me, peer.pe, &error) {
                say(format_args!("{report}"));
                return Down::End { status: 1 };
            }
            // A lost leader is reported by PE 0, and PE 0 by PE 1 if that is sure to be here.
            if peer.pe == 0 && me == 1 || !self.has_met {
                say(format_args!("{}", self.loss(peer.pe)));
            } else {
                std::thread::sleep(REPORTERS_LEAD);
            }
            Down::End { status: PEER_LOST }
        });
        self.down(message);
    }

    fn up(&mut self, message: Up) {
        if let Some(parent) = self.parent {
            // A failed send means a closed socket, which the next poll finds.
            let _ = parent.send(&message);
        } else if let Some(decision) = self.root.as_mut().and_then(|root| root.decide(message, &mut *self.monitor)) {
            self.down(decision);
        }
    }

    fn down(&mut self, message: Down) {
        // A stopped child must not be asked until this thread blocks on it.
        let is_question = matches!(message, Down::Ask(_));
        for child in self.children.iter().filter(|child| !is_question || child.has_room()) {
            let _ = child.send(&message);
        }
        match message {
            Down::Gathered { shares, last } => {
                if !self.has_met {
                    self.witness = Witness::new(self.control.membership);
                }
                (self.has_met, self.stopped) = (true, last);
                self.control.update(|state| {
                    state.gathered = Some(shares);
                    state.phase = if last { Phase::Over } else { state.phase };
                });
            }
            Down::Ask(question) => {
                let answer = self.monitor.answer(&question);
                self.up(Up::Monitor(answer));
            }
            Down::Dismissed => {
                self.stopped = true;
                self.control.dismiss();
            }
            Down::End { status } => self.end(status),
        }
    }

    /// No PE exits until all have flushed, because a launcher may kill the rest at the first exit.
    fn end(&mut self, status: i32) {
        self.stopped = true;
        self.control.update(|state| state.phase = Phase::Ending);
        flush_streams();
        let deadline = Instant::now() + FLUSH_PATIENCE;
        // The clock cannot tell who was silent: a socket's limit may pass before the deadline.
        let silent = self.children.iter().filter(|child| !has_flushed(child, deadline)).count();
        if self.monitor.has_timed_out() || silent > 0 {
            launcher::wake_stopped(self.control.membership, &self.witness);
        }
        if let Some(parent) = self.parent {
            parent.set_patience(2 * FLUSH_PATIENCE);
            let _ = parent.send(&Up::Flushed);
            while parent.receive::<Down>().is_ok() {}
        }
        self.children.iter().for_each(|child| child.hang_up());
        super::bootstrap::before_job_ends();
        let by_itself = self.control.update(|state| {
            state.phase = Phase::Ended(status);
            state.exits_by_itself
        });
        if !by_itself {
            exit_now(status);
        }
    }
}

fn has_flushed(child: &Peer, deadline: Instant) -> bool {
    child.set_deadline(deadline);
    std::iter::from_fn(|| child.receive().ok()).any(|message| matches!(message, Up::Flushed))
}
