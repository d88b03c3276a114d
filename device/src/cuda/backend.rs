//! `Cuda`, which owns all that the back end holds on one GPU from attach to finalize, and is that
//! GPU's `Runtime`.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM as SAME_ADDRESSES,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED as NATIVE_ATOMICS,
    CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED as VIRTUAL_MEMORY,
};
use parking_lot::Mutex;
use symheap_base::{Error, Result};

use super::driver::{Context, Copier, Failure, Resources, Stream};
use super::embedded::Modules;
use super::registry;
use super::service::{self, Flush, ServiceStream};
use super::space::{self, SpaceCopies};
use super::table_memory::TableMemory;
use crate::memory::Words;
use crate::region::Region;
use crate::runtime::{HostMemory, Runtime};
use crate::service::{ServiceBackend, ServiceQueue};
use crate::state::State;

/// The fields drop in order, so every stream finishes before the memory that its kernels use goes.
pub struct Cuda {
    pub context: Context,
    /// Its kernels use the inbox, which is in `resources`.
    service: ServiceStream,
    pub resources: Arc<Resources>,
    pub copier: Copier,
    pub modules: Modules,
    pub heap: OnceLock<SpaceCopies>,
    tables: TableMemory,
    state: usize,
    host_memory: HostMemory,
    flush: Flush,
}

impl Cuda {
    /// The context must be current.
    pub fn open(context: Context) -> Result<Self> {
        let device = context.device;
        if !device.has(VIRTUAL_MEMORY)? {
            return Err(Error::Device(
                "this GPU lacks CUDA's virtual memory management, which the heap needs; choose \
                 another with CUDA_VISIBLE_DEVICES, or on a vGPU enable unified memory"
                    .into(),
            ));
        }
        context.request_synchronous_memops()?;
        let resources = Resources::new(&context);
        let copier = Copier::new(&resources)?;
        let cuda = Self {
            heap: OnceLock::new(),
            tables: TableMemory::new(&context),
            service: ServiceStream::open(&context)?,
            modules: Modules::load(&context, &resources, |ptx| !service::has_kernel(ptx))?,
            state: state_of(&context, copier.stream())?,
            host_memory: HostMemory::new(device.has(SAME_ADDRESSES)?, device.has(NATIVE_ATOMICS)?),
            flush: Flush::of(device)?,
            context,
            resources,
            copier,
        };
        // Every PE must hear of a module that cannot be loaded, so it is found out here.
        registry::load(&cuda.context)?;
        Ok(cuda)
    }

    /// Gives the state to those of the program's modules that lack it.
    pub fn install_in_program(&self, state: &State) -> Result<()> {
        let install = |copy: Region| self.install(copy, state);
        self.context.enter(|| registry::install(&self.context, state.attached != 0, install))
    }

    /// Writes one module's copy of the state.
    pub fn install(&self, copy: Region, state: &State) -> Result<()> {
        self.write(copy, State::words(&[*state]))
    }
}

/// The address of a context's state. Every init reuses it, since a late kernel may have the
/// address.
fn state_of(context: &Context, stream: &Stream) -> Result<usize, Failure> {
    static STATES: Mutex<Vec<(u64, usize)>> = Mutex::new(Vec::new());
    let mut states = STATES.lock();
    if let Some(&(_, state)) = states.iter().find(|(id, _)| *id == context.id) {
        return Ok(state);
    }
    stream.allocate_for_ever(size_of::<State>()).inspect(|state| states.push((context.id, *state)))
}

// SAFETY: the state is never freed, and `tables` and `resources` keep their memory until they drop.
unsafe impl Runtime for Cuda {
    fn state(&self) -> usize {
        self.state
    }

    fn copy_state(&self, state: &State) -> Result<()> {
        self.modules.states.iter().try_for_each(|copy| self.install(copy.region(), state))?;
        self.install_in_program(state)
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.tables.allocate(bytes, self.copier.stream())
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.context.enter(|| self.resources.host_memory(bytes))
    }

    fn write(&self, to: Region, words: &[u64]) -> Result<()> {
        self.context.enter(|| self.copier.write(to, words))
    }

    fn read(&self, from: Region) -> Result<u64> {
        self.context.enter(|| self.copier.read(from))
    }

    fn host_memory(&self) -> HostMemory {
        self.host_memory
    }

    fn must_pin(&self) -> bool {
        true
    }

    unsafe fn pin(&self, pages: Range<usize>) -> Result<()> {
        // SAFETY: the caller keeps the pages mapped until this drops, and `resources` drops with
        // it.
        self.context.enter(|| unsafe { self.resources.pin(pages) })
    }

    fn unpin(&self, start: usize) -> Result<()> {
        self.context.enter(|| self.resources.unpin(start))
    }

    fn drain(&self) -> Result<()> {
        self.context.enter(|| self.context.synchronize())
    }
}

impl ServiceBackend for Cuda {
    fn stream(&self) -> &dyn ServiceQueue {
        &self.service
    }

    fn second_context(&self) -> Result<Box<dyn ServiceQueue>, String> {
        let second = self.context.create_second().map_err(|failure| failure.to_string())?;
        let stream = second.enter(|| ServiceStream::open(&second));
        Ok(Box::new(stream.map_err(|error| error.to_string())?))
    }

    /// What `cuMemMap` maps belongs to the whole GPU, but what `cuMemAlloc` gives to one context.
    fn require_shared(&self, address: usize) -> Result<(), String> {
        space::is_reserved(address).then_some(()).ok_or_else(|| {
            "the memory is not symmetric, so only the program's context may touch it".into()
        })
    }

    fn orders_network_writes(&self) -> bool {
        matches!(self.flush, Flush::Needless)
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        match self.flush {
            Flush::Needless => Ok(()),
            // On PCIe a read cannot pass a write, so the CPU's read flushes the card's writes. That
            // fails where the CPU has a coherent link to the GPU, and so reads by another path.
            _ if self.host_memory != HostMemory::Atomic && self.tables.flush_by_mapping() => Ok(()),
            Flush::ByDriver => {
                self.context.flush_network_writes().map_err(|error| error.to_string())
            }
            Flush::Impossible => Err("this GPU neither orders nor flushes a network card's \
                                      writes; set SYMHEAP_GPU_STAGING=1, so that they are staged"
                .into()),
        }
    }
}
