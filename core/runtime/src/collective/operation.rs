//! The arithmetic of reductions, written once for every type that Rust has.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::Complex;
use symheap_proxy::{Dest, Side, Source};

/// How a reduction combines two elements.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Bitwise and, for integers.
    And,
    /// Bitwise or, for integers.
    Or,
    /// Bitwise exclusive or, for integers.
    Xor,
    /// The greater, for real numbers.
    Max,
    /// The lesser, for real numbers.
    Min,
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Product,
}

/// Which prefix a scan gives each member.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Inclusive,
    Exclusive,
}

/// What kind of number an element is. The first four are the device headers' `Number`.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Signed,
    Float,
    Bfloat,
    Complex,
    /// A floating type that only C has.
    Foreign,
}

/// An operation as a GPU's kernel knows it: on integers or reals of `width` bytes.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    pub reduction: Reduction,
    pub class: Class,
    pub width: u8,
}

/// Folds the elements of the second array, of so many bytes, into those of the first.
pub type Combine = unsafe extern "C" fn(*mut u8, *const u8, usize);

/// A reduction on one type.
#[derive(Clone, Copy)]
pub struct Operation {
    combine: Combine,
    reduction: Reduction,
    width: usize,
    class: Class,
}

impl Operation {
    /// Puts a value together from parts. Each member has zeros where the others' parts go.
    pub(crate) const MERGE: Self =
        Self { combine: or_bytes, reduction: Reduction::Or, width: 1, class: Class::Unsigned };

    /// For a floating type that Rust lacks. A GPU has those of class `Float` and `Bfloat`, and only
    /// the CPU those of class `Foreign`. The width is a power of two up to 16.
    ///
    /// # Safety
    /// `combine` needs no more than two arrays on the host that have the length which it is given.
    pub unsafe fn foreign(
        combine: Combine,
        reduction: Reduction,
        class: Class,
        width: usize,
    ) -> Self {
        Self { combine, reduction, width, class }
    }

    /// `None` if the type lacks that reduction.
    #[inline]
    pub fn of<T: Number>(reduction: Reduction) -> Option<Self> {
        Some(Self {
            combine: T::combine(reduction)?,
            reduction,
            width: size_of::<T>(),
            class: T::CLASS,
        })
    }

    /// `None` if only the CPU has it.
    pub(super) fn arithmetic(self) -> Option<Arithmetic> {
        let (class, width) = match (self.class, self.reduction) {
            (Class::Complex, Reduction::Sum) => (Class::Float, self.width / 2),
            (Class::Complex | Class::Foreign, _) => return None,
            (class, _) => (class, self.width),
        };
        Some(Arithmetic { reduction: self.reduction, class, width: width as u8 })
    }

    pub(super) const CODE_BITS: u32 = 9;

    /// The operation as a signature has it. Signed and unsigned integers count as the same unless
    /// they are compared, since their sums, products and bitwise results have the same bits.
    #[inline]
    pub(super) fn code(self) -> usize {
        let compares = matches!(self.reduction, Reduction::Max | Reduction::Min);
        let ignores_sign = self.class == Class::Signed && !compares;
        let class = if ignores_sign { Class::Unsigned } else { self.class };
        (self.width.trailing_zeros() as usize) << 6
            | (class as usize) << 3
            | self.reduction as usize
    }

    /// The code in the low bits of a signature's detail, in words.
    pub(super) fn describe(code: usize) -> String {
        let name = ["and", "or", "xor", "max", "min", "sum", "product", "?"][code % 8];
        let class = match code >> 3 & 7 {
            0 if matches!(name, "max" | "min") => "unsigned integers",
            0 => "integers",
            1 => "signed integers",
            3 => "bfloat16 numbers",
            4 => "complex numbers",
            _ => "floating numbers",
        };
        format!("{name} of {}-byte {class}", 1 << (code >> 6 & 7))
    }

    /// Folds the elements of `other` into those of `into`. It uses plain loads and stores, so the
    /// collectives give it only memory that nobody else is using: see `Team::has_racing_arrays`.
    #[inline(always)]
    pub(crate) fn apply(&self, into: Dest, other: Source) {
        assert!(
            into.side() == Side::Host && other.side() == Side::Host && into.len() == other.len()
        );
        // SAFETY: both arrays are on the host, and have that length.
        unsafe { (self.combine)(into.address(), other.address(), into.len()) }
    }
}

