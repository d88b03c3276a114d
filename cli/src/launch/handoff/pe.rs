//! The command that a launcher runs as a PE: the program, behind whatever sets it up.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::args::OutputFolder;
use crate::launch::plan::{Part, Plan};

/// `rank` is the variable in which the launcher gives a process its rank.
pub fn command(plan: &Plan, part: &Part, rank: &str) -> Vec<OsString> {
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

    let (output, name) = (&plan.job.output, &part.command[0]);
    let merge = if output.merge_stderr_to_stdout { " 2>&1" } else { "" };
    if let Some(folder) = &output.output_filename {
        let digits = OutputFolder::digits(plan.pes);
        let script = format!(
            r#"to=$1/rank.$(printf %0{digits}d "${rank}"); shift; mkdir -p "$to" && exec "$@" >"$to/stdout" 2>"$to/stderr"{merge}"#
        );
        words.extend([
            "sh".into(),
            "-c".into(),
            script.into(),
            "sh".into(),
            folder.path.clone().into(),
        ]);
    } else if !merge.is_empty() || !words.is_empty() && name.as_bytes().contains(&b'=') {
        // env would take a name with an equals sign for one more variable.
        words.extend(["sh", "-c", &format!(r#"exec "$@"{merge}"#), "sh"].map(OsString::from));
    }

    // Not every launcher looks in the working folder after `PATH`.
    let is_in_folder = part.on_path().is_none() && part.folder().join(name).exists();
    words.push(if is_in_folder { Path::new(".").join(name).into() } else { name.clone() });
    words.extend(part.command[1..].iter().cloned());
    words
}
