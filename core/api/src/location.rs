//! The two places where symmetric memory can be, as types, so that the compiler keeps the CPU's
//! loads and stores away from GPU memory.

pub(crate) mod sealed {
    pub trait Location {
        const IS_GPU: bool;
    }
}

/// Where symmetric memory is: [`Host`] or [`Gpu`]. Every operation takes either, in any
/// combination.
///
/// There can be no others:
///
/// ```compile_fail,E0277
/// struct Elsewhere;
/// impl symheap::Location for Elsewhere {}
/// ```
pub trait Location: sealed::Location + Send + Sync + 'static {}

/// The CPU's memory. This is the location of any type that names none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {}

/// The memory of this PE's GPU, which the CPU reaches only through the library's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpu {}

impl sealed::Location for Host {
    const IS_GPU: bool = false;
}
impl Location for Host {}

impl sealed::Location for Gpu {
    const IS_GPU: bool = true;
}
impl Location for Gpu {}
