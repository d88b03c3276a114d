//! Chooses the libfabric provider and the NIC for a job of several nodes, and opens the endpoint.
//!
//! A *port* here is one of libfabric's offers: a provider, on a device, with an address. For each
//! provider that fits, a PE keeps the ports that are nearest by `topology`, as its *candidates*.
//! All PEs then take the best provider that every one has. `choice` has those rules, `open` applies
//! them, and `inventory` shows them to `symheap info`. `universe` tells libfabric the job's size.

mod choice;
mod inventory;
mod open;
#[cfg(test)]
mod tests;
mod topology;
mod universe;

pub use inventory::{Device, Inventory, Provider, inventory};
pub use open::open;
