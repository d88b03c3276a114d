//! Allocating and freeing arrays, and finding a neighbour's copy.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::arguments;
use crate::array::Array;
use crate::block::Mapping;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::heap;
use crate::team::WORLD;
use crate::view::{View, contiguous};
use crate::{collectives, elements, sys};

/// NumPy's limit too.
const MOST_AXES: usize = 64;

/// Any library's view of a symmetric block, as an `Array`.
fn as_array(call: Call, object: &Bound<PyAny>) -> PyResult<Array> {
    let operand = arguments::readable(call, "the argument", object)?;
    if let Ok(array) = object.cast::<Array>() {
        return Ok(array.get().with(operand.view));
    }
    let mapping = Mapping::own(call, heap::block_at(call, operand.address)?)?;
    Ok(Array::new(operand.view, mapping))
}

/// `value` is what to fill the array with, or None.
#[pyfunction]
pub fn allocate(
    shape: Vec<isize>,
    dtype: &Bound<PyAny>,
    gpu: Option<i32>,
    value: Option<&Bound<PyAny>>,
    routine: &str,
) -> PyResult<Array> {
    let routine = [c"symheap.zeros", c"symheap.full"]
        .into_iter()
        .find(|name| name.to_bytes().ends_with(routine.as_bytes()))
        .unwrap_or(c"symheap.empty");
    let call = Call::new(dtype.py(), routine);
    let dtype = Dtype::of_object(call, dtype)?;
    let times = |bytes: isize, len: &isize| bytes.checked_mul(*len).filter(|_| *len >= 0);
    let bytes =
        shape.iter().try_fold(dtype.width as isize, times).filter(|_| shape.len() <= MOST_AXES);
    let bytes = bytes.ok_or_else(|| {
        call.invalid(format_args!(
            "{shape:?} is not a shape; pass up to {MOST_AXES} lengths, none negative, that fit in memory"
        ))
    })?;
    let bits = value.map(|value| dtype.encode(call, value)).transpose()?;
    // The choice cannot rest on the value, which may be 0 on some PEs only.
    let (on_gpu, is_zeroed) = (gpu.is_some(), routine == c"symheap.zeros" && gpu.is_none());
    let block = heap::allocate(call, bytes as usize, gpu, is_zeroed)?;
    let axes = contiguous(shape.iter().map(|len| *len as usize), dtype.width);
    let view = View { address: block.address, dtype, axes, on_gpu };
    let array = Array::new(view, Mapping::own(call, block)?);
    if let Some(bits) = bits.filter(|_| !is_zeroed) {
        elements::fill(call, &array.mapping, &array.view, bits)?;
        // Another PE's put must not come before the fill.
        collectives::synchronize(call, &WORLD, sys::On(None), true)?;
    }
    Ok(array)
}

/// Frees the array that this is a view of. It is collective.
#[pyfunction]
pub fn free(array: &Bound<PyAny>) -> PyResult<()> {
    let call = Call::new(array.py(), c"symheap.free");
    let block = match array.cast::<Array>() {
        Ok(array) => array.get().mapping.block.clone(),
        Err(_) => as_array(call, array)?.mapping.block,
    };
    heap::free(call, &block)
}

#[pyfunction]
pub fn adopt(array: &Bound<PyAny>) -> PyResult<Array> {
    as_array(Call::new(array.py(), c"symheap"), array)
}

/// A neighbour's copy of a symmetric array, or None if that PE is on another node.
#[pyfunction]
pub fn peer(array: &Bound<PyAny>, pe: c_int) -> PyResult<Option<Array>> {
    let call = Call::new(array.py(), c"symheap.get_peer_array");
    let array = as_array(call, array)?;
    let (npes, start) =
        call.run_brief(|| (sys::shmem_n_pes(), sys::shmem_ptr(array.mapping.block.address, pe)))?;
    if !(0..npes).contains(&pe) {
        let last = npes - 1;
        return Err(
            call.invalid(format_args!("PE {pe} is out of range; use a PE from 0 to {last}"))
        );
    }
    let mapping = Mapping { pe, start, ..array.mapping.clone() };
    Ok((start != 0).then(|| Array::new(array.mapping.moved(&array.view, start), mapping)))
}
