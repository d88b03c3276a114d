//! stdin, stdout and stderr, when they are pipes and files.

use std::io::{Read, Write};
use std::process::Stdio;

use crate::harness::*;

#[test]
fn lines_written_in_pieces_arrive_whole_on_their_own_streams() {
    let script = "printf a$PMI_RANK; printf x >&2; barrier; sleep 0.3; echo b; echo y >&2";
    let done = run(&mut job(3, script));
    assert_eq!(done.sorted_lines(), ["a0b", "a1b", "a2b"]);
    assert_eq!(done.stderr, "xy\nxy\nxy\n");
}

#[test]
fn a_flood_on_both_streams_into_one_pipe_keeps_its_lines() {
    let pe =
        "f() { yes $(printf %05000d 0 | tr 0 $1) | head -n 300; }; f $PMI_RANK & f e >&2; wait";
    let done = run(shell(r#""$OSHRUN" -np 4 sh -c "$0" 2>&1"#).arg(pe)).quiet(0);
    assert_eq!(done.lines().len(), 4 * 2 * 300);
    assert!(done.lines().iter().all(|line| *line == line[..1].repeat(5000)));
}

#[test]
fn bytes_pass_unchanged_and_a_last_line_needs_no_newline() {
    let done = run(&mut job(1, r"printf '\377\r\n\376'; head -c 5000000 /dev/zero")).quiet(0);
    assert!(done.stdout == [&b"\xff\r\n\xfe"[..], &vec![0; 5_000_000]].concat());
    assert_eq!(run(&mut job(2, "printf end")).quiet(0).stdout, b"end\nend");
}

#[test]
fn stdin_goes_to_pe_0_alone() {
    let script = r#"echo hello | "$OSHRUN" -np 3 sh -c 'echo $PMI_RANK:$(cat)'"#;
    assert_eq!(run(&mut shell(script)).quiet(0).sorted_lines(), ["0:hello", "1:", "2:"]);
}

#[test]
fn a_prompt_appears_while_pe_0_waits_for_the_answer() {
    let script = "[ $PMI_RANK = 1 ] || { printf 'n? '; read n; echo got $n; }";
    let mut running = Running::start(job(2, script).stdin(Stdio::piped()));
    let mut prompt = [0; 3];
    running.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"n? ");
    running.child.stdin.take().unwrap().write_all(b"5\n").unwrap();
    assert_eq!(running.finish().quiet(0).lines(), ["got 5"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job_as_in_any_pipeline() {
    let done = run(&mut shell(r#"set -o pipefail; "$OSHRUN" -np 3 yes | head -n 1"#));
    assert_eq!(done.quiet(141).lines(), ["y"]);
}

#[test]
fn lost_output_is_a_failure() {
    run(&mut shell(r#""$OSHRUN" -np 1 echo hi >/dev/full"#))
        .says(1, "cannot write the job's stdout");
}

#[test]
fn closed_standard_streams_are_harmless() {
    run(&mut shell(r#""$OSHRUN" -np 2 sh -c 'cat; echo a; echo b >&2' <&- >&- 2>&-"#)).quiet(0);
}
