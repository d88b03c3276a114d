//! The running library: what belongs to this PE as a whole, and not to a team or a context.

use std::fmt;
use std::ops::Deref;
use std::slice;

use bytemuck::Pod;
use symheap_base::Compare;
use symheap_process as process;
use symheap_profile::record;
use symheap_proxy::Side;
use symheap_runtime::collective::barrier_all;
use symheap_runtime::trigger::When;
use symheap_runtime::{Call, Condition, Stats};

use crate::array::{Array, Origin};
use crate::attach::gpu_side;
use crate::context::Context;
use crate::element::Atom;
use crate::error::{Result, collective, or_end_job, or_error};
use crate::exit;
use crate::location::{Gpu, Location};
use crate::lock::Lock;
use crate::sym::Sym;
use crate::team::Team;

/// This PE, and its default [`Context`]. Any thread may use it.
///
/// Finalizing is collective, so dropping this does not do it. A PE that exits without
/// [`finalize`](Self::finalize) ends the job if it fails, or if the others still need it.
#[must_use = "call `finalize` on it before the program ends"]
pub struct Shmem(pub(crate) Context<'static>);

impl Deref for Shmem {
    type Target = Context<'static>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Shmem {
    /// This PE's number, from 0.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.owner.transport.me() as usize
    }

    /// The number of PEs in the job.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.owner.transport.npes() as usize
    }

    /// The team of all PEs.
    pub fn world(&self) -> Team<'_> {
        Team::predefined(&self.owner, self.owner.teams.world())
    }

    /// The team of the PEs on this node.
    pub fn shared(&self) -> Team<'_> {
        Team::predefined(&self.owner, self.owner.teams.shared())
    }

    /// Allocates `len` zeroed elements on every PE, and ends with a barrier. Every PE must call it,
    /// with the same size and alignment. The type has no padding and no invalid values, since
    /// other PEs read and write its bytes:
    ///
    /// ```compile_fail,E0277
    /// # let shmem = symheap::init()?;
    /// shmem.alloc::<(u8, u32)>(1)?;
    /// # Ok::<(), symheap::Error>(())
    /// ```
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Array<'_, T>> {
        Array::new(c"alloc", &self.owner, Origin::Heap(Side::Host), len, 1)
    }

    /// As [`alloc`](Self::alloc), in the memory of each PE's GPU.
    ///
    /// The first call attaches CUDA. A PE takes the GPU of its thread's current context; with none,
    /// a machine's PEs take turns over its GPUs. If any PE has no GPU, every PE gets an error of
    /// kind [`Environment`](crate::ErrorKind::Environment), and the job can go on.
    ///
    /// ```
    /// use symheap::ErrorKind;
    ///
    /// let shmem = symheap::init()?;
    /// match shmem.alloc_on_gpu::<f32>(3) {
    ///     Ok(field) => {
    ///         shmem.pe((shmem.my_pe() + 1) % shmem.n_pes())?.put(&field, &[1.0, 2.0, 3.0])?;
    ///         shmem.barrier()?;
    ///         assert_eq!(field.to_vec(), [1.0, 2.0, 3.0]);
    ///     }
    ///     Err(error) => assert_eq!(error.kind(), ErrorKind::Environment),
    /// }
    /// shmem.finalize()?;
    /// # Ok::<(), symheap::Error>(())
    /// ```
    #[track_caller]
    pub fn alloc_on_gpu<T: Pod>(&self, len: usize) -> Result<Array<'_, T, Gpu>> {
        let (name, pe) = (c"alloc_on_gpu", &*self.owner);
        let side = gpu_side(name, pe, pe.teams.world())?;
        Array::new(name, pe, Origin::Heap(or_error(name, side)?), len, 1)
    }

    /// Allocates a lock. Every PE must call it.
    #[track_caller]
    pub fn alloc_lock(&self) -> Result<Lock<'_>> {
        Lock::new(&self.owner)
    }

    /// Completes the default context's operations, and waits for every PE to do so.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        collective(c"barrier", self.owner.teams.world(), |routine| {
            barrier_all(self.owner.call(routine), self.owner.teams.world())
        })
    }

    fn on_condition<T: Atom, R>(
        &self,
        words: &[Sym<T, impl Location>],
        compare: Compare,
        value: T,
        body: impl FnOnce(Condition, Call) -> R,
    ) -> R {
        let (call, count) = (self.owner.call(c"wait_until"), words.len());
        let find = || call.spaces().find_words(words.as_ptr() as usize, size_of::<T>(), count);
        let condition = Condition {
            words: or_end_job(c"wait_until", (count > 0).then(find).transpose()),
            count,
            width: size_of::<T>() as u8,
            is_signed: T::IS_SIGNED,
            compare,
            values: bytemuck::bytes_of(&value),
            mask: &[],
        };
        body(condition, call)
    }

    /// Waits until this PE's word compares so with `value`, and returns the word.
    ///
    /// ```
    /// use symheap::{Compare, Signal};
    ///
    /// let shmem = symheap::init()?;
    /// let (data, flag) = (shmem.alloc::<u8>(2)?, shmem.alloc::<u64>(1)?);
    /// let next = shmem.pe((shmem.my_pe() + 1) % shmem.n_pes())?;
    /// next.put_signal(&data, b"hi", &flag[0], Signal::Set(9))?;
    /// assert_eq!(shmem.wait_until(&flag[0], Compare::NotEqual, 0), 9);
    /// assert_eq!(data.to_vec(), b"hi");
    /// shmem.finalize()?;
    /// # Ok::<(), symheap::Error>(())
    /// ```
    #[track_caller]
    pub fn wait_until<T: Atom>(
        &self,
        word: &Sym<T, impl Location>,
        compare: Compare,
        value: T,
    ) -> T {
        let _call = record::Call::here(c"wait_until");
        let wait = |condition: Condition, call: Call| condition.wait_all(call);
        T::from_word(self.on_condition(slice::from_ref(word), compare, value, wait))
    }

    /// Waits until some word compares so with `value`, and returns its index. `None` if there
    /// are no words.
    #[track_caller]
    pub fn wait_until_any<T: Atom>(
        &self,
        words: &[Sym<T, impl Location>],
        compare: Compare,
        value: T,
    ) -> Option<usize> {
        let _call = record::Call::here(c"wait_until_any");
        self.on_condition(words, compare, value, |condition, call| condition.any(call, true))
    }

    /// Whether this PE's word compares so with `value` now.
    #[track_caller]
    pub fn test<T: Atom>(&self, word: &Sym<T, impl Location>, compare: Compare, value: T) -> bool {
        let _call = record::Call::here(c"test");
        self.on_condition(slice::from_ref(word), compare, value, |condition, call| {
            condition.test_all(call)
        })
    }

    /// Disarms the triggers on `counter` whose thresholds are `threshold` or more and have not been
    /// reached, and says how many those were.
    pub fn cancel_when(&self, counter: &Sym<u64, impl Location>, threshold: u64) -> usize {
        let when = When { counter: counter.address(), threshold };
        or_end_job(c"cancel_when", when.cancel(self.owner.call(c"cancel_when"))) as usize
    }

    /// This PE's operations so far, by route. Direct ones are counted from the first call on.
    pub fn stats(&self) -> Stats {
        or_end_job(c"stats", self.owner.stats())
    }

    /// Ends every PE at once, with that exit status.
    pub fn global_exit(&self, status: i32) -> ! {
        process::global_exit(status)
    }

    /// Completes everything, waits for every PE, and releases the library's resources. After
    /// several calls of [`init`](crate::init) only the last does that, and the others are barriers.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        // After a global exit, a thread that is waiting in a collective never releases the team's
        // lock.
        if process::is_exiting() {
            return Ok(());
        }
        let result = collective(c"finalize", self.owner.teams.world(), |routine| {
            // SAFETY: each init gives one `Shmem`, and everything that uses the PE borrows one. So
            // after the last finalize only an exit can use the PE, which `exit::release` allows
            // for.
            unsafe { process::finalize(routine) }
        });
        exit::release(self);
        result.map(drop)
    }
}

impl fmt::Debug for Shmem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Shmem")
            .field("my_pe", &self.my_pe())
            .field("n_pes", &self.n_pes())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{RecvTimeoutError, channel};
    use std::thread;
    use std::time::Duration;

    #[test]
    fn a_nested_finalize_waits_for_another_threads_collective() {
        let (shmem, nested) = (crate::init().unwrap(), crate::init().unwrap());
        let (done, finalized) = channel();
        let guard = shmem.owner.teams.world().collective_lock.lock();
        thread::spawn(move || done.send(nested.finalize()));
        let early = finalized.recv_timeout(Duration::from_millis(200));
        assert_eq!(early.err(), Some(RecvTimeoutError::Timeout));
        drop(guard);
        finalized.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
        shmem.finalize().unwrap();
    }
}
