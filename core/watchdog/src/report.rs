//! Puts a finding and its job snapshot into words. docs/hangs.md shows each report.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use nix::sys::signal::Signal;
use symheap_base::{Compare, Exchange, Need, Pace, Polled, Word};

use crate::findings::{CANCEL_AFTER, Finding, answers};
use crate::snapshot::{Snapshot, Stall, Waiting};

/// The most lines for one PE's waits, and for its stalls.
const MOST_LINES: usize = 8;

/// What is said of a PE that did not answer.
pub fn silence() -> &'static str {
    "no answer: stopped (in a debugger?), starved of CPU, or cut off"
}

/// Names PEs as `PE 3` or `PEs 0-2, 5`. The numbers must be sorted.
fn name_pes(pes: &[u32]) -> String {
    let runs = pes.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{} {}", if pes.len() == 1 { "PE" } else { "PEs" }, Vec::from_iter(runs).join(", "))
}

fn exchanges(snapshot: &Snapshot) -> impl Iterator<Item = (&Waiting, &Exchange)> {
    snapshot.waits.iter().filter_map(|wait| match &wait.need {
        Need::Exchange(exchange) => Some((wait, exchange)),
        _ => None,
    })
}

struct Writer<'a> {
    snapshots: &'a [Option<Snapshot>],
    /// For each exchange, by team and sequence number: the members that have not reached it. They
    /// are found once, since that takes a pass over the team.
    absentees: HashMap<(u64, u64), Vec<u32>>,
}

impl<'a> Writer<'a> {
    fn new(snapshots: &'a [Option<Snapshot>]) -> Self {
        let mut absentees = HashMap::new();
        for (_, exchange) in snapshots.iter().flatten().flat_map(exchanges) {
            let key = (exchange.team, exchange.number);
            let is_there = |pe: &u32| {
                // Members may have gone on from a broadcast, which waits for few of them.
                let Some(Some(snapshot)) = snapshots.get(*pe as usize) else { return false };
                exchange.is_world && snapshot.world_exchanges > exchange.number
                    || exchanges(snapshot).any(|(_, other)| {
                        other.team == exchange.team && other.number >= exchange.number
                    })
            };
            absentees.entry(key).or_insert_with(|| {
                let mut absent =
                    Vec::from_iter(exchange.members.iter().copied().filter(|pe| !is_there(pe)));
                absent.sort_unstable();
                absent
            });
        }
        Self { snapshots, absentees }
    }

    fn lacks(&self, exchange: &Exchange, pe: u32) -> bool {
        self.absentees[&(exchange.team, exchange.number)].binary_search(&pe).is_ok()
    }

    /// Finds two PEs that wait for each other in different collectives.
    fn mismatched_pair(&self) -> Option<Finding> {
        let of =
            |pe: u32| self.snapshots.get(pe as usize).into_iter().flatten().flat_map(exchanges);
        answers(self.snapshots).find_map(|(pe, snapshot)| {
            exchanges(snapshot).find_map(|(_, ours)| {
                let other = ours.awaited;
                let differs = |theirs: &Exchange| {
                    self.lacks(ours, other) && self.lacks(theirs, pe)
                        || (ours.team, ours.number) == (theirs.team, theirs.number)
                            && ours.what != theirs.what
                };
                of(other)
                    .any(|(_, theirs)| differs(theirs))
                    .then_some(Finding::Mismatch { pe, other })
            })
        })
    }

    /// The PE that holds a lock, found by following its queue from `first`.
    fn holder(&self, wanted: (u16, u64), first: u32) -> u32 {
        let ahead_of = |pe: &u32| {
            self.snapshots.get(*pe as usize)?.as_ref()?.waits.iter().find_map(|wait| {
                match wait.need {
                    Need::Lock { lock, ahead, .. } if lock == wanted => ahead,
                    _ => None,
                }
            })
        };
        std::iter::successors(Some(first), ahead_of)
            .take(self.snapshots.len())
            .last()
            .unwrap_or(first)
    }

