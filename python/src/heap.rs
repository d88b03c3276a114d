//! The lifetime of symmetric blocks.
//!
//! Freeing is collective, and PEs drop their references at different times. So dropping one only
//! changes a count. Each allocation or free first merges, among all PEs, a bit for each block that
//! says whether it is still in use, and then frees those that no PE uses.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::block::{Block, blocks};
use crate::call::Call;
use crate::sys::Next;
use crate::team::WORLD;
use crate::{gpu, lent, sys};

/// The blocks that were pinned at the last finalize.
static KEPT: Mutex<Vec<Arc<Block>>> = Mutex::new(Vec::new());

/// Frees the blocks that no PE uses, ahead of the `next` call, which has a size of `bytes`.
fn collect(call: Call, next: Next, bytes: usize) -> PyResult<()> {
    // A lent buffer may be a view of a block.
    lent::quiet(call)?;
    let mut used = vec![0u8; blocks().len() / 8 + 1];
    for (index, block) in blocks().iter().enumerate() {
        used[index / 8] |= u8::from(block.is_used()) << (index % 8);
    }
    // SAFETY: the length is the vector's.
    call.run(|| unsafe {
        sys::symheap_binding_merge(WORLD.handle, used.as_mut_ptr(), used.len(), next, bytes)
    })?;
    let mut is_used = (0..).map(|index| used[index / 8] >> (index % 8) & 1 == 1);
    let unused = Vec::from_iter(blocks().extract_if(.., |_| is_used.next() == Some(false)));
    call.run(|| {
        // A kernel or a queued call may outlast the last reference to its array.
        if unused.iter().any(|block| block.gpu.is_some()) {
            sys::symheap_binding_drain();
        }
        // SAFETY: no PE has a reference to it that can still be used.
        unused.iter().for_each(|block| unsafe { sys::shmem_free(block.address) });
    })
}

/// `gpu` is None for the host, and negative for any GPU. Only host memory is `zeroed`.
pub fn allocate(call: Call, bytes: usize, gpu: Option<i32>, zeroed: bool) -> PyResult<Arc<Block>> {
    // An array with no elements needs an address too.
    let (bytes, _turn) = (bytes.max(1), WORLD.take_turn(call)?);
    collect(call, Next::Allocation, bytes)?;
    let gpu = gpu.map(|wanted| gpu::attach(call, wanted)).transpose()?;
    let address = call.run(|| match gpu {
        None if zeroed => sys::shmem_calloc(1, bytes),
        None => sys::shmem_malloc_with_hints(bytes, 0),
        Some(_) => sys::shmem_malloc_with_hints(bytes, sys::MALLOC_DEVICE),
    })?;
    let block = Block::new(address, bytes, gpu);
    blocks().push(block.clone());
    Ok(block)
}

pub fn free(call: Call, block: Option<&Block>) -> PyResult<()> {
    let _turn = WORLD.take_turn(call)?;
    if block.is_some_and(Block::mark_freed) {
        return Err(call.invalid("the array has been freed already; free it only once"));
    }
    collect(call, Next::Free, 0)
}

/// Frees every block that has no view, ahead of the last finalize. Returns whether any is left.
pub fn free_all(call: Call) -> PyResult<bool> {
    blocks().iter().for_each(|block| _ = block.mark_freed());
    collect(call, Next::Finalize, 0)?;
    let left = std::mem::take(&mut *blocks());
    let is_any_left = !left.is_empty();
    *KEPT.lock() = left;
    Ok(is_any_left)
}

/// A new init reuses the memory that finalize has kept.
pub fn require_no_old_views(call: Call) -> PyResult<()> {
    if KEPT.lock().iter().any(|block| block.is_pinned()) {
        return Err(
            call.error("views of arrays from before finalize still exist; delete them first")
        );
    }
    Ok(())
}
