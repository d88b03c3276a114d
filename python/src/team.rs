//! Teams. Only `team_destroy` and finalize destroy one, since that is collective.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use pyo3::prelude::*;

use crate::call::Call;
use crate::staging::Staging;
use crate::sys::{self, Handle};

pub struct Members {
    pub handle: Handle,
    pub staging: Staging,
    /// Relaxed: the GIL orders its changes.
    is_busy: AtomicBool,
}

pub static WORLD: LazyLock<Arc<Members>> = LazyLock::new(|| Members::new(sys::TEAM_WORLD));
pub static SHARED: LazyLock<Arc<Members>> = LazyLock::new(|| Members::new(sys::TEAM_SHARED));

/// The right to run a collective on a team.
pub struct Turn<'a>(&'a AtomicBool);

impl Members {
    fn new(handle: Handle) -> Arc<Self> {
        Arc::new(Self { handle, staging: Staging::default(), is_busy: false.into() })
    }

    /// Waiting for the turn would let PEs run two threads' collectives in different orders.
    #[inline]
    pub fn take_turn(&self, call: Call) -> PyResult<Turn<'_>> {
        if self.is_busy.swap(true, Relaxed) {
            return Err(call.error(
                "another thread, or the code that this signal handler has interrupted, is in a \
                 collective on the same team; give each thread a team of its own",
            ));
        }
        Ok(Turn(&self.is_busy))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

/// A set of PEs that make collective calls together.
#[pyclass(frozen, module = "symheap")]
pub struct Team(pub Arc<Members>);

impl Team {
    fn created(handle: Handle) -> Option<Self> {
        (handle != sys::TEAM_INVALID).then(|| Self(Members::new(handle)))
    }
}

#[pymethods]
impl Team {
    /// The team's shmem_team_t, for C or a kernel.
    #[getter]
    fn handle(&self) -> Handle {
        self.0.handle
    }
}

/// This PE's number in the team.
#[pyfunction]
pub fn team_my_pe(py: Python, team: &Team) -> PyResult<c_int> {
    Call::new(py, c"symheap.team_my_pe").run_brief(|| sys::shmem_team_my_pe(team.0.handle))
}

/// The team's size.
#[pyfunction]
pub fn team_n_pes(py: Python, team: &Team) -> PyResult<c_int> {
    Call::new(py, c"symheap.team_n_pes").run_brief(|| sys::shmem_team_n_pes(team.0.handle))
}

/// The number in dest_team of a member of src_team, or -1 if it has none.
#[pyfunction]
pub fn team_translate_pe(
    py: Python,
    src_team: &Team,
    src_pe: c_int,
    dest_team: &Team,
) -> PyResult<c_int> {
    Call::new(py, c"symheap.team_translate_pe")
        .run_brief(|| sys::shmem_team_translate_pe(src_team.0.handle, src_pe, dest_team.0.handle))
}

#[pyfunction]
pub fn split_strided(
    py: Python,
    parent: &Team,
    start: c_int,
    stride: c_int,
    size: c_int,
) -> PyResult<Option<Team>> {
    let (call, mut new) = (Call::new(py, c"symheap.team_split_strided"), sys::TEAM_INVALID);
    let _turn = parent.0.take_turn(call)?;
    call.run(|| {
        sys::shmem_team_split_strided(parent.0.handle, start, stride, size, None, 0, &mut new)
    })?;
    Ok(Team::created(new))
}

#[pyfunction]
pub fn split_2d(py: Python, parent: &Team, width: c_int) -> PyResult<(Option<Team>, Option<Team>)> {
    let (call, [mut row, mut column]) = (Call::new(py, c"symheap.team_split_2d"), [0; 2]);
    let _turn = parent.0.take_turn(call)?;
    call.run(|| {
        sys::shmem_team_split_2d(parent.0.handle, width, None, 0, &mut row, None, 0, &mut column)
    })?;
    Ok((Team::created(row), Team::created(column)))
}

/// Destroys a team, which is collective among its members. None, as a non-member has, is ignored.
#[pyfunction]
pub fn team_destroy(py: Python, team: Option<&Team>) -> PyResult<()> {
    let Some(Team(team)) = team else { return Ok(()) };
    let call = Call::new(py, c"symheap.team_destroy");
    let _turn = team.take_turn(call)?;
    team.staging.release(call)?;
    call.run(|| sys::shmem_team_destroy(team.handle))
}
