//! Symmetric memory, as one process sees it: its own copy of each space, and its neighbours'.
//!
//! A *space* is a range of symmetric addresses: the heap, the executable's static data, the
//! library's own words, the GPU heap, or one that the program creates. Each PE has a *copy* of it.
//! A PE's *neighbours* are the other PEs of its node, whose copies it maps. Nothing here waits for
//! another PE: the runtime makes the collective calls.
//!
//! | Modules | Job |
//! |---|---|
//! | `spaces`, `space`, `table` | Turning an address into a checked [`Symmetric`] range |
//! | `allocator` | Placing blocks in a space |
//! | `stores`, `store`, `usage`, `budget`, `pins` | When host memory is mapped and released |
//! | `node_file`, `copies`, `files`, `window`, `mapping` | Memory files, and their mappings |
//! | `statics`, `fork_copy`, `executable`, `runs`, `untouched`, `registered` | Static data |
//! | `adopted` | A created space in the program's own pages |
//! | `syscall`, `scratch` | System calls and memory for code that cannot use libc's |
//! | `system`, `gpu` | The layout of the library's own space; what a GPU's back end provides |
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod adopted;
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
mod scratch;
mod space;
mod spaces;
pub mod statics;
mod store;
mod stores;
pub mod syscall;
pub mod system;
pub mod table;
mod untouched;
mod usage;
mod window;

pub use adopted::{Adopted, Offered};
pub use allocator::Allocator;
pub use budget::Budget;
pub use files::{Files, largest_file, new_file};
pub use gpu::{GpuMemory, Share, Slab};
pub use mapping::PAGE;
pub use node_file::{SeparateFiles, Sizes};
pub use scratch::Scratch;
pub use space::{STATICS, Space, SpaceView, Symmetric};
pub use spaces::Spaces;
pub use statics::{Image, Segments, Statics};
pub use store::{Pinning, Store};
pub use stores::{DestroyedStore, Stores};
pub use system::{KERNEL_AREA_BYTES, KERNEL_BYTES, MAILBOX_OFFSET};
