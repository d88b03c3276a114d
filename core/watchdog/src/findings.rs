//! Looks for hangs in one job snapshot, which has each PE's snapshot, or `None` for a PE that did
//! not answer. What it finds is only a `Suspicion`, until the judge sees the same in a later one.

use std::time::Duration;

use symheap_base::Need;

use crate::snapshot::{Snapshot, Stall, State, Waiting};

/// How long a deadlock must hold, in case something outside the job is about to act.
const DEADLOCK_AFTER: Duration = Duration::from_millis(1500);
/// How long loops and kernels may go on waiting, with nothing moving, once a PE has exited.
const AWAITED_AFTER: Duration = Duration::from_secs(3);
/// How long a kernel's wait may hold up every PE's finalize.
pub const CANCEL_AFTER: Duration = Duration::from_secs(5);
/// How long a transfer may stall toward a peer that answers, unless longer outages are allowed.
pub const STUCK_AFTER: Duration = Duration::from_secs(120);

/// Why there is a report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// Every PE is blocked, and nothing is in flight.
    Deadlock,
    /// Every PE is blocked, but `pe` has a handler for `signal` that could still end a wait.
    AwaitsSignal { pe: u32, signal: i32 },
    /// `pe` is in a collective, and `other` is in another.
    Mismatch { pe: u32, other: u32 },
    /// `pe` has exited without finalize, and others are blocked for good.
    Left { pe: u32, status: i32 },
    /// As `Left`, but some of the others poll, or wait in kernels.
    Awaited { pe: u32, status: i32 },
    /// As `Left`, but the others have threads that may still act, so it is only a warning.
    MayBeMissed { pe: u32, status: i32 },
    /// The thread that holds a lock of that PE's engine is itself blocked.
    LockedUp { pe: u32 },
    /// Every PE is in finalize, where only kernels' waits hold it up.
    Cancelled,
    /// A transfer from `pe` has not moved for `after`, although `peer` answers.
    Stuck { pe: u32, peer: u32, after: Duration },
    /// A wait has reached `SYMHEAP_TIMEOUT`.
    Timeout(Duration),
    /// A wait has reached `SYMHEAP_WARN_AFTER`.
    Slow,
}

