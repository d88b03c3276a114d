//! Which CPUs the PEs get. The unit tests have the division of larger machines.

use std::process::Command;

use symheap_job::settings::parse_cores;
use symheap_job::{allowed_cores, core_list};

use crate::harness::*;

const PROBE: &str = "echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)";

/// One CPU of each of two cores, if the machine has two.
fn two_cores() -> Option<[usize; 2]> {
    let allowed = allowed_cores();
    let file = format!("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", allowed[0]);
    let siblings = parse_cores(&std::fs::read_to_string(file).ok()?)?;
    Some([allowed[0], *allowed.iter().find(|cpu| !siblings.contains(cpu))?])
}

/// A job that may use `cpus`, and whose PEs print their own.
fn probe(cpus: &[usize], options: &str) -> Command {
    let mut command = command("taskset");
    command.args(["-c", &core_list(cpus), OSHRUN]).args(options.split(' '));
    command.args(["sh", "-c", PROBE]).env_remove("OMP_NUM_THREADS").env_remove("SYMHEAP_BIND_TO");
    command
}

#[track_caller]
fn assert_cpus(command: &mut Command, wanted: &[&[usize]]) {
    let wanted = wanted.iter().enumerate().map(|(pe, cpus)| format!("{pe} {}", core_list(cpus)));
    assert_eq!(run(command).quiet(0).sorted_lines(), Vec::from_iter(wanted));
}

#[test]
fn pes_divide_the_cores_if_there_are_enough() {
    let Some(both @ [one, other]) = two_cores() else { return };
    assert_cpus(&mut probe(&both, "-np 1"), &[&both]);
    assert_cpus(&mut probe(&both, "-np 2"), &[&[one], &[other]]);
    assert_cpus(&mut probe(&both, "-np 3"), &[&both, &both, &both]);
    assert_cpus(&mut probe(&[other], "-np 2"), &[&[other], &[other]]);
    assert_cpus(probe(&both, "-np 2").env("OMP_NUM_THREADS", " 2,1"), &[&both, &both]);
}

#[test]
fn the_option_overrides_the_setting() {
    let Some(both @ [one, _]) = two_cores() else { return };
    for options in ["--bind-to none -np 2", "-np 2 --bind-to=NONE", "-bind-to none -np2"] {
        assert_cpus(&mut probe(&both, options), &[&both, &both]);
    }
    assert_cpus(probe(&both, "-np 2").env("SYMHEAP_BIND_TO", " None "), &[&both, &both]);
    assert_cpus(probe(&both, "--bind-to core -np 1").env("SYMHEAP_BIND_TO", "none"), &[&[one]]);
}

#[test]
fn the_words_of_open_mpi_and_hydra_bind() {
    let Some(both @ [one, other]) = two_cores() else { return };
    for options in ["--map-by ppr:1:node:PE=2", "-n 1 -bind-to core:2", "-n 1 --cpus-per-rank 2"] {
        assert_cpus(&mut probe(&both, options), &[&both]);
    }
    assert_cpus(&mut probe(&both, "--map-by ppr:1:core"), &[&[one], &[other]]);
    assert_cpus(&mut probe(&both, "-np 1 --map-by slot:pe=1"), &[&[one]]);
    assert_cpus(&mut probe(&both, "-np 2 -x OMP_NUM_THREADS=2"), &[&both, &both]);
    assert_cpus(&mut probe(&[one], "-np 2 --bind-to core:if-supported"), &[&[one], &[one]]);
    for options in
        ["--bind-to core:overload-allowed", "--oversubscribe -bind-to-core", "-bind-to core"]
    {
        assert_cpus(&mut probe(&both, &format!("-np 3 {options}")), &[&[one], &[other], &[one]]);
    }
}

#[test]
fn the_proxies_cores_go_to_no_pe() {
    let Some(both @ [one, other]) = two_cores() else { return };
    assert_cpus(probe(&both, "-np 1").env("SYMHEAP_PROXY_CORES", one.to_string()), &[&[other]]);
    assert_cpus(probe(&both, "-np 2").env("SYMHEAP_PROXY_CORES", one.to_string()), &[&both, &both]);
}

#[test]
fn the_report_has_each_binding_or_the_reason_for_none() {
    let cpu = allowed_cores()[0];
    let report = |options| run(&mut probe(&[cpu], &format!("--report-bindings {options}")));
    report("-np 1").says(0, &format!("PE 0 is bound to CPU {cpu}\n"));
    report("-np 2").says(0, &format!("no PE is bound: CPUs {cpu} have too few cores for 2 PEs"));
    report("-np 1 --bind-to none").says(0, "turned off");
}

#[test]
fn a_binding_that_is_unknown_or_impossible_starts_nothing() {
    let cpu = [allowed_cores()[0]];
    let refused = [
        run(&mut probe(&cpu, "-np 2 --bind-to core")).says(2, "too few cores for 2 PEs; use"),
        run(&mut probe(&cpu, "-np 2 --bind-to board")).says(2, "hwthread"),
        run(probe(&cpu, "-np 2").env("SYMHEAP_BIND_TO", "board")).says(2, "SYMHEAP_BIND_TO"),
    ];
    assert!(refused.iter().all(|done| done.stdout.is_empty()));
}
