//! Which launcher gets a job for other machines, and in which words. The launchers here only print
//! their arguments. `unit-tests/launchers/handoff.sh` has the real ones.

use std::os::unix::fs::symlink;

use crate::harness::*;

const SLURM: &str = "SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=2 SLURM_TASKS_PER_NODE='4(x2)'";
const ALL: &[&str] = &["srun", "mpiexec.hydra", "prterun", "mpirun"];

/// A folder that is all of `PATH`.
struct Site(tempfile::TempDir);

impl Site {
    fn with(launchers: &[&str]) -> Self {
        let site = Self(scratch());
        let script = "#!/bin/sh\n[ $1 = --version ] && echo 'mpirun (Open MPI) 4.1.4' || echo \"${0##*/}\" \"$@\"";
        launchers.iter().for_each(|name| site.add(name, script));
        symlink("/bin/echo", site.0.path().join("echo")).unwrap();
        site
    }

    fn add(&self, name: &str, text: &str) {
        write_program(&self.0.path().join(name), text);
    }

    /// Runs `oshrun LINE`, with no other variables than these.
    fn run(&self, variables: &str, line: &str) -> Finished {
        let script = format!(r#"exec env -i "PATH=$PWD" {variables} "$OSHRUN" {line}"#);
        run(shell(&script).current_dir(&self.0))
    }

    /// Asserts that the launcher's command line has each of `parts`.
    #[track_caller]
    fn gives(&self, variables: &str, line: &str, parts: &[&str]) {
        let done = self.run(variables, line).quiet(0);
        let [command] = done.lines()[..] else { panic!("{done:?}") };
        assert!(parts.iter().all(|part| command.contains(part)), "{command}");
    }
}

#[test]
fn hosts_or_an_allocation_choose_the_launcher() {
    let site = Site::with(ALL);
    site.add("nodes", "a\na\nb\nb\n");
    site.gives("", "-H a:2,b echo", &["mpiexec.hydra -hosts a:2,b:1 -n 3 sh"]);
    site.gives("PBS_NODEFILE=nodes", "echo", &["mpiexec.hydra -hosts a:2,b:2 -n 4 sh"]);
    site.gives(SLURM, "echo", &["srun --mpi=pmi2 --kill-on-bad-exit", "-n 8 --nodes=2"]);
    site.gives(&format!("{SLURM} SLURM_STEP_ID=4294967290"), "-n 2 echo", &["srun"]);
    site.gives("SLURM_JOB_NODELIST=elsewhere SLURM_NNODES=1", "-n 2 echo", &["srun"]);
    site.gives(
        "SYMHEAP_LAUNCHER='prterun -v'",
        "-H a echo",
        &["prterun", " -v ", "--host a:1 -n 1 sh"],
    );
    site.gives("OSHRUN_LAUNCHER='srun --mpi=pmix'", "-n 2 echo", &["srun", "--mpi=pmix sh"]);
    // srun has no word for this.
    site.gives(SLURM, "--bind-to l3cache echo", &["mpiexec.hydra -ppn 4 -bind-to l3cache -n 8"]);
}

#[test]
fn a_job_for_this_machine_stays_here() {
    let site = Site::with(ALL);
    site.add("nodes", "alias\nalias\n");
    for (variables, options) in [
        ("SYMHEAP_LAUNCHER=prterun", "-n 2"),
        ("PBS_NODEFILE=nodes", ""),
        ("SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1 SLURM_NTASKS=2", ""),
        (SLURM, "-H localhost:2"),
    ] {
        assert_eq!(
            site.run(variables, &format!("{options} echo here")).quiet(0).lines(),
            ["here"; 2]
        );
    }
    for step in ["SLURM_STEP_ID=0", "PMIX_RANK=0 PMIX_NAMESPACE=outer"] {
        let variables = format!("{SLURM} {step}");
        site.gives(&variables, "-n 1 echo here", &["here"]);
        let done = site.run(&variables, "-n 2 echo here").says(0, "stays on this machine");
        assert_eq!(done.lines(), ["here"; 2]);
    }
}

#[test]
fn with_no_launcher_nothing_runs() {
    let site = Site::with(&["oshrun"]);
    symlink(OSHRUN, site.0.path().join("mpiexec.hydra")).unwrap();
    site.add("mpirun", &format!("#!/bin/sh\nexec '{OSHRUN}' \"$@\""));
    for (variables, options) in [("", "-H localhost,b"), (SLURM, "")] {
        let done =
            site.run(variables, &format!("{options} echo ran")).says(1, "PATH has no launcher");
        assert!(done.stdout.is_empty());
    }
    site.run("SYMHEAP_LAUNCHER=mpirun", "-H b echo").says(2, "no launcher that oshrun knows");
    site.run("PBS_NODEFILE=absent", "-n 1 echo").says(2, "it is PBS_NODEFILE");
    site.add("prterun", &format!("#!/bin/sh\nexec '{OSHRUN}' -H b echo"));
    site.run("", "-H b echo").says(2, "has run oshrun again");
}

#[test]
fn options_are_translated() {
    let site = Site::with(ALL);
    let line = "-H a,b --map-by ppr:2:node:PE=3 -l -x A=1 --oversubscribe echo";
    for (launcher, parts) in [
        (
            "srun",
            &["--nodelist=a,a,b,b", "--cpu-bind=cores --cpus-per-task=3", "--overcommit --label"][..],
        ),
        ("mpiexec.hydra", &["-hosts a:2,b:2 -bind-to core:3 -prepend-rank"]),
        (
            "prterun",
            &["slot:PE=3:OVERSUBSCRIBE", "--bind-to core", "--output tag", "--host a:2,b:2"],
        ),
        ("mpirun", &["slot:PE=3,OVERSUBSCRIBE", "--tag-output", "-x SYMHEAP_LAUNCHER"]),
    ] {
        site.gives(
            &format!("SYMHEAP_LAUNCHER={launcher}"),
            line,
            &[parts, &["env A=1 sh -c", "sh echo"]].concat(),
        );
    }
    site.gives("", "-np 2 -H a:8,b:8 --map-by socket:span echo", &["a:1,b:1 -bind-to socket"]);
    site.gives("", "-H a -iface ib0 echo", &["-iface ib0"]);
    site.gives(
        "SYMHEAP_LAUNCHER=mpirun",
        "-H a --mca a b --mca c d echo",
        &["--mca a b --mca c d"],
    );
    site.run("", "-H a --mca a b echo").says(0, "no meaning for this job: --mca");
    site.run("SYMHEAP_LAUNCHER=srun", "-H a --bind-to l3cache echo")
        .says(2, "cannot bind PEs to an l3cache");
}

#[test]
fn a_dry_run_keeps_every_argument_whole() {
    let site = Site::with(&[]);
    site.add("mpiexec.hydra", "#!/bin/sh\nshift 4; exec \"$@\"");
    site.add(
        "srun",
        "#!/bin/sh\nwhile [ \"$1\" != sh ]; do shift; done; SLURM_PROCID=1 exec \"$@\"",
    );
    site.add("n=1", "#!/bin/sh\nprintf '<%s>' \"$A\" \"$@\"");
    let program = r#"-x 'A=$(b) c' ./n=1 '' 'a  b' "it's" '*;$HOME' '--x=~ y' $'\n\xff'"#;
    for (variables, first) in [("", "-H a"), (SLURM, "echo :")] {
        let command = site.run(variables, &format!("--dry-run {first} {program}")).quiet(0).stdout;
        std::fs::write(site.0.path().join("command"), command).unwrap();
        let done = run(shell("sh command").current_dir(&site.0)).quiet(0);
        assert_eq!(done.stdout, b"<$(b) c><><a  b><it's><*;$HOME><--x=~ y><\n\xff>");
    }
}
