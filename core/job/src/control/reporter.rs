//! Gathers a profile and a trace on PE 0, just before the job ends in any way.
//!
//! Each PE merges its children's profiles into its own, so PE 0 gets one from each child and not
//! one from each PE. A trace's pieces are passed on one at a time, so no PE holds another's whole.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use symheap_base::clock::Conversion;

use super::messages::{Part, Up};
use crate::socket::Connection;

/// How often a PE that waits for a child tells its parent that it is alive, in milliseconds.
const HEARTBEAT: u16 = 500;
/// A child that is silent for this many heartbeats is left out, with the PEs below it.
const PATIENCE: u32 = 10;

/// What has recorded this PE. The control thread carries its bytes without reading them.
pub trait Reporter: Send {
    /// Whether there is a trace, whose times must be converted to PE 0's clock.
    fn is_tracing(&self) -> bool;

    /// Stops recording, and returns the pieces of this PE's trace.
    fn stop(&mut self) -> Vec<Vec<u8>>;

    /// Adds a child's profile to this PE's.
    fn merge(&mut self, profile: &[u8]);

    /// The profile of this PE and of those below it.
    fn profile(&self) -> Vec<u8>;

    /// On PE 0: takes a piece of any PE's trace, and the conversion of its times.
    fn add_to_trace(&mut self, piece: &[u8], clock: Conversion);

    /// On PE 0: prints and writes the results.
    fn finish(&mut self);
}

/// Does this PE's part. `to_parent` converts its times to its parent's.
pub fn gather(
    reporter: &mut dyn Reporter,
    (parent, to_parent): (Option<&Connection>, Conversion),
    children: &[&Connection],
) {
    // A failed send means a closed socket, which the relay finds afterwards.
    let send = |part| _ = parent.map(|parent| parent.send(&Up::Report(part)));
    let pass_on = |reporter: &mut dyn Reporter, piece: Vec<u8>, clock: Conversion| match parent {
        Some(_) => send(Part::Trace { piece, clock: clock.then(to_parent) }),
        None => reporter.add_to_trace(&piece, clock),
    };
    for piece in reporter.stop() {
        pass_on(reporter, piece, Conversion::default());
    }
    // The children have all been asked at once, so they share one allowance for silence.
    let mut waited = 0;
    for child in children {
        let mut silence = waited;
        while silence < PATIENCE || is_readable(child, 0) {
            if !is_readable(child, HEARTBEAT) {
                silence += 1;
                waited = waited.max(silence);
                send(Part::Heartbeat);
                continue;
            }
            silence = 0;
            match child.receive() {
                Ok(Up::Report(Part::Trace { piece, clock })) => pass_on(reporter, piece, clock),
                Ok(Up::Report(Part::Heartbeat)) => send(Part::Heartbeat),
                Ok(Up::Report(Part::Profile(profile))) => {
                    reporter.merge(&profile);
                    break;
                }
                // The job's end is decided, so no other message matters.
                Ok(_) => {}
                Err(_) => break,
            }
        }
    }
    match parent {
        Some(_) => send(Part::Profile(reporter.profile())),
        None => reporter.finish(),
    }
}

fn is_readable(child: &Connection, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(child.socket.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
}
