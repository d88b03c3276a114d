//! Reading and writing an `Array`'s elements from Python.
//!
//! Host memory is copied directly, which a forked child may do too. GPU memory takes a put or a get.

use pyo3::prelude::*;
use pyo3::types::{PyList, PySequence};

use crate::block::Mapping;
use crate::call::Call;
use crate::copy::{self, Direction};
use crate::dtype::Dtype;
use crate::operand::Operand;
use crate::sys::{self, On};
use crate::view::{Pairing, View};

/// The most that a fill copies at once.
const FILL_BYTES: usize = 1 << 20;

/// Copies between `part` of an array and `other`, which is apart from it.
fn copy(
    call: Call,
    array: &Mapping,
    part: &View,
    direction: Direction,
    other: &View,
) -> PyResult<()> {
    let _pin = array.block.pin(call)?;
    let is_direct = !part.on_gpu && !other.on_gpu;
    let part = &if is_direct { part.clone() } else { array.moved(part, array.block.address) };
    let [dest, source] = if direction == Direction::Put { [part, other] } else { [other, part] };
    let pairing = Pairing::new(dest, source).ok_or_else(|| copy::unlike(call, dest, source))?;
    if is_direct {
        // SAFETY: the pin keeps the one, and the caller the other.
        unsafe { pairing.copy_on_host() };
        return Ok(());
    }
    // SAFETY: as above, and the quiet completes a put.
    call.run(|| unsafe {
        copy::start(On(None), direction, &pairing, array.pe, true);
        sys::On(None).quiet();
    })
}

/// A contiguous copy on the host.
fn packed(call: Call, array: &Mapping, part: &View) -> PyResult<Vec<u8>> {
    let mut bytes = vec![0; part.bytes()];
    copy(call, array, part, Direction::Get, &part.packed_at(bytes.as_mut_ptr() as usize))?;
    Ok(bytes)
}

/// Nested lists, or a number if there are no axes.
pub fn read(call: Call, array: &Mapping, part: &View) -> PyResult<Py<PyAny>> {
    fn nest(py: Python, dtype: Dtype, shape: &[usize], bytes: &[u8]) -> PyResult<Py<PyAny>> {
        let Some((&len, inner)) = shape.split_first() else {
            let mut bits = [0; 16];
            bits[..bytes.len()].copy_from_slice(bytes);
            return dtype.decode(py, u128::from_le_bytes(bits));
        };
        let step = bytes.len().checked_div(len).unwrap_or(0);
        let items = (0..len).map(|index| nest(py, dtype, inner, &bytes[index * step..][..step]));
        Ok(PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any().unbind())
    }
    nest(call.py, part.dtype, &Vec::from_iter(part.shape()), &packed(call, array, part)?)
}

pub fn fill(call: Call, array: &Mapping, part: &View, bits: u128) -> PyResult<()> {
    let (width, size) = (part.dtype.width, part.size());
    let element = &bits.to_le_bytes()[..width];
    if !part.is_contiguous() {
        let mut source = part.packed_at(element.as_ptr() as usize);
        source.axes.iter_mut().for_each(|axis| axis.1 = 0);
        return copy(call, array, part, Direction::Put, &source);
    }
    let count = size.clamp(1, FILL_BYTES / width);
    let elements = element.repeat(count);
    (0..size).step_by(count).try_for_each(|first| {
        let axes = [(count.min(size - first), width as isize)].into_iter().collect();
        let piece = View { address: part.address + first * width, axes, ..*part };
        copy(call, array, &piece, Direction::Put, &piece.packed_at(elements.as_ptr() as usize))
    })
}

/// Appends the elements of nested sequences, which must have the shape.
fn flatten(
    call: Call,
    dtype: Dtype,
    shape: &[usize],
    value: &Bound<PyAny>,
    bytes: &mut Vec<u8>,
) -> PyResult<()> {
    let Some((&len, inner)) = shape.split_first() else {
        bytes.extend(&dtype.encode(call, value)?.to_le_bytes()[..dtype.width]);
        return Ok(());
    };
    if value.len().ok() != Some(len) {
        return Err(
            call.invalid(format_args!("the values do not fit an axis of {len}; pass that many"))
        );
    }
    value.try_iter()?.try_for_each(|item| flatten(call, dtype, inner, &item?, bytes))
}

/// `value` is a number, nested sequences, or an array of the same type, which is then `operand`.
pub fn write(
    call: Call,
    array: &Mapping,
    part: &View,
    value: &Bound<PyAny>,
    operand: Option<Operand>,
) -> PyResult<()> {
    let bytes = match operand.filter(|source| !source.axes.is_empty()) {
        Some(source) if source.dtype != part.dtype => {
            return Err(copy::unlike(call, part, &source));
        }
        Some(source) if !source.overlaps(part) => {
            return copy(call, array, part, Direction::Put, &source);
        }
        Some(source) if Pairing::new(part, &source).is_none() => {
            return Err(copy::unlike(call, part, &source));
        }
        // It overlaps, so it is in the same block.
        Some(source) => packed(call, array, &source)?,
        None if value.cast::<PySequence>().is_ok() => {
            let mut bytes = Vec::new();
            flatten(call, part.dtype, &Vec::from_iter(part.shape()), value, &mut bytes)?;
            bytes
        }
        None => return fill(call, array, part, part.dtype.encode(call, value)?),
    };
    copy(call, array, part, Direction::Put, &part.packed_at(bytes.as_ptr() as usize))
}