/// A type whose reductions are written here. It is not exported, so there are no others.
pub trait Number: Copy {
    const CLASS: Class;

    fn combine(reduction: Reduction) -> Option<Combine>;
}

/// # Safety
/// Both arrays are valid for `len` bytes. Neither need be aligned.
#[inline(always)]
unsafe fn fold<T: Copy>(into: *mut u8, other: *const u8, len: usize, combine: impl Fn(T, T) -> T) {
    let (into, other) = (into.cast::<T>(), other.cast::<T>());
    for index in 0..len / size_of::<T>() {
        // SAFETY: the index is within both.
        unsafe {
            into.add(index).write_unaligned(combine(
                into.add(index).read_unaligned(),
                other.add(index).read_unaligned(),
            ))
        }
    }
}

/// As `fold`, for reals of 16 bits. It converts a block at a time, which takes vector instructions.
///
/// # Safety
/// As for `fold`.
#[inline(always)]
unsafe fn fold_halves<T>(
    into: *mut u8,
    other: *const u8,
    len: usize,
    combine: impl Fn(f32, f32) -> f32,
) where
    T: Copy + Default,
    [T]: HalfFloatSliceExt,
{
    const BLOCK: usize = 128;
    let (mut halves, mut wide) = ([T::default(); BLOCK], [[0.0; BLOCK]; 2]);
    for start in (0..len).step_by(size_of_val(&halves)) {
        let count = BLOCK.min((len - start) / size_of::<T>());
        let (halves, bytes) = (&mut halves[..count], count * size_of::<T>());
        for (array, wide) in [into.cast_const(), other].into_iter().zip(&mut wide) {
            // SAFETY: the block is within both arrays, and any bits are a number.
            unsafe { halves.as_mut_ptr().cast::<u8>().copy_from(array.add(start), bytes) };
            halves.convert_to_f32_slice(&mut wide[..count]);
        }
        let [ours, theirs] = &mut wide;
        ours[..count].iter_mut().zip(theirs).for_each(|(a, b)| *a = combine(*a, *b));
        halves.convert_from_f32_slice(&ours[..count]);
        // SAFETY: as above.
        unsafe { into.add(start).copy_from(halves.as_ptr().cast(), bytes) };
    }
}

unsafe extern "C" fn or_bytes(into: *mut u8, other: *const u8, len: usize) {
    // SAFETY: `Operation::apply` gives two arrays of that length.
    unsafe { fold::<u8>(into, other, len, |a, b| a | b) }
}

macro_rules! numbers {
    ($class:expr, $fold:ident $reductions:tt for $($type:ty),+) => { $(numbers!($class, $fold $reductions one $type);)+ };
    ($class:expr, $fold:ident { $($reduction:ident => $combine:expr),+ } one $type:ty) => {
        impl Number for $type {
            const CLASS: Class = $class;

            #[inline]
            fn combine(reduction: Reduction) -> Option<Combine> {
                $(if reduction == Reduction::$reduction {
                    type Element = $type;
                    unsafe extern "C" fn combine(into: *mut u8, other: *const u8, len: usize) {
                        // SAFETY: `Operation::apply` gives two arrays of that length.
                        unsafe { $fold::<Element>(into, other, len, $combine) }
                    }
                    return Some(combine);
                })+
                None
            }
        }
    };
}

numbers!(if Self::MIN == 0 { Class::Unsigned } else { Class::Signed }, fold {
    And => |a, b| a & b, Or => |a, b| a | b, Xor => |a, b| a ^ b, Max => Ord::max, Min => Ord::min,
    Sum => Element::wrapping_add, Product => Element::wrapping_mul
} for i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
numbers!(if Self::MANTISSA_DIGITS == bf16::MANTISSA_DIGITS { Class::Bfloat } else { Class::Float }, fold_halves {
    Max => f32::max, Min => f32::min, Sum => |a, b| a + b, Product => |a, b| a * b
} for f16, bf16);
numbers!(Class::Float, fold {
    Max => Element::max, Min => Element::min, Sum => |a, b| a + b, Product => |a, b| a * b
} for f32, f64);
numbers!(Class::Complex, fold {
    Sum => |a, b| a + b, Product => |a, b| a * b
} for Complex<f32>, Complex<f64>);
