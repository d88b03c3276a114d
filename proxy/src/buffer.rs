//! Ranges of memory that carry the proof that they are valid.
//!
//! A [`Source`] is read, a [`Dest`] is written, and a [`Mapped`] range is symmetric memory, which
//! takes atomics too. Each is made by an unsafe constructor, at the one place where its memory is
//! known to be good. Everything that takes one is then safe.
//!
//! # The contract
//!
//! A non-blocking operation outlives the call that starts it, so these types have no lifetime.
//! Whoever makes one promises this of it, and of every copy, part and view of it: *the memory is on
//! the given side, and is valid until every operation that is given it has finished with it.* Each
//! operation says when that is. An empty range may have any address.
//!
//! Other threads and PEs may use the memory meanwhile, since [`copy`] tolerates races.

use crate::atomic::Word;
use crate::copy::copy;

/// Which processor can touch some memory.
///
/// It fills a word, because ranges are copied a word at a time, and loading a word of which only
/// one byte has just been stored stalls the processor.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Gpu,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    address: *mut u8,
    len: usize,
    /// 1 for `Side::Gpu`, and 0 for the host. A `Side` would leave padding, which the compiler
    /// copies with overlapping moves that stall the processor.
    on_gpu: usize,
}

// SAFETY: the contract lends the memory to operations, whichever thread carries them out.
unsafe impl Send for Span {}
// SAFETY: a span is `Copy`, so sharing one gives no more than sending one.
unsafe impl Sync for Span {}

impl Span {
    const EMPTY: Self = Self::on_host(std::ptr::dangling(), 0);

    #[inline(always)]
    const fn on_host(address: *const u8, len: usize) -> Self {
        Self { address: address.cast_mut(), len, on_gpu: 0 }
    }
}

/// Memory that operations may read.
#[derive(Clone, Copy, Debug)]
pub struct Source(Span);

/// Memory that operations may write, and read back.
#[derive(Clone, Copy, Debug)]
pub struct Dest(Span);

/// A range of some PE's symmetric memory, at the address that it has in this process.
#[derive(Clone, Copy, Debug)]
pub struct Mapped(Span);

macro_rules! range_methods {
    ($($name:ident: $pointer:ty),+) => {$(
        impl $name {
            /// # Safety
            /// The `len` bytes at `address` are on that side, and are valid until every operation
            /// that is given them has finished with them.
            #[inline(always)]
            pub unsafe fn new(address: $pointer, len: usize, side: Side) -> Self {
                Self(Span { address: address as *mut u8, len, on_gpu: usize::from(side == Side::Gpu) })
            }

            #[inline(always)]
            pub fn address(self) -> $pointer {
                self.0.address
            }

            #[inline(always)]
            pub fn len(self) -> usize {
                self.0.len
            }

            #[inline(always)]
            pub fn is_empty(self) -> bool {
                self.0.len == 0
            }

            #[inline(always)]
            pub fn side(self) -> Side {
                if self.0.on_gpu == 0 { Side::Host } else { Side::Gpu }
            }

            /// The `len` bytes from `offset`, if they lie within the range.
            #[inline(always)]
            pub fn try_slice(self, offset: usize, len: usize) -> Option<Self> {
                let address = self.0.address.wrapping_add(offset);
                (len <= self.0.len.checked_sub(offset)?)
                    .then_some(Self(Span { address, len, ..self.0 }))
            }

            /// As `try_slice`, but panics if they do not.
            #[inline(always)]
            #[must_use]
            pub fn slice(self, offset: usize, len: usize) -> Self {
                self.try_slice(offset, len).expect("a part lies outside its buffer")
            }

            /// What follows the first `bytes`. Panics if the range is shorter.
            #[inline(always)]
            #[must_use]
            pub fn skip(self, bytes: usize) -> Self {
                self.slice(bytes, self.0.len.wrapping_sub(bytes))
            }
        }
    )+};
}
range_methods!(Source: *const u8, Dest: *mut u8, Mapped: *mut u8);

impl Source {
    pub const EMPTY: Self = Self(Span::EMPTY);

    /// # Safety
    /// The bytes stay as they are until every operation that is given them has finished with them.
    #[inline(always)]
    pub unsafe fn of(bytes: &[u8]) -> Self {
        Self(Span::on_host(bytes.as_ptr(), bytes.len()))
    }

    /// Copies the range into `bytes`. Panics as [`Dest::copy_from`] does.
    #[inline(always)]
    pub fn read(self, bytes: &mut [u8]) {
        // The copy has finished before the borrow ends, which keeps the contract.
        Dest(Span::on_host(bytes.as_mut_ptr(), bytes.len())).copy_from(self);
    }
}

impl Dest {
    pub const EMPTY: Self = Self(Span::EMPTY);

    /// # Safety
    /// The bytes are left alone until every operation that is given them has finished with them.
    #[inline(always)]
    pub unsafe fn of(bytes: &mut [u8]) -> Self {
        Self(Span::on_host(bytes.as_mut_ptr(), bytes.len()))
    }

    #[inline(always)]
    pub fn source(self) -> Source {
        Source(self.0)
    }

