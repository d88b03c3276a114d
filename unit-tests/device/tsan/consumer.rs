//! The proxy's real `Consumer`, driven by the least that will serve kernels: PE 1's heap is just
//! more memory in this process. The whole library would need an instrumented standard library.

#![allow(dead_code, reason = "the proxy's modules offer more than this needs")]

mod descriptor;
mod ring {
    pub mod consumer;
    pub mod layout;
    mod sync;
}

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use descriptor::{Amo, Op};
use ring::consumer::Consumer;
use ring::layout::{Entry, Local, Rings};

/// # Safety
/// The entry is in range for the two heaps.
unsafe fn apply(rings: &Rings, entry: &Entry, bounce: *const u8, heaps: [*mut u8; 2]) {
    let len = entry.descriptor.len as usize;
    let remote = heaps[entry.pe as usize].wrapping_add(entry.descriptor.offset as usize);
    let local: *mut u8 = match Local::from_byte(entry.local as u8).expect("a local side") {
        Local::Inline => entry.payload.as_ptr().cast_mut().cast(),
        Local::Bounce => bounce.cast_mut(),
        Local::Space => heaps[0].wrapping_add(entry.payload[0] as usize),
        Local::Cell => rings.cells[usize::from(entry.local_index)].get().cast(),
    };
    match Op::from_byte(entry.descriptor.op).expect("an operation") {
        // SAFETY: by the contract.
        Op::Put => unsafe { remote.copy_from_nonoverlapping(local, len) },
        // SAFETY: by the contract.
        Op::Get => unsafe { local.copy_from_nonoverlapping(remote, len) },
        op @ (Op::Atomic | Op::FetchAtomic) => {
            assert_eq!((entry.descriptor.amo, len), (Amo::Add as u8, 8));
            let word = remote.cast::<u64>();
            // SAFETY: by the contract, and only this thread touches PE 1's heap.
            let old = unsafe { word.replace(word.read() + entry.payload[0]) };
            if op == Op::FetchAtomic {
                // SAFETY: a cell is aligned.
                unsafe { local.cast::<u64>().write(old) };
            }
        }
        op => assert_eq!(op, Op::Fence),
    }
}

/// Serves the first `served` rings, until that is 0. Only the rings order it with the kernels.
///
/// # Safety
/// Every entry is in range for the two heaps.
#[unsafe(no_mangle)]
unsafe extern "C" fn serve(rings: &Rings, near: *mut u8, far: *mut u8, served: &AtomicU32) {
    let mut consumers = rings.rings.each_ref().map(Consumer::new);
    while let count @ 1.. = served.load(Relaxed) as usize {
        for consumer in &mut consumers[..count] {
            while let Some(entry) = consumer.peek() {
                // SAFETY: by the contract.
                unsafe { apply(rings, &entry, consumer.bounce(), [near, far]) };
                consumer.advance();
            }
            consumer.release();
            consumer.complete(consumer.position());
        }
        std::thread::yield_now();
    }
}
