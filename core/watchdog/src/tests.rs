//! The judge, on made-up snapshots and a made-up clock.

use std::time::{Duration, Instant};

use symheap_base::{Limits, Need, TICK, Word};

use crate::findings::{CANCEL_AFTER, STUCK_AFTER};
use crate::judge::{Action, Judge};
use crate::snapshot::{Snapshot, Stall, State, Waiting};

fn verdict(
    npes: u32,
    seconds: u64,
    snapshot: impl Fn(u32, Duration) -> Option<Snapshot>,
) -> Option<(Duration, String)> {
    verdict_within(Limits::default(), npes, seconds, snapshot)
}

/// Runs the judge for `seconds`, where `snapshot(pe, time)` is what a PE would answer. Returns the
/// time and the text of the first report.
fn verdict_within(
    limits: Limits,
    npes: u32,
    seconds: u64,
    snapshot: impl Fn(u32, Duration) -> Option<Snapshot>,
) -> Option<(Duration, String)> {
    let start = Instant::now();
    let (mut judge, mut told) =
        (Judge::new(npes, limits, start), vec![State::default(); npes as usize]);
    for time in (0..).map(|tick| TICK * tick).take_while(|time| time.as_secs() < seconds) {
        // The judge runs on PE 0.
        if snapshot(0, time).is_none() {
            continue;
        }
        let snapshots = || (0..npes).filter_map(|pe| Some((pe, snapshot(pe, time)?)));
        for (pe, Snapshot { state, .. }) in snapshots() {
            if std::mem::replace(&mut told[pe as usize], state) != state {
                judge.note_state(pe, state);
            }
        }
        for action in judge.advance(start + time) {
            match action {
                Action::Ask(question) => snapshots().for_each(|(pe, snapshot)| {
                    _ = judge.note_answer(pe, question.number, snapshot, start + time)
                }),
                Action::End { report, .. } | Action::Warn(report) => return Some((time, report)),
                other => panic!("{other:?}"),
            }
        }
    }
    None
}

fn waiting(routine: &str, need: Need, state: State) -> Snapshot {
    let (routine, age) = (routine.into(), Duration::ZERO);
    let wait = Waiting {
        id: 1,
        routine,
        need,
        age,
        in_kernel: state.has_kernel_wait,
        pace: None,
        is_confirmed: true,
        source: None,
    };
    Snapshot { state, waits: vec![wait], ..Snapshot::default() }
}

fn on_flag(state: State) -> Snapshot {
    let word = Word {
        width: 4,
        is_signed: true,
        compare: 1,
        wanted: 1,
        seen: Some(0xffff_fffe),
        object: "flag".into(),
        ..Word::default()
    };
    waiting("wait_until", Need::Word(word), state)
}

fn blocked() -> State {
    State { is_blocked: true, ..State::default() }
}

#[test]
fn pes_in_one_state_share_a_line_of_the_deadlock() {
    let behind =
        |ahead| Need::Lock { lock: (0, 8), address: 0, object: "lock".into(), ahead: Some(ahead) };
    let snapshot = |pe, _| {
        Some(match pe {
            2 => waiting("set_lock", behind(4), blocked()),
            5 => waiting("set_lock", behind(2), blocked()),
            _ => on_flag(blocked()),
        })
    };
    let (time, report) = verdict(6, 5, snapshot).unwrap();
    assert!(time < Duration::from_secs(3));
    assert_eq!(
        Vec::from_iter(report.lines().skip(1)),
        [
            "symheap:   PEs 0-1, 3-4: wait_until waits for flag to be == 1, and sees -2",
            "symheap:   PEs 2, 5: set_lock waits for the lock lock, which PE 4 holds",
        ]
    );
}

#[test]
fn a_job_that_is_blocked_in_every_snapshot_but_moves_between_them_is_no_deadlock() {
    let snapshot = |_, time: Duration| {
        Some(Snapshot { fingerprint: time.as_millis() as u64, ..on_flag(blocked()) })
    };
    assert_eq!(verdict(2, 300, snapshot), None);
    let snapshot = |_, time: Duration| {
        Some(Snapshot { wakeups: time.as_millis() as u64, ..on_flag(blocked()) })
    };
    assert_eq!(verdict(2, 300, snapshot), None);
}

