//! What the engine tells a report of a GPU that is held up.

use std::sync::{Arc, Barrier};
use std::thread;

use super::gpu::LateGpu;
use crate::gpu::{CpuMapping, Device, Gpu, Mailboxes, Published};

/// A GPU whose flush waits at the barrier twice, so that a test can look in between.
struct SlowFlush(Barrier);

impl Device for SlowFlush {
    fn mapping(&self, _: usize, _: usize) -> Option<CpuMapping> {
        None
    }

    fn request_service(&self, _: Published) {}

    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn obstacle(&self) -> String {
        unreachable!("it has no jobs")
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        self.0.wait();
        self.0.wait();
        Ok(())
    }
}

#[test]
fn a_flush_that_does_not_return_is_named() {
    let (memory, device) = (Arc::new(LateGpu::new(0, false)), Arc::new(SlowFlush(Barrier::new(2))));
    let gpu = Gpu::default();
    // SAFETY: the mailbox is new, and `memory` outlives the queue.
    let mailboxes = unsafe { Mailboxes::new(0, [(0, (&memory.mailbox).into())]) };
    gpu.open(memory.resources(device.clone()), mailboxes);
    let during = thread::scope(|scope| {
        scope.spawn(|| gpu.flush_network_writes().unwrap());
        device.0.wait();
        let state = gpu.state();
        device.0.wait();
        state
    });
    assert!(during.unwrap().obstacle.contains("flushing"));
    assert!(gpu.state().is_none());
}
