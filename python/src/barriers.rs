//! Barriers and syncs.

use std::ffi::CStr;

use pyo3::prelude::*;

use crate::arguments::{self, Object};
use crate::call::Call;
use crate::lent;
use crate::sys::{self, On};
use crate::team::{Members, Team, WORLD};

/// A barrier if it `completes` this PE's operations first, and otherwise a sync.
pub fn synchronize(call: Call, team: &Members, on: On, completes: bool) -> PyResult<()> {
    let (_turn, team) = (team.take_turn(call)?, team.handle);
    // SAFETY: the program has passed the stream.
    unsafe {
        match on.0 {
            _ if !completes => call.run(|| on.team_sync(team)),
            Some(stream) => call.run(|| sys::queued_barrier(stream, team)),
            None => lent::completing(call, false, || {
                on.quiet();
                on.team_sync(team)
            }),
        }
    }
}

fn synchronize_as(
    py: Python,
    routine: &'static CStr,
    team: &Members,
    stream: Option<Object>,
    completes: bool,
) -> PyResult<()> {
    let call = Call::new(py, routine);
    synchronize(call, team, arguments::stream(call, stream)?, completes)
}

/// Completes this PE's operations, and waits for the team's other members.
#[pyfunction(signature = (team, stream = None))]
pub fn barrier(py: Python, team: &Team, stream: Option<Object>) -> PyResult<()> {
    synchronize_as(py, c"symheap.barrier", &team.0, stream, true)
}

/// Completes this PE's operations, and waits for every other PE.
#[pyfunction(signature = (stream = None))]
pub fn barrier_all(py: Python, stream: Option<Object>) -> PyResult<()> {
    synchronize_as(py, c"symheap.barrier_all", &WORLD, stream, true)
}

/// Waits for the team's other members, and completes nothing.
#[pyfunction(signature = (team, stream = None))]
pub fn sync(py: Python, team: &Team, stream: Option<Object>) -> PyResult<()> {
    synchronize_as(py, c"symheap.sync", &team.0, stream, false)
}

/// Waits for every other PE, and completes nothing.
#[pyfunction(signature = (stream = None))]
pub fn sync_all(py: Python, stream: Option<Object>) -> PyResult<()> {
    synchronize_as(py, c"symheap.sync_all", &WORLD, stream, false)
}