#[test]
fn a_pe_that_has_left_gets_a_warning_beside_a_thread_that_wakes_now_and_then() {
    let gone = State { has_left: true, is_waiting: true, exit_status: Some(0), ..blocked() };
    let polling = State { is_waiting: true, only_waits: true, ..State::default() };
    let snapshot = |pe, time: Duration| {
        Some(match pe {
            0 => waiting("exit", Need::Dismissal { status: 0 }, gone),
            _ => Snapshot { wakeups: time.as_millis() as u64, ..on_flag(polling) },
        })
    };
    let limits = Limits { warn_after: Some(Duration::MAX), ..Limits::default() };
    let (_, report) = verdict_within(limits, 2, 5, snapshot).unwrap();
    assert!(report.contains("warning: PE 0 exited with status 0"), "{report}");
}

#[test]
fn a_pe_that_was_blocked_and_is_now_stopped_is_no_deadlock() {
    let snapshot = |pe, time| (pe == 0 || time == Duration::ZERO).then(|| on_flag(blocked()));
    assert_eq!(verdict(2, 300, snapshot), None);
}

fn stalled_toward(peer: u32, age: Duration) -> Snapshot {
    let detail = "queue: submitted 7, completed 4, waiting 2".into();
    let stall = Stall { peer: Some(peer), is_local: false, what: "a put".into(), age, detail };
    let state = State { has_stall: true, ..State::default() };
    Snapshot { stalls: vec![stall], ..waiting("quiet", Need::Transfers, state) }
}

fn locked_up(exit_status: Option<i32>) -> Snapshot {
    let state = State { has_stall: true, is_locked_up: true, exit_status, ..State::default() };
    let (what, detail) = ("the engine".into(), "a thread holds its lock".into());
    let stall = Stall { peer: None, is_local: true, what, age: Duration::ZERO, detail };
    Snapshot { stalls: vec![stall], state, free_threads: 1, ..Snapshot::default() }
}

#[test]
fn a_pause_of_pe_0_is_no_fault_of_the_network() {
    let pause = Duration::from_secs(1)..Duration::from_secs(300);
    let snapshot = |pe, time| match pe {
        0 => (!pause.contains(&time)).then(Snapshot::default),
        _ if time < pause.end + Duration::from_secs(10) => Some(stalled_toward(0, time)),
        _ => Some(Snapshot::default()),
    };
    assert_eq!(verdict(2, 600, snapshot), None);
}

#[test]
fn the_links_timeout_gives_a_stalled_transfer_longer() {
    let snapshot =
        |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { Snapshot::default() });
    let within = |outage| verdict_within(Limits { outage, ..Limits::default() }, 2, 600, snapshot);
    let (time, report) = within(Some(Duration::from_secs(400))).unwrap();
    assert!(time.as_secs() >= 400 && report.contains("for 400 s"), "{report}");
    assert_eq!(within(Some(Duration::MAX)), None);
}

#[test]
fn a_peer_in_a_long_signal_handler_is_no_fault_of_the_network() {
    let snapshot = |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { locked_up(None) });
    assert_eq!(verdict(2, 600, snapshot), None);
}

#[test]
fn a_transfer_to_a_pe_that_has_exited_from_a_handler_ends_the_job() {
    let snapshot =
        |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { locked_up(Some(0)) });
    let (_, report) = verdict(2, 5, snapshot).unwrap();
    assert!(report.starts_with("symheap: PE 1 exited with status 0"), "{report}");
}

#[test]
fn a_stalled_transfer_ends_the_job_only_by_the_time_that_its_peer_answers() {
    for silent_until in [Duration::ZERO, Duration::from_secs(200)] {
        let snapshot = |pe, age| match pe {
            0 => Some(stalled_toward(1, age)),
            _ => (age >= silent_until).then(Snapshot::default),
        };
        let (time, report) = verdict(2, 600, snapshot).unwrap();
        assert!(time.abs_diff(silent_until + STUCK_AFTER) < Duration::from_secs(6), "{time:?}");
        assert!(report.contains("although PE 1 answers"), "{report}");
        assert!(report.contains("(queue: submitted 7, completed 4, waiting 2)"), "{report}");
    }
}

#[test]
fn a_kernels_wait_is_cancelled_only_once_no_other_kernel_runs() {
    let running_until = Duration::from_secs(60);
    let snapshot = |pe, time| {
        let state = State {
            is_finalizing: pe == 0 || time >= running_until,
            has_kernel_wait: pe == 0,
            ..State::default()
        };
        Some(on_flag(state))
    };
    let (time, report) = verdict(2, 100, snapshot).unwrap();
    assert!(
        (CANCEL_AFTER..CANCEL_AFTER + Duration::from_secs(1)).contains(&(time - running_until))
    );
    assert!(
        report.contains("cancelled") && report.contains("PE 0: wait_until in a kernel"),
        "{report}"
    );
}
