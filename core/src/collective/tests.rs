//! Many PEs stepped by one thread, in layouts and numbers that a small machine cannot launch.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use symheap_proxy::provider::{self, Accelerator, Event, Limits, Post, Posted, Region, Work};
use symheap_proxy::{Fabric, Provider, Side};

use super::*;
use crate::layout::Layout;
use crate::pe::{Job, Parts};
use crate::space::{Sizes, Spaces};
use crate::team::SYSTEM_BYTES;

const HEAP: usize = 1 << 20;

#[derive(Default)]
struct NoJob(crate::watch::Waits);

impl Job for NoJob {
    fn fail(&self, report: String) -> ! {
        panic!("{report}")
    }
    fn is_ending(&self, _: Duration) -> bool {
        false
    }
    fn exit_if_over(&self) {}
    fn waits(&self) -> &crate::watch::Waits {
        &self.0
    }
}

#[derive(Default)]
struct Port {
    messages: VecDeque<Vec<u8>>,
    events: Vec<Event>,
}

/// An orderly network. The engine's own tests use an unruly one.
struct Wire {
    me: usize,
    ports: Arc<[Mutex<Port>]>,
    receives: Vec<(usize, u64)>,
}

impl Provider for Wire {
    fn limits(&self) -> Limits {
        Limits { max_transfer: usize::MAX, notices: true }
    }

    unsafe fn use_buffers(&mut self, _: NonNull<[u8]>) -> provider::Result<()> {
        Ok(())
    }

    unsafe fn use_gpu(&mut self, _: Accelerator, _: NonNull<[u8]>) -> bool {
        false
    }

    unsafe fn expose(&mut self, memory: NonNull<[u8]>, _: Side) -> provider::Result<Region> {
        Ok(Region { key: 0, address: memory.as_ptr().expose_provenance() as u64 })
    }

