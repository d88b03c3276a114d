//! What can be the local side of a transfer, and the checks of one side against the other.

use bytemuck::Pod;
use symheap_base::Error as Cause;
use symheap_runtime::Target;

use crate::array::Array;
use crate::error::Outcome;
use crate::location::Location;
use crate::sym::Sym;

pub(crate) mod sealed {
    pub trait Contiguous<T> {
        /// The elements, which are valid for as long as `self` is borrowed. They may be on a GPU.
        fn elements(&self) -> *const [T];
    }
}

/// Elements to be sent: a slice, array or vector of `T`, or symmetric ones in either location.
///
/// There can be no others:
///
/// ```compile_fail,E0277
/// struct Anywhere;
/// impl symheap::Elements<u8> for Anywhere {}
/// ```
pub trait Elements<T>: sealed::Contiguous<T> {}

macro_rules! elements {
    ($([$($parameter:tt)*] $type:ty),+) => {$(
        impl<T: Pod, $($parameter)*> sealed::Contiguous<T> for $type {
            #[inline(always)]
            fn elements(&self) -> *const [T] {
                std::ptr::slice_from_raw_parts(self.as_ptr().cast(), self.len())
            }
        }
        impl<T: Pod, $($parameter)*> Elements<T> for $type {}
    )+};
}
elements!(
    [] [T], [const N: usize] [T; N], [] Vec<T>, [M: Location] [Sym<T, M>], [M: Location] Array<'_, T, M>
);

/// A borrow of elements that a get may write.
pub(crate) trait Writable<T> {
    /// The elements, which may be written for as long as the borrow lasts.
    fn into_elements(self) -> *mut [T];
}

impl<T: Pod> Writable<T> for &mut [T] {
    #[inline(always)]
    fn into_elements(self) -> *mut [T] {
        self
    }
}

impl<T: Pod, M: Location> Writable<T> for &[Sym<T, M>] {
    #[inline(always)]
    fn into_elements(self) -> *mut [T] {
        sealed::Contiguous::elements(self).cast_mut()
    }
}

/// The address by which the runtime names symmetric elements.
#[inline(always)]
pub(crate) fn address<T>(elements: *const [T]) -> usize {
    elements.cast::<T>() as usize
}

#[inline(always)]
pub(crate) fn bytes<T>(elements: *const [T]) -> usize {
    elements.len() * size_of::<T>()
}

#[inline(always)]
pub(crate) fn check_length(dest: usize, needed: usize) -> Outcome<()> {
    if dest == needed { Ok(()) } else { Err(Cause::Length { dest, needed }) }
}

/// Whether the two sides of an operation may start at the same element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InPlace {
    Allowed,
    Refused,
}

/// Refuses two sides that overlap.
pub(crate) fn check_apart<A, B>(a: *const [A], b: *const [B], in_place: InPlace) -> Outcome<()> {
    let overlaps = address(a).max(address(b)) < (address(a) + bytes(a)).min(address(b) + bytes(b));
    if overlaps && !(in_place == InPlace::Allowed && address(a) == address(b)) {
        let remedy = "the source overlaps the destination; use separate arrays";
        return Err(Cause::Argument(remedy.into()));
    }
    Ok(())
}

/// Refuses a transfer within this PE's GPU memory whose sides overlap. The CPU's copy allows that,
/// but a GPU's does not.
#[inline(always)]
pub(crate) fn check_apart_on_gpu<T, M: Location>(
    target: Target,
    symmetric: &[Sym<T, M>],
    local: *const [T],
    in_place: InPlace,
) -> Outcome<()> {
    if M::IS_GPU && target.is_this_pe() { check_apart(symmetric, local, in_place) } else { Ok(()) }
}

/// Checks the two sides of a contiguous put. One to this PE may have the same elements on both.
#[inline(always)]
pub(crate) fn check_put<T>(
    target: Target,
    dest: &[Sym<T, impl Location>],
    source: *const [T],
) -> Outcome<()> {
    check_length(dest.len(), source.len())?;
    check_apart_on_gpu(target, dest, source, InPlace::Allowed)
}

/// As `check_put`, for a get.
#[inline(always)]
pub(crate) fn check_get<T>(
    target: Target,
    dest: *const [T],
    source: &[Sym<T, impl Location>],
) -> Outcome<()> {
    check_length(dest.len(), source.len())?;
    check_apart_on_gpu(target, source, dest, InPlace::Allowed)
}
