//! The command that a launcher runs as a PE: the program, behind whatever sets it up.

use std::ffi::OsString;
use std::path::Path;

use crate::args::OutputFolder;
use crate::launch::plan::{LOCAL_RANKS, Part, Plan};

/// The variables in which a launcher gives a process its ranks.
#[derive(Clone, Copy)]
pub struct Ranks {
    pub in_job: &'static str,
    pub on_machine: &'static str,
}

pub fn command(plan: &Plan, part: &Part, ranks: Ranks) -> Vec<OsString> {
    let mut words = Vec::new();
    if !part.variables.is_empty() {
        words.push("env".into());
        // A folder always comes with the variable PWD.
        words.extend(part.folder.iter().flat_map(|folder| ["-C".into(), folder.into()]));
        let assignment = |(name, value): &(OsString, OsString)| {
            OsString::from_iter([name.as_os_str(), "=".as_ref(), value])
        };
        words.extend(part.variables.iter().map(assignment));
    }

    let output = &plan.job.output;
    let missing = LOCAL_RANKS.iter().filter(|name| **name != ranks.on_machine);
    let assignments =
        String::from_iter(missing.map(|name| format!(" {name}=${}", ranks.on_machine)));
    let mut script = format!("export{assignments}; ");
    if output.output_filename.is_some() {
        let (digits, rank) = (OutputFolder::digits(plan.pes), ranks.in_job);
        script += &format!(r#"to=$1/rank.$(printf %0{digits}d "${rank}"); shift; "#);
        script += r#"mkdir -p "$to" && exec "$@" >"$to/stdout" 2>"$to/stderr""#;
    } else {
        script += r#"exec "$@""#;
    }
    script.extend(output.merge_stderr_to_stdout.then_some(" 2>&1"));
    words.extend(["sh", "-c", &script, "sh"].map(OsString::from));
    words.extend(output.output_filename.iter().map(|folder| folder.path.clone().into()));

    let name = &part.command[0];
    // Not every launcher looks in the working folder after `PATH`.
    let is_in_folder = part.on_path().is_none() && part.folder().join(name).exists();
    words.push(if is_in_folder { Path::new(".").join(name).into() } else { name.clone() });
    words.extend(part.command[1..].iter().cloned());
    words
}
