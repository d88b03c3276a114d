//! Lends a large stack to a thread that has a small one.
//!
//! A program's thread or coroutine may have 16 KiB of stack. One poll of libfabric takes nearly
//! that, and init or reading debug information several times more.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// With this much stack left, a thread stays on its own.
const ROOM: usize = 256 << 10;
/// The size of a lent stack.
const BYTES: usize = 2 << 20;
/// The lowest part of a lent stack, which faults if it is touched.
const GUARD: usize = 64 << 10;
/// The most of a thread's stack that is counted on. A stack with no limit is reported as reaching
/// down over addresses that later mappings may take.
const DEEPEST: usize = 1 << 30;
/// A size between that of a transfer's future and that of a collective's, whose frames take up to
/// 10 KiB.
const LARGE_FUTURE: usize = 512;

/// The main thread's `ROOMY`, as a start and a length, which saves that thread an access to
/// thread-local storage. The length is written last, with a release that pairs with the acquire in
/// `with_stack`.
static MAIN: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

thread_local! {
    /// The lowest and the highest stack pointer that have room below them. Zeros until first use.
    static ROOMY: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A lent stack that is not in use. One is enough to keep, since threads take turns in libfabric
/// and all other uses are rare.
static SPARE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Roughly the caller's stack pointer.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let marker = MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}

/// Runs `work` on this thread, with plenty of stack.
#[inline(always)]
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    let len = MAIN[1].load(Acquire);
    let is_on_main = stack_pointer().wrapping_sub(MAIN[0].load(Relaxed)) < len;
    if is_on_main || cfg!(miri) { call(work) } else { off_main(work) }
}

/// Passes `body` to `run`, as `with_stack` does if the future that `body` makes is large. `_start`
/// is never called: it only names that future's type, so the choice costs nothing.
#[inline(always)]
pub fn with_stack_for<B, F, T>(
    body: B,
    _start: impl FnOnce(B) -> F,
    run: impl FnOnce(B) -> T,
) -> T {
    if const { size_of::<F>() > LARGE_FUTURE } { with_stack(|| run(body)) } else { run(body) }
}

/// Keeps the frame of `work` out of its caller's, which may be on the small stack.
#[inline(never)]
fn call<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[inline(never)]
fn off_main<T>(work: impl FnOnce() -> T) -> T {
    if has_room() { call(work) } else { on_lent_stack(work) }
}

fn has_room() -> bool {
    if ROOMY.get() == (0, 0) {
        measure();
    }
    let (low, high) = ROOMY.get();
    (low..high).contains(&stack_pointer())
}

/// Sets `ROOMY` for this thread, and `MAIN` if it is the main thread.
#[cold]
fn measure() {
    let (low, high) = on_lent_stack(own_stack).unwrap_or((0, 0));
    let low = (low + ROOM).max(high.saturating_sub(DEEPEST));
    ROOMY.set((low, high));
    // Only the main thread's stack stays. Another's may be freed, and a smaller one take its place.
    if nix::unistd::gettid() == nix::unistd::getpid() && MAIN[1].load(Relaxed) == 0 {
        MAIN[0].store(low, Relaxed);
        MAIN[1].store(high.saturating_sub(low), Release);
    }
}

/// The two ends of the stack that this thread started with.
fn own_stack() -> Option<(usize, usize)> {
    let (mut attributes, mut low, mut len) = (MaybeUninit::uninit(), null_mut(), 0);
    // SAFETY: the attributes are used only once the first call has filled them in.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (low.addr(), low.addr() + len)
        })
    }
}

fn new_stack() -> Option<*mut c_void> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK | libc::MAP_NORESERVE;
    // SAFETY: a new mapping wherever the kernel likes disturbs nothing, and the guard is within it.
    unsafe {
        Some(libc::mmap(null_mut(), BYTES, access, flags, -1, 0))
            .filter(|stack| *stack != libc::MAP_FAILED)
            .inspect(|stack| _ = libc::mprotect(*stack, GUARD, libc::PROT_NONE))
    }
}

extern "C" fn enter(run: &mut &mut dyn FnMut()) {
    run();
}

/// Calls `run` with the stack pointer at `top`. The directives let a backtrace cross the switch.
///
/// # Safety
/// The memory below `top`, a multiple of 16, is free to be a stack.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn switch(run: &mut &mut dyn FnMut(), top: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rsi",
        "call {enter}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        enter = sym enter,
    )
}

/// # Safety
/// As above.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn switch(run: &mut &mut dyn FnMut(), top: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x1",
        "bl {enter}",
        "mov sp, x29",
        ".cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        enter = sym enter,
    )
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("symheap runs only on x86-64 and aarch64");

/// Runs `work` on this thread, on a stack of the library's. If there is no memory for one, it runs
/// `work` on the thread's own.
#[cold]
#[inline(never)]
pub fn on_lent_stack<T>(work: impl FnOnce() -> T) -> T {
    // Acquire pairs with the release of the swap below.
    let spare = Some(SPARE.swap(null_mut(), Acquire)).filter(|stack| !stack.is_null());
    let Some(stack) = spare.or_else(new_stack) else { return call(work) };
    // A cancellation could not unwind across the switch.
    let _guard = crate::sync::Uncancellable::new();
    let own = ROOMY.replace((stack.addr() + GUARD + ROOM, stack.addr() + BYTES));
    let (mut work, mut result) = (Some(work), None);
    let mut run =
        || result = work.take().map(|work| panic::catch_unwind(AssertUnwindSafe(|| call(work))));
    // SAFETY: the stack is aligned and this thread's alone.
    unsafe { switch(&mut (&mut run as &mut dyn FnMut()), stack.addr() + BYTES) };
    ROOMY.set(own);
    let surplus = SPARE.swap(stack, AcqRel);
    if !surplus.is_null() {
        // SAFETY: a stack is the spare only while nobody is on it.
        unsafe { libc::munmap(surplus, BYTES) };
    }
    result.expect("it has run").unwrap_or_else(|panic| panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::thread;

    use super::*;

    /// Each level takes 100 KiB, so thirty need more than one lent stack.
    fn descend(levels: u32) -> u32 {
        with_stack(|| {
            let frame = [1u8; 100 << 10];
            let below = if levels > 1 { descend(levels - 1) } else { 0 };
            below + u32::from(black_box(&frame)[0])
        })
    }

    #[test]
    fn a_small_thread_gets_all_the_stack_that_it_asks_for() {
        let small = thread::Builder::new().stack_size(16 << 10).spawn(|| [1, 30].map(descend));
        assert_eq!(small.unwrap().join().unwrap(), [1, 30]);
    }

    #[test]
    fn a_large_thread_stays_on_its_own() {
        let (low, high) = own_stack().unwrap();
        assert!((low..high).contains(&with_stack(stack_pointer)));
        assert!(!(low..high).contains(&on_lent_stack(stack_pointer)));
    }

    #[test]
    fn a_panic_comes_back_to_the_callers_stack() {
        assert!(panic::catch_unwind(|| on_lent_stack(|| panic!("on purpose"))).is_err());
    }
}
