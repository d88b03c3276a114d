//! Rewrites a command line as mpirun and mpiexec take it into one that clap reads.
//!
//! There a long option may have one dash, which clap would read as a row of short ones. And an
//! option of the whole job may stand before any of its programs, so those move to the front.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::job::Program;
use super::mapping::Bind;
use crate::error::Error;

/// The word between two programs of a job.
const SEPARATOR: &str = ":";

/// Options that stand for others. `{}` is the option's value.
const SHORTHANDS: &[(&str, &str)] = &[
    ("bynode", "map-by=node"),
    ("byslot", "map-by=slot"),
    ("bycore", "map-by=core"),
    ("bysocket", "map-by=socket"),
    ("rr", "map-by=node"),
    ("pernode", "npernode=1"),
    ("npersocket", "map-by=ppr:{}:socket"),
    ("ppr", "map-by=ppr:{}"),
    ("bind-to-none", "bind-to=none"),
    ("bind-to-core", "bind-to=core"),
    ("bind-to-socket", "bind-to=socket"),
];
/// Open MPI 5's options with one certain value, and what they stand for.
const PAIRS: &[(&str, &str, &str)] = &[
    ("output", "tag", "tag-output"),
    ("output", "merge-stderr-to-stdout", "merge-stderr-to-stdout"),
    ("display", "bind", "report-bindings"),
    ("display", "bindings", "report-bindings"),
];
/// Other launchers' options that oshrun lacks, and what to do instead.
const NOT_OFFERED: &[(&[&str], &str)] = &[
    (&["rankfile", "rf"], "place PEs with --host and --map-by"),
    (&["app", "configfile"], "join the programs with a colon"),
    (&["nolocal"], "name the other machines with --host"),
    (&["cpu-set", "cpu-list"], "run oshrun under taskset"),
    (&["envnone", "genvnone"], "run oshrun under env -i"),
    (&["output"], "only --output tag is, so give that or --output-filename"),
];

type Line = Vec<OsString>;
type Words = VecDeque<OsString>;

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| {
        let shorts = option.get_all_short_aliases().into_iter().flatten().chain(option.get_short());
        let longs = option.get_all_aliases().into_iter().flatten().chain(option.get_long());
        shorts.map(String::from).chain(longs.map(String::from)).any(|known| known == name)
    })
}

/// Cuts `NAME=VALUE` in two.
pub fn split_at_equals(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=');
    let mut next = || parts.next().map(|part| OsStr::from_bytes(part).to_owned());
    (next().unwrap_or_default(), next())
}

/// The name of the option that `word` starts, and the value that is attached to it.
fn name_and_value(word: &OsString) -> (String, Option<OsString>) {
    let (name, value) = split_at_equals(word);
    let name = name.to_string_lossy();
    let name = name.trim_start_matches('-');
    let letters = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if ["n", "np", "N", "c"].contains(&letters) && letters != name && value.is_none() {
        return (letters.into(), Some(name[letters.len()..].into()));
    }
    (name.into(), value)
}

/// The option that a shorthand stands for. Takes the shorthand's value from `rest`.
fn expand(name: &str, value: &Option<OsString>, rest: &mut Words) -> Option<OsString> {
    let given = value.as_ref().or(rest.front()).map(|value| value.to_string_lossy());
    let given = given.unwrap_or_default();
    let pair = PAIRS.iter().find(|pair| pair.0 == name && pair.1.eq_ignore_ascii_case(&given));
    let shorthand = SHORTHANDS.iter().find(|shorthand| shorthand.0 == name);
    let meaning = pair.map(|pair| pair.2).or(shorthand.map(|shorthand| shorthand.1))?;
    let expanded = format!("--{}", meaning.replace("{}", &given));
    if value.is_none() && (pair.is_some() || meaning.contains("{}")) {
        rest.pop_front();
    }
    Some(expanded.into())
}