    fn wait(&self, wait: &Waiting) -> String {
        let routine = &wait.routine;
        let need = match &wait.need {
            Need::Word(word) if wait.pace.is_some() => format!("polls {}", describe_word(word)),
            Need::Word(word) => format!("waits {}", describe_word(word)),
            Need::Change(Polled { object, seen: None, .. }) => {
                format!("polls the lock {object}, which stays taken")
            }
            Need::Change(Polled { object, pe, seen: Some(seen), .. }) => {
                let place = pe.map_or(String::new(), |pe| format!(" on PE {pe}"));
                format!("polls {object}{place}, which stays {seen}")
            }
            Need::Lock { lock, object, ahead: Some(ahead), .. } => {
                format!(
                    "waits for the lock {object}, which PE {} holds",
                    self.holder(*lock, *ahead)
                )
            }
            Need::Lock { object, .. } => {
                format!("waits for the lock {object}, which this PE has taken already")
            }
            Need::Exchange(exchange) => {
                match &self.absentees[&(exchange.team, exchange.number)][..] {
                    [] => {
                        format!(
                            "is in {}, and waits to hear from PE {}",
                            exchange.what, exchange.awaited
                        )
                    }
                    absent if exchange.is_finalize => format!("lacks {}", name_pes(absent)),
                    absent => format!("is in {}, which lacks {}", exchange.what, name_pes(absent)),
                }
            }
            Need::Peer { what, pe, .. } => {
                let pe = pe.map_or("any PE".into(), |pe| format!("PE {pe}"));
                format!("is in {what}, and waits for {pe}")
            }
            Need::Group { size } => format!("waits for the rest of its group of {size} threads"),
            Need::Transfers => "waits for its transfers".into(),
            Need::Kernels => "waits for its kernels and queued calls".into(),
            Need::Queued => "waits for its queued calls".into(),
            Need::Driver => {
                "waits for the GPU's driver, which may allocate, pin or free memory only \
                             once the running kernels have ended; make the call before the kernel \
                             that waits for it"
                    .into()
            }
            Need::Everyone => "waits for every PE to get there".into(),
            Need::Dismissal { status } => {
                return format!("exited with status {status} without shmem_finalize");
            }
        };
        let source = wait.source.as_ref().map_or(String::new(), |source| format!(" {source}"));
        let place = if wait.in_kernel { " in a kernel" } else { "" };
        let work = if wait.pace == Some(Pace::Working) { ", between other work" } else { "" };
        format!("{routine}{place}{source} {need}{work}")
    }

    /// A line for each thing that one PE is doing.
    fn activities(&self, snapshot: &Snapshot) -> Vec<String> {
        let limited = |mut lines: Vec<String>, what: &str| {
            lines.sort();
            lines.dedup();
            let more = lines.len().saturating_sub(MOST_LINES);
            lines.truncate(MOST_LINES);
            lines.into_iter().chain((more > 0).then(|| format!("has {more} more {what}")))
        };
        let waits = limited(snapshot.waits.iter().map(|wait| self.wait(wait)).collect(), "waits");
        let stalls =
            limited(snapshot.stalls.iter().map(describe_stall).collect(), "stalled transfers");
        let running = match snapshot.free_threads {
            0 if snapshot.waits.is_empty() && snapshot.parked_threads > 0 => {
                Some("is blocked outside the library, on a lock or a condition of its own".into())
            }
            0 if snapshot.waits.is_empty() => {
                Some("has no thread left, and never called shmem_finalize".into())
            }
            _ if snapshot.waits.is_empty() => Some("is running, and in no lasting wait".into()),
            _ if snapshot.state.has_left
                || snapshot.state.is_finalizing
                || snapshot.waits.iter().any(|wait| wait.need.is_external()) =>
            {
                None
            }
            0 => None,
            1 => Some("has 1 thread or child process that may still act".into()),
            count => Some(format!("has {count} threads or child processes that may still act")),
        };
        let triggers = snapshot.triggers.iter().map(|word| {
            let first = if word.others == 0 {
                "a trigger".into()
            } else {
                format!("the first of {} triggers", word.others + 1)
            };
            format!("{first} waits {}", describe_word(&Word { others: 0, ..word.clone() }))
        });
        let untaken = snapshot.untaken_broadcast.iter();
        let untaken =
            untaken.map(|(what, pe)| format!("has not joined {what}, which PE {pe} sent it"));
        waits.chain(untaken).chain(triggers).chain(stalls).chain(running).collect()
    }

    fn mismatch(&self, pe: u32, other: u32) -> String {
        let sides =
            [pe, other].map(|pe| self.snapshots[pe as usize].iter().flat_map(exchanges).next());
        let [ours, theirs] =
            sides.map(|side| side.map_or("a collective", |(wait, _)| &wait.routine));
        let [our_team, their_team] = sides.map(|side| side.map(|(_, exchange)| exchange.team));
        let place = if ours == theirs && our_team != their_team { " on another team" } else { "" };
        format!(
            "mismatch: PE {pe} is in {ours}, and PE {other} is in {theirs}{place}; every PE of a team must make the same collective calls, in the same order"
        )
    }

