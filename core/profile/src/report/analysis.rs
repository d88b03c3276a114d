//! Names a job's sites, finds whom its PEs waited for, and picks out a straggler and a hot spot.

use miniserde::Serialize;

use crate::data::{Awaited, Cost, PeProfile, Profile, Traffic, Words, descending, sum_by_key};
use crate::site::{Objects, Site};

/// It rises when a field of the JSON goes or changes its meaning.
const VERSION: u32 = 1;
/// A straggler is busy for longer than the other PEs by at least this share of the job's time.
const STRAGGLING: f64 = 0.1;
/// A hot spot is the target of at least this many times the other PEs' mean traffic.
const HOT: u64 = 2;
/// Less traffic than this makes no PE hot.
const LEAST_HOT: Traffic = Traffic { operations: 1000, bytes: 1 << 20 };

#[derive(Serialize)]
pub struct Report {
    pub(super) version: u32,
    pub(super) program: String,
    pub(super) n_pes: usize,
    /// The PEs that sent no profile.
    pub(super) missing_pes: Vec<u32>,
    pub(super) elapsed_ns: u64,
    /// The share of the busiest PE's busy time that even work would save.
    pub(super) imbalance: f64,
    pub(super) straggler: Option<Straggler>,
    pub(super) hot_spot: Option<HotSpot>,
    pub(super) routines: Vec<Row>,
    pub(super) sites: Vec<Row>,
    /// The entries of the kernels' rings, which have no times.
    pub(super) kernels: Vec<Row>,
    pub(super) pes: Vec<Pe>,
    pub(super) pairs: Vec<Pair>,
    pub(super) matrix: Matrix,
}

#[derive(Serialize)]
pub struct Straggler {
    pub pe: u32,
    pub busy_ns: u64,
    pub others_busy_ns: u64,
}

#[derive(Serialize)]
pub struct HotSpot {
    pub pe: u32,
    /// `operations` or `bytes`.
    pub measure: &'static str,
    pub share: f64,
    /// The main site of its busiest pair, if that is among the job's busiest.
    pub site: Option<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub routine: String,
    pub site: Option<String>,
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub waiting_ns: u64,
}

#[derive(Serialize)]
pub struct Pe {
    pub pe: u32,
    pub elapsed_ns: u64,
    /// The time in which it was not waiting.
    pub busy_ns: u64,
    pub in_calls_ns: u64,
    pub waiting_ns: u64,
    /// For how long the other PEs waited for it.
    pub awaited_ns: u64,
    pub issued: Traffic,
    pub received: Traffic,
    pub waits: Vec<Wait>,
}

#[derive(Serialize)]
pub struct Wait {
    /// `pe`, `store`, `transfers`, `kernels` or `other`.
    pub on: &'static str,
    pub pe: Option<u32>,
    pub time_ns: u64,
}

#[derive(Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub operations: u64,
    pub bytes: u64,
    pub site_of_operations: String,
    pub site_of_bytes: String,
}

#[derive(Serialize)]
pub struct Matrix {
    pub pes_per_row: usize,
    pub operations: Vec<Vec<u64>>,
    pub bytes: Vec<Vec<u64>>,
}

impl Report {
    pub fn new(program: String, profile: Profile, objects: &Objects) -> Self {
        let (pes_per_row, groups) = profile.groups();
        let rows = |amount: fn(&Traffic) -> u64| {
            let rows = profile.matrix.chunks(groups.max(1));
            rows.map(|row| row.iter().map(amount).collect()).collect()
        };
        let (operations, bytes) = (rows(|cell| cell.operations), rows(|cell| cell.bytes));
        let pair = |pair: &crate::data::Pair| Pair {
            from: pair.from,
            to: pair.to,
            operations: pair.traffic.operations,
            bytes: pair.traffic.bytes,
            site_of_operations: objects.name(&pair.sites[0]),
            site_of_bytes: objects.name(&pair.sites[1]),
        };
        let pairs = Vec::from_iter(profile.pairs.iter().map(pair));
        let rows = |of_kernels: bool, by_site: bool| {
            let costs = profile.costs.iter();
            let costs = costs.filter(|((_, site), _)| (*site == Site::Ring) == of_kernels);
            let named = costs.map(|((routine, site), cost)| {
                ((routine.clone(), by_site.then(|| objects.name(site))), *cost)
            });
            ranked(named.collect())
        };
        let (pes, n_pes) = (pes(&profile), profile.received.len());
        let is_missing = |pe: &u32| pes.binary_search_by_key(pe, |each| each.pe).is_err();
        let elapsed_ns = pes.iter().map(|pe| pe.elapsed_ns).max().unwrap_or(0);
        let most = pes.iter().map(|pe| pe.busy_ns).max().unwrap_or(0) * pes.len() as u64;
        Self {
            version: VERSION,
            program,
            n_pes,
            missing_pes: (0..n_pes as u32).filter(is_missing).collect(),
            elapsed_ns,
            imbalance: share(most - pes.iter().map(|pe| pe.busy_ns).sum::<u64>(), most),
            straggler: straggler(&pes, elapsed_ns),
            hot_spot: hot_spot(&profile.received, &pairs),
            routines: rows(false, false),
            sites: rows(false, true),
            kernels: rows(true, false),
            pes,
            pairs,
            matrix: Matrix { pes_per_row, operations, bytes },
        }
    }

