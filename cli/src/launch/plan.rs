//! What a command line asks for, whoever starts the job: each program with its PEs and variables.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::allocation::variable;
use super::layout::{self, Layout, Rule};
use super::policy;
use super::shares::Request;
use crate::args::{Job, Program, split_at_equals};
use crate::error::Error;
use crate::program;

/// Wrapper scripts choose a PE's GPU by Open MPI's or Hydra's name for its rank on the machine.
pub const LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"];

pub struct Plan<'a> {
    pub job: &'a Job,
    pub parts: Vec<Part>,
    pub pes: usize,
    pub layout: Layout,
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
    /// The PEs' value of a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let own = self.variables.iter().rfind(|(other, _)| other == name);
        own.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// The PEs' working folder.
    pub fn folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(Path::new("."))
    }

    /// The program's file, if its name is a path or is found on the PEs' `PATH`.
    pub fn on_path(&self) -> Option<PathBuf> {
        let path = self.variable("PATH");
        program::candidates_in(&self.command[0], path.as_deref(), self.folder()).into_iter().next()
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

impl<'a> Plan<'a> {
    pub fn new(job: &'a Job, prefers_slurm: bool) -> Result<Self, Error> {
        let (programs, rule, mut notes) = (job.programs()?, policy::rule(job), Vec::new());
        let (counts, layout) =
            layout::lay_out(&programs, &job.placement, rule, prefers_slurm, &mut notes)?;
        let timeout = job.timeout.or_else(|| variable("MPIEXEC_TIMEOUT")?.parse().ok());
        let mut plan = Self {
            job,
            parts: Vec::new(),
            pes: 0,
            layout,
            rule,
            binding: policy::request(job)?,
            timeout: timeout.filter(|seconds| *seconds > 0),
            exported: Vec::new(),
            notes,
        };
        job.genvlist.iter().for_each(|name| plan.export(name));
        programs.into_iter().zip(counts).try_for_each(|(program, pes)| plan.add(program, pes))?;
        Ok(plan)
    }

    fn export(&mut self, pattern: &OsStr) {
        let before = self.exported.len();
        self.exported.extend(matching(pattern));
        if self.exported.len() == before {
            self.notes.push(format!("{pattern:?} is not set, so the PEs do not get it"));
        }
    }

    fn add(&mut self, program: Program, pes: usize) -> Result<(), Error> {
        let folder = program.wdir.map(std::path::absolute).transpose();
        let folder = folder.map_err(|error| Error::usage(format!("oshrun: --wdir: {error}")))?;
        let mut variables = Vec::from_iter(self.job.recording.variables());
        variables.extend(folder.clone().map(|folder| ("PWD".into(), folder.into())));
        variables.extend(pairs(&self.job.genv).chain(pairs(&program.env)));
        for word in &program.exports {
            match split_at_equals(word) {
                (name, Some(value)) => variables.push((name, value)),
                (name, None) => self.export(&name),
            }
        }
        let is_bad = |name: &OsStr| matches!(name.as_bytes(), [] | [b'-', ..]);
        if let Some((name, _)) = variables.iter().find(|(name, _)| is_bad(name)) {
            return Err(Error::usage(format!(
                "oshrun: {name:?} is no variable's name; write -x NAME=VALUE or -env NAME VALUE"
            )));
        }
        let ranks = self.pes..self.pes + pes;
        self.pes = ranks.end;
        self.parts.push(Part { ranks, command: program.command, variables, folder });
        Ok(())
    }
}
