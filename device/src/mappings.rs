//! The list of the GPU memory that this process has mapped for the CPU. The back ends add to it,
//! and the proxy looks there before it leaves a job to a kernel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::RwLock;

use symheap_job::settings::Settings;
use symheap_proxy::gpu::CpuMapping;

/// The key is a range's start on the GPU. The value is its end there, and its start for the CPU.
/// The proxy reads this, so the lock is the standard one, which unlike parking_lot's never yields.
static MAPPINGS: RwLock<BTreeMap<usize, (usize, usize)>> = RwLock::new(BTreeMap::new());
const UNPOISONED: &str = "no holder panics";

/// False if the user has switched such mappings off.
pub fn are_allowed() -> bool {
    Settings::usable().gpu_mapping != Some(false)
}

/// Keeps a mapping in the list. Drop it before the mapping goes.
pub struct Registration(usize);

impl Registration {
    pub fn new(on_gpu: Range<usize>, for_cpu: usize) -> Self {
        MAPPINGS.write().expect(UNPOISONED).insert(on_gpu.start, (on_gpu.end, for_cpu));
        Self(on_gpu.start)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        MAPPINGS.write().expect(UNPOISONED).remove(&self.0);
    }
}

/// The CPU's mapping of a range of GPU memory, if one mapping holds all of it.
pub fn find(address: usize, len: usize) -> Option<CpuMapping> {
    let mappings = MAPPINGS.read().expect(UNPOISONED);
    let (&start, &(end, for_cpu)) = mappings.range(..=address).next_back()?;
    let start =
        NonNull::new((for_cpu + (address - start)) as *mut u8).filter(|_| address + len <= end)?;
    // SAFETY: a registered mapping goes only with its GPU memory, which no job then uses.
    Some(unsafe { CpuMapping::new(start, len) })
}