    /// Copies with the CPU, if both ranges are on the host and have the same length. Otherwise it
    /// does nothing and returns false. The ranges may overlap.
    #[inline(always)]
    #[must_use]
    pub fn try_copy_from(self, source: Source) -> bool {
        let is_possible =
            self.side() == Side::Host && source.side() == Side::Host && self.len() == source.len();
        if is_possible {
            // SAFETY: by the contract both are valid, and both are on the host with this length.
            unsafe { copy(source.address(), self.address(), self.len()) };
        }
        is_possible
    }

    /// As `try_copy_from`, but panics if the CPU cannot make the copy.
    #[inline(always)]
    pub fn copy_from(self, source: Source) {
        assert!(self.try_copy_from(source), "a copy needs host ranges of the same length");
    }

    /// Copies `bytes` into the range. Panics as `copy_from` does.
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        // The copy has finished before the borrow ends, which keeps the contract.
        self.copy_from(Source(Span::on_host(bytes.as_ptr(), bytes.len())));
    }

    /// Writes an atomic's old value to a range of 4 or 8 bytes.
    #[inline(always)]
    pub(crate) fn write_word(self, value: u64) {
        assert!(self.side() == Side::Host && matches!(self.len(), 4 | 8));
        // SAFETY: the range is on the host and has that length. Only the atomic's caller reads it,
        // and only afterwards, so a plain store will do. That lets the compiler keep the value in a
        // register.
        unsafe {
            match self.len() {
                4 => self.address().cast::<u32>().write_unaligned(value as u32),
                _ => self.address().cast::<u64>().write_unaligned(value),
            }
        }
    }
}

impl Mapped {
    #[inline(always)]
    pub fn source(self) -> Source {
        Source(self.0)
    }

    #[inline(always)]
    pub fn dest(self) -> Dest {
        Dest(self.0)
    }

    /// Whether the range is one aligned word of 4 or 8 bytes, on either side.
    #[inline(always)]
    pub fn is_word(self) -> bool {
        matches!(self.len(), 4 | 8) && self.address().addr() & (self.len() - 1) == 0
    }

    /// The range as a word for the CPU's atomics, if it is one and is on the host. For the
    /// contract, this is an operation that lasts as long as the `Word` is in use.
    #[inline(always)]
    pub fn word(&self) -> Option<Word<'_>> {
        let address = self.address();
        // SAFETY: the word is valid by the contract, and is aligned host memory of that width.
        (self.side() == Side::Host && self.is_word()).then(|| unsafe {
            if self.len() == 4 { Word::U32(&*address.cast()) } else { Word::U64(&*address.cast()) }
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::panic::catch_unwind;

    use super::*;
    use crate::atomic::Atomic;
    use crate::descriptor::Amo;

    fn map(words: &mut [u64], side: Side) -> Mapped {
        // SAFETY: each test keeps its words, and only the host's are touched.
        unsafe { Mapped::new(words.as_mut_ptr().cast(), size_of_val(words), side) }
    }

    #[test]
    fn a_part_lies_within_its_range() {
        let mut words = [0; 2];
        let range = map(&mut words, Side::Host);
        assert_eq!(range.slice(3, 13).address(), range.address().wrapping_add(3));
        assert!(range.skip(16).is_empty());
        for (offset, len) in [(0, 17), (17, 0), (9, 8), (usize::MAX, 2), (2, usize::MAX)] {
            assert!(range.try_slice(offset, len).is_none(), "{len} bytes from {offset}");
        }
        assert!(catch_unwind(|| range.skip(17)).is_err());
    }

    #[test]
    fn the_cpu_copies_only_between_host_ranges_of_one_length() {
        let (mut words, mut others) = ([0; 2], [0; 2]);
        let (host, gpu) = (map(&mut words, Side::Host), map(&mut others, Side::Gpu));
        host.dest().write(b"0123456789abcdef");
        assert!(!host.dest().try_copy_from(gpu.source()));
        assert!(!gpu.dest().try_copy_from(host.source()));
        assert!(!host.dest().try_copy_from(host.source().skip(1)));
        host.dest().skip(3).copy_from(host.source().slice(0, 13));
        let mut bytes = [0; 16];
        host.source().read(&mut bytes);
        assert_eq!(&bytes, b"0120123456789abc");
    }

    #[test]
    fn only_an_aligned_word_on_the_host_takes_atomics() {
        let (mut words, mut others) = ([0; 2], [0]);
        let (host, gpu) = (map(&mut words, Side::Host), map(&mut others, Side::Gpu));
        assert!(gpu.is_word() && gpu.word().is_none());
        for (offset, len) in [(0, 0), (0, 2), (0, 16), (2, 4), (4, 8)] {
            assert!(host.slice(offset, len).word().is_none(), "{len} bytes from {offset}");
        }
        let add = |word: Mapped| word.word().unwrap().apply(Atomic::new(Amo::Add, u64::MAX));
        assert_eq!([(); 2].map(|()| add(host.slice(4, 4))), [0, u32::MAX.into()]);
        assert_eq!([(); 2].map(|()| add(host.skip(8))), [0, u64::MAX]);
    }
}
