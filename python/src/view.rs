//! Where an array's elements lie, and how those of two arrays pair up in a copy.

use std::ops::Range;

use smallvec::SmallVec;

use crate::dtype::Dtype;

/// An axis's length, and its stride in bytes.
pub type Axis = (usize, isize);
pub type Axes = SmallVec<[Axis; 4]>;

#[derive(Clone)]
pub struct View {
    /// That of the first element.
    pub address: usize,
    pub dtype: Dtype,
    pub axes: Axes,
    pub on_gpu: bool,
}

/// `count` blocks of `bytes`, each a stride from the last. The pairs are a destination's and a
/// source's.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub addresses: [usize; 2],
    pub strides: [isize; 2],
    pub bytes: usize,
    pub count: usize,
}

/// The axes of a C-contiguous array.
pub fn contiguous(shape: impl Iterator<Item = usize>, width: usize) -> Axes {
    let (mut axes, mut stride) = (Axes::from_iter(shape.map(|len| (len, 0))), width);
    for axis in axes.iter_mut().rev() {
        (axis.1, stride) = (stride as isize, stride.wrapping_mul(axis.0));
    }
    axes
}

impl View {
    pub fn shape(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.axes.iter().map(|axis| axis.0)
    }

    pub fn shape_text(&self) -> String {
        let lengths = Vec::from_iter(self.shape().map(|len| len.to_string())).join(", ");
        format!("({lengths}{})", if self.axes.len() == 1 { "," } else { "" })
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.shape().product()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.width
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut next = self.dtype.width;
        let follows = |&(len, stride): &Axis| {
            len == 1
                || std::mem::replace(&mut next, (stride as usize).wrapping_mul(len))
                    == stride as usize
        };
        self.axes.iter().rev().all(follows) || self.size() == 0
    }

    /// Whether it is contiguous, and at most one axis is longer than 1.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.shape().filter(|len| *len != 1).count() <= 1 && self.is_contiguous()
    }

    /// An array of the same shape and type that is contiguous, at `address` on the host.
    pub fn packed_at(&self, address: usize) -> Self {
        let axes = contiguous(self.shape(), self.dtype.width);
        Self { address, axes, dtype: self.dtype, on_gpu: false }
    }

    /// The addresses from the lowest element to the end of the highest.
    pub fn span(&self) -> Range<usize> {
        if self.size() == 0 {
            return self.address..self.address;
        }
        let mut span = self.address..self.address + self.dtype.width;
        for &(len, stride) in &self.axes {
            let reach = (len - 1) * stride.unsigned_abs();
            if stride < 0 { span.start -= reach } else { span.end += reach }
        }
        span
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        ours.start < theirs.end && theirs.start < ours.end
    }
}

/// The elements of a destination and a source, with as few axes as their layouts allow.
pub struct Pairing {
    /// The innermost axes.
    pub blocks: Blocks,
    /// The others, innermost first: a length and the two strides.
    outer: Vec<(usize, [isize; 2])>,
}

impl Pairing {
    #[inline]
    pub fn of_bytes(dest: usize, source: usize, bytes: usize) -> Self {
        let blocks = Blocks { addresses: [dest, source], strides: [0; 2], bytes, count: 1 };
        Self { blocks, outer: Vec::new() }
    }

    /// `None` if the shapes differ. A flat array takes the other's shape, if it has as many
    /// elements. The types are the same.
    pub fn new(dest: &View, source: &View) -> Option<Self> {
        let width = dest.dtype.width;
        let long_axes = |view: &View, other: &View| -> Axes {
            let axes = if view.is_flat() && !other.is_flat() {
                contiguous(other.shape(), width)
            } else {
                view.axes.clone()
            };
            axes.into_iter().filter(|axis| axis.0 != 1).collect()
        };
        let (to, from) = (long_axes(dest, source), long_axes(source, dest));
        if dest.size() != source.size()
            || !to.iter().map(|axis| axis.0).eq(from.iter().map(|axis| axis.0))
        {
            return None;
        }
        if dest.is_contiguous() && source.is_contiguous() {
            return Some(Self::of_bytes(dest.address, source.address, dest.bytes()));
        }
        // The bytes of an element are the first axis. Each axis joins the last if it continues it.
        let mut axes = vec![(width, [1, 1])];
        for (&(len, dst), &(_, sst)) in to.iter().zip(&from).rev() {
            let (inner, strides) = axes.last_mut()?;
            if strides.map(|stride| stride * *inner as isize) == [dst, sst] {
                *inner *= len;
            } else {
                axes.push((len, [dst, sst]));
            }
        }
        let bytes = axes.remove(0).0;
        let (count, strides) = if axes.is_empty() { (1, [0; 2]) } else { axes.remove(0) };
        let blocks = Blocks { addresses: [dest.address, source.address], strides, bytes, count };
        Some(Self { blocks, outer: axes })
    }

    #[inline]
    pub fn is_one_block(&self) -> bool {
        self.blocks.count == 1
    }

    pub fn bytes(&self) -> usize {
        self.outer.iter().fold(self.blocks.bytes * self.blocks.count, |bytes, axis| bytes * axis.0)
    }

    pub fn for_each(&self, mut copy: impl FnMut(Blocks)) {
        for mut index in 0..self.outer.iter().map(|axis| axis.0).product() {
            let mut blocks = self.blocks;
            for &(len, strides) in &self.outer {
                blocks.addresses = step(blocks.addresses, strides, index % len);
                index /= len;
            }
            copy(blocks);
        }
    }

    /// # Safety
    /// Both arrays are valid, on the host, and apart.
    pub unsafe fn copy_on_host(&self) {
        self.for_each(|Blocks { addresses, strides, bytes, count }| {
            for index in 0..count {
                let [dest, source] = step(addresses, strides, index);
                // SAFETY: by the contract.
                unsafe { (dest as *mut u8).copy_from_nonoverlapping(source as *const u8, bytes) };
            }
        });
    }
}

fn step(addresses: [usize; 2], strides: [isize; 2], steps: usize) -> [usize; 2] {
    [0, 1].map(|side| addresses[side].wrapping_add_signed(strides[side] * steps as isize))
}
