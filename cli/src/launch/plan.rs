//! What a command line asks for, whoever starts the job: each program with its PEs and variables.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::environment::variable;
use super::layout::{self, Layout, Rule};
use super::policy;
use super::shares::Request;
use crate::args::{Job, Program, split_at_equals};
use crate::error::Error;
use crate::program;

/// Wrapper scripts choose a PE's GPU by Open MPI's or Hydra's name for its rank on the machine.
pub const LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"];
/// They name its files by this. The job's size stays unset, since libraries take that for a sign of
/// Open MPI's launcher.
pub const WORLD_RANK: &str = "OMPI_COMM_WORLD_RANK";

pub struct Plan<'a> {
    pub job: &'a Job,
    pub parts: Vec<Part>,
    pub pes: usize,
    /// `None` for a job on this machine.
    pub layout: Option<Layout>,
    pub rule: Rule,
    pub binding: Request,
    /// In seconds.
    pub timeout: Option<u32>,
    /// The variables of oshrun's that the line names, for a launcher that passes on no others.
    pub exported: Vec<OsString>,
    /// What the user should be told before the job starts.
    pub notes: Vec<String>,
}

/// One program of the job.
pub struct Part {
    pub ranks: Range<usize>,
    pub command: Vec<OsString>,
    /// These override oshrun's environment, and later ones override earlier ones.
    pub variables: Vec<(OsString, OsString)>,
    /// An absolute path.
    pub folder: Option<PathBuf>,
}

impl Part {
    fn new(job: &Job, program: &Program, ranks: Range<usize>) -> Result<Self, Error> {
        let folder = program.wdir.as_ref().or(job.gwdir.as_ref()).map(std::path::absolute);
        let folder =
            folder.transpose().map_err(|error| Error::usage(format!("oshrun: --wdir: {error}")))?;
        let mut variables = Vec::from_iter(job.recording.variables());
        variables.extend(folder.clone().map(|folder| ("PWD".into(), folder.into())));
        variables.extend(pairs(&job.genv).chain(pairs(&program.env)));
        let exports = program.exports.iter().map(|word| split_at_equals(word));
        variables.extend(exports.filter_map(|(name, value)| Some((name, value?))));
        let is_bad = |name: &OsStr| matches!(name.as_bytes(), [] | [b'-', ..]);
        if let Some((name, _)) = variables.iter().find(|(name, _)| is_bad(name)) {
            return Err(Error::usage(format!(
                "oshrun: {name:?} is no variable's name; write -x NAME=VALUE or -env NAME VALUE"
            )));
        }
        Ok(Self { ranks, command: program.command.clone(), variables, folder })
    }

    /// The value that the command line gives a variable.
    fn own_variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.iter().rfind(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// The PEs' value of a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.own_variable(name).map(OsString::from).or_else(|| std::env::var_os(name))
    }

    /// The PEs' working folder.
    pub fn folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(Path::new("."))
    }

    /// Where the PEs look for a program, from their working folder.
    pub fn file(&self, name: &OsStr) -> PathBuf {
        self.on_path(name).unwrap_or_else(|| Path::new(".").join(name))
    }

    /// A program's file, if its name is a path or is found on the PEs' `PATH`.
    pub fn on_path(&self, name: &OsStr) -> Option<PathBuf> {
        let path = self.variable("PATH");
        program::candidates_in(name, path.as_deref(), self.folder()).into_iter().next()
    }
}

/// The names in oshrun's environment that `pattern` stands for.
pub fn matching(pattern: &OsStr) -> impl Iterator<Item = OsString> {
    let start = pattern.as_bytes().strip_suffix(b"*");
    let names = std::env::vars_os().map(|(name, _)| name);
    names.filter(move |name| {
        start.map_or(name == pattern, |start| name.as_bytes().starts_with(start))
    })
}

fn pairs(words: &[OsString]) -> impl Iterator<Item = (OsString, OsString)> {
    words.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))
}

/// The job's limit in seconds. Hydra's manual gives -1 for none.
fn timeout(job: &Job) -> Result<Option<u32>, Error> {
    let seconds = match (job.timeout, variable("MPIEXEC_TIMEOUT").filter(|text| text != "-1")) {
        (None, Some(text)) => Some(text.parse().map_err(|_| {
            Error::usage(format!(
                "oshrun: MPIEXEC_TIMEOUT={text:?} is no number; give whole seconds"
            ))
        })?),
        (given, _) => given,
    };
    Ok(seconds.filter(|seconds| *seconds > 0))
}

impl<'a> Plan<'a> {
    pub fn new(job: &'a Job, prefers_slurm: bool) -> Result<Self, Error> {
        let (programs, rule, mut notes) = (job.programs(), policy::rule(job), Vec::new());
        let (counts, layout) =
            layout::lay_out(&programs, &job.placement, rule, prefers_slurm, &mut notes)?;
        let (mut parts, mut pes) = (Vec::new(), 0);
        for (program, count) in programs.iter().zip(counts) {
            parts.push(Part::new(job, program, pes..pes + count)?);
            pes += count;
        }
        let mut exported = Vec::new();
        let patterns = programs.iter().flat_map(|program| &program.exports).chain(&job.genvlist);
        for pattern in patterns.filter(|word| !word.as_bytes().contains(&b'=')) {
            let before = exported.len();
            exported.extend(matching(pattern));
            if exported.len() == before {
                notes.push(format!("{pattern:?} is not set, so the PEs do not get it"));
            }
        }
        let setting = parts.iter().find_map(|part| part.own_variable("SYMHEAP_BIND_TO"));
        let (binding, timeout) = (policy::request(job, setting)?, timeout(job)?);
        Ok(Self { job, parts, pes, layout, rule, binding, timeout, exported, notes })
    }
}
