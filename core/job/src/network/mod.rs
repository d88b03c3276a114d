//! Chooses the libfabric provider and the NICs for a job of several nodes, and opens the endpoints.
//!
//! A *port* here is one of libfabric's offers: a provider, on a device, with an address. For each
//! provider that fits, a PE keeps the ports that are nearest by `topology`, as its *candidates*.
//! All PEs then take the best provider that every one has. `choice` has those rules, `share`
//! divides a machine's NICs, `open` applies both, and `inventory` shows them to `symheap info`.
//! `probe` tries a PE's further NICs, and `tuning` sets libfabric's variables for the job.
//! `bundled` warns of a fallback to symheap's own libfabric.

mod bundled;
mod choice;
mod inventory;
mod open;
mod probe;
mod share;
#[cfg(test)]
mod tests;
mod topology;
mod tuning;

pub use inventory::{Device, Inventory, Provider, inventory};
pub use open::open;
pub use topology::link_speed;
pub use tuning::is_providers_variable;
