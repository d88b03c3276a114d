//! oshrun's options: those of one program, and those of the whole job.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, ValueHint};

use super::mapping::{Bind, Map, Unit, count_option};
use super::passed_on::PassedOn;
use crate::error::Error;

const NOTES: &str = "\
Options take one dash or two, as in -np, -ppn, -genv, -env, -hosts, -hostfile, -wdir and -bind-to. \
Programs that are joined by a colon, as in `oshrun -np 1 ./first : -np 2 ./second`, are one job.

A job that names other machines, or is in a batch allocation of several, is handed to srun, \
Hydra, prterun or Open MPI's mpirun. SYMHEAP_LAUNCHER chooses which.";

#[derive(Args, Default)]
#[command(args_override_self = true, after_help = NOTES)]
pub struct Job {
    /// Set a variable for every program
    #[arg(long, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub genv: Vec<OsString>,

    /// As -x NAME for each of these, and for every program
    #[arg(long, alias = "envlist", value_name = "NAME,...", value_delimiter = ',')]
    pub genvlist: Vec<OsString>,

    /// Give the PEs the whole environment. Only under Open MPI or PRRTE do they not get it anyway
    #[arg(long, alias = "envall")]
    pub genvall: bool,

    /// As --wdir, for each program that has none
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub gwdir: Option<PathBuf>,

    /// Which PE reads oshrun's stdin
    #[arg(long, value_name = "PE", value_parser = ["0", "none"])]
    pub stdin: Option<String>,

    /// End the job after this long, with status 110. The default is MPIEXEC_TIMEOUT, or else 0,
    /// which is no limit
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u32>,

    /// Print the command that would start the job, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Do not say which options are ignored
    #[arg(short, long)]
    pub quiet: bool,

    /// Let Open MPI or PRRTE run as root. oshrun itself always may
    #[arg(long)]
    pub allow_run_as_root: bool,

    #[command(flatten)]
    pub recording: Recording,

    #[command(flatten, next_help_heading = "Options of each program")]
    pub first: Program,

    /// The programs that follow a colon.
    #[arg(skip)]
    pub later: Vec<Program>,

    #[command(flatten, next_help_heading = "Placement")]
    pub placement: Placement,

    #[command(flatten, next_help_heading = "Binding")]
    pub binding: Binding,

    #[command(flatten, next_help_heading = "Output")]
    pub output: Output,

    #[command(flatten)]
    pub passed_on: PassedOn,
}

impl Job {
    pub fn programs(&self) -> Vec<Program> {
        [&self.first].into_iter().chain(&self.later).cloned().collect()
    }

    pub fn has_input(&self) -> bool {
        self.stdin.as_deref() != Some("none")
    }
}

#[derive(Parser, Clone, Default)]
#[command(args_override_self = true)]
pub struct Program {
    /// The number of PEs (also -np and -c). The default is one for each slot of the hosts or of the
    /// allocation
    #[arg(short = 'n', short_alias = 'c', long = "np", value_name = "N")]
    #[arg(value_parser = count_option, allow_negative_numbers = true)]
    pub pes: Option<usize>,

    /// Set a variable, or pass on oshrun's own. NAME* stands for all that start with NAME
    #[arg(short = 'x', long = "export", alias = "set-env", value_name = "NAME[=VALUE]")]
    pub exports: Vec<OsString>,

    /// Set a variable
    #[arg(long, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub env: Vec<OsString>,

    /// The PEs' working folder, from which a program's relative path starts (also --wd)
    #[arg(long, alias = "wd", value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub wdir: Option<PathBuf>,

    /// The machines for this program, and for later ones that name none
    #[arg(short = 'H', long, value_name = "HOST[:SLOTS],...", value_hint = ValueHint::Hostname)]
    pub host: Vec<String>,

    /// As --host, from a file with a line for each: HOST, HOST:N or HOST slots=N (also
    /// --machinefile). --host then chooses among them
    #[arg(long, alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,

    /// The program, then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, help_heading = None)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args, Default)]
pub struct Placement {
    /// The job's machines. PEs beyond their slots go round them again
    #[arg(long, alias = "hostlist", value_name = "HOST[:SLOTS],...")]
    #[arg(conflicts_with_all = ["host", "hostfile"], value_hint = ValueHint::Hostname)]
    pub hosts: Option<String>,

    /// As --hosts, from a file
    #[arg(short = 'f', long = "hosts-from", value_name = "FILE")]
    #[arg(conflicts_with_all = ["host", "hostfile", "hosts"])]
    pub hosts_from: Option<PathBuf>,

