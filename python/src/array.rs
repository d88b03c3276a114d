//! `symheap.Array`: a view of a symmetric block, and its export to other libraries.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{PyDict, PyInt, PyTuple};

use crate::block::{Mapping, Pin};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::operand::{Operand, Owner};
use crate::view::View;
use crate::{dlpack, elements, index};

/// A symmetric array, a slice of one, or a neighbour's copy of either.
#[pyclass(frozen, module = "symheap")]
pub struct Array {
    pub view: View,
    pub mapping: Mapping,
    /// Some users of a buffer or of the CUDA array interface keep only a reference to this object.
    export: OnceLock<Pin>,
}

impl Array {
    pub fn new(view: View, mapping: Mapping) -> Self {
        Self { view, mapping, export: OnceLock::new() }
    }

    pub fn with(&self, view: View) -> Self {
        Self::new(view, self.mapping.clone())
    }

    fn pin_for_good(&self, call: Call) -> PyResult<()> {
        let pin = self.mapping.block.pin(call)?;
        self.export.get_or_init(|| pin);
        Ok(())
    }
}

/// Any library's array, or `None` if the object is no array.
#[inline]
pub fn as_operand(call: Call, object: &Bound<PyAny>) -> PyResult<Option<Operand>> {
    let Ok(array) = object.cast_exact::<Array>() else { return Operand::foreign(call, object) };
    let Array { view, mapping, .. } = array.get();
    let owner = Owner::Block(mapping.block.pin(call)?);
    Ok(Some(Operand { view: view.clone(), owner, is_read_only: false }))
}

