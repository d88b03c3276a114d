//! The job's status, and what becomes of the other PEs when one fails.

use crate::harness::*;

/// PE 0 runs `first`. The others run `then`, once oshrun has reaped PE 0.
fn in_turn(first: &str, then: &str) -> Finished {
    let script = format!(
        r#"pmi put key=pid$PMI_RANK value=$$; barrier; pmi get key=pid0; pid=${{reply#*value=}}
        pmi finalize
        if [ $PMI_RANK = 0 ]; then {first}; fi
        while kill -0 $pid 2>/dev/null; do :; done; {then}"#
    );
    run(&mut job(2, &script))
}

#[test]
fn the_first_failure_gives_the_status_and_others_may_finish() {
    assert_eq!(in_turn("exit 3", "echo last words; exit 4").quiet(3).lines(), ["last words"]);
}

#[test]
fn success_does_not_hurry_the_others() {
    assert_eq!(in_turn("exit 0", "sleep 1.5; echo late").quiet(0).lines(), ["late"]);
}

#[test]
fn a_cause_outranks_the_status_of_a_survivor() {
    in_turn("exit 125", "exit 4").quiet(4);
    in_turn("exit 125", "exit 0").quiet(125);
    in_turn("exit 125", "exec sleep 600").says(125, "PE 0 exited with status 125");
    in_turn("exit 125", "kill -KILL $$").says(137, "PE 1 was killed by signal 9 (SIGKILL)");
}

#[test]
fn a_fatal_signal_is_named() {
    in_turn("kill -TERM $$", "exec sleep 600").says(143, "PE 0 was killed by signal 15 (SIGTERM)");
    in_turn("kill -40 $$", "exit 125").says(168, "PE 0 was killed by signal 40");
}

#[test]
fn a_pe_that_will_not_end_gets_sigterm_and_then_sigkill() {
    let done = in_turn("exit 3", "trap 'echo term' TERM; while :; do sleep 600 & wait; done");
    assert_eq!(done.says(3, "PE 0 exited with status 3; ending").lines(), ["term"]);
}

#[test]
fn a_process_left_behind_neither_holds_oshrun_nor_outlives_it() {
    let done = run(&mut job(2, "sleep 600 & printf $!")).quiet(0);
    assert_eq!(done.lines().iter().map(state).collect::<Vec<_>>(), [None, None]);
}

#[test]
fn statuses_survive_an_ignored_sigchld() {
    run(&mut shell(r#"trap '' CHLD; exec "$OSHRUN" -np 1 sh -c 'exit 6'"#)).quiet(6);
}
