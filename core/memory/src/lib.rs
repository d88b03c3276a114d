//! Symmetric memory, as one process sees it: its own copy of each space, and its neighbours'.
//!
//! A *space* is a range of symmetric addresses: the heap, the executable's static data, the
//! library's own words, the GPU heap, or one that the program creates. [`Spaces`] turns an address
//! into a checked [`Symmetric`] range. A [`Store`] maps and releases the memory behind a host space's
//! blocks, and an [`Allocator`] places them. Nothing here waits for another PE.
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod allocator;
mod budget;
mod copies;
pub mod executable;
mod files;
pub mod fork_copy;
mod gpu;
mod mapping;
mod node_file;
mod pins;
mod registered;
mod runs;
mod space;
mod spaces;
pub mod statics;
mod store;
mod stores;
pub mod system;
pub mod table;
mod untouched;
mod usage;
mod window;

pub use allocator::Allocator;
pub use budget::Budget;
pub use files::{Files, largest_file, new_file};
pub use gpu::{GpuMemory, Share, Slab};
pub use mapping::PAGE;
pub use node_file::{Sizes, Spill};
pub use space::{STATICS, Space, SpaceView, Symmetric};
pub use spaces::Spaces;
pub use statics::{Image, Segments, Statics};
pub use store::{Pinning, Store};
pub use stores::Stores;
pub use system::{KERNEL_AREA_BYTES, KERNEL_BYTES, MAILBOX_OFFSET};
pub use window::Window;
