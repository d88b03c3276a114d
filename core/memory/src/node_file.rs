//! The node's memory file, which holds the library's three host spaces unless `ulimit -f` forbids
//! it.
//!
//! Static data comes first, then the system space, then the heap. Each has one copy for each of the
//! node's PEs, a *stride* apart.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use symheap_base::{Error, Result};

use crate::copies::Copies;
use crate::files::{Files, reserve};
use crate::mapping::{self, MAX_ALIGNMENT, PAGE};
use crate::window::Window;

/// The most bytes that each space can have on one PE. They are the same on every PE.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub statics: usize,
    pub system: usize,
    pub heap: usize,
    /// The most that every PE can put in one file.
    pub file: usize,
}

impl Sizes {
    /// The strides of static data, the system space and the heap.
    pub fn strides(self) -> [usize; 3] {
        [self.statics.max(PAGE), self.system, self.heap.max(PAGE).next_power_of_two()]
    }
}

/// The spaces that do not fit in the node's file under `ulimit -f`. The default is none.
#[derive(Default)]
pub struct SeparateFiles {
    /// By index on the node: the file of each neighbour whose static data has one of its own.
    pub statics: BTreeMap<usize, OwnedFd>,
    /// The system space's files, if it has its own.
    pub system: Option<Files>,
    /// Whether the heap gets files of its own, which are made as it grows.
    pub heap: bool,
}

/// Addresses for every copy of the three spaces. Only the neighbours' static data is mapped yet.
pub(crate) struct NodeFile {
    pub statics: Window,
    pub system: Copies,
    pub heap: Copies,
}

impl NodeFile {
    /// Lays the spaces out. This PE has the index `own` among the `pes` of its node.
    pub fn map(
        file: &OwnedFd,
        own: usize,
        pes: usize,
        sizes: Sizes,
        separate: SeparateFiles,
    ) -> Result<Self> {
        const ACTION: &str = "map the symmetric spaces";
        let [static_stride, system_stride, heap_stride] = sizes.strides();

        // This PE's own static data is mapped already, at the executable's addresses.
        let mut statics = Window::new(static_stride, pes, PAGE).map_err(Error::system(ACTION))?;
        for copy in (0..pes).filter(|copy| *copy != own) {
            let own_file = separate.statics.get(&copy).map(|file| (file, 0));
            let (file, offset) = own_file.unwrap_or((file, copy * static_stride));
            statics
                .extend(copy, static_stride, file, offset)
                .map_err(|cause| Error::cannot_map(static_stride, pes, cause))?;
            mapping::leave_out_of_dumps(statics.address(copy), static_stride);
        }

        let file = Arc::new(file.try_clone().map_err(Error::system(ACTION))?);
        let mut end = static_stride * pes;
        let mut next = |stride: usize, alignment, own_files: Option<Files>| -> nix::Result<_> {
            let bytes = end..end + stride * pes;
            end = bytes.end;
            let in_node_file = || reserve(&file, end).map(|()| Files::within(&file, bytes));
            let files = own_files.map_or_else(in_node_file, Ok)?;
            Ok(Copies { files, window: Window::new(stride, pes, alignment)?, own })
        };
        let system = next(system_stride, PAGE, separate.system).map_err(Error::system(ACTION))?;
        let own_files = separate.heap.then(|| Files::new(heap_stride * pes, sizes.file));
        let heap = next(heap_stride, heap_stride.min(MAX_ALIGNMENT), own_files);
        Ok(Self { statics, system, heap: heap.map_err(Error::system(ACTION))? })
    }
}
