//! The programs `symheap`, `oshrun` and the compiler wrappers. Each `main` is one call into this
//! crate.
//!
//! `args` defines the command lines. `launch` is `oshrun`, `compile` is the compiler wrappers,
//! and `bench`, `demo`, `info`, `manual` and `status` are the commands of `symheap`.

mod args;
mod bench;
mod compile;
mod demo;
mod error;
mod info;
mod launch;
mod manual;
mod program;
mod status;
mod stdout;

use std::process::ExitCode;

use args::{Job, Oshrun, Symheap};
use compile::Language;
use error::Error;

/// Runs `symheap`.
pub fn symheap() -> ExitCode {
    symheap_device::install_vendors();
    finish(args::parse().and_then(|(command, later)| match command {
        Symheap::Run(job) => launch::run(&Job { later, ..*job }),
        Symheap::Bench(bench) => bench::run(&bench),
        Symheap::Demo(demo) => demo::run(&demo),
        Symheap::Manual { folder } => manual::write(&folder),
        Symheap::Status(status) => status::run(&status),
        Symheap::Info(info) => info::run(&info),
    }))
}

/// Runs `oshrun`.
pub fn oshrun() -> ExitCode {
    finish(args::parse().and_then(|(Oshrun { job }, later)| launch::run(&Job { later, ..job })))
}

/// Runs `oshcc`.
pub fn oshcc() -> ExitCode {
    finish(compile::run(&Language::C))
}

/// Runs `oshc++`.
pub fn oshcxx() -> ExitCode {
    finish(compile::run(&Language::CXX))
}

/// Runs `oshfort`.
pub fn oshfort() -> ExitCode {
    finish(compile::run(&Language::FORTRAN))
}

fn finish(result: Result<u8, Error>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(Error::report))
}
