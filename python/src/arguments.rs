//! A call's arguments: arrays, signals and streams.

use std::ffi::c_int;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::array::as_operand;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::gpu;
use crate::operand::Operand;
use crate::sys::{self, On};
use crate::view::View;

pub type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// One of the package's enumerations.
pub struct Choice(&'static str, PyOnceLock<Py<PyType>>);

pub static COMPARISON: Choice = Choice("ComparisonType", PyOnceLock::new());
pub static SIGNAL_OP: Choice = Choice("SignalOp", PyOnceLock::new());

impl Choice {
    /// A plain number is refused, since it is probably the value that belongs beside this argument.
    #[inline]
    pub fn value(&self, call: Call, member: Object) -> PyResult<c_int> {
        let Self(name, class) = self;
        if member.is_exact_instance(class.import(call.py, "symheap._constants", name)?) {
            return member.extract();
        }
        Err(call.wrong_type(format_args!(
            "{member:?} is not a {name}; check the order of the arguments"
        )))
    }
}

pub fn check_pe(call: Call, pe: c_int) -> PyResult<()> {
    let npes = call.run_brief(|| sys::shmem_n_pes())?;
    let refusal =
        || call.invalid(format_args!("PE {pe} is out of range; use a PE from 0 to {}", npes - 1));
    (0..npes).contains(&pe).then_some(()).ok_or_else(refusal)
}

/// `name` is the parameter's.
#[inline]
pub fn readable(call: Call, name: &str, object: &Bound<PyAny>) -> PyResult<Operand> {
    as_operand(call, object)?.ok_or_else(|| {
        let class = object.get_type().name().map_or(String::new(), |name| name.to_string());
        call.wrong_type(format_args!(
            "{name} must be an array, not {class}; for one element pass a slice, as in a[i:i+1]"
        ))
    })
}

#[inline]
pub fn writable(call: Call, name: &str, object: &Bound<PyAny>) -> PyResult<Operand> {
    let operand = readable(call, name, object)?;
    if operand.is_read_only {
        return Err(call.invalid(format_args!("{name} is read-only; pass a writable array")));
    }
    Ok(operand)
}

/// A signal is one 64-bit integer, or the start of a buffer of bytes.
#[inline]
pub fn signal(call: Call, object: &Bound<PyAny>) -> PyResult<Operand> {
    let signal = readable(call, "signal_var", object)?;
    let is_word = signal.dtype.is_integer() && signal.dtype.width == 8 && signal.size() == 1;
    let is_buffer = signal.dtype == Dtype::BYTE && signal.size() >= 8 && signal.is_contiguous();
    if !is_word && !is_buffer {
        return Err(call.invalid(format_args!(
            "signal_var has the shape {} and holds {}; pass one uint64, as in signals[i:i+1]",
            signal.shape_text(),
            signal.dtype
        )));
    }
    Ok(signal)
}

/// Takes a handle, or a stream of PyTorch's, CuPy's or cuda.core's.
#[inline]
pub fn stream(call: Call, stream: Option<&Bound<PyAny>>) -> PyResult<On> {
    let Some(stream) = stream else { return Ok(On(None)) };
    let handle = if let Some(protocol) = stream.getattr_opt(intern!(call.py, "__cuda_stream__"))? {
        if protocol.is_callable() { protocol.call0()? } else { protocol }.get_item(1)?
    } else {
        let handle = stream.getattr_opt(intern!(call.py, "cuda_stream"))?;
        handle.or(stream.getattr_opt(intern!(call.py, "ptr"))?).unwrap_or_else(|| stream.clone())
    };
    let handle = handle.extract().map_err(|_| {
        call.wrong_type(format_args!("{stream:?} is not a CUDA stream; pass one, or its handle"))
    })?;
    gpu::require(call)?;
    Ok(On(Some(handle)))
}

/// A kernel that meets a bad argument ends the job, so those of a queued call are checked here.
#[inline]
pub fn check_queued(
    call: Call,
    on: On,
    symmetric: &[&View],
    local: Option<&View>,
    pe: Option<c_int>,
) -> PyResult<()> {
    if on.0.is_none() {
        return Ok(());
    }
    pe.map_or(Ok(()), |pe| check_pe(call, pe))?;
    for view in symmetric.iter().copied().chain(local.filter(|view| !view.on_gpu)) {
        let is_symmetric = || sys::shmem_addr_accessible(view.address, sys::shmem_my_pe()) != 0;
        if view.size() > 0 && !call.run_brief(is_symmetric)? {
            return Err(call.invalid(
                "an array is not symmetric; on a stream only a transfer's local side may be \
                     other memory, and that must be on the GPU",
            ));
        }
    }
    Ok(())
}
