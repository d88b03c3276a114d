//! DLPack 1.x, in both directions.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};

use crate::block::Pin;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::view::{View, contiguous};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
/// Pinned and managed memory, which the library takes as the host's.
const LIKE_CPU: [i32; 3] = [CPU, 3, 13];

const LEGACY: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

#[repr(C)]
#[derive(Clone, Copy)]
struct Tensor {
    data: usize,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements, or null if the tensor is contiguous.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    export: *mut Export,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    export: *mut Export,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

/// The table with which a type gives its tensors to C, with no capsule for each.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    others: [*const c_void; 4],
    view: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
}

/// What an exported tensor points at.
struct Export {
    shape_and_strides: Vec<i64>,
    _pin: Pin,
}

/// A consumer may call these on any thread, with or without the GIL.
unsafe extern "C" fn delete_legacy(managed: *mut Legacy) {
    // SAFETY: `export` boxed both, and a deleter is called once.
    unsafe { drop(Box::from_raw(Box::from_raw(managed).export)) }
}

unsafe extern "C" fn delete_versioned(managed: *mut Versioned) {
    // SAFETY: as above.
    unsafe { drop(Box::from_raw(Box::from_raw(managed).export)) }
}

/// A consumer renames the capsule, and then owns its tensor.
unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: `export` made the capsule, with the structure that its name says.
    unsafe {
        if let Some(managed) = pointer(capsule, LEGACY) {
            delete_legacy(managed);
        } else if let Some(managed) = pointer(capsule, VERSIONED) {
            delete_versioned(managed);
        }
    }
}

/// # Safety
/// The object is live, and this thread holds the GIL.
unsafe fn pointer<T>(capsule: *mut ffi::PyObject, name: &CStr) -> Option<*mut T> {
    // SAFETY: by the contract.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()).cast())
    }
}

pub fn export<'py>(
    py: Python<'py>,
    (view, device): (&View, [i32; 2]),
    is_versioned: bool,
    pin: Pin,
) -> PyResult<Bound<'py, PyAny>> {
    let View { address, dtype, axes, .. } = view;
    let strides = axes.iter().map(|axis| axis.1 as i64 / dtype.width as i64);
    let shape_and_strides = view.shape().map(|len| len as i64).chain(strides).collect();
    let export = Box::new(Export { shape_and_strides, _pin: pin });
    let (shape, strides) = export.shape_and_strides.split_at(axes.len());
    let tensor = Tensor {
        data: *address,
        device,
        ndim: axes.len() as i32,
        code: dtype.dlpack_code(),
        bits: (8 * dtype.width) as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let export = Box::into_raw(export);
    let (managed, name) = if is_versioned {
        let deleter = delete_versioned;
        let managed = Versioned { version: [1, 0], export, deleter, flags: 0, tensor };
        (Box::into_raw(Box::new(managed)).cast(), VERSIONED)
    } else {
        (Box::into_raw(Box::new(Legacy { tensor, export, deleter: delete_legacy })).cast(), LEGACY)
    };
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed, name.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// # Safety
/// The tensor's arrays are valid.
#[inline]
unsafe fn view_of(call: Call, tensor: &Tensor) -> PyResult<View> {
    let on_gpu = tensor.device[0] == CUDA;
    if !on_gpu && !LIKE_CPU.contains(&tensor.device[0]) {
        let device = tensor.device[0];
        return Err(call.invalid(format_args!(
            "the array is on a device of DLPack's type {device}; use the CPU or CUDA"
        )));
    }
    let width = (usize::from(tensor.bits) * usize::from(tensor.lanes)).div_ceil(8);
    // SAFETY: each array has an entry for each axis.
    let entry = |array: *const i64, axis| unsafe { *array.add(axis) };
    let shape = (0..tensor.ndim as usize).map(|axis| entry(tensor.shape, axis) as usize);
    let axes = if tensor.strides.is_null() {
        contiguous(shape, width)
    } else {
        let stride = |axis| entry(tensor.strides, axis) as isize * width as isize;
        shape.enumerate().map(|(axis, len)| (len, stride(axis))).collect()
    };
    let dtype = Dtype::of_dlpack(tensor.code, width);
    Ok(View { address: tensor.data + tensor.byte_offset as usize, dtype, axes, on_gpu })
}

/// The quick way, if the object's type has it. The view lasts as long as the object.
#[inline]
pub fn borrow(call: Call, object: &Bound<PyAny>) -> PyResult<Option<View>> {
    let name = intern!(call.py, "__dlpack_c_exchange_api__");
    let Some(capsule) = object.get_type().getattr_opt(name)? else { return Ok(None) };
    // SAFETY: a capsule of that name holds the table, which lasts as long as the process.
    let api = unsafe {
        pointer::<ExchangeApi>(capsule.as_ptr(), c"dlpack_exchange_api").map(|api| &*api)
    };
    let Some(fill) = api.filter(|api| api.version[0] == 1).and_then(|api| api.view) else {
        return Ok(None);
    };
    let mut tensor = std::mem::MaybeUninit::uninit();
    // SAFETY: the object is of the table's type, and a success fills the tensor in.
    let view = unsafe {
        if fill(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
            return Err(PyErr::fetch(call.py));
        }
        view_of(call, tensor.assume_init_ref())?
    };
    Ok(Some(view))
}

/// The view lasts as long as the capsule that comes with it.
pub fn import(call: Call, object: &Bound<PyAny>) -> PyResult<(View, Py<PyAny>)> {
    let options = PyDict::new(call.py);
    let (device, _): (i32, Bound<PyAny>) = object.call_method0("__dlpack_device__")?.extract()?;
    if device == CUDA {
        // The producer is not to synchronize: the order is that of the call's own stream.
        options.set_item("stream", -1)?;
    }
    let capsule = object.call_method("__dlpack__", (), Some(&options))?;
    // SAFETY: a capsule of that name holds that structure.
    let managed =
        unsafe { pointer::<Legacy>(capsule.as_ptr(), LEGACY).unwrap_or(null_mut()).as_ref() };
    let managed = managed.ok_or_else(|| call.wrong_type("__dlpack__ returned no tensor"))?;
    // SAFETY: the capsule keeps its arrays.
    Ok((unsafe { view_of(call, &managed.tensor) }?, capsule.unbind()))
}
