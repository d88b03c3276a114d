//! The one copy to and from symmetric memory.
//!
//! Another thread may be using either side: a program's, with atomics, or the proxy, with this. A
//! plain copy would then be a data race. Atomics will not do either, since they must have the size
//! of those that they race with, and bytes have no element type. So the moves are made where the
//! compiler cannot see, as another process or a NIC makes them. To Rust they are relaxed atomics of
//! the program's own size, which may read and leave any mixture of the racing values.

// Miri calls no C, so it can check only the words for races.
#[cfg(miri)]
use std::ptr::copy as memmove;

/// `memmove`, but a single word moves in one store: that saves the call, and a waiter sees the
/// word change exactly once, where `memmove` may store it twice.
///
/// # Safety
/// Both pointers are valid for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(source: *const u8, dest: *mut u8, len: usize) {
    // SAFETY: each arm moves exactly `len` bytes, at any alignment.
    unsafe {
        if len == 8 {
            return copy_word::<8>(source, dest);
        }
        match len {
            4 => copy_word::<4>(source, dest),
            2 => copy_word::<2>(source, dest),
            1 => copy_word::<1>(source, dest),
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            0x10_0000.. => copy_long(source, dest, len),
            _ => memmove(source, dest, len),
        }
    }
}

/// # Safety
/// As for `copy`, with a `LEN` of 1, 2, 4 or 8.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline(always)]
unsafe fn copy_word<const LEN: usize>(source: *const u8, dest: *mut u8) {
    macro_rules! moves {
        ($load:literal, $store:literal) => {
            std::arch::asm!(
                $load,
                $store,
                source = in(reg) source,
                dest = in(reg) dest,
                word = out(reg) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: passed on from the caller.
    unsafe {
        match LEN {
            8 => moves!("mov {word}, [{source}]", "mov [{dest}], {word}"),
            4 => moves!("mov {word:e}, [{source}]", "mov [{dest}], {word:e}"),
            2 => moves!("movzx {word:e}, word ptr [{source}]", "mov [{dest}], {word:x}"),
            _ => moves!("movzx {word:e}, byte ptr [{source}]", "mov [{dest}], {word:l}"),
        }
    }
}

/// Without assembly, a word that is aligned is taken for an element of that size.
///
/// # Safety
/// As for `copy`, with a `LEN` of 1, 2, 4 or 8.
#[cfg(not(all(target_arch = "x86_64", not(miri))))]
#[inline(always)]
unsafe fn copy_word<const LEN: usize>(source: *const u8, dest: *mut u8) {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

    macro_rules! moves {
        ($atomic:ty) => {
            <$atomic>::from_ptr(dest.cast())
                .store(<$atomic>::from_ptr(source.cast_mut().cast()).load(Relaxed), Relaxed)
        };
    }
    // SAFETY: passed on from the caller, and the atomics are aligned.
    unsafe {
        match LEN {
            _ if !(source.addr() | dest.addr()).is_multiple_of(LEN) => memmove(source, dest, LEN),
            8 => moves!(AtomicU64),
            4 => moves!(AtomicU32),
            2 => moves!(AtomicU16),
            _ => moves!(AtomicU8),
        }
    }
}

/// The C library's, which the compiler would otherwise take for a plain copy of its own.
///
/// # Safety
/// As for `copy`.
#[cfg(not(miri))]
#[expect(clippy::pointers_in_nomem_asm_block, reason = "the pointer only passes through")]
#[inline(always)]
unsafe fn memmove(source: *const u8, dest: *mut u8, len: usize) {
    let mut function: unsafe extern "C" fn(_, _, _) -> _ = libc::memmove;
    // SAFETY: the assembly is empty, and the rest is passed on from the caller.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) function, options(pure, nomem, nostack, preserves_flags));
        function(dest.cast(), source.cast(), len);
    }
}

/// Past the size of a core's cache glibc stops using `rep movsb` on AMD, but on processors with
/// AVX-512 it stays a fifth faster than the vector loop, when the two sides line up.
///
/// # Safety
/// As for `copy`.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline(never)]
unsafe fn copy_long(source: *const u8, dest: *mut u8, len: usize) {
    let distance = source.addr().abs_diff(dest.addr());
    let suits = distance >= len && distance.is_multiple_of(64) && len <= 64 << 20;
    // SAFETY: either way exactly `len` bytes move, and the instruction's ranges do not overlap.
    unsafe {
        if suits && is_x86_feature_detected!("avx512f") {
            std::arch::asm!("rep movsb", inout("rsi") source => _, inout("rdi") dest => _, inout("rcx") len => _, options(nostack, preserves_flags));
        } else {
            memmove(source, dest, len);
        }
    }
}
