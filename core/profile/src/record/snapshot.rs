//! Turns the threads' ledgers into this PE's profile, and the pieces of its trace.

use symheap_base::clock;

use super::ledger::{Origin, is_tracing};
use super::threads::for_each_ledger;
use crate::data::{
    Awaited, Kind, Pair, PeProfile, Piece, Profile, Traffic, Words, descending, sum_by_key,
};
use crate::site::{Objects, Site};

/// The most events in a piece, which is one message.
const PIECE_EVENTS: usize = 1 << 14;
/// The most things that a PE's waits are listed for. The rest are summed.
const MOST_WAITS: usize = 32;
/// The most sets of words that a PE lists. With more, it lists one set that holds them all.
const MOST_WRITTEN: usize = 64;

fn site(origin: Origin, objects: &Objects) -> Site {
    match origin {
        Origin::Code(address) => objects.site(address),
        Origin::Source(location) => {
            Site::Source(format!("{}:{}", location.file(), location.line()))
        }
        Origin::Unknown => Site::Unknown,
        Origin::Ring => Site::Ring,
        Origin::Proxy => Site::Proxy,
    }
}

pub fn take((me, npes): (u32, u32), elapsed: u64, objects: &Objects) -> (Profile, Vec<Piece>) {
    let mut pe = PeProfile { pe: me, elapsed, ..PeProfile::default() };
    let (mut costs, mut flows, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
    let empty = || Piece { pe: me, process: std::process::id() as i32, ..Piece::default() };
    let mut last = empty();
    for_each_ledger(|ledger| {
        ledger.end(clock::now());
        let (mut sites, mut waiting) = (Vec::new(), 0);
        for &(routine, origin, cost) in &ledger.sites {
            let key = (routine.to_string(), site(origin, objects));
            if origin.kind() == Kind::Call {
                pe.cost += cost;
                waiting += cost.waiting_ns;
            }
            if origin.kind() != Kind::Sleep {
                costs.push((key.clone(), cost));
            }
            sites.push(key);
        }
        pe.longest_waiting = pe.longest_waiting.max(waiting);
        pe.waits.extend(ledger.waits.iter().map(|(awaited, time)| (*awaited, *time)));
        for (&(site, target), flow) in &ledger.flows {
            flows.push(((target, sites[site as usize].1.clone()), flow.traffic));
            pe.written.extend(flow.written.map(|words| (Some(target), words)));
        }
        let piece = |events: &[_]| Piece { sites: sites.clone(), events: events.into(), ..empty() };
        pieces.extend(ledger.events.chunks(PIECE_EVENTS).map(piece));
        last.dropped.extend(ledger.dropped.iter().flatten());
    });
    pieces.extend(is_tracing().then_some(last));
    pe.waits = longest_waits(pe.waits);
    if pe.written.len() > MOST_WRITTEN {
        let all = pe.written.iter().map(|(_, words)| *words).reduce(Words::with);
        pe.written = Vec::from_iter(all.map(|words| (None, words)));
    }
    (Profile::of_pe(npes, pe, costs, pairs((me, npes), flows)), pieces)
}

fn longest_waits(waits: Vec<(Awaited, u64)>) -> Vec<(Awaited, u64)> {
    let mut waits = descending(sum_by_key(waits), |(_, time)| *time);
    for (awaited, _) in waits.iter_mut().skip(MOST_WAITS) {
        *awaited = match *awaited {
            Awaited::Word(_) => Awaited::Store,
            Awaited::Pe(_) => Awaited::Other,
            kind => kind,
        };
    }
    sum_by_key(waits)
}

/// Sums the traffic from every site to each target.
fn pairs((me, npes): (u32, u32), flows: Vec<((u32, Site), Traffic)>) -> Vec<Pair> {
    let mut pairs = vec![None::<(Pair, [u64; 2])>; npes as usize];
    for ((to, site), traffic) in sum_by_key(flows) {
        let sites = [Site::Unknown, Site::Unknown];
        let new = (Pair { from: me, to, traffic: Traffic::default(), sites }, [0; 2]);
        let (pair, most) = pairs[to as usize].get_or_insert(new);
        pair.traffic += traffic;
        for (index, amount) in [traffic.operations, traffic.bytes].into_iter().enumerate() {
            if amount > most[index] {
                (most[index], pair.sites[index]) = (amount, site.clone());
            }
        }
    }
    pairs.into_iter().flatten().map(|(pair, _)| pair).collect()
}
