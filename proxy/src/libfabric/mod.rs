//! The provider that real jobs use: one libfabric endpoint of type `FI_EP_RDM`.
//!
//! `library` loads libfabric, and `origin` says whose it is. `catalog` lists the providers and
//! devices that symheap can use, from what `info` reads. `endpoint` opens one, on a `domain` and
//! with a completion `queue`. Each of those owns its libfabric handles through `object`. `quirks`
//! has what a provider does not say of itself.

mod catalog;
mod contexts;
mod domain;
mod endpoint;
mod info;
mod library;
mod object;
mod origin;
mod queue;
mod quirks;

pub use catalog::{Catalog, Class, Port};
pub use endpoint::{Endpoint, Options};
pub use info::core_name;
pub use library::OpenError;
pub use origin::Origin;
