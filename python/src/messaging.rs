//! The library's message passing, for `symheap.torch`. That passes raw addresses, and keeps their
//! memory until each request is over. `ffi/src/messaging.rs` has the other side.

use std::ffi::{CStr, CString, c_char};
use std::sync::Once;

use pyo3::prelude::*;

use crate::call::Call;
use crate::collectives::arithmetic;
use crate::dtype::Dtype;
use crate::sys::On;
use crate::team::WORLD;

#[path = "../../ffi/src/messaging_start.rs"]
mod messaging_start;
use messaging_start::{Kind, Part};

type Start = messaging_start::Start<u8>;

/// A rank, an address and a size.
type Triple = (i64, usize, usize);

fn part((rank, address, len): Triple) -> Part {
    Part { rank, address: address as *mut u8, len }
}

#[rustfmt::skip]
unsafe extern "C-unwind" {
    safe fn symheap_binding_messaging_open();
    fn symheap_binding_messaging_new_communicator(pes: *const u32, count: usize, name: *const c_char) -> usize;
    fn symheap_binding_messaging_drop_communicator(members: usize);
    fn symheap_binding_messaging_start(members: usize, start: &Start) -> u64;
    safe fn symheap_binding_messaging_detach(id: u64, seconds: f64);
    safe fn symheap_binding_messaging_test(id: u64) -> bool;
    safe fn symheap_binding_messaging_wait(id: u64, seconds: f64);
    safe fn symheap_binding_messaging_finish(id: u64) -> u32;
    safe fn symheap_binding_messaging_next() -> u64;
    fn symheap_binding_messaging_stop(owed: *const u64, count: usize);
}

/// All that calls of one kind have in common. Its maker keeps it, since its name is never freed.
#[pyclass(frozen, module = "symheap._native")]
pub struct Form {
    name: &'static CStr,
    detail: CString,
    /// The elements' kind and width, and the operation. They are zeros if it combines nothing.
    arithmetic: [u8; 3],
}

#[pymethods]
impl Form {
    #[new]
    #[pyo3(signature = (name, detail, reduction=None))]
    fn new(py: Python, name: &str, detail: &str, reduction: Option<[String; 2]>) -> PyResult<Self> {
        let name = &*Box::leak(CString::new(name)?.into_boxed_c_str());
        let (call, detail) = (Call::new(py, name), CString::new(detail)?);
        let Some([dtype, operation]) = reduction else {
            return Ok(Self { name, detail, arithmetic: [0; 3] });
        };
        let mut dtype = Dtype::named(call, &dtype)?;
        let operation = arithmetic(call, &operation, &mut dtype, On(None))?;
        Ok(Self { name, detail, arithmetic: [dtype.kind, dtype.width as u8, operation as u8] })
    }

    #[getter]
    fn name(&self) -> &CStr {
        self.name
    }
}

impl Form {
    /// A call on one part, whose size the members compare.
    fn start(&self, kind: Kind, parts: &[Part], root: Option<u32>) -> Start {
        let [class, width, reduction] = self.arithmetic;
        Start {
            name: self.name.as_ptr(),
            detail: self.detail.as_ptr(),
            bytes: parts.first().map_or(0, |part| part.len as i64),
            root: root.map_or(-1, i64::from),
            parts: parts.as_ptr(),
            counts: [parts.len(), 0],
            tag: 0,
            kind,
            class,
            width,
            reduction,
        }
    }
}

/// Each of its methods starts a request, and returns its number.
#[pyclass(frozen, module = "symheap._native")]
pub struct Communicator(usize);

impl Communicator {
    fn start(&self, py: Python, form: &Form, start: Start) -> PyResult<u64> {
        // SAFETY: the caller still has the form and the parts, and `symheap.torch` their memory.
        Call::new(py, form.name)
            .run_brief(|| unsafe { symheap_binding_messaging_start(self.0, &start) })
    }
}

