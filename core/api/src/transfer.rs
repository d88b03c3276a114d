//! Puts and gets of slices, for `Peer`, which waits for them, and for `Scope`, which does not.
//!
//! This is where a borrowed slice becomes the runtime's buffer, which has no lifetime. No such
//! buffer leaves the module.

use std::marker::PhantomData;

use bytemuck::Pod;
use symheap_profile::record;
use symheap_runtime::{Input, Mode, Output, Signal, Target};

use crate::buffer::sealed::Contiguous;
use crate::buffer::{
    Elements, InPlace, Writable, address, bytes, check_apart_on_gpu, check_get, check_put,
};
use crate::error::{Result, named, or_error};
use crate::location::Location;
use crate::strided::Strided;
use crate::sym::Sym;

/// One transfer to or from a PE, which has finished with its local side before `'a` ends.
pub(crate) struct Transfer<'a> {
    target: Target<'a>,
    mode: Mode,
    /// Invariant, so that `'a` cannot be shortened to fit a buffer that dies sooner.
    buffer: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub fn blocking(target: Target<'a>) -> Self {
        Self { target, mode: Mode::Blocking, buffer: PhantomData }
    }

    /// # Safety
    /// The target's context is quieted after the transfer starts, and before `'a` ends.
    #[inline(always)]
    pub unsafe fn nonblocking(target: Target<'a>) -> Self {
        Self { target, mode: Mode::NonBlocking, buffer: PhantomData }
    }

    #[inline(always)]
    fn input<T>(&self, source: &'a (impl Elements<T> + ?Sized)) -> Input {
        let source = source.elements();
        // SAFETY: the elements are borrowed for `'a`, which outlasts the transfer.
        unsafe { Input::new(source.cast(), bytes(source)) }
    }

    /// The destination, and its elements for the checks.
    #[inline(always)]
    fn output<T: Pod>(&self, dest: impl Writable<T> + 'a) -> (Output, *const [T]) {
        let dest = dest.into_elements();
        // SAFETY: the elements may be written for `'a`, which outlasts the transfer, and any bytes
        // make a `T`.
        (unsafe { Output::new(dest.cast(), bytes(dest)) }, dest)
    }

    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(
        self,
        dest: &[Sym<T, impl Location>],
        source: &'a (impl Elements<T> + ?Sized),
    ) -> Result<()> {
        let name = c"put";
        or_error(name, check_put(self.target, dest, source.elements()))?;
        let (target, source) = (self.target.named(name.into()), self.input(source));
        or_error(name, target.put(address(dest), source, self.mode))
    }

    #[inline(always)]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        self,
        dest: &[Sym<T, impl Location>],
        source: &'a (impl Elements<T> + ?Sized),
        signal: Signal,
    ) -> Result<()> {
        let name = c"put_signal";
        or_error(name, check_put(self.target, dest, source.elements()))?;
        let (target, source) = (self.target.named(name.into()), self.input(source));
        // This fails under a profile, so a near put pays nothing for one.
        if target.try_put_signal(address(dest), source, signal) {
            return Ok(());
        }
        let _call = record::Call::here(name);
        or_error(name, target.put_signal_by_any_route(address(dest), source, signal, self.mode))
    }

    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(
        self,
        dest: impl Writable<T> + 'a,
        source: &[Sym<T, impl Location>],
    ) -> Result<()> {
        let (name, (output, dest)) = (c"get", self.output(dest));
        or_error(name, check_get(self.target, dest, source))?;
        or_error(name, self.target.named(name.into()).get(output, address(source), self.mode))
    }

    /// A strided transfer blocks in either mode. The runtime takes the local slice for its span,
    /// since both start at the lowest block.
    #[track_caller]
    pub fn put_strided<T: Pod>(
        self,
        dest: &[Sym<T, impl Location>],
        source: &'a (impl Elements<T> + ?Sized),
        shape: Strided,
    ) -> Result<()> {
        named(c"put_strided", |routine| {
            let fit = shape.fit_put(dest.elements(), source.elements())?;
            check_apart_on_gpu(
                self.target,
                &dest[..fit.symmetric.len()],
                fit.local,
                InPlace::Refused,
            )?;
            fit.shape.put(self.target.named(routine), fit.first, self.input(source))
        })
    }

    #[track_caller]
    pub fn get_strided<T: Pod>(
        self,
        dest: impl Writable<T> + 'a,
        source: &[Sym<T, impl Location>],
        shape: Strided,
    ) -> Result<()> {
        named(c"get_strided", |routine| {
            let (output, dest) = self.output(dest);
            let fit = shape.fit_get(dest, source.elements())?;
            check_apart_on_gpu(
                self.target,
                &source[..fit.symmetric.len()],
                fit.local,
                InPlace::Refused,
            )?;
            fit.shape.get(self.target.named(routine), output, fit.first)
        })
    }
}
