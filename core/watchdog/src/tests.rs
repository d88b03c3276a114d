//! The judge, on made-up states and a made-up clock.

use std::time::{Duration, Instant};

use super::findings::{CANCEL_AFTER, STUCK_AFTER};
use super::state::{Stall, Waiting};
use super::*;

fn verdict(
    npes: u32,
    seconds: u64,
    state: impl Fn(u32, Duration) -> Option<State>,
) -> Option<(Duration, String)> {
    verdict_within(Limits::default(), npes, seconds, state)
}

/// Runs a job for `seconds`, in which `state(pe, time)` is what a PE would say. Returns when it was
/// ended or warned, and with what report.
fn verdict_within(
    limits: Limits,
    npes: u32,
    seconds: u64,
    state: impl Fn(u32, Duration) -> Option<State>,
) -> Option<(Duration, String)> {
    let start = Instant::now();
    let (mut judge, mut told) =
        (Judge::new(npes, limits, start), vec![Standing::default(); npes as usize]);
    for time in (0..).map(|tick| TICK * tick).take_while(|time| time.as_secs() < seconds) {
        // The judge runs on PE 0.
        if state(0, time).is_none() {
            continue;
        }
        let states = || (0..npes).filter_map(|pe| Some((pe, state(pe, time)?)));
        for (pe, State { standing, .. }) in states() {
            if std::mem::replace(&mut told[pe as usize], standing) != standing {
                judge.note_standing(pe, standing);
            }
        }
        for ruling in judge.advance(start + time) {
            match ruling {
                Ruling::Ask(question) => states().for_each(|(pe, state)| {
                    _ = judge.note_answer(pe, question.survey, state, start + time)
                }),
                Ruling::End { report, .. } | Ruling::Warn(report) => return Some((time, report)),
                other => panic!("{other:?}"),
            }
        }
    }
    None
}

fn waiting(routine: &str, need: Need, standing: Standing) -> State {
    let (routine, age) = (routine.into(), Duration::ZERO);
    let wait = Waiting {
        id: 1,
        routine,
        need,
        age,
        in_kernel: standing.has_kernel_wait,
        pace: None,
        is_confirmed: true,
        source: None,
    };
    State { standing, waits: vec![wait], ..State::default() }
}

fn on_flag(standing: Standing) -> State {
    let word = Word {
        width: 4,
        is_signed: true,
        compare: 1,
        wanted: 1,
        seen: Some(0xffff_fffe),
        object: "flag".into(),
        ..Word::default()
    };
    waiting("wait_until", Need::Word(word), standing)
}

fn blocked() -> Standing {
    Standing { is_blocked: true, ..Standing::default() }
}

