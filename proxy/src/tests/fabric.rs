//! A provider that does its worst within the interface: it refuses posts, and delivers messages,
//! writes and completions in any order.

use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Side;
use crate::provider::{Accelerator, Event, Limits, Post, Posted, Provider, Region, Result, Work};

/// Set in a GPU's addresses, so that the CPU faults on them.
pub const GPU_BIT: usize = 1 << 53;

pub fn is_on_gpu(address: usize) -> bool {
    address & GPU_BIT != 0
}

pub fn backing(address: usize) -> *mut u8 {
    (address & !GPU_BIT) as *mut u8
}

/// A small seeded generator (xorshift).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }

    fn take<T>(&mut self, from: &mut Vec<T>) -> Option<T> {
        (!from.is_empty()).then(|| from.swap_remove(self.below(from.len())))
    }
}

#[derive(Default)]
pub struct Port {
    receives: Vec<Post>,
    posted: Vec<Post>,
    pub arrived: Vec<Vec<u8>>,
    events: Vec<Event>,
    /// Writes and reads that this PE has posted.
    pub transfers: usize,
    unflushed: Vec<(usize, Vec<u8>)>,
}

impl Port {
    fn store(&mut self, address: usize, bytes: Vec<u8>) {
        if is_on_gpu(address) {
            return self.unflushed.push((address, bytes));
        }
        // SAFETY: the memory is lent or exposed.
        unsafe { ptr::copy(bytes.as_ptr(), backing(address), bytes.len()) };
    }

    pub fn flush(&mut self) {
        for (address, bytes) in std::mem::take(&mut self.unflushed) {
            self.store(address & !GPU_BIT, bytes);
        }
    }
}

pub struct Wires {
    pub ports: Vec<Port>,
    random: Random,
    /// The share of posts that are refused, in percent.
    pub refusals: usize,
}

// SAFETY: the tests use one thread.
unsafe impl Send for Wires {}

pub struct Unruly {
    pub me: usize,
    pub limits: Limits,
    pub reaches_gpus: bool,
    pub wires: Arc<Mutex<Wires>>,
}

impl Wires {
    pub fn new(npes: usize, seed: u64) -> Arc<Mutex<Self>> {
        let ports = (0..npes).map(|_| Port::default()).collect();
        Arc::new(Mutex::new(Self { ports, random: Random(seed), refusals: 25 }))
    }

    fn carry(&mut self, me: usize, Post { work, local, tag, .. }: Post) {
        let (start, len) = (local.addr().get(), local.len());
        // SAFETY: as below.
        let load = |address| unsafe { std::slice::from_raw_parts(backing(address), len) }.to_vec();
        // SAFETY: the local side is lent until the completion below, and regions are addresses.
        unsafe {
            match work {
                Work::Send { pe } => self.ports[pe as usize].arrived.push(local.as_ref().to_vec()),
                Work::Write { pe, remote, notice } => {
                    self.ports[pe as usize].store(remote.address as usize, load(start));
                    self.ports[pe as usize].events.push(Event::Landed { notice });
                }
                Work::Read { remote, .. } => {
                    self.ports[me].store(start, load(remote.address as usize))
                }
                Work::Receive => unreachable!(),
            }
        }
        self.ports[me].events.push(Event::Completed { tag, len: 0 });
    }
}

impl Provider for Unruly {
    fn limits(&self) -> Limits {
        self.limits
    }

    unsafe fn use_buffers(&mut self, _: NonNull<[u8]>) -> Result<()> {
        Ok(())
    }

    unsafe fn use_gpu(&mut self, _: Accelerator, _: NonNull<[u8]>) -> bool {
        self.reaches_gpus
    }

    unsafe fn expose(&mut self, memory: NonNull<[u8]>, _: Side) -> Result<Region> {
        Ok(Region { key: 0, address: memory.as_ptr().expose_provenance() as u64 })
    }

    unsafe fn post(&mut self, post: Post) -> Result<Posted> {
        let wires = &mut *self.wires.lock();
        if wires.random.below(100) < wires.refusals {
            return Ok(Posted::Refused);
        }
        let port = &mut wires.ports[self.me];
        match post.work {
            Work::Receive => port.receives.push(post),
            Work::Send { pe } if post.local.len() <= 64 => {
                // SAFETY: the message is valid for this call.
                wires.ports[pe as usize].arrived.push(unsafe { post.local.as_ref() }.to_vec());
                return Ok(Posted::Copied);
            }
            Work::Send { .. } => port.posted.push(post),
            Work::Write { .. } | Work::Read { .. } => {
                assert!(post.local.len() <= self.limits.max_transfer);
                assert!(self.limits.notices || matches!(post.work, Work::Read { .. }));
                assert!(self.reaches_gpus || post.side == Side::Host);
                port.transfers += 1;
                port.posted.push(post);
            }
        }
        Ok(Posted::Started)
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let wires = &mut *self.wires.lock();
        for _ in 0..wires.random.below(4) {
            if let Some(post) = wires.random.take(&mut wires.ports[self.me].posted) {
                wires.carry(self.me, post);
            }
            let (port, random) = (&mut wires.ports[self.me], &mut wires.random);
            if !port.receives.is_empty()
                && let Some(message) = random.take(&mut port.arrived)
                && let Some(Post { local, tag, .. }) = port.receives.pop()
            {
                assert!(message.len() <= local.len());
                // SAFETY: the buffer is posted, and long enough.
                unsafe { ptr::copy(message.as_ptr(), local.as_ptr().cast(), message.len()) };
                port.events.push(Event::Completed { tag, len: message.len() });
            }
            events.extend(random.take(&mut port.events));
        }
        Ok(())
    }

    fn wait_fd(&self) -> Option<RawFd> {
        None
    }

    fn may_sleep(&mut self) -> Result<bool> {
        Ok(true)
    }
}
