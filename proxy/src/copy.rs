//! The copy with which the CPU moves data to and from symmetric memory on the host. `buffer` is its
//! safe interface.
//!
//! Another thread may be using either side: a program's thread with atomics, or the proxy with this
//! copy. A plain copy would then be a data race. Rust's atomics will not do either, since they must
//! have the same size as those that they race with, and the copy does not know the element type.
//!
//! So the moves are made where the compiler cannot see them, as another process or a NIC makes
//! them. To Rust they are relaxed atomics of the program's own size, which may read and leave any
//! mixture of the racing values.
//!
//! The Miri test in `core/api/races` builds this file alone, so it imports nothing of the crate.

// Miri cannot call C, so under Miri only the copies of single words tolerate races.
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

/// Moves one word with one load and one store.
///
/// # Safety
/// As for `copy`, with a `LEN` of 1, 2, 4 or 8.
#[cfg(not(miri))]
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
    // SAFETY: each arm reads and writes `LEN` bytes, which are valid. Neither architecture needs
    // alignment.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        match LEN {
            8 => moves!("ldr {word}, [{source}]", "str {word}, [{dest}]"),
            4 => moves!("ldr {word:w}, [{source}]", "str {word:w}, [{dest}]"),
            2 => moves!("ldrh {word:w}, [{source}]", "strh {word:w}, [{dest}]"),
            _ => moves!("ldrb {word:w}, [{source}]", "strb {word:w}, [{dest}]"),
        }
        #[cfg(target_arch = "x86_64")]
        match LEN {
            8 => moves!("mov {word}, [{source}]", "mov [{dest}], {word}"),
            4 => moves!("mov {word:e}, [{source}]", "mov [{dest}], {word:e}"),
            2 => moves!("movzx {word:e}, word ptr [{source}]", "mov [{dest}], {word:x}"),
            _ => moves!("movzx {word:e}, byte ptr [{source}]", "mov [{dest}], {word:l}"),
        }
    }
}

/// The same for Miri, which runs no assembly. It assumes that an aligned word is one element, and so
/// uses an atomic of that size.
///
/// # Safety
/// As for `copy`, with a `LEN` of 1, 2, 4 or 8.
#[cfg(miri)]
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
    // SAFETY: each arm moves `LEN` bytes, which are valid, and the atomics are aligned.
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

/// The C library's `memmove`, through a pointer that the compiler cannot see through. It would
/// treat a direct call as a plain copy.
///
/// # Safety
/// As for `copy`.
#[cfg(not(miri))]
#[expect(clippy::pointers_in_nomem_asm_block, reason = "the pointer only passes through")]
#[inline(always)]
unsafe fn memmove(source: *const u8, dest: *mut u8, len: usize) {
    let mut function: unsafe extern "C" fn(_, _, _) -> _ = libc::memmove;
    // SAFETY: the assembly is empty, so the function is `memmove`, and both ranges are valid.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) function, options(pure, nomem, nostack, preserves_flags));
        function(dest.cast(), source.cast(), len);
    }
}

/// Copies a megabyte or more. On AMD, glibc stops using `rep movsb` past the size of a core's
/// cache. But on processors with AVX-512 it stays a fifth faster than glibc's vector loop, as long
/// as the two sides have the same offset in a cache line.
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
