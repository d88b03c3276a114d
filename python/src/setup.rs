//! Init, finalize, the GPU and the queries. `symheap/_setup.py` gives them their Python form.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{slice, thread};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::{Call, FINALIZES, PLACE, Place};
use crate::staging::{SCRATCH, SCRATCH_BYTES};
use crate::sys::{self, Id, THREAD_MULTIPLE};
use crate::team::WORLD;
use crate::{gpu, heap};

/// Python waits for its threads before it exits, and they may be waiting for other PEs.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

/// The program's all-gather, and the exception that it has raised.
type Gathering = (Py<PyAny>, c_int, Option<PyErr>);

unsafe extern "C" fn all_gather(
    mine: *const u8,
    all: *mut u8,
    size: usize,
    state: *mut c_void,
) -> c_int {
    // SAFETY: `init` passes its state, and the library room for each PE's bytes.
    let ((function, npes, failure), mine) =
        unsafe { (&mut *state.cast::<Gathering>(), slice::from_raw_parts(mine, size)) };
    let gathered = Python::attach(|py| {
        let parts: Vec<Vec<u8>> = function.call1(py, (PyBytes::new(py, mine),))?.extract(py)?;
        if parts.len() != *npes as usize || parts.iter().any(|part| part.len() != size) {
            let error = format_args!(
                "all_gather must return {npes} bytes objects, each as long as its argument"
            );
            return Err(Call::new(py, c"symheap.init").invalid(error));
        }
        Ok(parts.concat())
    });
    // SAFETY: as above.
    *failure = gathered.map(|bytes| unsafe { all.copy_from(bytes.as_ptr(), bytes.len()) }).err();
    failure.is_some().into()
}

/// `way` is None for the launcher, a unique ID, or an all-gather.
#[pyfunction]
pub fn init(
    py: Python,
    way: Option<Bound<PyAny>>,
    rank: c_int,
    nranks: c_int,
    gpu: c_int,
) -> PyResult<()> {
    let (call, provided) = (Call::new(py, c"symheap.init"), &mut 0);
    heap::require_no_old_views(call)?;
    // The library takes the NIC that is nearest to the current GPU.
    gpu::choose(call, gpu)?;
    match way {
        None => call.run(|| sys::shmem_init_thread(THREAD_MULTIPLE, provided))?,
        Some(function) if function.is_callable() => {
            let mut state: Gathering = (function.unbind(), nranks, None);
            // SAFETY: the state is what `all_gather` expects, and lasts through the call.
            let outcome = call.run(|| unsafe {
                let state = (&raw mut state).cast();
                sys::shmemx_init_with_allgather(
                    all_gather,
                    state,
                    rank,
                    nranks,
                    THREAD_MULTIPLE,
                    provided,
                )
            });
            state.2.map_or(outcome, Err)?
        }
        Some(id) => {
            let id: Id =
                id.extract().map_err(|_| call.invalid("uid is not what get_unique_id returned"))?;
            call.run(|| {
                sys::shmemx_init_with_uniqueid(&id, rank, nranks, THREAD_MULTIPLE, provided)
            })?
        }
    };
    let place = || {
        let is_near = |pe| sys::shmem_team_translate_pe(sys::TEAM_WORLD, pe, sys::TEAM_SHARED) >= 0;
        let is_near = Vec::from_iter((0..sys::shmem_n_pes()).map(is_near));
        Place { me: sys::shmem_my_pe(), is_one_node: !is_near.contains(&false), is_near }
    };
    call.run_brief(|| PLACE.get_or_init(place))?;
    if SCRATCH.lock().is_none() {
        let block = heap::allocate(call, SCRATCH_BYTES, None, false)?;
        *SCRATCH.lock() = Some(block);
    }
    Ok(())
}

