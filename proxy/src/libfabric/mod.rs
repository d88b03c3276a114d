//! The provider that real jobs use: one libfabric endpoint of type `FI_EP_RDM`.

mod endpoint;
mod library;
mod object;
mod open;
mod select;

pub use endpoint::Endpoint;
pub use select::Reach;

use crate::provider::ProviderError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "this job spans nodes and needs libfabric, which did not load ({0}); \
         install it (Debian: libfabric1) or add its folder to LD_LIBRARY_PATH"
    )]
    Missing(String),

    #[error(
        "SYMHEAP_PROVIDER={wanted} is not a libfabric provider that is usable here; \
         unset it, or choose one of: {found}"
    )]
    UnknownProvider { wanted: String, found: String },

    #[error(
        "no libfabric provider with messages and RMA reaches the other nodes (found: {found}); \
         check that a network interface is up and FI_PROVIDER is unset, or set SYMHEAP_PROVIDER"
    )]
    NoProvider { found: String },

    #[error(transparent)]
    Provider(#[from] ProviderError),
}
