//! The programs, run as users run them. Shell scripts stand in for the PEs and the compilers.

mod binding;
mod demo;
mod endings;
mod foreign;
mod handoff;
mod harness;
mod info;
mod options;
mod pmi;
mod signals;
mod start;
mod streams;
mod terminal;
mod wrappers;
