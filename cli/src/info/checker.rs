//! The calls that every check of a job makes.

use symheap_base::{Error, Result, Routine, Site};
use symheap_proxy::Side;
use symheap_runtime::collective::barrier_all;
use symheap_runtime::{Call, Pe, Target};

#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub pe: &'a Pe,
    pub routine: Routine,
}

impl<'a> Checker<'a> {
    pub fn me(self) -> u32 {
        self.pe.transport.me()
    }

    fn call(self) -> Call<'a> {
        self.pe.call(self.routine)
    }

    pub fn target(self, pe: u32) -> Result<Target<'a>> {
        self.pe.contexts.default().target(self.call(), pe as i32)
    }

    pub fn quiet(self) {
        self.pe.contexts.default().quiet(self.call());
    }

    pub fn barrier(self) -> Result<()> {
        barrier_all(self.call(), self.pe.teams.world())
    }

    /// The address of so many zeroed bytes of a heap. Every PE must call it.
    #[track_caller]
    pub fn allocate(self, side: Side, bytes: usize) -> Result<usize> {
        let site = Site::Source(std::panic::Location::caller());
        Ok(self.pe.heaps.allocate((self.call(), site), side, bytes as u128, 8, true)?.addr().get())
    }

    /// The PE with which PE 0 tries the network: the first on another machine, or else on another
    /// node.
    pub fn far_pe(self) -> Option<u32> {
        let layout = self.pe.transport.layout();
        let elsewhere = (0..layout.npes()).find(|pe| !layout.share_machine(0, *pe));
        elsewhere.or_else(|| (0..layout.npes()).find(|pe| layout.leader(*pe) != 0))
    }
}

/// Bytes that differ for each `seed`.
pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + len + seed) % 251) as u8).collect()
}

pub fn ensure(holds: bool, what: &str, target: u32) -> Result<()> {
    let message =
        || format!("{what} with PE {target} gave wrong data; try another SYMHEAP_PROVIDER");
    if holds { Ok(()) } else { Err(Error::Network(message())) }
}
