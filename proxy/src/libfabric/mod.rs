//! The provider that real jobs use: one libfabric endpoint of type `FI_EP_RDM`.

mod catalog;
mod endpoint;
mod info;
mod library;
mod object;
mod open;

pub use catalog::{Catalog, Class, Port};
pub use endpoint::Endpoint;

use crate::provider::ProviderError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "a job that spans nodes needs libfabric, which did not load ({0}); \
         install it (Debian: libfabric1) or add its folder to LD_LIBRARY_PATH"
    )]
    Missing(String),

    #[error(transparent)]
    Provider(#[from] ProviderError),
}
