//! Another library's array, through whichever protocol it has.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Deref;

use pyo3::prelude::*;
use pyo3::{ffi, intern};

use crate::block::Pin;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::view::{View, contiguous};
use crate::{dlpack, gpu};

/// What keeps an operand's memory valid.
#[expect(dead_code, reason = "the fields are only dropped")]
pub enum Owner {
    Block(Pin),
    Buffer(Buffer),
    Object(Py<PyAny>),
}

pub struct Buffer(ffi::Py_buffer);

// SAFETY: it is only dropped, and that takes the GIL.
unsafe impl Send for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `PyObject_GetBuffer` filled it in.
        Python::attach(|_| unsafe { ffi::PyBuffer_Release(&mut self.0) });
    }
}

pub struct Operand {
    pub view: View,
    pub owner: Owner,
    pub is_read_only: bool,
}

impl Deref for Operand {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl Operand {
    /// `None` if the object is no array.
    #[inline]
    pub fn foreign(call: Call, object: &Bound<PyAny>) -> PyResult<Option<Self>> {
        let writable = |view, owner| Self { view, owner, is_read_only: false };
        // SAFETY: the object is live.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            // NumPy refuses a buffer of a type that another package adds, such as bfloat16.
            let interface = || Self::of_interface(call, object, "__array_interface__");
            let buffer = Self::of_buffer(call, object);
            if buffer.is_ok() || !object.hasattr("__dlpack__")? {
                return buffer.map(Some);
            }
            if let Some(operand) = interface()? {
                return Ok(Some(operand));
            }
        }
        let operand = if let Some(view) = dlpack::borrow(call, object)? {
            Some(writable(view, Owner::Object(object.clone().unbind())))
        } else if object.hasattr(intern!(call.py, "__dlpack__"))? {
            let (view, capsule) = dlpack::import(call, object)?;
            Some(writable(view, Owner::Object(capsule)))
        } else {
            Self::of_interface(call, object, "__cuda_array_interface__")?
        };
        let Some(operand) = operand else { return Ok(None) };
        if operand.on_gpu {
            gpu::require(call)?;
        }
        refuse_pending_sign(call, object, &operand)?;
        Ok(Some(operand))
    }

    #[inline]
    fn of_buffer(call: Call, object: &Bound<PyAny>) -> PyResult<Self> {
        let mut raw = MaybeUninit::uninit();
        // SAFETY: the object is live. A success fills the buffer in, with a shape and a format.
        let (raw, format, axes) = unsafe {
            if ffi::PyObject_GetBuffer(object.as_ptr(), raw.as_mut_ptr(), ffi::PyBUF_RECORDS_RO)
                != 0
            {
                return Err(PyErr::fetch(call.py));
            }
            let raw = raw.assume_init_ref();
            let shape = (0..raw.ndim as usize).map(|axis| *raw.shape.add(axis) as usize);
            // ctypes gives no strides.
            let axes = if raw.strides.is_null() {
                contiguous(shape, raw.itemsize as usize)
            } else {
                shape.enumerate().map(|(axis, len)| (len, *raw.strides.add(axis))).collect()
            };
            (Buffer(*raw), CStr::from_ptr(raw.format), axes)
        };
        let dtype = Dtype::of_format(format.to_bytes(), raw.0.itemsize as usize);
        let dtype = dtype.ok_or_else(|| holds_objects(call))?;
        let view = View { address: raw.0.buf.addr(), dtype, axes, on_gpu: false };
        Ok(Self { view, is_read_only: raw.0.readonly != 0, owner: Owner::Buffer(raw) })
    }

    /// From NumPy's array interface or CUDA's, which have the same fields.
    #[cold]
    fn of_interface(call: Call, object: &Bound<PyAny>, name: &str) -> PyResult<Option<Self>> {
        let Some(fields) = object.getattr_opt(name)? else { return Ok(None) };
        let typestr: String = fields.get_item("typestr")?.extract()?;
        let named = object.getattr_opt("dtype")?.map(|dtype| dtype.to_string());
        let dtype =
            Dtype::of_typestr(&typestr, named.as_deref()).ok_or_else(|| holds_objects(call))?;
        let (address, is_read_only) = fields.get_item("data")?.extract()?;
        let shape = fields.get_item("shape")?.extract::<Vec<usize>>()?.into_iter();
        let axes =
            match fields.call_method1("get", ("strides",))?.extract::<Option<Vec<isize>>>()? {
                Some(strides) => shape.zip(strides).collect(),
                None => contiguous(shape, dtype.width),
            };
        let view = View { address, dtype, axes, on_gpu: name.contains("cuda") };
        Ok(Some(Self { view, is_read_only, owner: Owner::Object(object.clone().unbind()) }))
    }
}

/// PyTorch conjugates and negates lazily, and DLPack does not tell. Only `imag` of a conjugate gives
/// a negation, and that is strided or has one element.
#[inline]
fn refuse_pending_sign(call: Call, object: &Bound<PyAny>, view: &View) -> PyResult<()> {
    let (ask, remedy) = match view.dtype.kind {
        b'c' => (intern!(call.py, "is_conj"), "resolve_conj"),
        b'f' if view.size() == 1 || !view.is_contiguous() => {
            (intern!(call.py, "is_neg"), "resolve_neg")
        }
        _ => return Ok(()),
    };
    match object.getattr_opt(ask)? {
        Some(ask) if ask.call0()?.is_truthy()? => Err(call.invalid(format_args!(
            "the tensor's memory lacks its change of sign; pass tensor.{remedy}()"
        ))),
        _ => Ok(()),
    }
}

fn holds_objects(call: Call) -> PyErr {
    call.wrong_type("the array holds Python objects, which mean nothing on another PE")
}
