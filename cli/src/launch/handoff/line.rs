//! What the translations for the launchers have in common.

use std::ffi::OsString;

/// A launcher's command line, with the launcher left out.
#[derive(Default)]
pub struct Line {
    /// What runs the launcher, such as `env NAME=VALUE`.
    pub before: Vec<String>,
    pub options: Vec<String>,
    pub programs: Vec<OsString>,
    /// What the user should be told.
    pub notes: Vec<String>,
}

impl Line {
    pub fn add<T: ToString>(&mut self, options: impl IntoIterator<Item = T>) {
        self.options.extend(options.into_iter().map(|option| option.to_string()));
    }

    /// Adds a program in the form `OPTIONS COMMAND : OPTIONS COMMAND`.
    pub fn add_program(&mut self, options: &[&str], command: Vec<OsString>) {
        self.programs.extend((!self.programs.is_empty()).then(|| ":".into()));
        self.programs.extend(options.iter().map(OsString::from).chain(command));
    }
}

/// What a launcher cannot do, as words that follow "cannot".
pub type Refusal = String;

/// The runs of consecutive PEs on one host, as its name and their number.
pub fn runs(ranks: &[String]) -> Vec<(&str, usize)> {
    ranks.chunk_by(PartialEq::eq).map(|run| (run[0].as_str(), run.len())).collect()
}

/// As in `a:2,b:1`.
pub fn host_list(runs: &[(&str, usize)]) -> String {
    Vec::from_iter(runs.iter().map(|(name, pes)| format!("{name}:{pes}"))).join(",")
}
