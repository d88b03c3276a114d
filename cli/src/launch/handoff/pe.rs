//! The command that a launcher runs as a PE: the program, behind whatever sets it up.
//!
//! `env` does all that it can, since a shell changes the environment that it passes on.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::args::OutputFolder;
use crate::launch::plan::{LOCAL_RANKS, Part, Plan, WORLD_RANK};

/// The variables in which a launcher gives a process its ranks.
#[derive(Clone, Copy)]
pub struct Ranks {
    pub in_job: &'static str,
    pub on_machine: &'static str,
}

/// Runs a script that sets no variable. dash would drop exported functions and names such as
/// `my.opt`. With these options bash passes them on unread, and runs no start-up file.
pub fn in_shell(script: OsString) -> Vec<OsString> {
    vec!["bash".into(), "--norc".into(), "-pc".into(), script]
}

/// The same command, as one word that `env` splits again.
pub fn in_one_word(command: &[OsString]) -> Vec<OsString> {
    let quote = |word: &OsString| {
        let escape = |byte: &u8| b"\\'".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
        [b"'", &Vec::from_iter(word.as_bytes().iter().flat_map(escape))[..], b"'"].concat()
    };
    let word = Vec::from_iter(command.iter().map(quote)).join(&b' ');
    vec!["env".into(), "-S".into(), OsString::from_vec(word)]
}

/// What goes before a command to redirect its output, if the job asks for that.
fn redirection(plan: &Plan, ranks: Ranks) -> Vec<OsString> {
    let output = &plan.job.output;
    let merge = if output.merge_stderr_to_stdout { " 2>&1" } else { "" };
    let script = match &output.output_filename {
        None if merge.is_empty() => return Vec::new(),
        None => format!(r#"exec "$@"{merge}"#),
        Some(_) => {
            let (digits, rank) = (OutputFolder::digits(plan.pes), ranks.in_job);
            format!(r#"set -- "$1/rank.$(printf %0{digits}d "${rank}")" "${{@:2}}"; "#)
                + r#"mkdir -p "$1" && exec "${@:2}" >"$1/stdout" 2>"$1/stderr""#
                + merge
        }
    };
    let folder = output.output_filename.iter().map(|folder| folder.path.clone().into());
    in_shell(script.into()).into_iter().chain(["bash".into()]).chain(folder).collect()
}

pub fn command(plan: &Plan, part: &Part, ranks: Ranks) -> Vec<OsString> {
    let mut words = redirection(plan, ranks);
    words.push("env".into());
    words.extend(part.folder.iter().flat_map(|folder| ["-C".into(), folder.into()]));
    let local = LOCAL_RANKS.map(|name| (name, ranks.on_machine));
    let copies = local.into_iter().chain([(WORLD_RANK, ranks.in_job)]);
    let copies =
        copies.filter(|(to, from)| to != from).map(|(to, from)| format!("{to}=${{{from}}}"));
    words.extend(["-S".into(), Vec::from_iter(copies).join(" ").into()]);
    let assignment = |(name, value): &(OsString, OsString)| {
        OsString::from_iter([name.as_os_str(), "=".as_ref(), value])
    };
    words.extend(part.variables.iter().map(assignment));

    let name = &part.command[0];
    // env would take such a name for a variable.
    if name.as_bytes().contains(&b'=') {
        words.extend(["nice", "-n0"].map(OsString::from));
    }
    // env does not look in the working folder after `PATH`.
    let is_in_folder = part.on_path(name).is_none() && part.folder().join(name).exists();
    words.push(if is_in_folder { part.file(name).into() } else { name.clone() });
    words.extend(part.command[1..].iter().cloned());
    words
}
