//! CUDA kernels on a heap in host memory.
//!
//! The rings and the spaces are host pages registered with the GPU, which sees them at the same
//! addresses. The state and the kernels' own words are in device memory. The driver is called only
//! on the program's threads, never the proxy's: a call that waited for a kernel that waits for the
//! proxy would never return.

mod driver;
mod pinned;

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM as SAME_ADDRESSES,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED as NATIVE_ATOMICS,
};
use cudarc::driver::sys::CUdeviceptr;
use parking_lot::Mutex;
use symheap::raw::{Error, Pe, Platform, Spaces};
use symheap_proxy::ring::{Entry, Rings};

use self::driver::{Context, Current, Stream};
use self::pinned::Pinned;
use crate::pages::Pages;
use crate::state::{Addresses, KernelWords, State};
use crate::{attached, fault, second_device};

struct Cuda {
    context: Context,
    stream: Stream,
    native_atomics: bool,
    rings: Pages<Rings>,
    /// Never freed: modules keep its address, and a late kernel must find it detached.
    state: CUdeviceptr,
    words: CUdeviceptr,
    neighbours: CUdeviceptr,
    pinned: Mutex<Pinned>,
}

pub fn attach(pe: &Pe) -> Result<NonNull<State>, Error> {
    let context = Context::current()?;
    let state = match attached::<Cuda>(pe).next() {
        Some(known) if known.context == context => known.state,
        Some(_) => return Err(second_device()),
        None => {
            let platform = Arc::new(context.enter(|gpu| Cuda::new(pe, context, gpu))?);
            // SAFETY: the rings are zeroed and page-aligned, and live as long as the platform.
            unsafe { pe.attach(platform.clone(), platform.rings.start()) }?;
            platform.refresh(pe)?;
            platform.state
        }
    };
    Ok(NonNull::new(state as *mut State).expect("an allocation is not null"))
}

impl Cuda {
    fn new(pe: &Pe, context: Context, gpu: &Current) -> Result<Self, Error> {
        if !gpu.has(SAME_ADDRESSES)? {
            return Err(Error::Device(
                "this GPU cannot use host memory at the host's addresses, where the heap is; \
                 choose one with cudaDevAttrCanUseHostPointerForRegisteredMem"
                    .into(),
            ));
        }
        let stream = gpu.stream()?;
        let table = pe.spaces().neighbours();
        let neighbours = gpu.allocate(stream, size_of_val(table))?;
        // SAFETY: it was allocated with the table's size.
        unsafe { gpu.write(stream, neighbours, table) }?;
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Ok(Self {
            context,
            stream,
            native_atomics: gpu.has(NATIVE_ATOMICS)?,
            rings: Pages::zeroed()?,
            state: gpu.allocate(stream, size_of::<State>())?,
            words: gpu.allocate(stream, size_of::<KernelWords>())?,
            neighbours,
            pinned: Mutex::new(Pinned::new(page)),
        })
    }

    /// The start and length of all the host memory that kernels may touch now.
    fn regions(&self, pe: &Pe) -> Vec<(usize, usize)> {
        let spaces = pe.spaces();
        let mine = spaces.neighbours()[pe.me() as usize];
        let others = spaces.neighbours().iter().filter(|&&index| index >= 0 && index != mine);
        let mut regions = vec![(self.rings.start().addr().get(), size_of::<Rings>())];
        for view in spaces.views().chain([spaces.system()]) {
            regions.push((view.base, view.size));
            if view.window != 0 {
                let copies =
                    others.clone().map(|&index| view.window + index as usize * view.stride);
                regions.extend(copies.map(|start| (start, view.size)));
            }
        }
        regions
    }

    fn release(&self, gpu: &Current) -> Result<(), Error> {
        // SAFETY: `state` holds a `State`.
        unsafe { gpu.write(self.stream, self.state, &State::default()) }?;
        for &piece in self.pinned.lock().pieces() {
            // SAFETY: kernels are drained, and later ones stop at the detached state.
            unsafe { gpu.unregister(piece) }?;
        }
        // SAFETY: likewise, and the platform is being dropped.
        unsafe { gpu.free(self.words).and(gpu.free(self.neighbours)).and(gpu.destroy(self.stream)) }
    }
}

impl Platform for Cuda {
    fn refresh(&self, pe: &Pe) -> Result<(), Error> {
        let mut pinned = self.pinned.lock();
        let at = Addresses {
            rings: self.rings.start().as_ptr(),
            words: self.words as *mut KernelWords,
            neighbours: self.neighbours as *const i32,
        };
        // Taken before the regions, so that it never names pages that are not registered.
        let state =
            State { attached: AtomicU32::new(1), ..State::new(pe, at, self.native_atomics) };
        self.context.enter(|gpu| {
            for (start, bytes) in self.regions(pe) {
                // SAFETY: regions stay mapped until finalize, and `cover` names each page once.
                pinned.cover(start, bytes, |pages| unsafe { gpu.register(pages) })?;
            }
            // SAFETY: `self.state` holds a `State`.
            unsafe { gpu.write(self.stream, self.state, &state) }
        })
    }

    fn direct_operations(&self) -> u64 {
        let counter = self.words + offset_of!(KernelWords, direct) as u64;
        // A context that fails here has failed for good, and `drain` reports it.
        self.context.enter(|gpu| gpu.read(self.stream, counter)).unwrap_or(0)
    }

    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error) {
        fault::explain(fault, spaces)
    }

    fn drain(&self) -> Result<(), Error> {
        self.context.enter(Current::wait_for_all)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // It fails only if the context is broken or gone, and its resources go with it.
        let _ = self.context.enter(|gpu| self.release(gpu));
    }
}
