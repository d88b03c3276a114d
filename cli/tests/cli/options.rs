//! The options of Open MPI's and Hydra's launchers, for a job on this machine.

use crate::harness::*;

/// Runs `oshrun LINE` in a shell, where `show` prints a PE's rank and then its expanded arguments.
fn oshrun_in(folder: &tempfile::TempDir, line: &str) -> Finished {
    write_program(&folder.path().join("show"), "#!/bin/sh\neval echo $PMI_RANK \"$@\"");
    run(shell(&format!(r#"exec "$OSHRUN" {line}"#)).current_dir(folder).env("OWN", "own"))
}

fn oshrun(line: &str) -> Finished {
    oshrun_in(&scratch(), line)
}

#[test]
fn every_spelling_sets_a_variable() {
    for options in [
        "-x A=b=-c",
        "--x A=b=-c -x OWN -x 'OW*'",
        "-x A=first -x=A=b=-c",
        "-genv A b=-c -genvall",
        "-genv A=b=-c -genvlist OWN,PATH",
        "-env A b=-c --genv A other",
    ] {
        let done = oshrun(&format!("{options} -np 1 show '$A $OWN'"));
        assert_eq!(done.quiet(0).lines(), ["0 b=-c own"], "{options}");
    }
    let odd_values = oshrun("-genv A -n -env B : -genv C '' -n 1 show '$A$B${C-unset}'");
    assert_eq!(odd_values.quiet(0).lines(), ["0 -n:"]);
    oshrun("-np 1 -x ABSENT true").says(0, "\"ABSENT\" is not set");
    oshrun("-np 1 -x =b true").says(2, "no variable's name");
}

#[test]
fn the_count_may_come_from_the_hosts() {
    let folder = scratch();
    std::fs::write(folder.path().join("hosts"), "# here\r\nlocalhost slots=1\r\n127.0.0.1\r\n")
        .unwrap();
    for options in [
        "-c 2",
        "-N 2",
        "-npernode 2",
        "-ppn 2",
        "-n 2 -ppn 1",
        "--map-by ppr:2:node",
        "-host localhost:2",
        "-H localhost -H $(uname -n)",
        "-hosts LocalHost,::1",
        "-hostfile hosts",
        "--machinefile=hosts -bynode",
        "-f hosts",
        "-np 2 --host localhost --oversubscribe --allow-run-as-root",
    ] {
        let ranks = "'$OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_LOCAL_RANK'";
        let done = oshrun_in(&folder, &format!("{options} show {ranks}"));
        assert_eq!(done.quiet(0).sorted_lines(), ["0 0 0", "1 1 1"], "{options}");
    }
    oshrun("-np 2 -N 1 true").says(2, "room for 1 of the 2 PEs");
    oshrun("-H localhost:5000 true").says(2, "too many for one machine");
    oshrun("-hostfile absent true").says(2, "\"absent\": cannot read");
    oshrun("-hostfile /dev/null true").says(2, "names no host");
}

#[test]
fn programs_that_a_colon_joins_are_one_job() {
    let show = "'$PMI_SIZE $ALL ${A-none} ${PWD##*/}'";
    let folder = scratch();
    std::fs::create_dir(folder.path().join("sub")).unwrap();
    let line = format!(
        "-x A=a -wdir sub ../show {show} : -np 2 -l -env A b -genv ALL all -wdir=/usr \"$PWD/show\" {show} \
         : -host localhost -wd / -- \"$PWD/show\" {show}"
    );
    let wanted =
        ["[0] 0 4 all a sub", "[1] 1 4 all b usr", "[2] 2 4 all b usr", "[3] 3 4 all none"];
    assert_eq!(oshrun_in(&folder, &line).quiet(0).sorted_lines(), wanted);
}

#[test]
fn the_job_may_have_one_folder_and_no_input() {
    assert_eq!(oshrun("-gwdir /usr pwd : -wdir / pwd").quiet(0).sorted_lines(), ["/", "/usr"]);
    assert_eq!(oshrun("--stdin 0 -np 1 cat <<<in").quiet(0).lines(), ["in"]);
    assert!(oshrun("--stdin none -np 1 cat <<<in").quiet(0).stdout.is_empty());
}

#[test]
fn pmi_gives_each_programs_number() {
    let mut command = job(2, "pmi get_appnum; echo $PMI_RANK $reply");
    let again = Vec::from_iter(command.get_args().skip(2).map(ToOwned::to_owned));
    let wanted = ["0 cmd=appnum appnum=0", "1 cmd=appnum appnum=0", "2 cmd=appnum appnum=1"];
    assert_eq!(run(command.arg(":").args(again)).quiet(0).sorted_lines(), wanted);
}

#[test]
fn a_mistake_starts_nothing() {
    for (line, message) in [
        ("-np 1 -fast show", "'--fast'"),
        ("-np 1 -hostz a show", "'--hostz'"),
        ("-nolocal -np 1 show", "-nolocal is not offered"),
        ("--rankfile ranks", "--rankfile is not offered"),
        ("-np 1 show : -envnone show", "-envnone is not offered"),
        ("-np 1 -bind-to user:0,1 show", "'user:0,1'"),
        ("-np 4000 --nooversubscribe absent", "of the 4000 PEs"),
        ("-np 1 show : --what show", "'--what'"),
        ("-np 1 show :", "one is missing"),
        ("-np 1 show : -np 2 : show", "one is missing"),
        ("-np 1 : show", "one is missing"),
        ("-np 1 show : -np 0 show", "from 1 to 4096"),
        ("--bind-to none show : --bind-to core show", "disagree"),
        ("-np 1 --map-by ppr:2 show", "ppr:2:node"),
        ("-np 1 --map-by core:NOLOCAL show", "\"nolocal\" is unknown"),
        ("show : -wdir absent show", "cannot enter"),
    ] {
        assert!(oshrun(line).says(2, message).stdout.is_empty(), "{line}");
    }
}

#[test]
fn options_with_no_meaning_get_one_line() {
    let line = "--mca btl self,vader -mca pml ^ucx -launcher ssh -np 1 show";
    let done = oshrun(line).says(0, "no meaning for this job: --mca, -launcher\n");
    assert_eq!(done.lines(), ["0"]);
    oshrun(&format!("-q {line}")).quiet(0);
}

#[test]
fn output_is_tagged_merged_or_saved() {
    const BOTH: &str = "-np 2 sh -c 'echo out; echo err >&2'";
    let done = oshrun(&format!("--tag-output {BOTH} 2>&1")).quiet(0);
    let wanted =
        ["[1,0]<stderr>:err", "[1,0]<stdout>:out", "[1,1]<stderr>:err", "[1,1]<stdout>:out"];
    assert_eq!(done.sorted_lines(), wanted);
    let done = oshrun(&format!("-l --merge-stderr-to-stdout {BOTH}")).quiet(0);
    assert_eq!(done.sorted_lines(), ["[0] err", "[0] out", "[1] err", "[1] out"]);

    let folder = scratch();
    let read = |file| std::fs::read_to_string(folder.path().join(file)).unwrap();
    let done = oshrun_in(&folder, &format!("-l -output-filename a/b {BOTH}"));
    assert_eq!(done.sorted_lines(), ["[0] out", "[1] out"]);
    assert_eq!([read("a/b/1/rank.0/stdout"), read("a/b/1/rank.1/stderr")], ["out\n", "err\n"]);
    let done = oshrun_in(&folder, "--output-directory c:NOCOPY,nojobid -np 10 show").quiet(0);
    assert_eq!((done.stdout.len(), &*read("c/rank.09/stdout")), (0, "9\n"));
    oshrun("--output-filename show -np 1 true").says(1, "cannot write in");
}

#[test]
fn a_job_ends_at_its_time_limit() {
    oshrun("--timeout 1 -np 2 sleep 1000").says(110, "limit of 1 s");
    oshrun("--timeout 1000 -np 2 true").quiet(0);
}

#[test]
fn a_dry_run_prints_a_line_that_runs_here() {
    let folder = scratch();
    let done = oshrun_in(&folder, "-np 1 --dry-run printf '<%s>' 'a  $b'").quiet(0);
    assert_eq!(run(&mut shell(done.lines()[0])).quiet(0).lines(), ["<a  $b>"]);
}