    pub fn json(&self) -> String {
        miniserde::json::to_string(self) + "\n"
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Sums the costs that have the same names, and puts the longest first.
fn ranked(costs: Vec<((String, Option<String>), Cost)>) -> Vec<Row> {
    let row = |((routine, site), Cost { calls, bytes, time_ns, waiting_ns })| Row {
        routine,
        site,
        calls,
        bytes,
        time_ns,
        waiting_ns,
    };
    descending(sum_by_key(costs).into_iter().map(row).collect(), |row: &Row| row.time_ns)
}

/// Who has written which words.
struct Writers {
    /// By the PE that has the words.
    of_pe: Vec<Vec<(u32, Words)>>,
    of_any: Vec<(u32, Words)>,
}

impl Writers {
    fn new(profile: &Profile) -> Self {
        let mut writers = Self { of_pe: vec![Vec::new(); profile.received.len()], of_any: vec![] };
        for PeProfile { pe, written, .. } in &profile.pes {
            for (target, words) in written {
                let list = target.map_or(&mut writers.of_any, |at| &mut writers.of_pe[at as usize]);
                list.push((*pe, *words));
            }
        }
        writers
    }

    /// A wait for a word was for another PE, if no second one has written the word.
    fn resolve(&self, waiter: u32, awaited: Awaited) -> Awaited {
        let Awaited::Word(word) = awaited else { return awaited };
        let all = self.of_pe[waiter as usize].iter().chain(&self.of_any);
        let mut writers = all.filter(|(pe, words)| *pe != waiter && words.contains(word));
        match writers.next() {
            Some((first, _)) if writers.all(|(pe, _)| pe == first) => Awaited::Pe(*first),
            _ => Awaited::Store,
        }
    }
}

/// In the order of their numbers.
fn pes(profile: &Profile) -> Vec<Pe> {
    let (writers, mut awaited_ns) = (Writers::new(profile), vec![0; profile.received.len()]);
    let mut pes = Vec::new();
    for pe in &profile.pes {
        let waits = pe.waits.iter().map(|(what, time)| (writers.resolve(pe.pe, *what), *time));
        let mut wait = |(awaited, time_ns)| {
            let (on, other) = match awaited {
                Awaited::Pe(other) => ("pe", Some(other)),
                Awaited::Word(_) | Awaited::Store => ("store", None),
                Awaited::Transfers => ("transfers", None),
                Awaited::Kernels => ("kernels", None),
                Awaited::Other => ("other", None),
            };
            if let Some(other) = other.filter(|other| *other != pe.pe) {
                awaited_ns[other as usize] += time_ns;
            }
            Wait { on, pe: other, time_ns }
        };
        let waits = descending(sum_by_key(waits.collect()), |(_, time)| *time);
        pes.push(Pe {
            pe: pe.pe,
            elapsed_ns: pe.elapsed,
            busy_ns: pe.elapsed.saturating_sub(pe.longest_waiting),
            in_calls_ns: pe.cost.time_ns,
            waiting_ns: pe.cost.waiting_ns,
            awaited_ns: 0,
            issued: pe.issued,
            received: profile.received[pe.pe as usize],
            waits: waits.into_iter().map(&mut wait).collect(),
        });
    }
    pes.iter_mut().for_each(|pe| pe.awaited_ns = awaited_ns[pe.pe as usize]);
    descending(pes, |pe| (!pe.pe).into())
}

/// The busiest PE, if it stands out. Whom the others waited for does not decide, since in a
/// collective they may wait for a PE that is itself waiting.
fn straggler(pes: &[Pe], elapsed: u64) -> Option<Straggler> {
    let &Pe { pe, busy_ns, .. } = pes.iter().max_by_key(|pe| pe.busy_ns)?;
    let others = pes.iter().map(|pe| pe.busy_ns).sum::<u64>() - busy_ns;
    let others_busy_ns = others.checked_div(pes.len() as u64 - 1)?;
    let straggler = Straggler { pe, busy_ns, others_busy_ns };
    (share(busy_ns - others_busy_ns, elapsed) >= STRAGGLING).then_some(straggler)
}

/// The PE with the largest share of the operations or of the bytes, if it stands out.
fn hot_spot(received: &[Traffic], pairs: &[Pair]) -> Option<HotSpot> {
    let by = |of_bytes: bool| {
        let amount = |traffic: &Traffic| if of_bytes { traffic.bytes } else { traffic.operations };
        let (most, pe) = received.iter().map(amount).zip(0..).max()?;
        let total = received.iter().map(amount).sum::<u64>();
        let others = (total - most).checked_div(received.len() as u64 - 1)?;
        let sites = pairs.iter().filter(|pair| pair.to == pe).map(|pair| match of_bytes {
            true => (pair.bytes, &pair.site_of_bytes),
            false => (pair.operations, &pair.site_of_operations),
        });
        (most >= amount(&LEAST_HOT).max(HOT * others)).then(|| HotSpot {
            pe,
            measure: if of_bytes { "bytes" } else { "operations" },
            share: share(most, total),
            site: sites.max().map(|(_, site)| site.clone()),
        })
    };
    [true, false].into_iter().filter_map(by).max_by(|a, b| a.share.total_cmp(&b.share))
}
