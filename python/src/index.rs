//! NumPy's basic indexing, and views with another shape or type.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PySlice, PyTuple};

use crate::call::Call;
use crate::dtype::Dtype;
use crate::view::{Axes, View, contiguous};

/// The part that `key` selects, and whether it names one element by integers alone.
pub fn select(whole: &View, key: &Bound<PyAny>) -> PyResult<(View, bool)> {
    let several = key.cast::<PyTuple>().ok().map(|keys| Vec::from_iter(keys.iter()));
    let keys = several.as_deref().unwrap_or(std::slice::from_ref(key));
    let is_ellipsis = |key: &Bound<PyAny>| key.is_instance_of::<PyEllipsis>();
    let taken = keys.iter().filter(|key| !key.is_none() && !is_ellipsis(key)).count();
    let ellipses = keys.iter().filter(|key| is_ellipsis(key)).count();
    if taken > whole.axes.len() || ellipses > 1 {
        let shape = whole.shape_text();
        return Err(PyIndexError::new_err(format!("too many indices for the shape {shape}")));
    }
    let (mut rest, mut axes, mut offset) = (whole.axes.iter().copied(), Axes::new(), 0);
    for key in keys {
        if key.is_none() {
            axes.push((1, 0));
        } else if is_ellipsis(key) {
            axes.extend(rest.by_ref().take(whole.axes.len() - taken));
        } else if let Some((len, stride)) = rest.next() {
            if let Ok(slice) = key.cast::<PySlice>() {
                let range = slice.indices(len as isize)?;
                // An empty slice may start outside the array, and a short one have any step.
                offset += if range.slicelength > 0 { range.start * stride } else { 0 };
                axes.push((
                    range.slicelength,
                    if range.slicelength > 1 { range.step } else { 1 } * stride,
                ));
            } else {
                offset += position(key, len)? * stride;
            }
        }
    }
    axes.extend(rest);
    let is_element = axes.is_empty() && ellipses == 0;
    Ok((View { address: whole.address.wrapping_add_signed(offset), axes, ..*whole }, is_element))
}

fn position(key: &Bound<PyAny>, len: usize) -> PyResult<isize> {
    let index = key.extract::<isize>().ok().filter(|_| !key.is_instance_of::<PyBool>());
    let index = index.ok_or_else(|| {
        PyIndexError::new_err(format!(
            "{key:?} is not an integer, a slice, None or ...; for other indices use a NumPy view"
        ))
    })?;
    let position = if index < 0 { index + len as isize } else { index };
    if !(0..len as isize).contains(&position) {
        return Err(PyIndexError::new_err(format!("index {index} is outside an axis of {len}")));
    }
    Ok(position)
}

pub fn reshape(call: Call, whole: &View, shape: Vec<isize>) -> PyResult<View> {
    let product = |lengths: &mut dyn Iterator<Item = isize>| {
        lengths.map(usize::try_from).try_fold(1usize, |size, len| size.checked_mul(len.ok()?))
    };
    let known = product(&mut shape.iter().copied().filter(|len| *len != -1));
    let missing =
        known.and_then(|known| whole.size().checked_div(known)).map_or(-1, |len| len as isize);
    let lengths = shape.iter().map(|len| if *len == -1 { missing } else { *len });
    if product(&mut lengths.clone()) != Some(whole.size()) || !whole.is_contiguous() {
        return Err(call.invalid(format_args!(
            "an array of the shape {} cannot become {shape:?}; it must be contiguous, and keep its size",
            whole.shape_text()
        )));
    }
    Ok(View { axes: contiguous(lengths.map(|len| len as usize), whole.dtype.width), ..*whole })
}

pub fn retype(call: Call, whole: &View, dtype: Dtype) -> PyResult<View> {
    let (mut view, old, new) = (View { dtype, ..whole.clone() }, whole.dtype.width, dtype.width);
    let Some(((len, stride), outer)) = view.axes.split_last_mut().filter(|_| old != new) else {
        return (old == new)
            .then_some(view)
            .ok_or_else(|| call.invalid("the array has no axis; reshape it"));
    };
    let is_aligned =
        whole.address.is_multiple_of(new) && outer.iter().all(|axis| axis.1 % new as isize == 0);
    if !is_aligned || *len > 1 && *stride != old as isize || !(*len * old).is_multiple_of(new) {
        return Err(call.invalid(format_args!(
            "the last axis is not a whole number of {dtype}, contiguous and aligned; slice it to be"
        )));
    }
    (*len, *stride) = (*len * old / new, new as isize);
    Ok(view)
}