    /// At most this many PEs on each machine
    #[arg(short = 'N', long, value_name = "N", value_parser = count_option)]
    pub npernode: Option<usize>,

    /// This many PEs on each machine in turn (also --perhost)
    #[arg(long, alias = "perhost", value_name = "N", value_parser = count_option)]
    #[arg(conflicts_with = "npernode")]
    pub ppn: Option<usize>,

    /// What PEs take turns at: slot, node, hwthread, core, l3cache, numa or package. ppr:N:WHAT
    /// puts N on each, and :PE=N gives each PE N cores
    #[arg(long, value_name = "WHAT")]
    pub map_by: Option<Map>,

    /// How the placed PEs are numbered: in order (slot or core), or by turns at what --map-by names
    /// or at each node
    #[arg(long, value_name = "WHAT")]
    pub rank_by: Option<Unit>,

    /// Let bound PEs share cores, and let another launcher start more PEs than it has slots
    #[arg(long)]
    pub oversubscribe: bool,

    /// Refuse more PEs than there are slots, or CPUs if nothing gives slots
    #[arg(long, overrides_with = "oversubscribe")]
    pub nooversubscribe: bool,
}

#[derive(Args, Default)]
pub struct Binding {
    /// What each PE is bound to: share (an equal part of the cores, if there are enough), none,
    /// hwthread, core, core:N, l3cache, numa or package. :overload-allowed or :if-supported may
    /// follow. The default is SYMHEAP_BIND_TO, or else share
    #[arg(long, value_name = "WHAT")]
    pub bind_to: Option<Bind>,

    /// Give each PE this many cores (also --cpus-per-rank)
    #[arg(long, alias = "cpus-per-rank", value_name = "N", value_parser = count_option)]
    pub cpus_per_proc: Option<usize>,

    /// Count a PE's CPUs in hardware threads, and not in cores
    #[arg(long)]
    pub use_hwthread_cpus: bool,

    /// Print each PE's CPUs before the job starts
    #[arg(long)]
    pub report_bindings: bool,
}

#[derive(Args, Default)]
pub struct Output {
    /// Start each line with [1,PE]<stdout>: or [1,PE]<stderr>:
    #[arg(long)]
    pub tag_output: bool,

    /// Start each line with [PE]
    #[arg(short = 'l', long, alias = "label", overrides_with = "tag_output")]
    pub prepend_rank: bool,

    /// Copy each PE's output to FOLDER/1/rank.PE/stdout and stderr. With :nocopy it goes only
    /// there, and :nojobid leaves out the 1 (also --output-directory)
    #[arg(long, alias = "output-directory", value_name = "FOLDER", value_parser = output_folder)]
    #[arg(value_hint = ValueHint::DirPath)]
    pub output_filename: Option<OutputFolder>,

    /// Make each PE's stderr the same as its stdout
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
}

#[derive(Clone)]
pub struct OutputFolder {
    /// The absolute path of the folder that holds a `rank.PE` for each PE.
    pub path: PathBuf,
    /// Whether the output goes to oshrun's own streams too.
    pub is_copy: bool,
}

impl OutputFolder {
    /// The digits to which Open MPI pads a PE's number.
    pub fn digits(pes: usize) -> usize {
        pes.to_string().len()
    }
}

fn output_folder(mut text: &str) -> std::io::Result<OutputFolder> {
    let (mut is_copy, mut job) = (true, "1");
    while let Some((rest, word)) = text.rsplit_once([':', ',']) {
        match word.to_lowercase().as_str() {
            "nocopy" => is_copy = false,
            "nojobid" => job = "",
            _ => break,
        }
        text = rest;
    }
    Ok(OutputFolder { path: std::path::absolute(text)?.join(job), is_copy })
}

#[derive(Args, Default)]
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
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let options = [("SYMHEAP_PROFILE", &self.profile), ("SYMHEAP_TRACE", &self.trace)];
        options.into_iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into())))
    }
}

/// clap's error as one of ours. Exits if it is only the answer to `--help` or `--version`.
pub fn usage_error(mut error: clap::Error) -> Error {
    // The suggestion would be to put `--` before an unknown option, which makes it the program.
    error.remove(clap::error::ContextKind::Suggested);
    match error.to_string().strip_prefix("error: ") {
        Some(message) => Error::usage(message.trim_end().to_owned()),
        None => error.exit(),
    }
}
