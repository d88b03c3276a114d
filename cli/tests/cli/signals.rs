//! Signals sent to oshrun.

use nix::sys::signal::Signal::*;
use nix::sys::signal::killpg;

use crate::harness::*;

#[test]
fn a_signal_ends_the_job_with_its_status() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let mut running = Running::start(&mut job(3, "echo $$; exec sleep 600"));
        let pids = running.read_lines(3);
        running.signal(signal);
        running.finish().quiet(128 + signal as i32);
        assert!(pids.iter().all(|pid| state(pid).is_none()));
    }
}

#[test]
fn each_pe_gets_a_signal_once_and_is_killed_if_it_stays() {
    let script = "trap 'echo got' TERM; echo ready; while :; do sleep 600 & wait; done";
    let mut running = Running::start(&mut job(2, script));
    running.read_lines(2);
    // `timeout` sends its signal twice in this way.
    running.signal(SIGTERM);
    assert_eq!(running.read_lines(2), ["got", "got"]);
    killpg(running.pid(), SIGTERM).unwrap();
    assert!(running.finish().says(143, "did not end after SIGTERM").stdout.is_empty());
}

#[test]
fn a_program_behind_a_wrapper_gets_the_signal_and_time_to_answer() {
    let script = r#"sh -c 'trap "sleep 0.5; echo saved; exit" TERM; echo ready
        while :; do sleep 0.01 & wait; done'; true"#;
    let mut running = Running::start(&mut job(2, script));
    running.read_lines(2);
    running.signal(SIGTERM);
    assert_eq!(running.finish().quiet(143).lines(), ["saved", "saved"]);
}

#[test]
fn a_pe_in_its_own_process_group_is_reached() {
    let mut running = Running::start(&mut job(1, "exec setsid sh -c 'echo ready; exec sleep 600'"));
    running.read_lines(1);
    running.signal(SIGTERM);
    running.finish().quiet(143);
}

#[test]
fn nothing_outlives_sigkill() {
    let mut running = Running::start(&mut job(3, "sleep 600 & echo $$; echo $!; wait"));
    let pids = running.read_lines(6);
    killpg(running.pid(), SIGKILL).unwrap();
    running.finish().quiet(-9);
    eventually(|| pids.iter().all(|pid| state(pid).is_none()));
}

#[test]
fn a_stalled_reader_does_not_delay_a_signal() {
    // The output overfills our pipe, but fits in it and the PE's pipe together, so the PE can end.
    let mut running = Running::start(&mut job(1, "seq 20000; echo full >&2; exec sleep 600"));
    let _unread = running.stdout.take();
    let stderr = running.child.stderr.as_mut().unwrap();
    std::io::Read::read_exact(stderr, &mut [0; 5]).unwrap();
    running.signal(SIGTERM);
    running.finish().quiet(143);
}

#[test]
fn nohup_is_respected_and_user_signals_pass() {
    let pe = r#"trap "echo usr1; exit 0" USR1; echo ready; while :; do sleep 0.01 & wait; done"#;
    let script = format!(r#"trap '' HUP; exec "$OSHRUN" -np 1 sh -c '{pe}'"#);
    let mut running = Running::start(&mut shell(&script));
    running.read_lines(1);
    running.signal(SIGHUP);
    running.signal(SIGUSR1);
    assert_eq!(running.finish().quiet(0).lines(), ["usr1"]);
}

#[test]
fn the_job_is_suspended_and_resumed_as_one() {
    let mut running = Running::start(&mut job(2, "echo $$; exec sleep 600"));
    let mut pids = running.read_lines(2);
    pids.push(running.pid().to_string());
    running.signal(SIGTSTP);
    eventually(|| pids.iter().all(|pid| state(pid) == Some('T')));
    running.signal(SIGCONT);
    eventually(|| pids.iter().all(|pid| state(pid) == Some('S')));
    running.signal(SIGINT);
    running.finish().quiet(130);
}
