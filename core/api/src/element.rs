//! The types that each kind of operation takes. Any [`Pod`] can be allocated and moved.

use bytemuck::Pod;
use num_complex::Complex;
use symheap_runtime::collective::{Operation, Reduction};

pub(crate) mod sealed {
    use symheap_runtime::collective::{Operation, Reduction};

    pub trait Number {
        /// `None` if the type lacks that reduction.
        fn operation(reduction: Reduction) -> Option<Operation>;
    }

    pub trait Bits: Sized {
        const IS_SIGNED: bool;
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }
}

/// A type that can be loaded, stored and swapped atomically: the integers and floats of 4 or 8
/// bytes.
///
/// There can be no others:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Wide([u64; 2]);
/// impl symheap::Word for Wide {}
/// ```
pub trait Word: Pod + sealed::Bits {}

/// A type with every atomic operation, which can also be waited on: the integers of 4 or 8 bytes.
pub trait Atom: Word {}

/// A type that can be reduced: the integers, the floats, and `num_complex::Complex` of a float.
///
/// There can be no others:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Wide([u64; 100]);
/// impl symheap::Numeric for Wide {}
/// ```
///
/// What it requires is private to this crate:
///
/// ```compile_fail,E0603
/// use symheap::element::sealed::Number;
/// ```
pub trait Numeric: Pod + sealed::Number {}

macro_rules! words {
    ($($type:ty as $bits:ty),+) => {$(
        impl sealed::Bits for $type {
            const IS_SIGNED: bool = (<$type>::MIN as i64) < 0;

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self) as u64
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }
        impl Word for $type {}
    )+};
}
words!(
    i32 as u32,
    u32 as u32,
    f32 as u32,
    i64 as u64,
    u64 as u64,
    f64 as u64,
    isize as usize,
    usize as usize
);

macro_rules! atoms {
    ($($type:ty),+) => { $(impl Atom for $type {})+ };
}
atoms!(i32, u32, i64, u64, isize, usize);

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl sealed::Number for $type {
            #[inline]
            fn operation(reduction: Reduction) -> Option<Operation> {
                Operation::of::<Self>(reduction)
            }
        }
        impl Numeric for $type {}
    )+};
}
numbers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64, Complex<f32>, Complex<f64>);
