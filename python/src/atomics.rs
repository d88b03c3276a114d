//! Atomics on one element of a symmetric array.

use std::ffi::{CStr, c_int};

use pyo3::prelude::*;

use crate::arguments::{self, Object};
use crate::call::{Call, is_near};
use crate::dtype::Dtype;
use crate::index;
use crate::operand::Operand;
use crate::sys::{self, Amo};

/// The element that an atomic acts on.
struct Word<'py> {
    call: Call<'py>,
    array: Operand,
    address: usize,
    pe: c_int,
}

impl<'py> Word<'py> {
    #[inline]
    fn new(
        routine: &'static CStr,
        target: Object<'_, 'py>,
        pe: c_int,
        offset: isize,
        dtype: Option<Object>,
    ) -> PyResult<Self> {
        let call = Call::new(target.py(), routine);
        let mut array = arguments::writable(call, "target", target)?;
        if let Some(dtype) = dtype {
            array.view = index::retype(call, &array, Dtype::of_object(call, dtype)?)?;
        }
        let Dtype { kind, width } = array.dtype;
        if !matches!((kind, width), (b'i' | b'u' | b'f', 4 | 8)) {
            return Err(call.wrong_type(format_args!(
                "target holds {}; atomics take integers and floats of 32 or 64 bits",
                array.dtype
            )));
        }
        let Some(mut rest) = usize::try_from(offset).ok().filter(|index| *index < array.size())
        else {
            let size = array.size();
            return Err(
                call.invalid(format_args!("offset {offset} is outside target's {size} elements"))
            );
        };
        let mut address = array.address;
        for &(len, stride) in array.axes.iter().rev().take_while(|_| offset > 0) {
            address = address.wrapping_add_signed((rest % len) as isize * stride);
            rest /= len;
        }
        Ok(Self { call, array, address, pe })
    }

    #[inline]
    fn bits(&self, value: Object) -> PyResult<u64> {
        self.array.dtype.encode(self.call, value).map(|bits| bits as u64)
    }

    /// Returns the old value if it `fetches`, and otherwise None.
    #[inline]
    fn apply(&self, amo: Amo, fetches: bool, value: u64, expected: u64) -> PyResult<Py<PyAny>> {
        let Self { call, address, pe, .. } = *self;
        let dtype @ Dtype { kind, width } = self.array.dtype;
        if kind == b'f' && matches!(amo, Amo::And | Amo::Or | Amo::Xor) {
            return Err(call.wrong_type(format_args!("target holds {dtype}; use integers")));
        }
        let old = call.run_as(!self.array.on_gpu && is_near(pe), || match amo {
            Amo::Add if kind == b'f' => add_real(address, width, value, pe),
            _ if fetches => sys::typed_fetching(amo, address, width, value, expected, pe),
            _ => {
                sys::typed_updating(amo, address, width, value, pe);
                0
            }
        })?;
        if fetches { dtype.decode(call.py, old.into()) } else { Ok(call.py.None()) }
    }
}

/// The library adds only integers, so this swaps the sum in until no other PE has come between.
fn add_real(word: usize, width: usize, value: u64, pe: c_int) -> u64 {
    let sum = |old: u64| match width {
        4 => (f32::from_bits(old as u32) + f32::from_bits(value as u32)).to_bits().into(),
        _ => (f64::from_bits(old) + f64::from_bits(value)).to_bits(),
    };
    let mut old = sys::typed_fetching(Amo::Fetch, word, width, 0, 0, pe);
    loop {
        match sys::typed_fetching(Amo::CompareSwap, word, width, sum(old), old, pe) {
            seen if seen == old => return old,
            seen => old = seen,
        }
    }
}

macro_rules! with_value {
    ($($name:ident: $routine:expr, $amo:ident, $fetches:expr;)*) => {$(
        /// An atomic on element `offset` of a PE's target. Those that fetch return its old value.
        #[pyfunction(signature = (target, value, remote_pe, *, offset = 0, dtype = None))]
        pub fn $name(target: Object, value: Object, remote_pe: c_int, offset: isize, dtype: Option<Object>) -> PyResult<Py<PyAny>> {
            let word = Word::new($routine, target, remote_pe, offset, dtype)?;
            word.apply(Amo::$amo, $fetches, word.bits(value)?, 0)
        }
    )*};
}

with_value! {
    atomic_set: c"symheap.atomic_set", Swap, false;
    atomic_swap: c"symheap.atomic_swap", Swap, true;
    atomic_add: c"symheap.atomic_add", Add, false;
    atomic_fetch_add: c"symheap.atomic_fetch_add", Add, true;
    atomic_and: c"symheap.atomic_and", And, false;
    atomic_fetch_and: c"symheap.atomic_fetch_and", And, true;
    atomic_or: c"symheap.atomic_or", Or, false;
    atomic_fetch_or: c"symheap.atomic_fetch_or", Or, true;
    atomic_xor: c"symheap.atomic_xor", Xor, false;
    atomic_fetch_xor: c"symheap.atomic_fetch_xor", Xor, true;
}

macro_rules! without_value {
    ($($name:ident: $routine:expr, $amo:ident, $fetches:expr;)*) => {$(
        /// An atomic on element `offset` of a PE's target. Those that fetch return its old value.
        #[pyfunction(signature = (target, remote_pe, *, offset = 0, dtype = None))]
        pub fn $name(target: Object, remote_pe: c_int, offset: isize, dtype: Option<Object>) -> PyResult<Py<PyAny>> {
            let word = Word::new($routine, target, remote_pe, offset, dtype)?;
            let Ok(one) = 1u8.into_pyobject(target.py());
            word.apply(Amo::$amo, $fetches, word.bits(&one)?, 0)
        }
    )*};
}

without_value! {
    atomic_fetch: c"symheap.atomic_fetch", Fetch, true;
    atomic_inc: c"symheap.atomic_inc", Add, false;
    atomic_fetch_inc: c"symheap.atomic_fetch_inc", Add, true;
}

/// Stores value in element `offset` of a PE's target if that equals cond, and returns what it was.
#[pyfunction(signature = (target, cond, value, remote_pe, *, offset = 0, dtype = None))]
pub fn atomic_compare_swap(
    target: Object,
    cond: Object,
    value: Object,
    remote_pe: c_int,
    offset: isize,
    dtype: Option<Object>,
) -> PyResult<Py<PyAny>> {
    let word = Word::new(c"symheap.atomic_compare_swap", target, remote_pe, offset, dtype)?;
    word.apply(Amo::CompareSwap, true, word.bits(value)?, word.bits(cond)?)
}
