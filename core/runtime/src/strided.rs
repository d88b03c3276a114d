//! Strided and block-strided transfers, which are one put or get for each block.

use symheap_base::{Error, Result, bytes};
use symheap_memory::Symmetric;
use symheap_proxy::Action;

use crate::buffer::{Input, Output};
use crate::rma::{Mode, Target};

/// `count` blocks of `block` bytes. The strides are in bytes, and may have any sign.
///
/// On each side the *span* is the bytes from the lowest block's start to the highest block's end.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub block: usize,
    pub count: usize,
    pub symmetric_stride: isize,
    pub local_stride: isize,
}

/// What messages call a strided transfer's local side.
pub(crate) const LOCAL_ARRAY: &str = "the local array";

impl Strided {
    /// From a block's length and the two strides, each in elements of `width` bytes.
    #[inline(always)]
    pub fn new(
        width: usize,
        block: usize,
        count: usize,
        [symmetric, local]: [isize; 2],
    ) -> Result<Self> {
        let scale = |stride: isize| {
            stride
                .checked_mul(width as isize)
                .ok_or_else(|| Error::Overflow { count: stride.unsigned_abs(), size: width })
        };
        Ok(Self {
            block: bytes(block, width)?,
            count,
            symmetric_stride: scale(symmetric)?,
            local_stride: scale(local)?,
        })
    }

    /// The same shape for each of a team's `members`, one after another.
    #[inline(always)]
    pub fn repeated(self, members: u32) -> Result<Self> {
        Ok(Self { count: bytes(self.count, members as usize)?, ..self })
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.block == 0 || self.count == 0
    }

    /// Where block `index` starts in the span of a side that has this stride.
    #[inline]
    pub(crate) fn offset(self, stride: isize, index: usize) -> usize {
        stride.unsigned_abs() * if stride < 0 { self.count - 1 - index } else { index }
    }

    /// The start and the length of a span, given the address of its first block.
    #[inline(always)]
    fn span(self, stride: isize, first: usize) -> Result<(usize, usize)> {
        if self.is_empty() {
            return Ok((first, 0));
        }
        let overflow = || Error::Overflow { count: self.count, size: stride.unsigned_abs() };
        let reach = bytes(self.count - 1, stride.unsigned_abs())?;
        let len = reach.checked_add(self.block).ok_or_else(overflow)?;
        Ok((first.wrapping_sub(self.offset(stride, 0)), len))
    }

    /// The start and the length of the local span, which is what the transfers take. It is null if
    /// `first` is.
    #[inline(always)]
    pub fn local_span(self, first: *const u8) -> Result<(*mut u8, usize)> {
        let (start, len) = self.span(self.local_stride, first.addr())?;
        Ok((first.with_addr(if first.is_null() { 0 } else { start }).cast_mut(), len))
    }

    #[inline(always)]
    pub(crate) fn symmetric_span(self, first: usize) -> Result<(usize, usize)> {
        self.span(self.symmetric_stride, first)
    }

    /// Takes `count` blocks, from one index on each side. Gives each block's offset in the
    /// symmetric span, its offset in the local span, and its length. Blocks that touch on both
    /// sides become one.
    #[inline]
    pub(crate) fn blocks(
        self,
        [symmetric, local]: [usize; 2],
        count: usize,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let touching = [self.symmetric_stride, self.local_stride] == [self.block as isize; 2];
        let (count, len) = if touching { (1, self.block * count) } else { (count, self.block) };
        (0..count).map(move |index| {
            let there = self.offset(self.symmetric_stride, symmetric + index);
            (there, self.offset(self.local_stride, local + index), len)
        })
    }

    /// `dest` is the address of the first block, and `source` is the local span.
    #[inline]
    pub fn put(self, target: Target, dest: usize, source: Input) -> Result<()> {
        if !self.is_empty() {
            let (start, len) = self.symmetric_span(dest)?;
            let dest = target.call.spaces().find(start, len)?;
            let source = source.check(target.call.transport, LOCAL_ARRAY)?;
            self.perform(target, target.reach(dest)?, |offset, len| {
                Action::Put(source.slice(offset, len))
            });
        }
        Ok(())
    }

    /// `dest` is the local span, and `source` is the address of the first block.
    #[inline]
    pub fn get(self, target: Target, dest: Output, source: usize) -> Result<()> {
        if !self.is_empty() {
            let (start, len) = self.symmetric_span(source)?;
            let source = target.call.spaces().find_source(start, len)?;
            let dest = dest.check(target.call.transport, LOCAL_ARRAY)?;
            self.perform(target, target.reach(source)?, |offset, len| {
                Action::Get(dest.slice(offset, len))
            });
            Mode::Blocking.end_get();
        }
        Ok(())
    }

    #[inline(always)]
    fn perform(self, target: Target, span: Symmetric, action: impl Fn(usize, usize) -> Action) {
        let blocks = self.blocks([0, 0], self.count);
        if let Some(span) = span.on_host(target.pe)
            && !target.call.transport.slow_path.applies_to(action(0, 0))
        {
            for (there, here, len) in blocks {
                action(here, len).apply(span.slice(there, len));
            }
            return;
        }
        let mut blocks = blocks.peekable();
        while let Some((there, here, len)) = blocks.next() {
            // A link finishes its requests in order, so waiting for the last covers them all.
            let mode = if blocks.peek().is_some() { Mode::NonBlocking } else { Mode::Blocking };
            target.perform(span.slice(there, len), action(here, len), mode);
        }
    }
}
