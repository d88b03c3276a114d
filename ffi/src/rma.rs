//! Puts, gets, atomics, signals and their ordering.

use std::ffi::c_int;
use std::slice;

use symheap_core::{
    Action, Amo, Atomic, Error, Mode, Pe, Result, Routine, Signal, Strided, Toward, process,
};

use crate::handles::Handle;
use crate::teams::{context, live_context, unless_invalid};
use crate::with_pe;

#[inline(always)]
fn toward(
    routine: Routine,
    handle: Handle,
    target: c_int,
    call: impl FnOnce(Toward) -> Result<()>,
) {
    with_pe(routine, |pe| call(pe.toward(routine, context(pe, handle)?, target)?));
}

/// Does the `action` at once if there is one and it has a `Pe::shortcut`, and else the `call`.
///
/// # Safety
/// The action's own pointer is valid for `len` bytes, and an atomic's address is aligned.
#[inline(always)]
unsafe fn shortcut_or(
    (routine, handle, target): (Routine, Handle, c_int),
    (address, len, action): (usize, usize, Option<Action>),
    call: impl Fn(Toward) -> Result<()>,
) {
    // By reference, since copying what has just been stored piecemeal stalls the processor.
    #[inline(never)]
    extern "C" fn out_of_line<F: Fn()>(work: &F) {
        work();
    }
    // SAFETY: as in `with_pe`.
    let pe = unsafe { process::current() };
    let shortcut =
        |pe: &Pe| pe.shortcut(live_context(pe, handle)?, (address, len, action?), target);
    match pe.and_then(shortcut).zip(action) {
        // SAFETY: the range is symmetric, and the caller vouches for the rest.
        Some((mapped, action)) => unsafe { action.apply(mapped, len) },
        None => out_of_line(&move || toward(routine, handle, target, &call)),
    }
}

/// One entry point for each mode, so that every argument travels in a register.
macro_rules! transfers {
    ($put:ident, $get:ident, $mode:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $put(
            routine: Routine,
            context: Handle,
            dest: usize,
            source: *const u8,
            len: usize,
            pe: c_int,
        ) {
            let put = (!source.is_null()).then_some(Action::Put { source });
            // SAFETY: the specification has the caller keep `source` valid for this long.
            unsafe {
                shortcut_or((routine, context, pe), (dest, len, put), move |toward| {
                    toward.put(dest, source, len, $mode)
                });
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(
            routine: Routine,
            context: Handle,
            dest: *mut u8,
            source: usize,
            len: usize,
            pe: c_int,
        ) {
            let get = (!dest.is_null()).then_some(Action::Get { dest });
            // SAFETY: the specification has the caller keep `dest` valid for this long.
            unsafe {
                shortcut_or((routine, context, pe), (source, len, get), move |toward| {
                    toward.get(dest, source, len, $mode)
                });
            }
        }
    };
}
transfers!(symheap_put, symheap_get, Mode::Blocking);
transfers!(symheap_put_nbi, symheap_get_nbi, Mode::NonBlocking);

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_put_signal(
    routine: Routine,
    context: Handle,
    dest: usize,
    source: *const u8,
    len: usize,
    pe: c_int,
    signal: Signal,
    mode: Mode,
) {
    // SAFETY: as for a put.
    toward(routine, context, pe, |toward| unsafe {
        toward.put_signal(dest, source, len, signal, mode)
    });
}

/// A strided transfer's arguments. All but `width` count elements.
#[repr(C)]
pub struct Shape {
    width: usize,
    block: usize,
    count: usize,
    dest_stride: isize,
    source_stride: isize,
}

impl Shape {
    pub fn of_put(&self) -> Result<Strided> {
        Strided::new(self.width, self.block, self.count, [self.dest_stride, self.source_stride])
    }

    fn of_get(&self) -> Result<Strided> {
        Strided::new(self.width, self.block, self.count, [self.source_stride, self.dest_stride])
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_put_strided(
    routine: Routine,
    context: Handle,
    dest: usize,
    source: *const u8,
    shape: Shape,
    pe: c_int,
) {
    // SAFETY: as for a put.
    toward(routine, context, pe, |toward| unsafe {
        toward.put_strided(dest, source, shape.of_put()?)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_get_strided(
    routine: Routine,
    context: Handle,
    dest: *mut u8,
    source: usize,
    shape: Shape,
    pe: c_int,
) {
    // SAFETY: as for a get.
    toward(routine, context, pe, |toward| unsafe {
        toward.get_strided(dest, source, shape.of_get()?)
    });
}

/// `old` is null for an atomic that fetches nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_atomic(
    routine: Routine,
    context: Handle,
    word: usize,
    operand: u64,
    old: *mut u8,
    pe: c_int,
    comparand: u64,
    width: usize,
    amo: Amo,
    mode: Mode,
) {
    let atomic = Atomic { amo, operand, comparand };
    let action = (word & (width - 1) == 0).then_some(Action::Atomic { atomic, old });
    // SAFETY: as for a get.
    unsafe {
        shortcut_or((routine, context, pe), (word, width, action), move |toward| {
            toward.atomic(word, width, atomic, old, mode)
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn symheap_fence(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle).map(|context| pe.fence(routine, context))
    });
}

#[unsafe(no_mangle)]
extern "C" fn symheap_quiet(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle).map(|context| pe.quiet(routine, context))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_quiet_toward(
    routine: Routine,
    handle: Handle,
    pes: *const c_int,
    count: usize,
) {
    unless_invalid(routine, handle, (), |pe| match count {
        0 => context(pe, handle).map(drop),
        _ if pes.is_null() => Err(Error::Null { what: "target_pes" }),
        // SAFETY: the caller says that the array has `count` entries.
        _ => pe.quiet_toward(routine, context(pe, handle)?, unsafe {
            slice::from_raw_parts(pes, count)
        }),
    });
}

/// A session only hints that operations may be batched, as a burst's always are. Its end sends
/// whatever is still being packed.
#[unsafe(no_mangle)]
extern "C" fn symheap_session(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| context(pe, handle).map(|_| pe.flush()));
}
