//! Allocating and freeing arrays, and finding a neighbour's copy.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::arguments;
use crate::arguments::Object;
use crate::array::Array;
use crate::block::{self, Mapping};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::heap;
use crate::team::WORLD;
use crate::view::{View, contiguous};
use crate::{barriers, elements, sys};

/// NumPy's limit too.
const MOST_AXES: usize = 64;

/// Any library's view of a symmetric block, as an `Array`.
fn as_array(call: Call, object: &Bound<PyAny>) -> PyResult<Array> {
    let operand = arguments::readable(call, "the argument", object)?;
    if let Ok(array) = object.cast::<Array>() {
        return Ok(array.get().with(operand.view));
    }
    let (_, block) = block::find(operand.address).ok_or_else(|| {
        call.invalid("the array is not symmetric; pass one from symheap.empty, zeros or full")
    })?;
    Ok(Array::new(operand.view, Mapping::own(call, block)?))
}

/// What a new array holds.
enum Contents<'a, 'py> {
    Any,
    Zeros,
    /// This may differ between PEs, so even 0 must take the path of any other value.
    Value(Object<'a, 'py>),
}

#[pyfunction]
pub fn empty(shape: Vec<isize>, dtype: Object, gpu: Option<i32>) -> PyResult<Array> {
    allocate(Call::new(dtype.py(), c"symheap.empty"), (shape, dtype, gpu), Contents::Any)
}

#[pyfunction]
pub fn zeros(shape: Vec<isize>, dtype: Object, gpu: Option<i32>) -> PyResult<Array> {
    allocate(Call::new(dtype.py(), c"symheap.zeros"), (shape, dtype, gpu), Contents::Zeros)
}

#[pyfunction]
pub fn full(shape: Vec<isize>, dtype: Object, gpu: Option<i32>, value: Object) -> PyResult<Array> {
    allocate(Call::new(dtype.py(), c"symheap.full"), (shape, dtype, gpu), Contents::Value(value))
}

fn allocate(
    call: Call,
    (shape, dtype, gpu): (Vec<isize>, Object, Option<i32>),
    contents: Contents,
) -> PyResult<Array> {
    let dtype = Dtype::of_object(call, dtype)?;
    let times = |bytes: isize, len: &isize| bytes.checked_mul(*len).filter(|_| *len >= 0);
    let bytes =
        shape.iter().try_fold(dtype.width as isize, times).filter(|_| shape.len() <= MOST_AXES);
    let bytes = bytes.ok_or_else(|| {
        call.invalid(format_args!(
            "{shape:?} is not a shape; pass up to {MOST_AXES} lengths, none negative, that fit in memory"
        ))
    })?;
    let (is_zeroed, fill) = match contents {
        Contents::Any => (false, None),
        Contents::Zeros => (gpu.is_none(), gpu.map(|_| 0)),
        Contents::Value(value) => (false, Some(dtype.encode(call, value)?)),
    };
    let block = heap::allocate(call, bytes as usize, gpu, is_zeroed)?;
    let axes = contiguous(shape.iter().map(|len| *len as usize), dtype.width);
    let view = View { address: block.address, dtype, axes, on_gpu: gpu.is_some() };
    let array = Array::new(view, Mapping::own(call, block)?);
    if let Some(bits) = fill {
        elements::fill(call, &array.mapping, &array.view, bits)?;
        // Another PE's put must not come before the fill.
        barriers::synchronize(call, &WORLD, sys::On(None), true)?;
    }
    Ok(array)
}

/// Frees the array that this is a view of. It is collective.
#[pyfunction]
pub fn free(buffer: Object) -> PyResult<()> {
    let call = Call::new(buffer.py(), c"symheap.free");
    let mapping = match buffer.cast::<Array>() {
        Ok(array) => array.get().mapping.clone(),
        // A tensor with no elements has no address. Its block goes when it is dropped.
        Err(_) if arguments::readable(call, "buffer", buffer)?.size() == 0 => {
            return heap::free(call, None);
        }
        Err(_) => as_array(call, buffer)?.mapping,
    };
    if mapping.start != mapping.block.address {
        return Err(
            call.invalid("this is a neighbour's copy; drop it, and free this PE's own array")
        );
    }
    heap::free(call, Some(&mapping.block))
}

#[pyfunction]
pub fn adopt(array: Object) -> PyResult<Array> {
    as_array(Call::new(array.py(), c"symheap.array_get_buffer"), array)
}

/// A neighbour's copy of a symmetric array, or None if that PE is on another node.
#[pyfunction]
pub fn peer(array: Object, pe: c_int) -> PyResult<Option<Array>> {
    let call = Call::new(array.py(), c"symheap.get_peer_array");
    let array = as_array(call, array)?;
    arguments::check_pe(call, pe)?;
    let start = call.run_brief(|| sys::shmem_ptr(array.mapping.block.address, pe))?;
    let mapping = Mapping { pe, start, ..array.mapping.clone() };
    Ok((start != 0).then(|| Array::new(array.mapping.moved(&array.view, start), mapping)))
}
