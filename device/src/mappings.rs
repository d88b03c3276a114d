//! The ranges of GPU memory that this process has mapped for the CPU.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::RwLock;

use symheap_core::settings::Settings;

/// By its start on the GPU: where a range ends there, and where it starts for the CPU. The proxy
/// reads it, so it has the standard lock, which never yields.
static MAPPINGS: RwLock<BTreeMap<usize, (usize, usize)>> = RwLock::new(BTreeMap::new());
const UNPOISONED: &str = "no holder panics";

pub fn are_allowed() -> bool {
    Settings::usable().gpu_mapping != Some(false)
}

/// Lists a mapping until it is dropped, which must be before the mapping goes.
pub struct Listed(usize);

impl Listed {
    pub fn new(on_gpu: Range<usize>, for_cpu: usize) -> Self {
        MAPPINGS.write().expect(UNPOISONED).insert(on_gpu.start, (on_gpu.end, for_cpu));
        Self(on_gpu.start)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        MAPPINGS.write().expect(UNPOISONED).remove(&self.0);
    }
}

/// Where the CPU reaches a range, if one mapping holds all of it.
pub fn find(address: usize, len: usize) -> Option<NonNull<u8>> {
    let mappings = MAPPINGS.read().expect(UNPOISONED);
    let (&start, &(end, for_cpu)) = mappings.range(..=address).next_back()?;
    NonNull::new((for_cpu + (address - start)) as *mut u8).filter(|_| address + len <= end)
}
