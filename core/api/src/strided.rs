//! The shape of a strided transfer, and its check against the two slices.

use std::ptr;

use symheap_base::Error as Cause;
use symheap_runtime::Strided as RawStrided;

use crate::buffer::address;
use crate::error::Outcome;

/// The shape of a strided transfer: `count` blocks of `block` elements. With blocks of one element
/// it is C's `iput` or `iget`, and otherwise `ibput` or `ibget`.
///
/// A stride is the number of elements from one block's start to the next one's. On each side the
/// lowest block is at the start of the slice, which must reach to the end of the highest, and may
/// be longer. A negative stride takes the same blocks in reverse order. The source's blocks may
/// overlap each other, and the destination's may not.
///
/// ```
/// use symheap::Strided;
///
/// let shmem = symheap::init()?;
/// let (matrix, me) = (shmem.alloc::<u8>(3 * 3)?, shmem.pe(shmem.my_pe())?);
///
/// let column = Strided { count: 3, block: 1, dest_stride: 3, source_stride: 1 };
/// me.put_strided(&matrix[1..], &[1, 2, 3], column)?;
/// shmem.quiet();
/// assert_eq!(matrix.to_vec(), [0, 1, 0, 0, 2, 0, 0, 3, 0]);
///
/// let (mut tile, corner) = ([9; 4], &matrix[4..]);
/// let two_rows = Strided { count: 2, block: 2, dest_stride: 2, source_stride: 3 };
/// me.get_strided(&mut tile, corner, two_rows)?;
/// assert_eq!(tile, [2, 0, 3, 0]);
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The number of blocks.
    pub count: usize,
    /// The elements in each block.
    pub block: usize,
    /// The stride in the destination.
    pub dest_stride: isize,
    /// The stride in the source.
    pub source_stride: isize,
}

/// A shape that fits its two slices, in the runtime's terms.
pub(crate) struct Fitted<T> {
    pub shape: RawStrided,
    /// The part of the symmetric slice from its lowest block to its highest.
    pub symmetric: *const [T],
    /// The same part of the local slice.
    pub local: *const [T],
    /// The address of the first symmetric block, which for a negative stride is the highest.
    pub first: usize,
}

impl Strided {
    /// Checks a transfer whose destination is the symmetric side.
    pub(crate) fn fit_put<T>(self, dest: *const [T], source: *const [T]) -> Outcome<Fitted<T>> {
        let [dest, source] = self.spans(dest, source)?;
        self.fitted([dest, source], [self.dest_stride, self.source_stride])
    }

    /// Checks a transfer whose source is the symmetric side.
    pub(crate) fn fit_get<T>(self, dest: *const [T], source: *const [T]) -> Outcome<Fitted<T>> {
        let [dest, source] = self.spans(dest, source)?;
        self.fitted([source, dest], [self.source_stride, self.dest_stride])
    }

    fn fitted<T>(
        self,
        [symmetric, local]: [*const [T]; 2],
        strides: [isize; 2],
    ) -> Outcome<Fitted<T>> {
        let below_first =
            if strides[0] < 0 { symmetric.len().saturating_sub(self.block) } else { 0 };
        Ok(Fitted {
            shape: RawStrided::new(size_of::<T>(), self.block, self.count, strides)?,
            symmetric,
            local,
            first: address(symmetric) + below_first * size_of::<T>(),
        })
    }

    fn spans<T>(self, dest: *const [T], source: *const [T]) -> Outcome<[*const [T]; 2]> {
        let Self { count, block, dest_stride, source_stride } = self;
        if count > 1 && dest_stride.unsigned_abs() < block {
            return Err(Cause::Argument(format!(
                "blocks of {block} elements overlap at the destination's stride of {dest_stride}; \
                 use a stride of at least {block}"
            )));
        }
        Ok([
            self.span("destination", dest, dest_stride)?,
            self.span("source", source, source_stride)?,
        ])
    }

    /// The part of a slice from its lowest block to its highest. The message calls the slice
    /// `side`.
    fn span<T>(self, side: &str, slice: *const [T], stride: isize) -> Outcome<*const [T]> {
        let Self { count, block, .. } = self;
        let needed = match count.min(block) {
            0 => 0,
            _ => (count as u128 - 1) * stride.unsigned_abs() as u128 + block as u128,
        };
        if needed > slice.len() as u128 {
            return Err(Cause::Argument(format!(
                "the {side} has {} elements, where {count} blocks of {block} at a stride of {stride} \
                 need {needed}; pass a longer slice, or fewer blocks",
                slice.len()
            )));
        }
        Ok(ptr::slice_from_raw_parts(slice.cast(), needed as usize))
    }
}
