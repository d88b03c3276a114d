//! A simulated fabric: libfabric's entry points and tables, over a network that one thread steps.
//!
//! It does its worst within the interface. It orders only what it has promised to, may move data
//! only for a PE that reads its queue, touches buffers as late as it may, refuses posts, and holds
//! its caller to every mode of a [`Profile`]. All its choices come from one seed.
//!
//! A test makes a [`Network`], and gives [`LIBRARY`] to the code under test. `abi` takes that
//! code's calls and checks them, `world` moves the transfers, and `memory` keeps each PE's
//! registrations. The patches in `faults/` plant faults in the engine, to show that the simulation
//! finds them.
//!
//! `seeds` runs a test on many seeds. `files` and `users` have nothing to do with the fabric: they
//! are here because the tests of several crates share them.

mod abi;
mod files;
mod memory;
mod profile;
mod seeds;
mod users;
mod world;

use std::marker::PhantomData;
use std::ops::Range;

pub use abi::LIBRARY;
pub use files::file_tree;
pub use memory::{backing, is_on_gpu, on_gpu};
pub use profile::{Conditions, Gpus, Profile, Wait};
pub use seeds::{Random, for_seeds, is_thorough};
pub use users::{NOBODY, can_change_user};
pub use world::{Counts, Failure, Stray};
use world::{WORLD, World, with};

/// This thread's network, which [`LIBRARY`] reaches. PEs are numbered in the order that they open
/// it, unless `open_for` numbers them. They must close before it drops.
#[derive(Debug)]
pub struct Network(PhantomData<*const ()>);

impl Network {
    pub fn new(profile: Profile, random: &mut Random) -> Self {
        // Otherwise malloc learns to recycle a PE's buffers, and touches every page to clear them.
        // SAFETY: the call only sets one of malloc's thresholds.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
        let world = World::new(profile, Conditions::random(random), random.fork());
        assert!(WORLD.replace(Some(world)).is_none(), "a second network on one thread");
        Self(PhantomData)
    }

    /// Makes the endpoints that are opened next this PE's, which so may have several NICs.
    pub fn open_for(&self, pe: usize) {
        with(|world| world.opener = Some(pe));
    }

    /// Makes it fail to register memory that starts in this range. That replaces any earlier one
    /// that overlaps it.
    pub fn set_read_only(&self, range: Range<usize>, is_read_only: bool) {
        with(|world| {
            world.read_only.retain(|old| old.end <= range.start || range.end <= old.start);
            world.read_only.extend(is_read_only.then_some(range));
        });
    }

    /// Limits what each NIC can have registered, as `ulimit -l` does.
    pub fn limit_pinning(&self, bytes: usize) {
        with(|world| world.pin_limit = bytes);
    }

    /// What `fi_getname` gives that PE, where each has one NIC.
    pub fn address(pe: u32) -> [u8; 4] {
        world::address_of(pe)
    }

    /// Panics if a PE has broken one of libfabric's rules.
    pub fn check(&self) {
        with(|world| world.check());
    }

    /// Lets one tick pass. Panics as `check` does, or if nothing has happened for so long that
    /// nothing will.
    pub fn tick(&self) {
        with(World::tick);
    }

    pub fn set_conditions(&self, conditions: Conditions) {
        with(|world| world.conditions = conditions);
    }

    /// Whether reading the PE's queues would move anything.
    pub fn is_readable(&self, pe: usize) -> bool {
        with(|world| world.ports_of(pe).any(|port| world.is_readable(port)))
    }

    /// Whether the PE's file descriptors would wake a thread that slept on them.
    pub fn would_wake(&self, pe: usize) -> bool {
        with(|world| world.ports_of(pe).any(|port| world.would_wake(port)))
    }

    /// Whether everything posted so far has been delivered and seen.
    pub fn is_idle(&self) -> bool {
        with(|world| world.is_idle())
    }

    /// The counts of the PE's first NIC.
    pub fn counts(&self, pe: usize) -> Counts {
        self.counts_by_nic(pe)[0]
    }

    pub fn counts_by_nic(&self, pe: usize) -> Vec<Counts> {
        with(|world| world.ports_of(pe).map(|port| world.ports[port].counts).collect())
    }

    /// Whether the PE can register GPU memory.
    pub fn reaches_gpu(&self, pe: usize) -> bool {
        with(|world| world.reaches_gpu(world.ports_of(pe).start))
    }

    pub fn needs_flush() -> bool {
        with(|world| world.profile.needs_flush)
    }

    /// Makes visible what the network has written to a PE's GPU memory. Until then it is held back.
    pub fn flush_gpu(pe: usize) {
        with(|world| world.ports_of(pe).for_each(|port| world.ports[port].memory.flush()));
    }

    /// Makes one send, write or read fail, after `count` more have gone.
    pub fn fail_after(&self, count: usize) {
        with(|world| world.posts_until_failure = Some(count));
    }

    /// The transfer that `fail_after` made fail, once that has happened.
    pub fn failure(&self) -> Option<Failure> {
        with(|world| world.failure)
    }

    /// Delivers something that no PE sent.
    pub fn deliver_stray(&self, pe: usize, stray: Stray) {
        with(|world| world.deliver_stray(world.ports_of(pe).start, stray));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let world = WORLD.take().expect("a network without a world");
        if !std::thread::panicking() {
            world.check();
            assert!(world.ports.iter().all(|port| port.open.is_empty()), "an object is left open");
        }
    }
}
