//! Whole PEs on the simulated fabric, in layouts and numbers that a small machine cannot launch.

mod cluster;
mod collectives;
mod costs;
mod messaging;
mod mismatches;
mod strays;
