//! A GPU whose copies finish late, which serves its inbox late, and whose memory faults if the CPU
//! touches it.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use symheap_simulator::{Network, backing, is_on_gpu};

use crate::Atomic;
use crate::descriptor::Amo;
use crate::gpu::{Copier, INBOX_ORDERS, Inbox, STAGING_BYTES, Way};

#[derive(Default)]
struct State {
    /// Where to, from where, and how many bytes.
    copies: VecDeque<(usize, usize, usize)>,
    has_service_kernel: bool,
    copied: usize,
}

pub struct LateGpu {
    state: Mutex<State>,
    staging: Box<UnsafeCell<[u8; STAGING_BYTES]>>,
    inbox: Box<Inbox>,
    pe: usize,
}

// SAFETY: the tests use one thread.
unsafe impl Send for LateGpu {}
// SAFETY: as above.
unsafe impl Sync for LateGpu {}

/// # Safety
/// All zeros is a `T`.
pub unsafe fn zeroed<T>() -> Box<T> {
    // SAFETY: passed on from the caller.
    unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<T>()).cast()) }
}

impl LateGpu {
    pub fn new(pe: usize) -> Self {
        // SAFETY: both start as zeros.
        let (staging, inbox) = unsafe { (zeroed(), zeroed()) };
        Self { state: Mutex::default(), staging, inbox, pe }
    }

    pub fn shared(&self) -> (NonNull<u8>, NonNull<Inbox>) {
        (NonNull::from(&*self.staging).cast(), NonNull::from(&*self.inbox))
    }

    /// The bytes that copies have moved.
    pub fn copied(&self) -> usize {
        self.state.lock().copied
    }

    /// Finishes one copy, and runs the service kernel if one is launched.
    pub fn step(&self) {
        let state = &mut *self.state.lock();
        if let Some((dest, source, len)) = state.copies.pop_front() {
            // SAFETY: the engine lends both sides until the copier is idle.
            unsafe { ptr::copy_nonoverlapping(backing(source), backing(dest), len) };
            state.copied += len;
        }
        if !std::mem::take(&mut state.has_service_kernel) {
            return;
        }
        let published = self.inbox.published.load(Acquire);
        for index in self.inbox.applied.load(Acquire)..published {
            let index = index as usize % INBOX_ORDERS;
            // SAFETY: a published order and its result are the GPU's, and name a checked word.
            unsafe {
                let order = *self.inbox.orders[index].get();
                assert!(is_on_gpu(order.address as usize));
                let amo = Amo::from_byte(order.amo as u8).unwrap();
                let atomic = Atomic { amo, operand: order.operand, comparand: order.comparand };
                *self.inbox.results[index].get() =
                    atomic.apply(backing(order.address as usize), order.width as usize);
            }
        }
        self.inbox.applied.store(published, Release);
    }
}

impl Copier for LateGpu {
    unsafe fn copy(&self, way: Way, dest: usize, source: usize, len: usize) -> Result<(), String> {
        assert_eq!((is_on_gpu(dest), is_on_gpu(source)), (way != Way::ToHost, way != Way::ToGpu));
        let staging = self.staging.get().addr();
        for host in [dest, source].into_iter().filter(|address| !is_on_gpu(*address)) {
            assert!(staging <= host && host + len <= staging + STAGING_BYTES, "unpinned memory");
        }
        self.state.lock().copies.push_back((dest, source, len));
        Ok(())
    }

    fn is_idle(&self) -> Result<bool, String> {
        Ok(self.state.lock().copies.is_empty())
    }

    fn serve_inbox(&self) -> Result<(), String> {
        self.state.lock().has_service_kernel = true;
        Ok(())
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        Network::flush_gpu(self.pe);
        Ok(())
    }
}
