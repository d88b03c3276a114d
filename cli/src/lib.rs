//! The programs `symheap`, `oshrun`, `oshcc` and `oshc++`. Each `main` is one call into this crate.

mod args;
mod bench;
mod compile;
mod demo;
mod info;
mod launch;
mod manual;
mod program;
mod status;

use std::io::Write;
use std::process::ExitCode;

use args::{Oshrun, Symheap};
use compile::Language;

/// Runs `symheap`.
pub fn symheap() -> ExitCode {
    finish(match args::parse(2) {
        Symheap::Run(job) => launch::run(&job),
        Symheap::Bench(bench) => bench::run(&bench),
        Symheap::Demo(demo) => demo::run(&demo),
        Symheap::Manual { folder } => manual::write(&folder),
        Symheap::Status(status) => status::run(&status),
        Symheap::Info(info) => info::run(&info),
    })
}

/// Runs `oshrun`.
pub fn oshrun() -> ExitCode {
    let Oshrun { job } = args::parse(1);
    finish(launch::run(&job))
}

/// Runs `oshcc`.
pub fn oshcc() -> ExitCode {
    finish(compile::run(&Language::C))
}

/// Runs `oshc++`.
pub fn oshcxx() -> ExitCode {
    finish(compile::run(&Language::CXX))
}

/// Why a program could not do its work, and the status that it exits with.
struct Error {
    status: u8,
    message: String,
}

impl Error {
    fn new(message: String) -> Self {
        Self { status: 1, message }
    }

    fn usage(message: String) -> Self {
        Self { status: 2, message }
    }
}

fn finish(result: Result<u8, Error>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|Error { status, message }| {
        // With stderr closed, the status is all that can be reported.
        let _ = writeln!(std::io::stderr(), "symheap: {message}");
        status
    }))
}

/// Prints to stdout, where a reader that has left is no error.
fn print(text: &[u8]) -> Result<u8, Error> {
    match std::io::stdout().write_all(text) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(0),
    }
}