impl Finding {
    /// How long the finding must hold before it is reported.
    pub(super) fn hold_time(self) -> Duration {
        match self {
            Self::Cancelled => CANCEL_AFTER,
            Self::Deadlock | Self::AwaitsSignal { .. } | Self::LockedUp { .. } => DEADLOCK_AFTER,
            Self::Awaited { .. } | Self::MayBeMissed { .. } => AWAITED_AFTER,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn is_warning(self) -> bool {
        matches!(self, Self::AwaitsSignal { .. } | Self::MayBeMissed { .. } | Self::Slow)
    }

    /// The job's exit status, if this finding ends it.
    pub(super) fn status(self) -> i32 {
        match self {
            Self::Left { status, .. } | Self::Awaited { status, .. } if status != 0 => status,
            _ => 1,
        }
    }
}

/// A finding that one job snapshot has shown, with the values that must be unchanged in the next.
#[derive(PartialEq)]
pub struct Suspicion {
    pub finding: Finding,
    fingerprints: Vec<u64>,
    /// The PEs' `wakeups`. It is empty unless the finding rests on parked threads being unable to
    /// act.
    wakeups: Vec<u64>,
}

impl Suspicion {
    pub fn new(finding: Finding, fingerprints: Vec<u64>) -> Self {
        Self { finding, fingerprints, wakeups: Vec::new() }
    }

    /// The suspicion that both this and an earlier one support. If a parked thread has run between
    /// them, the job may be alive, but a PE that has left is still worth a warning.
    pub fn shared_with(&self, before: Self) -> Option<Self> {
        if *self == before {
            return Some(before);
        }
        let warning = |finding| match finding {
            Finding::Awaited { pe, status } | Finding::MayBeMissed { pe, status } => {
                Some(Finding::MayBeMissed { pe, status })
            }
            _ => None,
        };
        let finding = warning(self.finding)?;
        (warning(before.finding) == Some(finding) && self.fingerprints == before.fingerprints)
            .then(|| Self::new(finding, before.fingerprints))
    }
}

/// The PEs that have answered, with their snapshots.
pub fn answers(snapshots: &[Option<Snapshot>]) -> impl Iterator<Item = (u32, &Snapshot)> + Clone {
    (0..).zip(snapshots).filter_map(|(pe, snapshot)| Some((pe, snapshot.as_ref()?)))
}

/// A PE that has left with its engine locked will never take a transfer or acknowledge one. So a PE
/// whose only transfers are with such PEs can no more end a wait than an idle one.
pub fn discount_lost_transfers(snapshots: &mut [Option<Snapshot>]) {
    let is_gone = |snapshot: &Snapshot| snapshot.state.has_left && snapshot.state.is_locked_up;
    let gone = Vec::from_iter(snapshots.iter().map(|pe| pe.as_ref().is_some_and(is_gone)));
    let is_lost = |stall: &Stall| stall.peer.is_some_and(|peer| gone[peer as usize]);
    for snapshot in snapshots.iter_mut().flatten() {
        let state = snapshot.state_without_stalls.filter(|_| snapshot.stalls.iter().all(is_lost));
        snapshot.state = state.unwrap_or(snapshot.state);
    }
}

pub fn find(snapshots: &[Option<Snapshot>]) -> Option<Suspicion> {
    locked_up(snapshots)
        .or_else(|| abandoned_collective(snapshots))
        .or_else(|| all_waiting(snapshots))
}

/// The PE and its exit status, if it has exited without finalize.
fn exit_of((pe, snapshot): (u32, &Snapshot)) -> Option<(u32, i32)> {
    snapshot.state.exit_status.filter(|_| snapshot.state.has_left).map(|status| (pe, status))
}

fn left((pe, status): (u32, i32)) -> Finding {
    Finding::Left { pe, status }
}

/// Finds a PE whose engine will never move again. If that PE is exiting with status 0, this matters
/// only to a PE that waits for a transfer with it.
fn locked_up(snapshots: &[Option<Snapshot>]) -> Option<Suspicion> {
    let needs = |snapshot: &Snapshot, pe: u32| {
        snapshot.state.exit_status.is_none()
            && snapshot.stalls.iter().any(|stall| stall.peer == Some(pe))
            && snapshot.waits.iter().any(|wait| wait.is_confirmed && wait.need == Need::Transfers)
    };
    let mut locked = answers(snapshots).filter(|(_, snapshot)| snapshot.state.is_locked_up);
    locked.find_map(|(pe, snapshot)| {
        let finding = match snapshot.state.exit_status {
            None if snapshot.free_threads == 0 && !snapshot.has_poll() => Finding::LockedUp { pe },
            Some(status)
                if status != 0 || answers(snapshots).any(|(_, other)| needs(other, pe)) =>
            {
                Finding::Left { pe, status }
            }
            _ => return None,
        };
        Some(Suspicion {
            finding,
            fingerprints: vec![snapshot.fingerprint],
            wakeups: vec![snapshot.wakeups],
        })
    })
}

/// Finds a collective that can never end, because it needs a PE that has exited or is in finalize.
/// The other PEs may still be running.
fn abandoned_collective(snapshots: &[Option<Snapshot>]) -> Option<Suspicion> {
    let first_gone = answers(snapshots)
        .filter(|(_, snapshot)| snapshot.state.has_left)
        .min_by_key(|(_, snapshot)| snapshot.world_exchanges);
    let finding = |pe, wait: &Waiting| {
        let Need::Exchange(exchange) = &wait.need else { return None };
        let absent = first_gone
            .filter(|(_, gone)| exchange.is_world && gone.world_exchanges < exchange.number);
        let awaited =
            Some(exchange.awaited).zip(snapshots.get(exchange.awaited as usize)?.as_ref());
        absent.and_then(exit_of).or_else(|| awaited.and_then(exit_of)).map(left).or_else(|| {
            let (other, _) =
                awaited.filter(|(_, other)| other.state.has_finished && !exchange.is_finalize)?;
            Some(Finding::Mismatch { pe, other })
        })
    };
    answers(snapshots).find_map(|(pe, snapshot)| {
        let mut confirmed = snapshot.waits.iter().filter(|wait| wait.is_confirmed);
        confirmed.find_map(|wait| Some(Suspicion::new(finding(pe, wait)?, vec![wait.id])))
    })
}

/// Finds a signal handler that could end an apparent deadlock. A handler can set a word on any PE,
/// or post a semaphore of its own process. It cannot stand in for a member of a collective.
fn signal_handler(snapshots: &[Option<Snapshot>]) -> Option<Finding> {
    let mut waits = answers(snapshots).flat_map(|(_, snapshot)| &snapshot.waits);
    let awaits_word = waits.any(|wait| matches!(wait.need, Need::Word(_)));
    answers(snapshots).find_map(|(pe, snapshot)| {
        let signal = *snapshot.signals.first()?;
        (awaits_word || snapshot.parked_threads > 0).then_some(Finding::AwaitsSignal { pe, signal })
    })
}

/// Finds a job in which no PE does anything but wait.
fn all_waiting(snapshots: &[Option<Snapshot>]) -> Option<Suspicion> {
    let all = |test: fn(&State) -> bool| {
        snapshots
            .iter()
            .all(|snapshot| snapshot.as_ref().is_some_and(|snapshot| test(&snapshot.state)))
    };
    let finding = match answers(snapshots).find_map(exit_of) {
        None if all(|pe| pe.is_finalizing) && !all(|pe| !pe.has_kernel_wait) => Finding::Cancelled,
        None if all(|pe| pe.is_blocked) => signal_handler(snapshots).unwrap_or(Finding::Deadlock),
        None => return None,
        Some(_) if all(|pe| pe.exit_status.is_some()) => return None,
        Some(gone) if all(|pe| pe.is_blocked) => left(gone),
        Some((pe, status)) if all(|pe| pe.is_blocked || pe.only_waits || pe.is_finalizing) => {
            Finding::Awaited { pe, status }
        }
        Some((pe, status)) if all(|pe| pe.is_waiting) => Finding::MayBeMissed { pe, status },
        Some(_) => return None,
    };
    let each = |field: fn(&Snapshot) -> u64| {
        answers(snapshots).map(|(_, snapshot)| field(snapshot)).collect()
    };
    let wakeups = match finding {
        Finding::Cancelled | Finding::MayBeMissed { .. } => Vec::new(),
        _ => each(|snapshot| snapshot.wakeups),
    };
    Some(Suspicion { finding, fingerprints: each(|snapshot| snapshot.fingerprint), wakeups })
}
