//! What the network and the memory cost, as the collectives' model takes it.

use serde::{Deserialize, Serialize};

/// Times are in microseconds, and rates in bytes a microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// From the start of a small message until its receiver has it.
    pub latency: f64,
    /// The part of that for which its sender is busy. Its receiver is taken to be as busy.
    pub overhead: f64,
    pub bandwidth: f64,
    /// How fast a core copies what its cache holds.
    pub copy_rate: f64,
    /// The cores that all nodes have between them, if they share one machine.
    pub cores: Option<f64>,
}

impl Costs {
    /// Measured on loopback.
    pub const TCP: Self =
        Self { latency: 5.0, overhead: 2.5, bandwidth: 7e3, copy_rate: 15e3, cores: None };
    /// A guess at a NIC of 200 Gbit/s.
    pub const HARDWARE: Self = Self { latency: 2.0, overhead: 0.3, bandwidth: 24e3, ..Self::TCP };
}
