//! The control thread: passes messages along the tree, and acts on those from the root.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::control::{Control, Phase};
use super::peer::{Down, Peer, Up};
use super::root::Root;
use super::{PEER_LOST, exit_now, flush_streams, say};

/// How long an ending job waits for one neighbour in the tree to flush.
const FLUSH_PATIENCE: Duration = Duration::from_millis(700);

pub struct Relay<'a> {
    control: &'a Control,
    parent: Option<&'a Peer>,
    /// Those still alive.
    children: Vec<&'a Peer>,
    root: Root,
    /// Whether the PEs have met since this init began.
    has_met: bool,
    stopped: bool,
}

impl<'a> Relay<'a> {
    pub fn new(control: &'a Control) -> Self {
        let membership = &control.membership;
        Self {
            control,
            parent: membership.parent.as_ref(),
            children: membership.children.iter().collect(),
            root: Root::new(membership.layout.npes()),
            has_met: false,
            stopped: false,
        }
    }

    /// Returns when the job has finalized, been dismissed or ended.
    pub fn run(&mut self) {
        while !self.stopped {
            let peers: Vec<_> = self.parent.iter().chain(&self.children).copied().collect();
            let fds =
                peers.iter().map(|peer| peer.socket.as_fd()).chain([self.control.wakeup.as_fd()]);
            let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let limit = self
                .root
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if ppoll(&mut fds, limit.map(Into::into), None) == Ok(0) {
                return self.down(self.root.give_up());
            }
            for (peer, _) in peers.iter().zip(&fds).filter(|(_, fd)| fd.any() != Some(false)) {
                if !self.stopped {
                    self.hear(peer);
                }
            }
            for message in self.control.take_outbox() {
                if !self.stopped {
                    self.up(message);
                }
            }
        }
    }

    fn hear(&mut self, peer: &Peer) {
        let me = self.control.membership.me;
        let report = || {
            format!(
                "symheap: PE {} ended without shmem_finalize (it crashed, was killed or called _exit), so the job ends",
                peer.pe
            )
        };
        if peer.pe > me {
            let message = peer.receive().unwrap_or_else(|_| {
                self.children.retain(|child| child.pe != peer.pe);
                Up::End { status: PEER_LOST, report: Some(report()) }
            });
            return self.up(message);
        }
        let message = peer.receive().unwrap_or_else(|_| {
            self.parent = None;
            // A lost leader is reported by PE 0, and PE 0 by PE 1 if that is sure to be here.
            if peer.pe == 0 && me == 1 || !self.has_met {
                say(format_args!("{}", report()));
            }
            Down::End { status: PEER_LOST }
        });
        self.down(message);
    }

    fn up(&mut self, message: Up) {
        match self.parent {
            // A failed send means a closed socket, which the next poll finds.
            Some(parent) => drop(parent.send(&message)),
            None => self.root.decide(message).into_iter().for_each(|decision| self.down(decision)),
        }
    }

    fn down(&mut self, message: Down) {
        for child in &self.children {
            let _ = child.send(&message);
        }
        match message {
            Down::Gathered { shares, last } => {
                (self.has_met, self.stopped) = (true, last);
                self.control.update(|state| {
                    state.gathered = Some(shares);
                    state.phase = if last { Phase::Over } else { state.phase };
                });
            }
            Down::Departures(count) => self.control.note_departures(count),
            Down::Dismissed => {
                self.stopped = true;
                self.control.update(|state| state.phase = Phase::Over);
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
        for child in &self.children {
            child.set_patience(
                deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1)),
            );
            while child.receive().is_ok_and(|message| !matches!(message, Up::Flushed)) {}
        }
        if let Some(parent) = self.parent {
            parent.set_patience(2 * FLUSH_PATIENCE);
            let _ = parent.send(&Up::Flushed);
            while parent.receive::<Down>().is_ok() {}
        }
        self.children.iter().for_each(|child| child.hang_up());
        let by_itself = self.control.update(|state| {
            state.phase = Phase::Ended(status);
            state.exits_by_itself
        });
        if !by_itself {
            exit_now(status);
        }
    }
}
