//! Non-blocking operations, and the quiet that ends them before their buffers' borrows end.

use std::fmt;
use std::marker::PhantomData;
use std::panic;

use bytemuck::Pod;
use symheap_profile::record::{self, Origin};
use symheap_runtime::{Context as RawContext, Pe};

use crate::buffer::Elements;
use crate::error::{Result, as_int, or_error};
use crate::location::Location;
use crate::signal::Signal;
use crate::sym::Sym;
use crate::transfer::Transfer;

/// Starts operations that complete when
/// [`Context::nonblocking`](crate::Context::nonblocking) returns.
///
/// Their buffers are borrowed for the whole of that call, and it is the call that waits, not a
/// value's destructor. So `mem::forget` cannot skip the wait.
///
/// ```
/// let shmem = symheap::init()?;
/// let table = shmem.alloc::<u64>(4)?;
/// let mut rows = vec![[1; 4]; shmem.n_pes()];
/// shmem.nonblocking(|scope| {
///     for (pe, row) in rows.iter_mut().enumerate() {
///         scope.get(row, &table, pe)?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(rows[0], [0; 4]);
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// A buffer cannot be read while a get may be filling it:
///
/// ```compile_fail,E0503
/// # let shmem = symheap::init()?;
/// # let table = shmem.alloc::<u64>(4)?;
/// let mut row = [1; 4];
/// shmem.nonblocking(|scope| {
///     scope.get(&mut row, &table, 0)?;
///     Ok(row[0])
/// })?;
/// # shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor changed while a put may be reading it:
///
/// ```compile_fail,E0506
/// # let shmem = symheap::init()?;
/// # let table = shmem.alloc::<u64>(4)?;
/// let mut row = [1; 4];
/// shmem.nonblocking(|scope| {
///     scope.put(&table, &row, 0)?;
///     row[0] = 2;
///     Ok(())
/// })?;
/// # shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor freed, whatever is forgotten first:
///
/// ```compile_fail,E0597
/// # let shmem = symheap::init()?;
/// # let table = shmem.alloc::<u64>(4)?;
/// shmem.nonblocking(|scope| {
///     let row = vec![1; 4];
///     std::mem::forget(scope.put(&table, &row, 0));
///     std::mem::forget(scope);
///     Ok(())
/// })?;
/// # shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// The same goes for the symmetric side:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let table = shmem.alloc::<u64>(4)?;
/// let (row, slice) = ([1; 4], &table[..]);
/// shmem.nonblocking(|scope| {
///     scope.put(slice, &row, 0)?;
///     table.free()
/// })?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// And the scope cannot leave the call:
///
/// ```compile_fail,E0521
/// # let shmem = symheap::init()?;
/// let mut kept = None;
/// shmem.nonblocking(|scope| {
///     kept = Some(scope);
///     Ok(())
/// })?;
/// # drop(kept);
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Scope<'env> {
    pe: &'env Pe,
    context: &'env RawContext,
    /// The call that the quiet is charged to in a profile.
    caller: &'static panic::Location<'static>,
    /// Invariant, so that `'env` cannot be shortened to fit a buffer that dies sooner.
    buffers: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl<'env> Scope<'env> {
    /// Lends a scope to `start`. Dropping the scope afterwards quiets the context, even on a panic.
    #[track_caller]
    pub(crate) fn run<T>(
        pe: &'env Pe,
        context: &'env RawContext,
        start: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        start(&Self { pe, context, caller: panic::Location::caller(), buffers: PhantomData })
    }

    #[inline]
    fn transfer(&self, pe: usize) -> Result<Transfer<'env>> {
        let target = or_error(c"pe", self.context.target(self.pe.call(c"pe"), as_int(pe)))?;
        // SAFETY: only `run` owns a scope, and it drops it, which quiets the context, before `'env`
        // ends.
        Ok(unsafe { Transfer::nonblocking(target) })
    }

    /// Starts a [`Peer::put`](crate::Peer::put).
    #[track_caller]
    pub fn put<T: Pod>(
        &self,
        dest: &'env [Sym<T, impl Location>],
        source: &'env (impl Elements<T> + ?Sized),
        pe: usize,
    ) -> Result<()> {
        self.transfer(pe)?.put(dest, source)
    }

    /// Starts a [`Peer::put_signal`](crate::Peer::put_signal).
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &'env [Sym<T, impl Location>],
        source: &'env (impl Elements<T> + ?Sized),
        word: &'env Sym<u64, impl Location>,
        signal: Signal,
        pe: usize,
    ) -> Result<()> {
        self.transfer(pe)?.put_signal(dest, source, signal.on(word))
    }

    /// Starts a [`Peer::get`](crate::Peer::get).
    #[track_caller]
    pub fn get<T: Pod>(
        &self,
        dest: &'env mut [T],
        source: &'env [Sym<T, impl Location>],
        pe: usize,
    ) -> Result<()> {
        self.transfer(pe)?.get(dest, source)
    }

    /// Starts a [`Peer::get_symmetric`](crate::Peer::get_symmetric).
    #[track_caller]
    pub fn get_symmetric<T: Pod>(
        &self,
        dest: &'env [Sym<T, impl Location>],
        source: &'env [Sym<T, impl Location>],
        pe: usize,
    ) -> Result<()> {
        self.transfer(pe)?.get(dest, source)
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let _call = record::Call::new(c"quiet", Origin::Source(self.caller));
        self.context.quiet(self.pe.call(c"quiet"));
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Scope").finish_non_exhaustive()
    }
}