    unsafe fn post(&mut self, Post { work, local, tag, .. }: Post) -> provider::Result<Posted> {
        let (start, len) = (local.as_ptr().cast::<u8>(), local.len());
        // SAFETY: the local side is valid for this call, and regions are addresses.
        unsafe {
            match work {
                Work::Receive => {
                    self.receives.push((start as usize, tag));
                    return Ok(Posted::Started);
                }
                Work::Send { pe } => {
                    self.ports[pe as usize].lock().messages.push_back(local.as_ref().to_vec())
                }
                Work::Read { remote, .. } => ptr::copy(remote.address as *const u8, start, len),
                Work::Write { pe, remote, notice } => {
                    ptr::copy(start, remote.address as *mut u8, len);
                    self.ports[pe as usize].lock().events.push(Event::Landed { notice });
                }
            }
        }
        self.ports[self.me].lock().events.push(Event::Completed { tag, len: 0 });
        Ok(Posted::Started)
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> provider::Result<()> {
        let port = &mut *self.ports[self.me].lock();
        events.append(&mut port.events);
        while let Some((message, (buffer, tag))) =
            port.messages.front().and_then(|message| Some((message, self.receives.pop()?)))
        {
            // SAFETY: the buffer is posted, and holds any message.
            unsafe { ptr::copy(message.as_ptr(), buffer as *mut u8, message.len()) };
            events.push(Event::Completed { tag, len: message.len() });
            port.messages.pop_front();
        }
        Ok(())
    }

    fn wait_fd(&self) -> Option<RawFd> {
        None
    }

    fn may_sleep(&mut self) -> provider::Result<bool> {
        Ok(true)
    }
}

/// Runs `body` on a PE for each entry of `nodes`, and returns the most messages that one sent.
fn simulate(nodes: &[usize], body: impl AsyncFn(&Call)) -> u64 {
    let layout = Layout::new(nodes, None);
    let files: Vec<_> = (0..=*nodes.iter().max().unwrap())
        .map(|_| memfd_create("test", MFdFlags::empty()).unwrap())
        .collect();
    let ports: Arc<[_]> = nodes.iter().map(|_| Mutex::default()).collect();
    let make = |me: usize| {
        let sizes = Sizes { statics: 0, system: SYSTEM_BYTES, heap: HEAP };
        let spaces = Spaces::map(&files[nodes[me]], &layout, me as u32, sizes, None).unwrap();
        spaces.set_heap_size(Side::Host, HEAP);
        let provider = Box::new(Wire { me, ports: ports.clone(), receives: Vec::new() });
        let (layout, job, fabric) =
            (layout.clone(), Arc::new(NoJob::default()), Some(Fabric { provider, token: 1 }));
        let (heap_capacity, crowded, multithreaded) = (HEAP, false, false);
        Pe::new(Parts {
            me: me as u32,
            layout,
            job,
            spaces,
            heap_capacity,
            wanted_heap: 0,
            fabric,
            crowded,
            multithreaded,
        })
        .unwrap()
    };
    let pes: Vec<_> = (0..nodes.len()).map(make).collect();
    let calls: Vec<_> = pes.iter().map(|pe| Call::new(pe, c"test".into())).collect();
    let mut running: Vec<Pin<Box<_>>> = calls.iter().map(|call| Box::pin(body(call))).collect();
    for _ in 0..10_000 {
        running.retain_mut(|body| {
            body.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        });
        if running.is_empty() {
            return pes.iter().map(|pe| pe.engine.counts().messages).max().unwrap();
        }
        pes.iter().for_each(|pe| _ = pe.engine.drive());
    }
    panic!("the job hangs");
}

/// One node, a node each, nodes dealt round-robin, and uneven ones.
fn layouts() -> [Vec<usize>; 4] {
    [
        vec![0; 45],
        (0..37).collect(),
        (0..70).map(|pe| pe % 11).collect(),
        (0..50usize).map(|pe| pe.isqrt()).collect(),
    ]
}

fn fill(call: &Call, count: usize, value: impl Fn(usize) -> f64) -> (usize, *const u8, usize) {
    let array = call.pe.spaces().in_heap(Side::Host, 0).local();
    // SAFETY: the tests stay within the heap.
    (0..count).for_each(|index| unsafe { array.cast::<f64>().add(index).write(value(index)) });
    (array as usize, array, 8 * count)
}

fn contents(call: &Call, count: usize) -> Vec<f64> {
    // SAFETY: as in `fill`.
    unsafe {
        std::slice::from_raw_parts(call.pe.spaces().in_heap(Side::Host, 0).local().cast(), count)
    }
    .to_vec()
}

#[test]
fn collectives_agree_with_their_definitions_in_any_layout() {
    let sum = Operation::of::<f64>(Reduction::Sum).unwrap();
    for (nodes, count) in layouts()
        .into_iter()
        .flat_map(|nodes| [1, 62, 63, 5000].map(|count| (nodes.clone(), count)))
    {
        let inexact = Mutex::new(Vec::new());
        simulate(&nodes, async |call| {
            let (world, me, npes) =
                (call.pe.world().as_ref().into(), call.pe.me() as usize, nodes.len());
            let mine = |index| (me + index) as f64;
            let sums = |upto: usize| {
                Vec::from_iter(
                    (0..count).map(|index| (0..upto).map(|pe| pe + index).sum::<usize>() as f64),
                )
            };

            // SAFETY: here and below, `fill` returns an array of its own length.
            unsafe { call.reduce(world, fill(call, count, mine), sum) }.await.unwrap();
            assert_eq!(contents(call, count), sums(npes));
            // SAFETY: as above.
            unsafe { call.broadcast(world, fill(call, count, mine), 29, true) }.await.unwrap();
            assert!(
                contents(call, count).into_iter().eq((29..29 + count).map(|value| value as f64))
            );
            let (array, _, len) = fill(call, count, mine);
            call.scan(world, (array, array, len), sum, Prefix::Exclusive).await.unwrap();
            assert_eq!(contents(call, count), sums(me));
            // SAFETY: as above.
            unsafe { call.reduce(world, fill(call, count, |index| 1.0 / mine(index + 1)), sum) }
                .await
                .unwrap();
            inexact.lock().push(contents(call, count));
        });
        assert!(
            inexact.lock().windows(2).all(|pair| pair[0] == pair[1]),
            "every PE has the same bits"
        );
    }
}

#[test]
fn a_meeting_costs_a_node_a_logarithm_of_messages() {
    let nodes: Vec<_> = (0..256).map(|pe| pe / 2).collect();
    let messages = simulate(&nodes, async |call| {
        call.barrier(Signature::new(Kind::Barrier, 0)).await.unwrap()
    });
    // Seven rounds, and at most one acknowledgement for each.
    assert!((7..=14).contains(&messages), "{messages}");
}
