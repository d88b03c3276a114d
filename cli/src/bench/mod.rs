//! `symheap bench`: runs the programs of `perf-tests/` over a sweep of sizes, and between
//! compute phases.
//!
//! `figures` lists what to measure. This module starts the jobs and parses their output, and
//! `report` and `plot` present the results. `costs` and `model` check the collectives' cost model.

mod costs;
mod figures;
mod model;
mod plot;
mod report;

use std::io::{BufRead, BufReader, IsTerminal};
use std::process::{Command, Stdio};

use self::costs::JobCosts;
use self::figures::{FAMILIES, Family, Figure, ISSUERS, PATTERNS, Pattern, size_name};
use crate::args::Bench;
use crate::error::Error;
use crate::program;
use crate::stdout::print;

/// A line's name, family and size.
type Line = (String, &'static str, Option<usize>);

fn sweep(largest: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for Family { name, largest: own, .. } in FAMILIES {
        let sizes = (3..).map(|power| 1 << power).take_while(|bytes| *bytes <= own.min(largest));
        lines
            .extend(sizes.map(|bytes| (format!("{name}_{}", size_name(bytes)), name, Some(bytes))));
        lines.extend((own == 0).then(|| (name.to_owned(), name, None)));
    }
    lines
}

/// The command that starts a job, up to its program.
fn launcher(bench: &Bench) -> Result<Command, Error> {
    let mut command;
    if let Some((launcher, options)) = bench.launcher.split_first() {
        command = Command::new(launcher);
        command.args(options);
    } else {
        command = Command::new(program::own_path()?);
        command.args(["run", "--host=localhost", "-n", &bench.pes.to_string()]);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    Ok(command)
}

/// `None` in a job of one node, where the model has no choices to make.
fn measure_costs(bench: &Bench) -> Result<Option<JobCosts>, Error> {
    let mut command = launcher(bench)?;
    command.arg(program::own_path()?).args(["bench", "--costs"]);
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(Error::new(format!(
            "bench: the job that measures costs ended with {}; check any messages above",
            output.status
        )));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.lines().find_map(|line| serde_json::from_str(line.split_once(costs::LABEL)?.1).ok()))
}

fn measure(
    bench: &Bench,
    from: &'static str,
    program: &[&str],
    lines: &[Line],
) -> Result<Vec<Figure>, Error> {
    let file = format!("libexec/symheap/{}", program[0]);
    let mut command = launcher(bench)?;
    command.arg(program::own_tree("symheap bench", &file)?.join(file));
    command.arg(format!("seconds={}", bench.seconds)).args(&program[1..]);
    command.args(lines.iter().map(|(name, ..)| name));
    let mut job = command.spawn().map_err(|error| Error {
        status: program::failure_status(&error),
        message: format!("bench: cannot run {:?}: {error}; check its name", command.get_program()),
    })?;
    let mut figures = Vec::new();
    let restart = if std::io::stderr().is_terminal() { "\x1b[K\r" } else { "\n" };
    for text in BufReader::new(job.stdout.take().expect("piped")).lines().map_while(Result::ok) {
        // A launcher may put a label in front, and print lines of its own.
        let words = Vec::from_iter(text.split_whitespace());
        match (&words[..], lines.get(figures.len())) {
            ([.., name, value, unit], Some((expected, line, bytes))) if name == expected => {
                let Ok(value) = value.parse() else { break };
                figures.push(Figure { line, from, bytes: *bytes, value, unit: (*unit).into() });
                eprint!("{from} {}/{}: {name} {value} {unit}{restart}", figures.len(), lines.len());
            }
            ([.., name, _, _], _) if name.ends_with("_p90") => {}
            _ => eprintln!("{text}"),
        }
    }
    let status = job.wait()?;
    if let Some((name, ..)) =
        lines.get(figures.len()).or(lines.last().filter(|_| !status.success()))
    {
        return Err(Error::new(format!(
            "bench: the {from}'s job ended at {name}, with {status}; check the launcher, and any messages above"
        )));
    }
    Ok(figures)
}

pub fn run(bench: &Bench) -> Result<u8, Error> {
    if bench.costs {
        return print(costs::run().as_bytes());
    }
    let folder = &bench.output;
    let unwritable = |error| {
        Error::new(format!("bench: cannot write in {folder:?}: {error}; give another --output"))
    };
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    let mut figures = Vec::new();
    for (from, file) in ISSUERS {
        figures.extend(measure(bench, from, &[file], &sweep(bench.largest))?);
    }
    for Pattern { from, command, lines, .. } in PATTERNS {
        let lines = Vec::from_iter(lines.iter().map(|line| (line.to_string(), *line, None)));
        figures.extend(measure(bench, from, command, &lines)?);
    }
    let (mut text, mut model) = (report::table(&figures), serde_json::Value::Null);
    if let Some(costs) = measure_costs(bench)? {
        let predictions = model::predictions(&costs, &figures);
        text += &model::table(&costs, &predictions);
        model = serde_json::json!({ "costs": costs, "predictions": predictions });
    }
    report::write(bench, &figures, model).map_err(unwritable)?;
    print(format!("{text}\nJSON and plots are in {folder:?}\n").as_bytes())
}