#[pymethods]
impl Communicator {
    #[new]
    fn new(py: Python, pes: Vec<u32>, name: &str) -> PyResult<Self> {
        let name = CString::new(name)?;
        // SAFETY: the list and the string last through the call.
        let make = || unsafe {
            symheap_binding_messaging_new_communicator(pes.as_ptr(), pes.len(), name.as_ptr())
        };
        Call::new(py, c"new_group").run_brief(make).map(Self)
    }

    /// Reduces in place, or broadcasts if the form combines nothing.
    fn spread(
        &self,
        py: Python,
        form: &Form,
        address: usize,
        size: usize,
        root: Option<u32>,
    ) -> PyResult<u64> {
        let parts = [part((0, address, size))];
        self.start(py, form, form.start(Kind::Spread, &parts, root))
    }

    fn exchange(
        &self,
        py: Python,
        form: &Form,
        sends: Vec<Triple>,
        receives: Vec<Triple>,
        size: Option<i64>,
        root: Option<u32>,
    ) -> PyResult<u64> {
        let (counts, bytes) = ([sends.len(), receives.len()], size.unwrap_or(-1));
        let parts = Vec::from_iter(sends.into_iter().chain(receives).map(part));
        self.start(py, form, Start { counts, bytes, ..form.start(Kind::Exchange, &parts, root) })
    }

    /// Sends or receives. A receive's negative rank stands for any.
    fn transfer(
        &self,
        py: Python,
        form: &Form,
        is_send: bool,
        memory: Triple,
        tag: i32,
    ) -> PyResult<u64> {
        let (kind, parts) = (if is_send { Kind::Send } else { Kind::Receive }, [part(memory)]);
        self.start(py, form, Start { tag: tag as u32, ..form.start(kind, &parts, None) })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use. Requests have references of their own.
        unsafe { symheap_binding_messaging_drop_communicator(self.0) }
    }
}

/// What reports call a request that nobody waits for.
const IN_BACKGROUND: &CStr = c"async work";

#[pyfunction]
pub fn open_messaging(py: Python) -> PyResult<()> {
    let call = Call::new(py, c"init_process_group");
    let _turn = WORLD.take_turn(call)?;
    call.run(|| symheap_binding_messaging_open())
}

#[pyfunction]
pub fn detach_request(py: Python, id: u64, seconds: f64) -> PyResult<()> {
    Call::new(py, IN_BACKGROUND).run_brief(|| symheap_binding_messaging_detach(id, seconds))
}

/// It lets go of the GIL, which the background thread may need for its futures.
#[pyfunction]
pub fn test_request(py: Python, form: &Form, id: u64) -> PyResult<bool> {
    Call::new(py, form.name).run(|| symheap_binding_messaging_test(id))
}

#[pyfunction]
pub fn wait_for_request(py: Python, form: &Form, id: u64, seconds: f64) -> PyResult<()> {
    Call::new(py, form.name).run(|| symheap_binding_messaging_wait(id, seconds))
}

#[pyfunction]
pub fn finish_request(py: Python, form: &Form, id: u64) -> PyResult<u32> {
    Call::new(py, form.name).run_brief(|| symheap_binding_messaging_finish(id))
}

#[pyfunction]
pub fn next_request(py: Python) -> PyResult<u64> {
    // The hang monitor knows the thread by this name, which those that it starts inherit.
    static NAMED: Once = Once::new();
    // SAFETY: the name is a string.
    NAMED.call_once(|| _ = unsafe { libc::prctl(libc::PR_SET_NAME, c"symheap-async".as_ptr()) });
    Call::new(py, IN_BACKGROUND).run(|| symheap_binding_messaging_next())
}

/// `memory` holds every request's, and outlives the interpreter.
#[pyfunction]
pub fn stop_requests(owed: Vec<u64>, memory: Py<PyAny>) {
    std::mem::forget(memory);
    // SAFETY: the list lasts through the call, and the memory for good.
    unsafe { symheap_binding_messaging_stop(owed.as_ptr(), owed.len()) }
}
