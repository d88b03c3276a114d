//! The command line, and what a PE starts with.

use crate::harness::*;

#[test]
fn every_spelling_of_the_count_works() {
    for option in ["-np 2", "-n 2", "--np 2", "-n2", "-np2", "-np=2", "--np=2", "-n 2 --"] {
        let done = run(command(OSHRUN).args(option.split(' ')).args(["printenv", "PMI_RANK"]));
        assert_eq!(done.quiet(0).sorted_lines(), ["0", "1"], "{option}");
    }
}

#[test]
fn symheap_run_is_oshrun() {
    let args = ["run", "-np", "2", "printenv", "PMI_SIZE"];
    let done = run(command(env!("CARGO_BIN_EXE_symheap")).args(args).env("PMI_SIZE", "9"));
    assert_eq!(done.quiet(0).lines(), ["2", "2"]);
}

#[test]
fn words_after_the_program_are_its_own() {
    let folder = scratch();
    write_program(&folder.path().join("words"), "#!/bin/sh\nprintf '%s\\n' \"$@\"");
    for words in [["-np", "3", "--help"], ["--", "", "a b"], ["-n", "-V", "--"]] {
        let done =
            run(command(OSHRUN).current_dir(&folder).args(["-np", "1", "words"]).args(words));
        assert_eq!(done.quiet(0).lines(), words);
    }
}

#[test]
fn a_bad_count_is_refused_with_the_limit() {
    for count in ["0", "-3", "4097", "99999999999999999999999", "four", ""] {
        run(command(OSHRUN).args(["-np", count, "true"])).says(2, "from 1 to 4096");
    }
    run(command(OSHRUN).arg("true")).says(2, "--np");
}

#[test]
fn many_pes_start_under_a_low_soft_limit_and_inherit_it() {
    let done = run(&mut shell(r#"ulimit -Sn 64; exec "$OSHRUN" -np 256 sh -c 'ulimit -Sn'"#));
    assert_eq!(done.quiet(0).lines(), ["64"; 256]);
}

#[test]
fn a_low_hard_limit_is_named() {
    run(&mut shell(r#"ulimit -n 64; exec "$OSHRUN" -np 100 true"#)).says(2, "hard limit is 64");
}

#[test]
fn a_program_that_cannot_run_is_reported_once() {
    let folder = scratch();
    write_program(&folder.path().join("foreign"), "\x7fELF for another machine");
    write_program(&folder.path().join("orphan"), "#!/no/such/shell\n");
    std::fs::write(folder.path().join("text"), "").unwrap();
    for (program, status, why) in [
        ("./absent", 127, "no such program"),
        ("absent-from-the-path", 127, "no such program"),
        ("./orphan", 127, "interpreter"),
        ("./text", 126, "chmod +x"),
        ("./foreign", 126, "not a program for this machine"),
        ("/", 126, "directory"),
    ] {
        run(command(OSHRUN).current_dir(&folder).args(["-np", "4", program])).says(status, why);
    }
}

#[test]
fn a_pe_keeps_the_callers_cpus_descriptors_and_empty_signal_mask() {
    let probe = "grep -E 'SigBlk|Cpus_allowed:' /proc/self/status";
    let direct = run(&mut shell(&format!("{probe}; echo kept")));
    let launched = run(&mut shell(&format!(
        r#""$OSHRUN" -np 1 {probe}; "$OSHRUN" -np 1 sh -c 'echo kept >&3' 3>&1"#
    )));
    assert_eq!(launched.quiet(0).lines(), direct.lines());
}