/// `is_last` says that it matches the first init from Python, and so frees the arrays.
#[pyfunction]
pub fn finalize(py: Python, is_last: bool) -> PyResult<()> {
    let call = Call::new(py, c"symheap.finalize");
    let _turn = WORLD.take_turn(call)?;
    if is_last {
        sys::symheap_binding_keep_memory(heap::free_all(call)?);
        SCRATCH.lock().take();
    }
    // SAFETY: every array is marked as freed, and the memory of their views is kept.
    call.run(|| unsafe { sys::shmem_finalize() })?;
    if !is_initialized() {
        gpu::note_finalize();
        FINALIZES.fetch_add(1, Relaxed);
    }
    Ok(())
}

/// Whether this process is a PE now. A forked child never is.
#[pyfunction]
pub fn is_initialized() -> bool {
    let mut is_initialized = 0;
    sys::shmem_query_initialized(&mut is_initialized);
    is_initialized != 0
}

/// Attaches CUDA, which is collective the first time, and returns the GPU's number.
#[pyfunction]
pub fn attach_gpu(py: Python, gpu: c_int) -> PyResult<c_int> {
    let call = Call::new(py, c"symheap.init");
    let _turn = WORLD.take_turn(call)?;
    gpu::attach(call, gpu)
}

#[pyfunction]
pub fn init_module(py: Python, handle: usize, is_library: bool, attaches: bool) -> PyResult<()> {
    let (call, routine) = (Call::new(py, c"symheap.module_init"), c"symheap.module_init");
    gpu::require(call)?;
    // SAFETY: the program has passed the handle.
    let is_done = call.run(|| unsafe {
        sys::symheap_device_init_module(routine.as_ptr(), handle, is_library, attaches)
    })?;
    is_done.then_some(()).ok_or_else(|| call.error("the module was refused"))
}

#[pyfunction]
pub fn unique_id(py: Python) -> PyResult<Id> {
    let mut id = [0; 124];
    Call::new(py, c"symheap.get_unique_id").run(|| sys::shmemx_get_uniqueid(&mut id))?;
    Ok(id)
}

/// This PE's number.
#[pyfunction]
pub fn my_pe(py: Python) -> PyResult<c_int> {
    let ask = || Call::new(py, c"symheap.my_pe").run_brief(|| sys::shmem_my_pe());
    PLACE.get().map_or_else(ask, |place| Ok(place.me))
}

/// How many PEs the job has.
#[pyfunction]
pub fn n_pes(py: Python) -> PyResult<c_int> {
    let ask = || Call::new(py, c"symheap.n_pes").run_brief(|| sys::shmem_n_pes());
    PLACE.get().map_or_else(ask, |place| Ok(place.is_near.len() as c_int))
}

#[pyfunction]
pub fn counts(py: Python) -> PyResult<[u64; 4]> {
    let mut counts = [0; 4];
    Call::new(py, c"symheap.stats").run(|| sys::shmemx_stats(&mut counts))?;
    Ok(counts)
}

#[pyfunction]
pub fn end_job(py: Python, status: c_int) {
    py.detach(|| sys::shmem_global_exit(status))
}

#[pyfunction]
pub fn exit_without_handlers(py: Python) {
    py.detach(|| sys::symheap_binding_exit())
}

/// Ends the job once Python has run its exit handlers, or after `EXIT_PATIENCE`.
#[pyfunction]
pub fn end_job_at_exit(status: c_int) {
    static STATUS: OnceLock<c_int> = OnceLock::new();
    extern "C" fn end() {
        sys::shmem_global_exit(*STATUS.wait())
    }
    STATUS.get_or_init(|| status);
    // SAFETY: `end` uses nothing of Python's.
    unsafe { pyo3::ffi::Py_AtExit(Some(end)) };
    thread::spawn(|| {
        thread::sleep(EXIT_PATIENCE);
        end()
    });
}

/// Writes the library's messages to a file descriptor, which stays open.
#[pyfunction]
pub fn send_messages_to(descriptor: usize) {
    unsafe extern "C" {
        fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
    }
    extern "C" fn write(_level: c_int, message: *const c_char, descriptor: usize) {
        // SAFETY: the library passes a string, which is all that the format takes.
        unsafe { dprintf(descriptor as c_int, c"%s\n".as_ptr(), message) };
    }
    sys::shmemx_set_log_callback(write, descriptor);
}
