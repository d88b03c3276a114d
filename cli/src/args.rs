//! The command lines of `symheap` and `oshrun`. clap makes `--help` and the man pages from the doc
//! comments on their fields.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::error::ContextKind;
use clap::{Arg, Args, Command, Parser, ValueEnum, ValueHint};
use symheap_job::settings::BindTo;

use crate::error::Error;

/// The most PEs of a job. No machine has this many cores, and it keeps a mistyped count from
/// becoming a fork bomb.
const MAX_PES: usize = 4096;

/// OpenSHMEM with GPU-initiated communication
#[derive(Parser)]
#[command(name = "symheap", version)]
pub enum Symheap {
    /// Start a job on this machine, as oshrun does
    Run {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        recording: Recording,
    },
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

/// Start an OpenSHMEM job on this machine
#[derive(Parser)]
#[command(name = "oshrun", display_name = "oshrun (symheap)", version)]
pub struct Oshrun {
    #[command(flatten)]
    pub job: Job,

    #[command(flatten)]
    pub recording: Recording,
}

#[derive(Args)]
pub struct Recording {
    /// As the job ends, print where its time went, and write NAME.json and NAME.html. NAME may be a
    /// folder, and is symheap-profile by default
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = NonEmptyStringValueParser::new())]
    profile: Option<String>,

    /// As the job ends, write a timeline for Perfetto to NAME.json. NAME may be a folder, and is
    /// symheap-trace by default
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = NonEmptyStringValueParser::new())]
    trace: Option<String>,
}

impl Recording {
    /// The settings that the options stand for.
    pub fn variables(self) -> Vec<(&'static str, String)> {
        let options = [("SYMHEAP_PROFILE", self.profile), ("SYMHEAP_TRACE", self.trace)];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

#[derive(Args)]
pub struct Job {
    /// The number of PEs (also spelled -np)
    #[arg(short = 'n', long = "np", value_name = "N")]
    #[arg(value_parser = pe_count, allow_negative_numbers = true)]
    pub pes: usize,

    #[command(flatten)]
    pub binding: Binding,

    /// The program, then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args, Default)]
pub struct Binding {
    /// What each PE is bound to: share (an equal part of the cores, if there are enough), none,
    /// hwthread, core, numa or package. The default is SYMHEAP_BIND_TO, or else share
    #[arg(long, value_name = "WHAT")]
    pub bind_to: Option<BindTo>,

    /// Print each PE's CPUs before the job starts
    #[arg(long)]
    pub report_bindings: bool,
}

fn pe_count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_PES).contains(count));
    count.ok_or_else(|| format!("give a number of PEs from 1 to {MAX_PES}"))
}

fn message_size(text: &str) -> Result<usize, &'static str> {
    let size = symheap_job::settings::parse_size(text);
    size.filter(|size| (8..=1 << 30).contains(size)).ok_or("give a size from 8 bytes to 1G")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.trim().parse().ok();
    seconds.filter(|seconds| (0.001..=60.0).contains(seconds)).ok_or("give from 0.001 to 60")
}

/// If `option` is a common one of mpirun's, the error that says what to do instead.
fn mpirun_advice(option: &str) -> Option<String> {
    let remedy = match option {
        "-x" => "the PEs get the whole environment, so export the variable",
        "-H" | "--host" | "--hostfile" => "use mpirun, mpiexec or srun for several machines",
        "--map-by" => "leave it out: each PE gets its share of the cores, or what --bind-to names",
        "--oversubscribe" | "--allow-run-as-root" | "--mca" => {
            "leave it out: any number of PEs may run"
        }
        _ => return None,
    };
    Some(format!("error: {option} is an option of mpirun's, and not of ours; {remedy}"))
}

/// Gives a second dash to the long options that mpirun takes with one, since clap would read `-np`
/// as `-n p`. It stops at the user's program, whose arguments are its own.
fn add_dashes(command: &Command, args: &mut [OsString]) {
    let mut args = args.iter_mut();
    while let Some(arg) = args.next()
        && let Some(text) = arg.to_str().filter(|text| text.starts_with('-') && *text != "--")
    {
        let text = match text.strip_prefix("-np") {
            Some(count) if !count.is_empty() => format!("np={}", count.trim_start_matches('=')),
            _ => text.trim_start_matches('-').to_owned(),
        };
        let name = text.split('=').next();
        let is_short =
            |option: &Arg| option.get_short().is_some_and(|short| text == short.to_string());
        let is_named = |option: &&Arg| option.get_long() == name || is_short(option);
        let Some(option) = command.get_arguments().find(is_named) else { continue };
        if !is_short(option) {
            *arg = format!("--{text}").into();
        }
        if option.get_action().takes_values()
            && !option.is_require_equals_set()
            && name == Some(&text)
        {
            args.next();
        }
    }
}

/// Parses this process's arguments, or exits.
pub fn parse<P: Parser>() -> P {
    let mut args: Vec<OsString> = std::env::args_os().collect();
    let command = P::command();
    let (command, first_option) = match args.get(1).and_then(|name| command.find_subcommand(name)) {
        Some(subcommand) => (subcommand, 2),
        None => (&command, 1),
    };
    add_dashes(command, args.get_mut(first_option..).unwrap_or_default());
    P::try_parse_from(args).unwrap_or_else(|error| {
        let unknown = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        let text = unknown.and_then(|option| mpirun_advice(&option)).unwrap_or(error.to_string());
        match text.strip_prefix("error: ") {
            Some(message) => {
                Error::usage(message.trim_end().to_owned()).report();
                std::process::exit(error.exit_code())
            }
            None => error.exit(),
        }
    })
}