/// The words that clap takes for the option `word`. Takes the option's values from `rest`.
fn respell<'a>(
    command: &'a Command,
    word: OsString,
    rest: &mut Words,
) -> (Option<&'a Arg>, Vec<OsString>) {
    let (name, mut value) = name_and_value(&word);
    if let Some(expanded) = expand(&name, &value, rest) {
        return respell(command, expanded, rest);
    }
    let Some(option) = find(command, &name) else {
        let dashes = if name.chars().count() == 1 { "-" } else { "--" };
        return (None, vec![format!("{dashes}{name}").into()]);
    };
    // `-h` is a shorter help than `--help`.
    let long = option.get_long().filter(|_| name != "h");
    let mut spelled = long.map_or(word.clone(), |long| format!("--{long}").into());
    let values = option.get_num_args().map_or(0, |range| range.min_values());
    if values == 1 && value.is_none() {
        value = rest.pop_front();
    }
    if values == 2 {
        let Some(first) = value.or_else(|| rest.pop_front()) else {
            return (Some(option), vec![spelled]);
        };
        // Hydra takes `-genv NAME=VALUE` too.
        let (first, second) = split_at_equals(&first);
        let words = [spelled, first].into_iter().chain(second.or_else(|| rest.pop_front()));
        return (Some(option), words.collect());
    }
    if let Some(value) = value {
        spelled.extend(["=".as_ref(), &*value]);
        // This is Hydra's spelling, and Hydra goes round the cores again if they are too few.
        if word == "-bind-to" && value.to_string_lossy().parse::<Bind>().is_ok() {
            spelled.push(":overload-allowed");
        }
    }
    (Some(option), vec![spelled])
}

fn refuse_if_not_offered(word: &OsString) -> Result<(), Error> {
    let (name, _) = name_and_value(word);
    let found = NOT_OFFERED.iter().find(|(names, _)| names.contains(&name.as_str()));
    found.map_or(Ok(()), |(_, remedy)| {
        Err(Error::usage(format!(
            "oshrun: {} is not offered; {remedy}, or run your launcher itself",
            word.display()
        )))
    })
}

/// `line` starts with the name of this program. Returns a line with the job's options and its first
/// program, and one for each later program.
pub fn rewrite(mut command: Command, line: Line) -> Result<(Line, Vec<Line>), Error> {
    command.build();
    let mut rest = Words::from(line);
    let mut front = Vec::from_iter(rest.pop_front());
    let subcommand = rest.front().and_then(|name| command.find_subcommand(name));
    front.extend(subcommand.and_then(|_| rest.pop_front()));
    let command = subcommand.unwrap_or(&command);
    let starts_job = command.get_positionals().any(Arg::is_trailing_var_arg_set);

    let (of_program, mut programs) = (Program::command(), Vec::new());
    let mut given = HashMap::new();
    for program in 0.. {
        // The separator stands where clap expects the name of the command.
        let mut own = Vec::from_iter((program > 0).then(|| SEPARATOR.into()));
        let is_option = |word: &OsString| word.as_bytes().starts_with(b"-") && word != "--";
        while rest.front().is_some_and(is_option) {
            let word = rest.pop_front().expect("it has a front");
            let (option, words) = respell(command, word.clone(), &mut rest);
            if starts_job && option.is_none() {
                refuse_if_not_offered(&word)?;
            }
            let name = option.and_then(Arg::get_long);
            if starts_job && name.is_some_and(|name| find(&of_program, name).is_some()) {
                own.extend(words);
                continue;
            }
            if option.is_some_and(|option| matches!(option.get_action(), ArgAction::Set))
                && let Some((earlier, other)) = given.insert(name, (program, words.clone()))
                && earlier != program
                && other != words
            {
                return Err(Error::usage(format!(
                    "oshrun: {:?} and {:?} disagree, and each is for the whole job; give one",
                    other[0], words[0]
                )));
            }
            front.extend(words);
        }
        let end = rest.iter().position(|word| word == SEPARATOR).filter(|_| starts_job);
        let has_program = rest.iter().take(end.unwrap_or(usize::MAX)).any(|word| word != "--");
        if !has_program && (end.is_some() || program > 0) {
            return Err(Error::usage(format!(
                "oshrun: a \"{SEPARATOR}\" stands between two programs, and one is missing; to give \
                 a program that word, use a script"
            )));
        }
        own.extend(rest.drain(..end.unwrap_or(rest.len())));
        programs.push(own);
        if rest.pop_front().is_none() {
            break;
        }
    }
    front.extend(programs.remove(0));
    Ok((front, programs))
}
