//! Non-blocking operations.

use std::marker::PhantomData;

use bytemuck::Pod;
use symheap_runtime::Mode;

use crate::error::Result;
use crate::{Context, Elements, Signal, Sym};

/// Starts operations that complete when [`Context::nonblocking`] returns.
///
/// Their buffers are borrowed for the whole of that call, and it is the call that waits, not a
/// value's destructor. So there is nothing to forget.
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
    context: &'env Context<'env>,
    /// Invariant, so that `'env` cannot be shortened to fit a buffer that dies sooner.
    buffers: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl Context<'_> {
    /// Runs `start`, which may begin non-blocking operations, and then quiets the context, even
    /// if `start` fails or panics.
    pub fn nonblocking<'env, T>(
        &'env self,
        start: impl FnOnce(&Scope<'env>) -> Result<T>,
    ) -> Result<T> {
        struct Quiet<'a>(&'a Context<'a>);
        impl Drop for Quiet<'_> {
            fn drop(&mut self) {
                self.0.quiet();
            }
        }
        let _quiet = Quiet(self);
        start(&Scope { context: self, buffers: PhantomData })
    }
}

impl<'env> Scope<'env> {
    /// Starts a [`Peer::put`](crate::Peer::put).
    pub fn put<T: Pod>(
        &self,
        dest: &'env [Sym<T>],
        source: &'env (impl Elements<T> + ?Sized),
        pe: usize,
    ) -> Result<()> {
        // SAFETY: `'env` outlasts the quiet in `nonblocking`.
        unsafe { self.context.pe(pe)?.send(dest, source, None, Mode::NonBlocking) }
    }

    /// Starts a [`Peer::put_signal`](crate::Peer::put_signal).
    pub fn put_signal<T: Pod>(
        &self,
        dest: &'env [Sym<T>],
        source: &'env (impl Elements<T> + ?Sized),
        word: &'env Sym<u64>,
        signal: Signal,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: as in `put`.
        unsafe { self.context.pe(pe)?.send(dest, source, Some((word, signal)), Mode::NonBlocking) }
    }

    /// Starts a [`Peer::get`](crate::Peer::get).
    pub fn get<T: Pod>(
        &self,
        dest: &'env mut [T],
        source: &'env [Sym<T>],
        pe: usize,
    ) -> Result<()> {
        // SAFETY: as in `put`.
        unsafe { self.context.pe(pe)?.fetch(dest, source, Mode::NonBlocking) }
    }
}
