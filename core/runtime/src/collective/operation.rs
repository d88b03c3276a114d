//! The arithmetic of reductions, written once for every type that Rust has.

use num_complex::Complex;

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
pub type Kernel = unsafe extern "C" fn(*mut u8, *const u8, usize);

/// A reduction on one type.
#[derive(Clone, Copy)]
pub struct Operation {
    kernel: Kernel,
    reduction: Reduction,
    width: usize,
    class: Class,
}

impl Operation {
    /// For the floating types that only C has. The width is a power of two up to 16.
    pub fn new(kernel: Kernel, reduction: Reduction, width: usize) -> Self {
        Self { kernel, reduction, width, class: Class::Foreign }
    }

    /// For the two real types of 16 bits, which a GPU has and Rust lacks.
    pub fn on_halves(kernel: Kernel, reduction: Reduction, is_bfloat: bool) -> Self {
        let class = if is_bfloat { Class::Bfloat } else { Class::Float };
        Self { kernel, reduction, width: 2, class }
    }

    /// `None` if the type lacks that reduction.
    #[inline]
    pub fn of<T: Number>(reduction: Reduction) -> Option<Self> {
        Some(Self {
            class: T::CLASS,
            ..Self::new(T::kernel(reduction)?, reduction, size_of::<T>())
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

    /// What a signature says of it. A sign changes only which integer is the greater.
    #[inline]
    pub(super) fn code(self) -> usize {
        let compares = matches!(self.reduction, Reduction::Max | Reduction::Min);
        let is_moot = self.class == Class::Signed && !compares;
        let class = if is_moot { Class::Unsigned } else { self.class };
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

    /// # Safety
    /// Both are valid for `len` bytes of whole elements, and do not overlap.
    #[inline]
    pub(crate) unsafe fn apply(self, into: *mut u8, other: *const u8, len: usize) {
        // SAFETY: passed on from the caller.
        unsafe { (self.kernel)(into, other, len) }
    }
}

pub trait Number: Copy {
    const CLASS: Class;

    fn kernel(reduction: Reduction) -> Option<Kernel>;
}

/// # Safety
/// As for `Operation::apply`. Neither side need be aligned.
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

macro_rules! numbers {
    ($class:expr, $reductions:tt for $($type:ty),+) => { $(numbers!($class, $reductions one $type);)+ };
    ($class:expr, { $($reduction:ident => $combine:expr),+ } one $type:ty) => {
        impl Number for $type {
            const CLASS: Class = $class;

            #[inline]
            fn kernel(reduction: Reduction) -> Option<Kernel> {
                $(if reduction == Reduction::$reduction {
                    type Element = $type;
                    unsafe extern "C" fn kernel(into: *mut u8, other: *const u8, len: usize) {
                        // SAFETY: a kernel has the conditions of `Operation::apply`.
                        unsafe { fold::<Element>(into, other, len, $combine) }
                    }
                    return Some(kernel);
                })+
                None
            }
        }
    };
}

numbers!(if Self::MIN == 0 { Class::Unsigned } else { Class::Signed }, {
    And => |a, b| a & b, Or => |a, b| a | b, Xor => |a, b| a ^ b, Max => Ord::max, Min => Ord::min,
    Sum => Element::wrapping_add, Product => Element::wrapping_mul
} for i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
numbers!(Class::Float, {
    Max => Element::max, Min => Element::min, Sum => |a, b| a + b, Product => |a, b| a * b
} for f32, f64);
numbers!(Class::Complex, {
    Sum => |a, b| a + b, Product => |a, b| a * b
} for Complex<f32>, Complex<f64>);
