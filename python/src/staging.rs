//! Symmetric memory in which a team's collective takes arrays that are strided or not symmetric.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::call::{Call, finalizes};
use crate::sys::{self, Handle};

/// Creating a space takes far longer than a small collective, so a team keeps one of this size.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Space {
    handle: Handle,
    address: usize,
    /// A finalize destroys it.
    finalizes_before: u64,
}

impl Space {
    fn create(call: Call, team: Handle, bytes: usize) -> PyResult<Self> {
        call.run(|| {
            let mut handle = 0;
            sys::shmemx_space_create(team, bytes, sys::SPACE_HOST, &mut handle);
            let address = sys::shmemx_space_malloc(handle, bytes);
            Self { handle, address, finalizes_before: finalizes() }
        })
    }

    fn destroy(self, call: Call) -> PyResult<()> {
        // SAFETY: only a collective uses its memory, and none is running.
        call.run(|| unsafe { sys::shmemx_space_destroy(self.handle) })
    }
}

/// Only the thread that has the team's turn uses it.
#[derive(Default)]
pub struct Staging(Mutex<Option<Space>>);

impl Staging {
    fn take(&self) -> Option<Space> {
        let kept = self.0.lock().expect("nothing panics under it").take();
        kept.filter(|space| space.finalizes_before == finalizes())
    }

    /// Gives `work` the address of that many bytes. It is collective, and no member starts its work
    /// while another is still at the last.
    pub fn lend(
        &self,
        call: Call,
        team: Handle,
        bytes: usize,
        work: impl FnOnce(usize) -> PyResult<()>,
    ) -> PyResult<()> {
        if bytes > KEPT_BYTES {
            let space = Space::create(call, team, bytes)?;
            return work(space.address).and(space.destroy(call));
        }
        let space = self.take().map_or_else(|| Space::create(call, team, KEPT_BYTES), Ok)?;
        *self.0.lock().expect("nothing panics under it") = Some(space);
        // SAFETY: there is no stream.
        call.run(|| unsafe { sys::On(None).team_sync(team) })?;
        work(space.address)
    }

    pub fn release(&self, call: Call) -> PyResult<()> {
        self.take().map_or(Ok(()), |space| space.destroy(call))
    }
}
