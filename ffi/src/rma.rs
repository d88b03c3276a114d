//! Puts, gets, atomics, signals and their ordering.

use std::ffi::c_int;
use std::slice;

use symheap_base::{Error, Result, Routine};
use symheap_proxy::Atomic;
use symheap_proxy::descriptor::Amo;
use symheap_runtime::{Context, Input, Mode, Output, Signal, Strided, Target, Transport};

use crate::current::{current, with_pe};
use crate::handles::Handle;
use crate::teams::{context, live_context, unless_invalid};

#[inline(always)]
fn on_target(
    routine: Routine,
    handle: Handle,
    pe: c_int,
    operation: impl FnOnce(Target) -> Result<()>,
) {
    with_pe(routine, |this| operation(context(this, handle)?.target(this.call(routine), pe)?));
}

/// Tries an operation by a plain load or store, and if that cannot be done takes the `general`
/// path.
#[inline(always)]
fn direct_or(
    (routine, handle, pe): (Routine, Handle, c_int),
    direct: impl FnOnce(&Context, &Transport) -> bool,
    general: impl Fn(Target) -> Result<()>,
) {
    // The closure is passed by reference, since copying what has just been stored field by field
    // stalls the processor.
    #[inline(never)]
    extern "C-unwind" fn out_of_line<F: Fn()>(work: &F) {
        work();
    }
    if let Some(this) = current()
        && let Some(context) = live_context(this, handle)
        && direct(context, &this.transport)
    {
        return;
    }
    out_of_line(&move || on_target(routine, handle, pe, &general));
}

/// One entry point for each mode, so that every argument travels in a register.
macro_rules! transfers {
    ($put:ident, $get:ident, $mode:expr) => {
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $put(
            routine: Routine,
            context: Handle,
            dest: usize,
            source: Input,
            pe: c_int,
        ) {
            direct_or(
                (routine, context, pe),
                |context, transport| context.try_put(transport, dest, source, pe),
                move |target| target.put(dest, source, $mode),
            );
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn $get(
            routine: Routine,
            context: Handle,
            dest: Output,
            source: usize,
            pe: c_int,
        ) {
            direct_or(
                (routine, context, pe),
                |context, transport| context.try_get(transport, dest, source, pe, $mode),
                move |target| target.get(dest, source, $mode),
            );
        }
    };
}
transfers!(symheap_put, symheap_get, Mode::Blocking);
transfers!(symheap_put_nbi, symheap_get_nbi, Mode::NonBlocking);

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_put_signal(
    routine: Routine,
    context: Handle,
    dest: usize,
    source: Input,
    pe: c_int,
    signal: Signal,
    mode: Mode,
) {
    on_target(routine, context, pe, |target| target.put_signal(dest, source, signal, mode));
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
    #[inline(always)]
    pub fn of_put(&self) -> Result<Strided> {
        Strided::new(self.width, self.block, self.count, [self.dest_stride, self.source_stride])
    }

    #[inline(always)]
    fn of_get(&self) -> Result<Strided> {
        Strided::new(self.width, self.block, self.count, [self.source_stride, self.dest_stride])
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_put_strided(
    routine: Routine,
    context: Handle,
    dest: usize,
    source: *const u8,
    shape: Shape,
    pe: c_int,
) {
    on_target(routine, context, pe, |target| {
        let shape = shape.of_put()?;
        let (start, len) = shape.local_span(source)?;
        // SAFETY: the specification has the caller make every block valid, and only those are read.
        shape.put(target, dest, unsafe { Input::new(start, len) })
    });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_get_strided(
    routine: Routine,
    context: Handle,
    dest: *mut u8,
    source: usize,
    shape: Shape,
    pe: c_int,
) {
    on_target(routine, context, pe, |target| {
        let shape = shape.of_get()?;
        let (start, len) = shape.local_span(dest)?;
        // SAFETY: the specification has the caller make every block valid, and only those are
        // written.
        shape.get(target, unsafe { Output::new(start, len) }, source)
    });
}

/// `old` has the word's width, and is null for an atomic that fetches nothing.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_atomic(
    routine: Routine,
    context: Handle,
    word: usize,
    operand: u64,
    old: Output,
    pe: c_int,
    comparand: u64,
    amo: Amo,
    mode: Mode,
) {
    let atomic = Atomic { amo, operand, comparand };
    direct_or(
        (routine, context, pe),
        |context, transport| context.try_atomic(transport, word, atomic, old, pe),
        move |target| target.atomic(word, atomic, old, mode),
    );
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_fence(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle).map(|context| context.fence(pe.call(routine)))
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_quiet(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle).map(|context| context.quiet(pe.call(routine)))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_quiet_pes(
    routine: Routine,
    handle: Handle,
    pes: *const c_int,
    count: usize,
) {
    unless_invalid(routine, handle, (), |pe| match count {
        0 => context(pe, handle).map(drop),
        _ if pes.is_null() => Err(Error::Null { what: "target_pes" }),
        // SAFETY: the specification has the caller give the array `count` entries.
        _ => context(pe, handle)?
            .quiet_pes(pe.call(routine), unsafe { slice::from_raw_parts(pes, count) }),
    });
}

/// A session only hints that operations may be batched, as a burst's always are. Its end sends
/// whatever is still being packed.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_session(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle).map(|_| pe.transport.engine().flush())
    });
}