#[test]
fn pes_in_one_state_share_a_line_of_the_deadlock() {
    let behind =
        |ahead| Need::Lock { lock: (0, 8), address: 0, object: "lock".into(), ahead: Some(ahead) };
    let state = |pe, _| {
        Some(match pe {
            2 => waiting("set_lock", behind(4), blocked()),
            5 => waiting("set_lock", behind(2), blocked()),
            _ => on_flag(blocked()),
        })
    };
    let (time, report) = verdict(6, 5, state).unwrap();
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
fn a_job_that_is_blocked_at_every_survey_but_moves_between_them_is_no_deadlock() {
    let state = |_, time: Duration| {
        Some(State { fingerprint: time.as_millis() as u64, ..on_flag(blocked()) })
    };
    assert_eq!(verdict(2, 300, state), None);
    let state =
        |_, time: Duration| Some(State { wakeups: time.as_millis() as u64, ..on_flag(blocked()) });
    assert_eq!(verdict(2, 300, state), None);
}

#[test]
fn a_pe_that_has_left_gets_a_warning_beside_a_thread_that_wakes_now_and_then() {
    let gone = Standing { has_left: true, is_waiting: true, exit_status: Some(0), ..blocked() };
    let polling = Standing { is_waiting: true, only_waits: true, ..Standing::default() };
    let state = |pe, time: Duration| {
        Some(match pe {
            0 => waiting("exit", Need::Dismissal { status: 0 }, gone),
            _ => State { wakeups: time.as_millis() as u64, ..on_flag(polling) },
        })
    };
    let limits = Limits { warn_after: Some(Duration::MAX), ..Limits::default() };
    let (_, report) = verdict_within(limits, 2, 5, state).unwrap();
    assert!(report.contains("warning: PE 0 exited with status 0"), "{report}");
}

#[test]
fn a_pe_that_was_blocked_and_is_now_stopped_is_no_deadlock() {
    let state = |pe, time| (pe == 0 || time == Duration::ZERO).then(|| on_flag(blocked()));
    assert_eq!(verdict(2, 300, state), None);
}

fn stalled_toward(peer: u32, age: Duration) -> State {
    let detail = "queue: submitted 7, completed 4, waiting 2".into();
    let stall = Stall { peer: Some(peer), is_local: false, what: "a put".into(), age, detail };
    let standing = Standing { has_stall: true, ..Standing::default() };
    State { stalls: vec![stall], ..waiting("quiet", Need::Transfers, standing) }
}

fn locked_up(exit_status: Option<i32>) -> State {
    let standing =
        Standing { has_stall: true, is_locked_up: true, exit_status, ..Standing::default() };
    State { stalls: vec![stalls::lock()], standing, free_threads: 1, ..State::default() }
}

#[test]
fn a_pause_of_pe_0_is_no_fault_of_the_network() {
    let pause = Duration::from_secs(1)..Duration::from_secs(300);
    let state = |pe, time| match pe {
        0 => (!pause.contains(&time)).then(State::default),
        _ if time < pause.end + Duration::from_secs(10) => Some(stalled_toward(0, time)),
        _ => Some(State::default()),
    };
    assert_eq!(verdict(2, 600, state), None);
}

#[test]
fn the_links_timeout_gives_a_stalled_transfer_longer() {
    let state = |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { State::default() });
    let within = |outage| verdict_within(Limits { outage, ..Limits::default() }, 2, 600, state);
    let (time, report) = within(Some(Duration::from_secs(400))).unwrap();
    assert!(time.as_secs() >= 400 && report.contains("for 400 s"), "{report}");
    assert_eq!(within(Some(Duration::MAX)), None);
}

#[test]
fn a_peer_in_a_long_signal_handler_is_no_fault_of_the_network() {
    let state = |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { locked_up(None) });
    assert_eq!(verdict(2, 600, state), None);
}

#[test]
fn a_transfer_to_a_pe_that_has_exited_from_a_handler_ends_the_job() {
    let state = |pe, age| Some(if pe == 0 { stalled_toward(1, age) } else { locked_up(Some(0)) });
    let (_, report) = verdict(2, 5, state).unwrap();
    assert!(report.starts_with("symheap: PE 1 exited with status 0"), "{report}");
}

#[test]
fn a_stalled_transfer_ends_the_job_only_by_the_time_that_its_peer_answers() {
    for silent_until in [Duration::ZERO, Duration::from_secs(200)] {
        let state = |pe, age| match pe {
            0 => Some(stalled_toward(1, age)),
            _ => (age >= silent_until).then(State::default),
        };
        let (time, report) = verdict(2, 600, state).unwrap();
        assert!(time.abs_diff(silent_until + STUCK_AFTER) < Duration::from_secs(6), "{time:?}");
        assert!(report.contains("although PE 1 answers"), "{report}");
        assert!(report.contains("(queue: submitted 7, completed 4, waiting 2)"), "{report}");
    }
}

#[test]
fn a_kernels_wait_is_cancelled_only_once_no_other_kernel_runs() {
    let running_until = Duration::from_secs(60);
    let state = |pe, time| {
        let standing = Standing {
            is_finalizing: pe == 0 || time >= running_until,
            has_kernel_wait: pe == 0,
            ..Standing::default()
        };
        Some(on_flag(standing))
    };
    let (time, report) = verdict(2, 100, state).unwrap();
    assert!(
        (CANCEL_AFTER..CANCEL_AFTER + Duration::from_secs(1)).contains(&(time - running_until))
    );
    assert!(
        report.contains("cancelled") && report.contains("PE 0: wait_until in a kernel"),
        "{report}"
    );
}