#[pymethods]
impl Array {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.view.shape())
    }

    /// In bytes.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.view.axes.iter().map(|axis| axis.1))
    }

    /// The name of the elements' type, such as "float32".
    #[getter]
    fn dtype(&self) -> String {
        self.view.dtype.to_string()
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.view.axes.len()
    }

    #[getter]
    fn size(&self) -> usize {
        self.view.size()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.view.bytes()
    }

    /// "cpu", or as in "cuda:0".
    #[getter]
    fn device(&self) -> String {
        self.mapping.block.gpu.map_or("cpu".into(), |gpu| format!("cuda:{gpu}"))
    }

    /// The address of the first element, for C or a kernel. It does not keep the memory.
    fn data_ptr(&self, py: Python) -> PyResult<usize> {
        self.mapping.block.pin(Call::new(py, c"Array.data_ptr")).map(|_| self.view.address)
    }

    /// nvshmem4py's name for `data_ptr()`.
    #[getter]
    fn handle(&self, py: Python) -> PyResult<usize> {
        self.data_ptr(py)
    }

    /// A view of a contiguous array with another shape, in which one length may be -1.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, py: Python, shape: &Bound<PyTuple>) -> PyResult<Self> {
        let shape =
            shape.extract().or_else(|_| shape.extract::<(Vec<isize>,)>().map(|one| one.0))?;
        index::reshape(Call::new(py, c"Array.reshape"), &self.view, shape)
            .map(|view| self.with(view))
    }

    /// A copy of the elements, as nested lists.
    fn tolist(&self, py: Python) -> PyResult<Py<PyAny>> {
        elements::read(Call::new(py, c"Array.tolist"), &self.mapping, &self.view)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.view
            .shape()
            .next()
            .ok_or_else(|| PyTypeError::new_err("an array with no axes has no len"))
    }

    fn __getitem__(&self, py: Python, key: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        match index::select(&self.view, key)? {
            (view, true) => {
                elements::read(Call::new(py, c"Array.__getitem__"), &self.mapping, &view)
            }
            (view, false) => Ok(Py::new(py, self.with(view))?.into_any()),
        }
    }

    fn __setitem__(&self, py: Python, key: &Bound<PyAny>, value: &Bound<PyAny>) -> PyResult<()> {
        let (view, _) = index::select(&self.view, key)?;
        let call = Call::new(py, c"Array.__setitem__");
        elements::write(call, &self.mapping, &view, value, as_operand(call, value)?)
    }

    fn __repr__(&self) -> String {
        let (shape, dtype, device) = (self.view.shape_text(), self.dtype(), self.device());
        let state = if self.mapping.block.is_freed() { ", freed" } else { "" };
        format!("<symheap.Array of {dtype}, shape {shape}, on {device}{state}>")
    }

    /// NumPy falls back on this if it gets no buffer. It would otherwise copy element by element.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let convert = this.py().import("symheap._interop")?.getattr("to_numpy")?;
        convert.call1((this, dtype, copy))
    }

    /// A view of the same bytes as another type. If that has another width, the last axis must be
    /// contiguous.
    fn view(&self, py: Python, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let call = Call::new(py, c"Array.view");
        index::retype(call, &self.view, Dtype::of_object(call, dtype)?).map(|view| self.with(view))
    }

    fn __bool__(&self, py: Python) -> PyResult<bool> {
        self.item(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<PyInt>().call1((self.item(py)?,))
    }

    fn __float__(&self, py: Python) -> PyResult<f64> {
        self.item(py)?.extract()
    }

    /// Two arrays compare as objects, so that they can be kept in lists and sets.
    fn __richcmp__(&self, py: Python, other: &Bound<PyAny>, op: CompareOp) -> PyResult<Py<PyAny>> {
        if other.is_none() || other.is_instance_of::<Self>() {
            return Ok(py.NotImplemented());
        }
        self.item(py)?.rich_compare(other, op).map(Bound::unbind)
    }

    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr().addr() >> 4
    }

    /// The value of an array that has one element.
    fn item<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let call = Call::new(py, c"Array.item");
        if self.view.size() != 1 {
            let shape = self.view.shape_text();
            return Err(call.invalid(format_args!(
                "an array of the shape {shape} is not one value; index it, or use a NumPy view"
            )));
        }
        let element = View { axes: Default::default(), ..self.view };
        elements::read(call, &self.mapping, &element).map(|value| value.into_bound(py))
    }

    unsafe fn __getbuffer__(
        this: Bound<Self>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (array, asks) = (this.get(), |flag| flags & flag == flag);
        let view = &array.view;
        let refuse =
            |reason| Err(PyBufferError::new_err(format!("this array has no buffer: {reason}")));
        let Some(format) = view.dtype.format() else { return refuse("bfloat16 needs DLPack") };
        if view.on_gpu {
            return refuse("it is on the GPU; use PyTorch, CuPy or tolist");
        }
        let is_in_fortran_order = view.is_contiguous() && view.axes.len() < 2;
        let needs_c_order = !asks(ffi::PyBUF_STRIDES)
            || asks(ffi::PyBUF_C_CONTIGUOUS)
            || asks(ffi::PyBUF_ANY_CONTIGUOUS);
        if needs_c_order && !view.is_contiguous()
            || asks(ffi::PyBUF_F_CONTIGUOUS) && !is_in_fortran_order
        {
            return refuse("it is not contiguous in the order that was asked for");
        }
        array.pin_for_good(Call::new(this.py(), c"Array.__buffer__"))?;
        let lengths = view.shape().map(|len| len as isize);
        let mut axes = Box::new(Vec::from_iter(lengths.chain(view.axes.iter().map(|axis| axis.1))));
        let (shape, strides) = axes.split_at_mut(view.axes.len());
        let mut filled = ffi::Py_buffer::new();
        filled.buf = view.address as *mut _;
        filled.len = view.bytes() as isize;
        filled.itemsize = view.dtype.width as isize;
        filled.ndim = if asks(ffi::PyBUF_ND) { view.axes.len() as c_int } else { 1 };
        filled.format =
            if asks(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { null_mut() };
        filled.shape = if asks(ffi::PyBUF_ND) { shape.as_mut_ptr() } else { null_mut() };
        filled.strides = if asks(ffi::PyBUF_STRIDES) { strides.as_mut_ptr() } else { null_mut() };
        filled.internal = Box::into_raw(axes).cast();
        filled.obj = this.clone().into_any().into_ptr();
        // SAFETY: Python passes room for one.
        unsafe { buffer.write(filled) };
        Ok(())
    }

    unsafe fn __releasebuffer__(&self, buffer: *mut ffi::Py_buffer) {
        // SAFETY: `__getbuffer__` boxed it.
        drop(unsafe { Box::<Vec<isize>>::from_raw((*buffer).internal.cast()) });
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.mapping.block.gpu.map_or((dlpack::CPU, 0), |gpu| (dlpack::CUDA, gpu))
    }

    /// The array does not know which streams have work on it, so `stream` is not waited for.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        #[allow(unused_variables)] stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let device = self.__dlpack_device__();
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != device) {
            return Err(PyBufferError::new_err("a symmetric array is exported only in place"));
        }
        let pin = self.mapping.block.pin(Call::new(py, c"Array.__dlpack__"))?;
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        dlpack::export(py, (&self.view, device.into()), is_versioned, pin)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        if !self.view.on_gpu {
            return Err(pyo3::exceptions::PyAttributeError::new_err("the array is not on a GPU"));
        }
        self.pin_for_good(Call::new(py, c"Array.__cuda_array_interface__"))?;
        let (fields, is_empty) = (PyDict::new(py), self.view.size() == 0);
        fields.set_item("version", 3)?;
        fields.set_item("data", (if is_empty { 0 } else { self.view.address }, false))?;
        fields.set_item("typestr", self.view.dtype.typestr())?;
        fields.set_item("shape", self.shape(py)?)?;
        fields.set_item(
            "strides",
            (!self.view.is_contiguous()).then(|| self.strides(py)).transpose()?,
        )?;
        Ok(fields)
    }
}
