//! The memory of the GPU heap and of created spaces.

use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED as VIRTUAL_MEMORY;
use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
};
use cudarc::driver::sys::{self, CUmemorytype};
use symheap_core::{Error, GpuMemory, KERNEL_BYTES, Result, Share, Slab};
use symheap_proxy::provider::Accelerator;

use super::Cuda;
use super::driver::{Context, Failure, call};
use super::window::{self, PAGE, Window};

/// The heap's pieces are multiples of this.
const PIECE: usize = 32 << 20;

pub fn require_virtual_memory(context: &Context) -> Result<()> {
    context.has(VIRTUAL_MEMORY)?.then_some(()).ok_or_else(|| {
        Error::Device(
            "this GPU lacks CUDA's virtual memory management, which the heap needs; choose \
             another with CUDA_VISIBLE_DEVICES, or on a vGPU enable unified memory"
                .into(),
        )
    })
}

impl Cuda {
    fn window(&self) -> &Window {
        self.heap.get().expect("the heap is reserved first")
    }

    /// Jobs are done by this GPU's kernels, which reach another's memory only with peer access.
    fn open_to_kernels(&self, peer: sys::CUcontext) -> Result<Result<(), Failure>> {
        // SAFETY: the driver checks the handle.
        let enable = || Ok::<_, Error>(unsafe { call!(cuCtxEnablePeerAccess(peer, 0)) });
        Ok(self.context.enter(enable)?.or_else(|failure| match failure.status {
            sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            _ => Err(failure),
        }))
    }

    fn total_memory(&self) -> Result<usize> {
        let mut total = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut total, self.context.device)) }?;
        Ok(total)
    }
}

impl GpuMemory for Cuda {
    fn capacity(&self, wanted: usize) -> Result<usize> {
        let most = self.total_memory()? / PIECE * PIECE;
        // The teams' areas come first.
        Ok(if wanted == 0 {
            most
        } else {
            (KERNEL_BYTES + wanted).next_multiple_of(PIECE).min(most)
        })
    }

    fn reserve(&self, capacity: usize, own_index: usize, node_size: usize) -> Result<()> {
        let window = Window::reserve(self.context, (capacity, PIECE), own_index, node_size)?;
        assert!(self.heap.set(window).is_ok(), "a second reservation");
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        let zeroing = (piece.start == 0).then_some(self.control.stream);
        self.window().create(piece, zeroing)
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        self.window().abandon(piece)
    }

    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        self.window().map_piece(neighbour, piece, share)
    }

    fn address(&self, neighbour: usize) -> usize {
        self.window().address(neighbour)
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.window().has_neighbour_atomics()
    }

    fn slab(&self, bytes: usize, seat: usize, seats: usize) -> Result<(Box<dyn Slab>, Share)> {
        crate::gpu::check_slab(bytes, self.total_memory()?)?;
        let capacity = bytes.next_multiple_of(PAGE);
        let window = Window::reserve(self.context, (capacity, PAGE), seat, seats)?;
        let share = window.create(0..capacity, None)?;
        Ok((Box::new(window), share))
    }

    fn owns(&self, address: usize) -> Result<bool> {
        let (mut kind, mut is_managed, mut device) = (0u32, 0u32, 0);
        let mut context: sys::CUcontext = ptr::null_mut();
        let mut asked = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let mut answers = [
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut device).cast(),
            (&raw mut context).cast(),
        ];
        // SAFETY: each answer has room. For memory that it does not know the driver leaves zeros.
        unsafe {
            sys::cuPointerGetAttributes(4, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)
        };
        // The CPU can touch managed memory, and does so faster than it could stage it.
        let is_on_gpu = kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && is_managed == 0;
        if is_on_gpu && device != self.context.device && !window::holds(address) {
            self.open_to_kernels(context)?.map_err(|failure| {
                Error::Device(format!(
                    "{address:#x} is on GPU {device}, which this PE's GPU cannot reach ({failure}); \
                     copy the data to GPU {} or to the host first",
                    self.context.device
                ))
            })?;
        }
        Ok(is_on_gpu)
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::Cuda { ordinal: self.context.device }
    }
}
