//! One space, and checked ranges within it.
//!
//! Any PE may write symmetric memory at any time, so nothing holds a plain reference to it. A range
//! stays mapped until a free or a space's destruction, whose callers promise that it is unused.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use symheap_base::{Error, Result};
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Mapped, Side};

pub(crate) const HEAP: SpaceId = 0;
pub const STATICS: SpaceId = 1;
/// The system space, which holds the library's own words. The module `system` has their layout.
pub(crate) const SYSTEM: SpaceId = 2;
pub(crate) const GPU_HEAP: SpaceId = 3;
/// The executable's constants. No descriptor names them, since each PE reads its own copy.
pub(crate) const CONSTANTS: SpaceId = SpaceId::MAX;

/// The unit in which `table` looks up addresses.
pub const GRANULE: usize = 128 << 20;

/// A space's addresses, as a GPU's back end describes them to kernels.
#[derive(Clone, Copy, Debug)]
pub struct SpaceView<'a> {
    pub id: SpaceId,
    pub side: Side,
    /// Where this PE's program sees its own copy.
    pub base: usize,
    /// The bytes that are valid now.
    pub size: usize,
    /// By PE: where its copy is mapped here, or 0.
    pub copies: &'a [usize],
}

/// A range of symmetric addresses, and where each PE's copy of it is. The first `size` bytes of
/// every copy that has an address are mapped.
pub struct Space {
    pub(crate) id: SpaceId,
    pub(crate) side: Side,
    /// Whether it is the executable's variables or constants. The id cannot tell, since a created
    /// space's may equal `CONSTANTS`.
    pub(crate) is_static_data: bool,
    /// The address of this PE's copy.
    pub(crate) base: usize,
    /// The bytes that are valid now. Relaxed throughout: it changes only beside a barrier, which
    /// orders the change against every user.
    pub(crate) size: AtomicUsize,
    /// By PE: where its copy is mapped here, or 0 if it is on another node or has none.
    pub(crate) copies: Box<[usize]>,
    /// By PE: whether it has no copy. Empty if all have one.
    pub(crate) non_members: Box<[bool]>,
    /// How much of this PE's copy may be registered with the NIC. It can be more than `size`.
    pub(crate) reach: AtomicUsize,
    /// The most that `size` can become. It is 0 for the GPU heap, whose back end keeps that limit.
    pub(crate) stride: usize,
}

impl Space {
    /// A space that the program has created. `copies` is by PE: `None` for a PE outside its team, 0
    /// for a member on another node, and otherwise the address of that member's copy.
    ///
    /// # Safety
    /// Each of those copies is `size` bytes on that side, and stays mapped while the space is used.
    pub unsafe fn created(
        id: SpaceId,
        side: Side,
        size: usize,
        copies: &[Option<usize>],
        me: u32,
    ) -> Self {
        Self {
            id,
            side,
            is_static_data: false,
            base: copies[me as usize].expect("this PE is a member"),
            size: size.into(),
            copies: copies.iter().map(|copy| copy.unwrap_or(0)).collect(),
            non_members: copies.iter().map(Option::is_none).collect(),
            reach: size.into(),
            stride: size,
        }
    }

    pub fn view(&self) -> SpaceView<'_> {
        let Self { id, side, base, ref copies, .. } = *self;
        SpaceView { id, side, base, size: self.size.load(Relaxed), copies }
    }

    /// What messages call the space.
    pub(crate) fn name(&self) -> &'static str {
        match self.id {
            _ if self.is_static_data => "static data",
            HEAP => "the symmetric heap",
            SYSTEM => "the library's space",
            GPU_HEAP => "the GPU heap",
            _ => "a space from shmemx_space_create",
        }
    }

    /// The `len` bytes from `offset`, if they are valid now.
    #[inline(always)]
    pub fn range(&self, offset: usize, len: usize) -> Option<Symmetric<'_>> {
        let fits = len <= self.size.load(Relaxed).checked_sub(offset)?;
        fits.then_some(Symmetric { space: self, offset, len })
    }

    /// As `range`, for an address in this PE's copy.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, len: usize) -> Option<Symmetric<'_>> {
        self.range(address.wrapping_sub(self.base), len)
    }

    #[inline]
    pub(crate) fn holds(&self, address: usize) -> bool {
        self.find(address, 1).is_some()
    }

    #[inline]
    pub(crate) fn has_member(&self, pe: u32) -> bool {
        self.non_members.get(pe as usize) != Some(&true)
    }

    /// Checks that a PE of the job has a copy. `offset` is for the message.
    #[inline]
    pub(crate) fn require_member(&self, pe: u32, offset: usize) -> Result<()> {
        if self.has_member(pe) { Ok(()) } else { Err(self.missing_on(pe, offset)) }
    }

    #[cold]
    fn missing_on(&self, pe: u32, offset: usize) -> Error {
        let address = self.base.wrapping_add(offset);
        if self.is_static_data {
            Error::OtherProgram { pe, address }
        } else {
            Error::Outsider { pe, address }
        }
    }

    /// This PE's copy from `offset` to its reach, whether or not blocks have been allocated there.
    pub(crate) fn reachable_from(&self, offset: usize) -> Option<Mapped> {
        let len = self.reach.load(Relaxed).checked_sub(offset)?;
        Some(Symmetric { space: self, offset, len }.local()).filter(|_| self.base != 0)
    }
}

