//! Generates the headers of NVSHMEM and Intel SHMEM, whose inline routines call symheap's.
//!
//! Each vendor is a module with its own table of families. Their host routines call those of
//! `named`.

mod header;
mod ishmem;
pub mod named;
mod nvshmem;

use self::header::Header;
pub use self::nvshmem::listing::nvshmem_routines;

const VENDORS: &[fn() -> Vec<Header>] = &[ishmem::headers, nvshmem::headers];

pub fn headers() -> impl Iterator<Item = Header> {
    VENDORS.iter().flat_map(|headers| headers()).chain([named::header()])
}
