//! The command lines of `symheap` and `oshrun`. clap makes `--help` and the man pages from the doc
//! comments on their fields.
//!
//! `job` has oshrun's options, `mapping` the values of those that place PEs, and `passed_on` the
//! options that only another launcher acts on. `spelling` rewrites a line for clap.

mod job;
mod mapping;
mod passed_on;
mod spelling;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum, ValueHint};

pub use self::job::{Job, OutputFolder, Placement, Program};
pub use self::mapping::{Level, MAX_LOCAL_PES, MAX_PES, Unit, count};
pub use self::passed_on::Owner;
pub use self::spelling::split_at_equals;
use crate::error::Error;

/// OpenSHMEM with GPU-initiated communication
#[derive(Parser)]
#[command(name = "symheap", version)]
pub enum Symheap {
    /// Start a job, as oshrun does
    Run(Box<Job>),
    /// Show the version, launcher, network providers, GPUs and settings, and check that they work
    Info(Info),
    /// Show what each PE of your running jobs is doing and waiting for
    Status(Status),
    /// Run a verified heat stencil on two nodes, whose kernels exchange halos through libfabric
    Demo(Demo),
    /// Measure latency, rate, bandwidth and collectives, from host and kernel, over many sizes
    Bench(Bench),
    /// Write the man pages, and completions for bash, zsh and fish
    Manual {
        /// A folder of shared data, such as ~/.local/share
        #[arg(value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct Bench {
    /// The number of PEs on this machine (also spelled -np). Puts and gets go from PE 0 to PE 1,
    /// and through libfabric if SYMHEAP_PES_PER_NODE=1
    #[arg(short = 'n', long = "np", value_name = "N", default_value = "2")]
    #[arg(value_parser = pe_count, allow_negative_numbers = true, conflicts_with = "launcher")]
    pub pes: usize,

    /// The largest message. Sizes double from 8 bytes
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = message_size)]
    pub largest: usize,

    /// About how long to measure each figure
    #[arg(long, default_value = "0.1", value_parser = seconds, allow_negative_numbers = true)]
    pub seconds: f64,

    /// Where to write figures.json and the plots
    #[arg(long, value_name = "FOLDER", default_value = "symheap-bench")]
    #[arg(value_hint = ValueHint::DirPath)]
    pub output: PathBuf,

    /// Be a PE of the job that measures the network's costs
    #[arg(long, hide = true)]
    pub costs: bool,

    /// A cluster's launcher and its options, such as: srun -N 2
    #[arg(last = true)]
    pub launcher: Vec<OsString>,
}

#[derive(Args)]
pub struct Demo {
    /// The number of PEs (also spelled -np)
    #[arg(short = 'n', long = "np", value_name = "N", default_value = "4")]
    #[arg(value_parser = pe_count, allow_negative_numbers = true)]
    pub pes: usize,

    /// Start no job, and be one PE of the job that a cluster's launcher starts
    #[arg(long, conflicts_with = "pes")]
    pub as_pe: bool,
}

#[derive(Args)]
pub struct Info {
    /// Run a small job on each route, and say what failed and how to mend it. Under a launcher,
    /// check every route and NIC of its job instead
    #[arg(long)]
    pub check: bool,

    /// Write the check's report here too [default under a launcher: symheap-check.txt]
    #[arg(long, value_name = "FILE", requires = "check")]
    pub report: Option<std::path::PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,

    /// Be a PE of one of --check's jobs
    #[arg(long, hide = true)]
    pub exercise: Option<Exercise>,
}

/// The operations that a job of `symheap info --check` tries.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Exercise {
    /// Puts, gets and atomics on the host heap.
    Host,
    /// Puts that the proxy takes from a kernel's ring.
    Ring,
    /// As `Host`, on a heap in the GPU.
    Cuda,
}

#[derive(Args)]
pub struct Status {
    /// Only this job: its id, or the process id of one of its PEs or of its launcher
    pub job: Option<String>,

    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

/// Start an OpenSHMEM job, on this machine or through a cluster's launcher
#[derive(Parser)]
#[command(name = "oshrun", display_name = "oshrun (symheap)", version)]
pub struct Oshrun {
    #[command(flatten)]
    pub job: Job,
}

fn pe_count(text: &str) -> Result<usize, String> {
    let pes = count(text).filter(|pes| *pes <= MAX_LOCAL_PES);
    pes.ok_or_else(|| format!("give a number of PEs from 1 to {MAX_LOCAL_PES}"))
}

fn message_size(text: &str) -> Result<usize, &'static str> {
    let size = symheap_job::settings::parse_size(text);
    size.filter(|size| (8..=1 << 30).contains(size)).ok_or("give a size from 8 bytes to 1G")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.trim().parse().ok();
    seconds.filter(|seconds| (0.001..=60.0).contains(seconds)).ok_or("give from 0.001 to 60")
}

/// This process's command line, less the option that only prints it.
pub fn without_dry_run() -> Vec<OsString> {
    let mut words = Vec::from_iter(std::env::args_os());
    if let Some(at) = words.iter().position(|word| word == "--dry-run" || word == "-dry-run") {
        words.remove(at);
    }
    words
}

/// Parses this process's arguments, and also returns the programs that follow a colon. Exits after
/// `--help` or `--version`.
pub fn parse<P: Parser>() -> Result<(P, Vec<Program>), Error> {
    let (first, later) = spelling::rewrite(P::command(), std::env::args_os().collect())?;
    let first = P::try_parse_from(first).map_err(job::usage_error)?;
    let later = later.into_iter().map(Program::try_parse_from).collect::<Result<_, _>>();
    Ok((first, later.map_err(job::usage_error)?))
}
