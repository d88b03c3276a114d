//! A GPU that serves its inbox late, and whose memory faults if the CPU touches it without a
//! mapping.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;
use symheap_simulator::{Network, backing, is_on_gpu};

use crate::descriptor::Amo;
use crate::gpu::{
    CpuMapping, Device, INBOX_ORDERS, Inbox, InboxOrder, Mailbox, OrderKind, Published, Resources,
    STAGING_BYTES,
};
use crate::{Atomic, Dest, Mapped, Side};

#[derive(Default)]
struct State {
    /// The first order that is not done, and the end of the batch that has a service kernel.
    next: u64,
    requested: u64,
    copied: usize,
}

pub struct LateGpu {
    state: Mutex<State>,
    staging: Box<UnsafeCell<[u128; STAGING_BYTES / 16]>>,
    inbox: Box<Inbox>,
    pub mailbox: Mailbox,
    pe: usize,
    is_mapped: bool,
}

// SAFETY: the tests use one thread.
unsafe impl Send for LateGpu {}
// SAFETY: as above.
unsafe impl Sync for LateGpu {}

/// # Safety
/// All zeros is a `T`.
pub unsafe fn zeroed<T>() -> Box<T> {
    // SAFETY: the allocation has the layout of a `T`, and zeros make one.
    unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<T>()).cast()) }
}

impl LateGpu {
    pub fn new(pe: usize, is_mapped: bool) -> Self {
        // SAFETY: both start as zeros.
        let (staging, inbox) = unsafe { (zeroed(), zeroed()) };
        Self { state: Mutex::default(), staging, inbox, mailbox: Mailbox::default(), pe, is_mapped }
    }

    /// The memory that it shares with a queue. The test keeps `self` for as long as `device`.
    pub fn resources(&self, device: Arc<dyn Device>) -> Resources {
        // SAFETY: both started zeroed and are kept, and each test opens one queue on them.
        unsafe {
            let staging = Dest::new(self.staging.get().cast(), STAGING_BYTES, Side::Host);
            Resources::new(device, staging, NonNull::from(&*self.inbox))
        }
    }

    /// The bytes that orders have copied, and that the CPU has been given mappings of.
    pub fn copied(&self) -> usize {
        self.state.lock().copied
    }

    /// How many orders it has carried out.
    pub fn orders(&self) -> u64 {
        self.state.lock().next
    }

    fn order(&self, number: u64) -> InboxOrder {
        // SAFETY: a published order is the GPU's.
        unsafe { *self.inbox.orders[number as usize % INBOX_ORDERS].get() }
    }

    /// Carries out the next orders that may run side by side, backwards.
    pub fn step(&self) {
        let state = &mut *self.state.lock();
        assert_eq!(self.inbox.published.load(Acquire), state.requested as u32);
        let first = state.next;
        let end = (first..state.requested).find(|number| self.order(*number).after > first as u32);
        state.next = end.unwrap_or(state.requested);
        for number in (first..state.next).rev() {
            state.copied += self.carry_out(number);
        }
        if state.next == state.requested {
            self.inbox.applied.store(state.next as u32, Release);
        }
    }

    /// Carries out one order, and returns how many bytes it copied.
    fn carry_out(&self, number: u64) -> usize {
        let InboxOrder { kind, dest, operand, comparand, amo, len, width, .. } = self.order(number);
        let (dest, source) = (dest as usize, operand as usize);
        let (len, width) = (len as usize, usize::from(width));
        let sides = [dest, if kind == OrderKind::Copy { source } else { dest }];
        assert!(len > 0 && (sides[0] | sides[1] | len).is_multiple_of(width), "a split unit");
        assert!(sides.into_iter().any(is_on_gpu));
        let staging = self.staging.get().addr();
        for host in sides.into_iter().filter(|address| !is_on_gpu(*address)) {
            assert!(staging <= host && host + len <= staging + STAGING_BYTES, "unpinned memory");
        }
        // SAFETY: the engine lends both sides until the batch is applied.
        unsafe {
            match kind {
                OrderKind::Copy => ptr::copy_nonoverlapping(backing(source), backing(dest), len),
                OrderKind::Fill => (0..len).step_by(width).for_each(|at| {
                    let unit = u128::from(operand).to_le_bytes();
                    backing(dest + at).copy_from(unit.as_ptr(), width);
                }),
                OrderKind::Atomic => {
                    let atomic = Atomic { amo: Amo::from_byte(amo).unwrap(), operand, comparand };
                    let word = Mapped::new(backing(dest), width, Side::Host);
                    let old = word.word().unwrap().apply(atomic);
                    self.inbox.results[number as usize % INBOX_ORDERS].store(old, Relaxed);
                    return 0;
                }
            }
        }
        len
    }
}

impl Device for LateGpu {
    fn mapping(&self, address: usize, len: usize) -> Option<CpuMapping> {
        assert!(is_on_gpu(address));
        let mapping = NonNull::new(backing(address)).filter(|_| self.is_mapped)?;
        self.state.lock().copied += len;
        // SAFETY: the host memory behind the GPU's lives as long as that does.
        Some(unsafe { CpuMapping::new(mapping, len) })
    }

    fn request_service(&self, batch: Published) {
        let state = &mut *self.state.lock();
        assert_eq!([state.next, state.requested], [batch.start; 2], "two batches at once");
        assert!(batch.end - batch.start <= INBOX_ORDERS as u64);
        state.requested = batch.end;
    }

    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn obstacle(&self) -> String {
        "it is late".into()
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        Network::flush_gpu(self.pe);
        Ok(())
    }

    fn orders_network_writes(&self) -> bool {
        !Network::needs_flush()
    }
}
