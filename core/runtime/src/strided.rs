//! Strided and block-strided transfers.

use symheap_proxy::Action;

use crate::error::{Error, Result, bytes};
use crate::rma::{Mode, Toward, non_null};
use crate::space::Symmetric;

/// `count` blocks of `block` bytes. The strides are in bytes, and may have any sign.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub block: usize,
    pub count: usize,
    pub symmetric_stride: isize,
    pub local_stride: isize,
}

impl Strided {
    /// From a block's length and the two strides, each in elements of `width` bytes.
    pub fn new(
        width: usize,
        block: usize,
        count: usize,
        [symmetric, local]: [isize; 2],
    ) -> Result<Self> {
        let scale = |stride: isize| {
            stride
                .checked_mul(width as isize)
                .ok_or(Error::Overflow { count: stride.unsigned_abs(), size: width })
        };
        Ok(Self {
            block: bytes(block, width)?,
            count,
            symmetric_stride: scale(symmetric)?,
            local_stride: scale(local)?,
        })
    }

    /// How far block `index` is from the first, modulo the address space.
    pub(crate) fn symmetric_offset(self, index: usize) -> usize {
        index.wrapping_mul(self.symmetric_stride as usize)
    }

    pub(crate) fn local_offset(self, index: usize) -> usize {
        index.wrapping_mul(self.local_stride as usize)
    }

    /// The bytes from the lowest block's start to the highest one's end. `count` is not 0.
    fn span(self, stride: isize) -> Result<usize> {
        let reach = bytes(self.count - 1, stride.unsigned_abs())?;
        reach
            .checked_add(self.block)
            .ok_or(Error::Overflow { count: self.count, size: stride.unsigned_abs() })
    }

    /// The first symmetric block, once all are checked. `None` if there is nothing to move.
    pub(crate) fn check<'a>(
        self,
        find: impl FnOnce(usize, usize) -> Result<Symmetric<'a>>,
        first: usize,
        local: *const u8,
    ) -> Result<Option<Symmetric<'a>>> {
        if self.block == 0 || self.count == 0 {
            return Ok(None);
        }
        let span = self.span(self.symmetric_stride)?;
        let below = if self.symmetric_stride < 0 { span - self.block } else { 0 };
        let lowest = find(first.wrapping_sub(below), span)?;
        self.span(self.local_stride)?;
        non_null(local, "the local array")?;
        Ok(Some(lowest.plus(below)))
    }

    /// Each block's two sides and its length. Blocks that touch on both sides become one.
    pub(crate) fn blocks(
        self,
        first: Symmetric<'_>,
        local: *mut u8,
    ) -> impl Iterator<Item = (Symmetric<'_>, *mut u8, usize)> {
        let touching = [self.symmetric_stride, self.local_stride] == [self.block as isize; 2];
        let (count, len) =
            if touching { (1, self.block * self.count) } else { (self.count, self.block) };
        (0..count).map(move |index| {
            (
                first.plus(self.symmetric_offset(index)),
                local.wrapping_add(self.local_offset(index)),
                len,
            )
        })
    }
}

impl Toward<'_> {
    /// # Safety
    /// `source` is valid for the shape.
    pub unsafe fn put_strided(self, dest: usize, source: *const u8, shape: Strided) -> Result<()> {
        if let Some(dest) = shape.check(|at, len| self.pe.spaces().find(at, len), dest, source)? {
            // SAFETY: passed on from the caller.
            unsafe {
                self.strided(dest, source.cast_mut(), shape, |source| Action::Put { source })
            };
        }
        Ok(())
    }

    /// # Safety
    /// `dest` is valid for the shape.
    pub unsafe fn get_strided(self, dest: *mut u8, source: usize, shape: Strided) -> Result<()> {
        if let Some(source) =
            shape.check(|at, len| self.pe.spaces().find_source(at, len), source, dest)?
        {
            // SAFETY: passed on from the caller.
            unsafe { self.strided(source, dest, shape, |dest| Action::Get { dest }) };
        }
        Ok(())
    }

    /// # Safety
    /// `first` is checked for the shape, and `local` is valid for it.
    #[inline]
    unsafe fn strided(
        self,
        first: Symmetric,
        local: *mut u8,
        shape: Strided,
        action: impl Fn(*mut u8) -> Action,
    ) {
        let mut blocks = shape.blocks(first, local).peekable();
        while let Some((at, local, len)) = blocks.next() {
            // A link finishes its requests in order, so waiting for the last covers them all.
            let mode = if blocks.peek().is_some() { Mode::NonBlocking } else { Mode::Blocking };
            // SAFETY: every block is checked, and the caller vouches for its local side.
            unsafe { self.perform(at, len, action(local), mode) };
        }
    }
}
