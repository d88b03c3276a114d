//! Tries each rail beyond the first before the job relies on it.
//!
//! A machine's further NICs may be cabled to nothing, or to another network. So on each, a PE sends
//! one message to the PE in its place on the next node. The job keeps the rails before the first
//! that fails anywhere.

use std::time::{Duration, Instant};

use symheap_base::{Layout, Result};
use symheap_proxy::libfabric::Endpoint;
use symheap_proxy::provider::{Event, Posted, Provider, Work};
use symheap_proxy::{Dest, Side};

use crate::control::Control;

/// The PEs poll for so long, and then compare what they have found.
const ROUND: Duration = Duration::from_millis(5);
/// The probe gives up after so many rounds.
const ROUNDS: usize = 600;
const RECEIVE: u64 = 0;
const SEND: u64 = 1;

struct Probe<'a> {
    rail: usize,
    endpoint: &'a mut Endpoint,
    /// By tag. Each is `None` once it has been posted.
    work: [Option<Work>; 2],
    is_done: [bool; 2],
}

impl Probe<'_> {
    /// Returns whether the message has gone, and the previous PE's has come. An error only means
    /// that they never will.
    fn advance(&mut self) -> bool {
        for tag in [RECEIVE, SEND] {
            let work = &mut self.work[tag as usize];
            match work.map(|work| self.endpoint.post(work, tag)) {
                None | Some(Ok(Posted::Refused)) => {}
                Some(posted) => {
                    (*work, self.is_done[tag as usize]) =
                        (None, matches!(posted, Ok(Posted::Copied)))
                }
            }
        }
        let mut events = Vec::new();
        let _ = self.endpoint.poll(&mut events);
        for event in events {
            if let Event::Completed { tag, .. } = event {
                self.is_done[tag as usize] = true;
            }
        }
        self.is_done == [true; 2]
    }
}

/// Returns the first rail that has failed, with a PE on which it has. `rails` has each PE's number
/// of them. Every PE must call it, and then close its endpoints from that rail on.
pub fn first_failure(
    endpoints: &mut [Endpoint],
    rails: &[usize],
    (layout, me): (&Layout, u32),
    control: &Control,
) -> Result<Option<(usize, u32)>> {
    if rails.iter().all(|count| *count == 1) {
        return Ok(None);
    }
    let mut ring = layout.counterparts(me);
    ring.sort_by_key(|pe| *pe <= me);
    let mut probes = Vec::new();
    for (rail, endpoint) in endpoints.iter_mut().enumerate().skip(1) {
        let Some(&pe) = ring.iter().find(|pe| **pe != me && rails[**pe as usize] > rail) else {
            break;
        };
        // SAFETY: the words are never freed.
        let words = unsafe { Dest::new(Box::into_raw(Box::new([0u64; 2])).cast(), 16, Side::Host) };
        let (dest, source) = (words.slice(0, 8), words.skip(8).source());
        let work = [Work::Receive { dest }, Work::Send { pe, source }];
        let is_ready = endpoint.use_buffers(words).is_ok();
        let work = work.map(|work| is_ready.then_some(work));
        probes.push(Probe { rail, endpoint, work, is_done: [false; 2] });
    }
    let mut worst = u64::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let unfinished = loop {
            let unfinished = probes
                .iter_mut()
                .filter_map(|probe| (!probe.advance()).then_some(probe.rail))
                .min();
            if unfinished.is_none() || start.elapsed() >= ROUND {
                break unfinished;
            }
            std::thread::yield_now();
        };
        worst = control
            .least(unfinished.map_or(u64::MAX, |rail| (rail as u64) << 32 | u64::from(me)))?;
        if worst == u64::MAX {
            return Ok(None);
        }
    }
    Ok(Some(((worst >> 32) as usize, worst as u32)))
}
