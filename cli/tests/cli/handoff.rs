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
        for tool in ["bash", "echo", "env", "ldd", "mkdir", "nice", "printenv"] {
            let path = run(&mut shell(&format!("type -P {tool}"))).quiet(0);
            symlink(path.lines()[0], site.0.path().join(tool)).unwrap();
        }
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
    site.gives("", "-H a:2,b echo", &["mpiexec.hydra -hosts a:2,b:1 -n 3 env"]);
    site.gives("PBS_NODEFILE=nodes", "echo", &["mpiexec.hydra -hosts a:2,b:2 -n 4 env"]);
    site.add("grid", "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,1\n");
    site.gives("PE_HOSTFILE=grid", "echo", &["-hosts a:2,b:1"]);
    site.gives("LSB_MCPU_HOSTS='a 2 b 1 '", "echo", &["-hosts a:2,b:1"]);
    site.gives("", "-H localhost.example.com echo", &["-hosts localhost.example.com:1"]);
    site.gives(SLURM, "echo", &["srun --mpi=pmi2 --kill-on-bad-exit", "-n 8 --nodes=2"]);
    site.gives(&format!("{SLURM} SLURM_STEP_ID=4294967290"), "-n 2 echo", &["srun"]);
    site.gives("SLURM_JOB_NODELIST=elsewhere SLURM_NNODES=1", "-n 2 echo", &["srun"]);
    site.gives(
        "SYMHEAP_LAUNCHER='prterun -v'",
        "-H a echo",
        &["prterun", " -v ", "--host a:1 -n 1 env"],
    );
    site.gives("OSHRUN_LAUNCHER='srun --mpi=pmix'", "-n 2 echo", &["srun", "--mpi=pmix env"]);
    // srun has no word for this.
    site.gives(SLURM, "--bind-to l3cache echo", &["mpiexec.hydra -bind-to l3cache -n 8"]);
}

#[test]
fn the_lines_options_and_the_programs_mpi_choose_the_launcher() {
    let site = Site::with(&["srun", "mpiexec.hydra", "mpirun"]);
    site.gives("", "-H a,b --mca a b echo", &["mpirun", "--mca a b"]);
    site.gives(SLURM, "-iface ib0 echo", &["mpiexec.hydra"]);

    let build = r#"for name in open-pal mpich; do
        cc -shared -xc /dev/null -o lib$name.so
        cc -xc - <<<'int main(void) {}' -o $name -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -l$name
    done"#;
    run(shell(build).current_dir(&site.0)).quiet(0);
    site.gives("", "-H a,b ./open-pal", &["mpirun"]);
    site.gives(SLURM, "nice ./open-pal", &["mpirun"]);
    site.gives("SYMHEAP_LAUNCHER=srun", "-H a,b open-pal", &["srun --mpi=pmix"]);
    let done = site.run("", "-H a,b --mca a b ./mpich").says(0, "no meaning");
    assert!(done.stdout.starts_with(b"mpiexec.hydra"));
    site.run("SYMHEAP_LAUNCHER=mpiexec.hydra", "-H a,b open-pal").says(0, "linked to Open MPI");
    site.run("SYMHEAP_LAUNCHER=mpirun", "-H a,b mpich").says(0, "linked to MPICH");
}

#[test]
fn slurm_keeps_its_own_layout_unless_the_line_asks() {
    let site = Site::with(&[]);
    site.add("srun", "#!/bin/sh\necho \"<$SLURM_NTASKS_PER_NODE>\" \"$@\"");
    site.gives(SLURM, "echo", &["-n 8 --nodes=2 --distribution"]);
    site.gives(SLURM, "-N 3 echo", &["-n 6 --nodes=2 --ntasks-per-node=3"]);
    let even = format!("{SLURM} SLURM_NTASKS_PER_NODE=4");
    site.gives(&even, "echo", &["<4>"]);
    site.gives(&even, "-n 3 echo", &["<>"]);
}

#[test]
fn a_host_file_is_shared_narrowed_and_kept_to() {
    let site = Site::with(ALL);
    site.add("two", "a slots=2\nb slots=2\n");
    site.gives("", "--hostfile two -n 1 echo : --hostfile two -n 3 echo", &["-hosts a:2,b:2 "]);
    site.gives("", "--hostfile two -H b echo", &["-hosts b:2 "]);
    site.gives("", "--hostfile two -H b:1 echo", &["-hosts b:1 "]);
    site.run("", "--hostfile two -H c echo").says(2, "c is not in the host file");
    site.run("", "--hostfile two -n 5 --nooversubscribe echo").says(2, "room for 4 of the 5");
    site.run(SLURM, "-n 9 --map-by :nooversubscribe echo").says(2, "room for 8 of the 9");
}

#[test]
fn a_pe_gets_the_environment_whole() {
    let site = Site::with(&[]);
    site.add("mpiexec.hydra", "#!/bin/bash -p\nshift 4; PMI_RANK=0 MPI_LOCALRANKID=5 exec \"$@\"");
    let variables = "my.opt=1 'BASH_FUNC_f%%=() { :; }'";
    let program = "-x PATH=/x -x to=Alice ./printenv my.opt BASH_FUNC_f%% PATH to \
                   OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK";
    let wanted = "1\n() { :; }\n/x\nAlice\n0\n5\n".as_bytes();
    assert_eq!(site.run(variables, &format!("-H a {program}")).quiet(0).stdout, wanted);
    site.run(variables, &format!("-H a --output-filename out:nocopy {program}")).quiet(0);
    assert_eq!(std::fs::read(site.0.path().join("out/1/rank.0/stdout")).unwrap(), wanted);
}

#[test]
fn a_job_for_this_machine_stays_here() {
    let site = Site::with(ALL);
    site.add("nodes", "alias\nalias\n");
    for (variables, options) in [
        ("SYMHEAP_LAUNCHER=prterun", "-n 2"),
        ("PBS_NODEFILE=nodes", ""),
        ("LSB_MCPU_HOSTS='alias 2'", ""),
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
        site.gives(&format!("SYMHEAP_LAUNCHER={launcher}"), line, &[parts, &["A=1 echo"]].concat());
    }
    site.gives("", "-np 2 -H a:8,b:8 --map-by socket:span echo", &["a:1,b:1 -bind-to socket"]);
    site.gives("", "-H a -x SYMHEAP_BIND_TO=core echo", &["-bind-to core"]);
    site.run("", "-H a --report-bindings echo").says(0, "no PE is bound");
    site.run("MPIEXEC_TIMEOUT=1s", "-H a echo").says(2, "MPIEXEC_TIMEOUT=\"1s\"");
    site.gives("", "-H a -iface ib0 echo", &["-iface ib0"]);
    site.gives(
        "SYMHEAP_LAUNCHER=mpirun",
        "-H a --mca a b --mca c d echo",
        &["--mca a b --mca c d"],
    );
    site.run("SYMHEAP_LAUNCHER=srun", "-H a --mca a b echo")
        .says(0, "no meaning for this job: --mca");
    site.run("SYMHEAP_LAUNCHER=srun", "-H a --bind-to l3cache echo")
        .says(2, "cannot bind PEs to an l3cache");
}

#[test]
fn a_dry_run_keeps_every_argument_whole() {
    let site = Site::with(&[]);
    site.add("mpiexec.hydra", "#!/bin/sh\nshift 4; exec \"$@\"");
    site.add(
        "srun",
        "#!/bin/sh\nwhile [ \"$1\" != bash ]; do shift; done; SLURM_PROCID=1 exec \"$@\"",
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
