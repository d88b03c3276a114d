//! Options that tune another launcher, and mean nothing to oshrun or to the PEs. If that launcher
//! gets the job, it gets them too.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    OpenMpi,
    Hydra,
}

const MCA: &[&str] = &["NAME", "VALUE"];

/// Each option's owner, its name, and the names of its values.
const OPTIONS: &[(Owner, &str, &[&str])] = &[
    (Owner::OpenMpi, "mca", MCA),
    (Owner::OpenMpi, "gmca", MCA),
    (Owner::OpenMpi, "omca", MCA),
    (Owner::OpenMpi, "pmixmca", MCA),
    (Owner::OpenMpi, "prtemca", MCA),
    (Owner::OpenMpi, "tune", &["FILE"]),
    (Owner::OpenMpi, "prefix", &["FOLDER"]),
    (Owner::OpenMpi, "noprefix", &[]),
    (Owner::OpenMpi, "display", &["WHAT"]),
    (Owner::OpenMpi, "display-map", &[]),
    (Owner::OpenMpi, "display-allocation", &[]),
    (Owner::OpenMpi, "timestamp-output", &[]),
    (Owner::OpenMpi, "get-stack-traces", &[]),
    (Owner::OpenMpi, "report-state-on-timeout", &[]),
    (Owner::Hydra, "launcher", &["NAME"]),
    (Owner::Hydra, "launcher-exec", &["PROGRAM"]),
    (Owner::Hydra, "bootstrap", &["NAME"]),
    (Owner::Hydra, "bootstrap-exec", &["PROGRAM"]),
    (Owner::Hydra, "rmk", &["NAME"]),
    (Owner::Hydra, "iface", &["NAME"]),
    (Owner::Hydra, "localhost", &["NAME"]),
    (Owner::Hydra, "enable-x", &[]),
    (Owner::Hydra, "disable-x", &[]),
    (Owner::Hydra, "print-all-exitcodes", &[]),
    (Owner::Hydra, "verbose", &[]),
];

/// Each such option of a line, as its owner spells it and with its values.
#[derive(Default)]
pub struct PassedOn(Vec<(Owner, Vec<String>)>);

impl PassedOn {
    pub fn words_for(&self, launcher: Owner) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(owner, _)| *owner == launcher).flat_map(|(_, words)| words)
    }

    /// The names of the options that are lost if the job goes to `launcher`.
    pub fn lost(&self, launcher: Option<Owner>) -> Vec<&str> {
        let lost = self.0.iter().filter(|(owner, _)| Some(*owner) != launcher);
        let mut names = Vec::from_iter(lost.map(|(_, words)| words[0].as_str()));
        names.dedup();
        names
    }
}

impl Args for PassedOn {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.iter().map(|&(owner, name, values)| {
            let option = Arg::new(name).long(name).help_heading(match owner {
                Owner::OpenMpi => "Passed on to Open MPI or PRRTE, and otherwise ignored",
                Owner::Hydra => "Passed on to Hydra, and otherwise ignored",
            });
            if values.is_empty() {
                return option
                    .action(ArgAction::SetTrue)
                    .short_alias((name == "verbose").then_some('v'));
            }
            option.action(ArgAction::Append).value_names(values).allow_hyphen_values(true)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PassedOn {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for &(owner, name, values) in OPTIONS {
            let option = format!("{}{name}", if owner == Owner::Hydra { "-" } else { "--" });
            if values.is_empty() {
                given.extend(matches.get_flag(name).then(|| (owner, vec![option])));
                continue;
            }
            for values in matches.get_occurrences::<String>(name).into_iter().flatten() {
                given.push((owner, [&option].into_iter().chain(values).cloned().collect()));
            }
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