/// A symmetric range that has been checked: it lies within a live space, on every PE that has one.
#[derive(Clone, Copy)]
pub struct Symmetric<'a> {
    space: &'a Space,
    offset: usize,
    len: usize,
}

impl Symmetric<'_> {
    /// Where the range starts, as descriptors name it.
    #[inline(always)]
    pub fn place(self) -> Place {
        Place { space: self.space.id, offset: self.offset as u64 }
    }

    /// Where the range starts, as this PE's program names it.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.space.base + self.offset
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn side(self) -> Side {
        self.space.side
    }

    /// The `len` bytes from `offset`. Panics unless they lie within the range.
    #[inline(always)]
    #[must_use]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a part lies outside its range");
        Self { offset: self.offset + offset, len, ..self }
    }

    #[inline(always)]
    fn in_copy(self, copy: usize, side: Side) -> Mapped {
        // SAFETY: the range was checked against the space, whose copies are mapped that far, and
        // stay so while operations use them: see the module's comment.
        unsafe { Mapped::new((copy + self.offset) as *mut u8, self.len, side) }
    }

    /// This PE's copy of the range.
    #[inline(always)]
    pub fn local(self) -> Mapped {
        self.in_copy(self.space.base, self.side())
    }

    /// The range in the copy that `pe` has, if that is mapped here. `side` is the space's.
    #[inline(always)]
    fn on_pe(self, pe: u32, side: Side) -> Option<Mapped> {
        match self.space.copies.get(pe as usize) {
            None | Some(0) => None,
            Some(copy) => Some(self.in_copy(*copy, side)),
        }
    }

    /// The copy that `pe` has, if that is mapped here.
    #[inline(always)]
    pub fn mapped(self, pe: u32) -> Option<Mapped> {
        self.on_pe(pe, self.side())
    }

    /// As `mapped`, but only if the CPU can touch the copy.
    #[inline(always)]
    pub fn on_host(self, pe: u32) -> Option<Mapped> {
        if self.side() == Side::Host { self.known_on_host(pe) } else { None }
    }

    /// As `on_host`, for a range that is known to be host memory, which saves the hot path a test.
    #[inline(always)]
    pub(crate) fn known_on_host(self, pe: u32) -> Option<Mapped> {
        self.on_pe(pe, Side::Host)
    }

    /// Checks that a PE of the job has a copy.
    #[inline]
    pub fn require_member(self, pe: u32) -> Result<()> {
        self.space.require_member(pe, self.offset)
    }

    /// Checks that all these PEs have copies.
    #[inline]
    pub fn require_members(self, mut pes: impl Iterator<Item = u32>) -> Result<()> {
        if self.space.non_members.is_empty() {
            return Ok(());
        }
        pes.try_for_each(|pe| self.require_member(pe))
    }

    /// The first PE with a copy, counting up from `pe` and wrapping round.
    pub fn member_from(self, pe: u32) -> u32 {
        (pe..self.space.copies.len() as u32)
            .chain(0..pe)
            .find(|pe| self.space.has_member(*pe))
            .unwrap_or(pe)
    }

    pub fn space_name(self) -> &'static str {
        self.space.name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last index reaches that id in its 256th generation.
    #[test]
    fn a_created_space_with_the_id_of_the_constants_is_not_static_data() {
        // SAFETY: the copy is empty.
        let space = unsafe { Space::created(CONSTANTS, Side::Host, 0, &[Some(64), None], 0) };
        assert_eq!(space.name(), "a space from shmemx_space_create");
        assert!(matches!(space.require_member(1, 0), Err(Error::Outsider { pe: 1, .. })));
    }
}
