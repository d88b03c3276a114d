//! The GPU's queue by itself, with no engine or fabric, so that Miri can run these tests.

use std::ptr::NonNull;
use std::sync::Arc;

use super::gpu::LateGpu;
use super::job::{at, lend};
use crate::descriptor::{Amo, Place, SpaceId};
use crate::gpu::{ForwardedRange, Gpu, JobNumber, Mailboxes};
use crate::{Action, Atomic, Mapped, Memory, Side};

/// Two neighbours, each with a GPU. The one space is in the memory of PE 1's.
struct Node {
    gpus: [Gpu; 2],
    devices: [Arc<LateGpu>; 2],
    space: Space,
}

pub struct Space(pub Mapped);

impl Memory for Space {
    fn is_near(&self, _: u32) -> bool {
        true
    }

    fn find(&self, _: u32, place: Place, len: usize) -> Option<Mapped> {
        self.0.try_slice(place.offset as usize, len)
    }

    fn size(&self, _: SpaceId) -> usize {
        self.0.len()
    }

    fn is_member(&self, _: u32, _: SpaceId) -> bool {
        true
    }

    fn mapping(&self, _: Place) -> Option<Mapped> {
        None
    }
}

impl Node {
    fn new(space: Mapped, is_mapped: bool) -> Self {
        let devices = [0, 1].map(|pe| Arc::new(LateGpu::new(pe, is_mapped)));
        let all = [0, 1].map(|pe| (pe, NonNull::from(&devices[pe as usize].mailbox)));
        let gpus = [0, 1].map(|pe| {
            let (gpu, device) = (Gpu::default(), &devices[pe as usize]);
            // SAFETY: the mailboxes are new, and the node drops its devices after its queues.
            gpu.open(device.resources(device.clone()), unsafe { Mailboxes::new(pe, all) });
            gpu
        });
        Self { gpus, devices, space: Space(space) }
    }

    /// Runs both PEs until PE 0 has finished that job.
    fn finish(&self, job: Option<JobNumber>) {
        while self.gpus[0].finished() < job.expect("a job") {
            for (gpu, device) in self.gpus.iter().zip(&self.devices) {
                gpu.advance(&self.space).unwrap();
                device.step();
            }
        }
    }
}

#[test]
fn jobs_take_effect_in_order_with_a_mapping_or_without() {
    for is_mapped in [false, true] {
        let (mut on_gpu, mut on_host) = ([0u64; 4], *b"abcdefghijklmnopqrstuvwxyz012345");
        // SAFETY: both are looked at only once the last job has finished.
        let (space, host) =
            unsafe { (lend(Side::Gpu, &mut on_gpu), lend(Side::Host, &mut on_host)) };
        let node = Node::new(space, is_mapped);
        let (gpu, dest) = (&node.gpus[0], space.dest());
        gpu.copy(dest, host.source());
        gpu.zero(dest.slice(1, 2));
        // These wait behind the zeroing, so their bytes must be saved.
        gpu.write(dest.slice(3, 5), b"12345");
        gpu.write(dest.slice(8, 4), b"6789");
        gpu.copy(dest.skip(21), dest.source().slice(0, 11));
        node.finish(gpu.start(space, Action::Get(host.dest())));
        assert_eq!(&on_host, b"a\0\x00123456789mnopqrstua\0\x0012345678");
    }
}

#[test]
fn atomics_fetch_in_order_on_this_gpu_or_through_the_owner() {
    // More than one mailbox holds.
    const COUNT: u32 = 20;
    for is_forwarded in [false, true] {
        let (mut words, mut olds) = ([7u32, 0], [u32::MAX; COUNT as usize]);
        // SAFETY: both are looked at only once the last job has finished.
        let (space, old) = unsafe { (lend(Side::Gpu, &mut words), lend(Side::Host, &mut olds)) };
        let node = Node::new(space, false);
        let (gpu, word, atomic) = (&node.gpus[0], space.skip(4), Atomic::new(Amo::Add, 1));
        if is_forwarded {
            let memory = space.address().addr()..space.address().addr() + space.len();
            gpu.forward_atomics(ForwardedRange { memory, owner: 1, space: at(0).space });
        }
        gpu.start(word, Action::Atomic { atomic, width: 4 });
        for index in 0..COUNT as usize {
            gpu.start(word, Action::FetchAtomic { atomic, old: old.dest().slice(4 * index, 4) });
        }
        node.finish(Some(gpu.started()));
        assert!(olds.into_iter().eq(1..=COUNT));
        assert_eq!(words, [7, COUNT + 1]);
        assert_eq!(
            node.devices.each_ref().map(|device| device.orders() > 0),
            [!is_forwarded, is_forwarded]
        );
    }
}