    fn headline(&self, finding: Finding) -> String {
        match finding {
            Finding::Deadlock => {
                "deadlock: every PE is blocked and nothing is in flight, so the job ends".into()
            }
            Finding::AwaitsSignal { pe, signal } => {
                let name = Signal::try_from(signal)
                    .map_or(format!("signal {signal}"), |signal| signal.to_string());
                format!(
                    "warning: every PE is blocked and nothing is in flight; only a signal could end that, and PE {pe} handles {name}, so the job goes on"
                )
            }
            Finding::Mismatch { pe, other } => self.mismatch(pe, other),
            Finding::MayBeMissed { pe, status } => format!(
                "warning: PE {pe} exited with status {status} without shmem_finalize, and every other PE waits; they may not need it, so the job goes on"
            ),
            Finding::LockedUp { pe } => format!(
                "PE {pe} called the library from a signal handler that had interrupted it, so the job ends; in a handler only set a flag, or call exit or shmem_global_exit"
            ),
            Finding::Left { pe, status } | Finding::Awaited { pe, status } => format!(
                "PE {pe} exited with status {status} without shmem_finalize while others still need it; call it on every PE, or end the job with shmem_global_exit"
            ),
            Finding::Cancelled => format!(
                "every PE is in {} and nothing has moved for {} s, so the kernels' waits are cancelled and the job ends",
                (self.snapshots.iter().flatten().flat_map(|snapshot| &snapshot.waits))
                    .find(|wait| wait.need == Need::Kernels)
                    .map_or("shmem_finalize", |wait| &wait.routine),
                CANCEL_AFTER.as_secs()
            ),
            Finding::Stuck { pe, peer, after } => format!(
                "a transfer from PE {pe} has made no progress for {} s, although PE {peer} answers, so the job ends; check the network between them, or try another SYMHEAP_PROVIDER",
                after.as_secs()
            ),
            Finding::Timeout(limit) => format!(
                "a wait has lasted {} s, which is SYMHEAP_TIMEOUT, so the job ends",
                limit.as_secs_f64()
            ),
            Finding::Slow => {
                let snapshots = self.snapshots.iter().flatten();
                let ages = snapshots.flat_map(|snapshot| {
                    snapshot
                        .waits
                        .iter()
                        .map(|wait| wait.age)
                        .chain(snapshot.stalls.iter().map(|stall| stall.age))
                });
                let age = ages.max().unwrap_or_default().as_secs_f64();
                format!(
                    "warning: a wait has lasted {age:.0} s (SYMHEAP_WARN_AFTER); it may still end, so the job goes on"
                )
            }
        }
    }
}

fn describe_word(word: &Word) -> String {
    let number = |bits: u64| {
        let spare = 64 - 8 * u32::from(word.width.clamp(1, 8));
        if word.is_signed {
            ((bits << spare) as i64 >> spare).to_string()
        } else {
            (bits << spare >> spare).to_string()
        }
    };
    let compare = Compare::from_code(word.compare).map_or("?", Compare::symbol);
    let seen = word.seen.map_or("cannot read it".into(), |seen| format!("sees {}", number(seen)));
    let others = match word.others {
        0 => String::new(),
        others => format!(" (one of {} words)", others + 1),
    };
    format!("for {}{others} to be {compare} {}, and {seen}", word.object, number(word.wanted))
}

fn describe_stall(Stall { what, age, detail, .. }: &Stall) -> String {
    format!("{what} has not moved for {} s ({detail})", age.as_secs())
}

/// By PE: what it is doing, a line for each thing. A silent PE has none.
pub fn activities(snapshots: &[Option<Snapshot>]) -> Vec<Vec<String>> {
    let writer = Writer::new(snapshots);
    snapshots
        .iter()
        .map(|snapshot| {
            snapshot.as_ref().map_or(Vec::new(), |snapshot| writer.activities(snapshot))
        })
        .collect()
}

/// The report: a headline for the finding, and under it a line for each activity, with the PEs that
/// share it.
pub fn report(finding: Finding, snapshots: &[Option<Snapshot>]) -> String {
    let writer = Writer::new(snapshots);
    let mut text = format!("symheap: {}", writer.headline(finding));
    if let Some(mismatched_pair) = writer
        .mismatched_pair()
        .filter(|_| matches!(finding, Finding::Deadlock | Finding::AwaitsSignal { .. }))
    {
        let _ = write!(text, "\nsymheap:   {}", writer.headline(mismatched_pair));
    }
    let mut lines = BTreeMap::<_, Vec<u32>>::new();
    for (pe, snapshot) in (0..).zip(snapshots) {
        let own = snapshot
            .as_ref()
            .map_or(vec![silence().into()], |snapshot| writer.activities(snapshot));
        own.into_iter().for_each(|line| lines.entry(line).or_default().push(pe));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(line, pes)| (line.starts_with("has "), pes[0]));
    for (line, pes) in lines {
        let _ = write!(text, "\nsymheap:   {}: {line}", name_pes(&pes));
    }
    text
}
