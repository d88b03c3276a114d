//! Other libraries' headers, over ours. Each vendor is a module with its own table of families.

mod ishmem;
pub mod named;
mod nvshmem;

/// A file's name in `include/symheap/compat/`, and its text.
pub type Header = (&'static str, String);

const VENDORS: &[fn() -> Vec<Header>] = &[ishmem::headers, nvshmem::headers];

pub fn headers() -> impl Iterator<Item = Header> {
    VENDORS.iter().flat_map(|headers| headers()).chain([named::header()])
}
