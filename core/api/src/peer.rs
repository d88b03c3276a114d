//! The operations on one PE's memory. Single elements and atomics go straight to the runtime;
//! slices go through `transfer`, and whatever outlives its call through `trigger`.

use std::fmt;

use bytemuck::Pod;
use symheap_proxy::Atomic;
use symheap_proxy::descriptor::Amo;
use symheap_runtime::Target;

use crate::buffer::Elements;
use crate::element::{Atom, Word};
use crate::error::{Result, or_end_job};
use crate::location::Location;
use crate::signal::Signal;
use crate::strided::Strided;
use crate::sym::Sym;
use crate::transfer::Transfer;
use crate::trigger::{self, Triggered};

/// A PE, reached through a context; from [`Context::pe`](crate::Context::pe).
///
/// Gets and fetches return their results. Puts and other updates return once their source may be
/// reused, and are complete after the context's next quiet, or a barrier.
///
/// The two sides of a transfer to this PE itself may overlap on the host. On a GPU that is refused,
/// unless they are the same elements and the transfer is not strided.
///
/// ```
/// let shmem = symheap::init()?;
/// let (inbox, count) = (shmem.alloc::<f32>(3)?, shmem.alloc::<u64>(1)?);
/// let next = shmem.pe((shmem.my_pe() + 1) % shmem.n_pes())?;
/// next.put(&inbox, &[1.0, 2.0, 3.0])?;
/// assert_eq!(next.fetch_add(&count[0], 5), 0);
/// shmem.barrier()?;
/// assert_eq!((inbox.to_vec(), count[0].load()), (vec![1.0, 2.0, 3.0], 5));
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Peer<'a>(pub(crate) Target<'a>);

impl<'a> Peer<'a> {
    /// Copies `source` to this peer's `dest`. Fails if their lengths differ.
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
    ) -> Result<()> {
        Transfer::blocking(self.0).put(dest, source)
    }

    /// A [`put`](Self::put), and then an update of this peer's `word` that cannot be seen before
    /// the data.
    #[inline]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
        word: &Sym<u64, impl Location>,
        signal: Signal,
    ) -> Result<()> {
        Transfer::blocking(self.0).put_signal(dest, source, signal.on(word))
    }

    /// Copies this peer's `source` to `dest`. Fails if their lengths differ.
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, dest: &mut [T], source: &[Sym<T, impl Location>]) -> Result<()> {
        Transfer::blocking(self.0).get(dest, source)
    }

    /// A [`get`](Self::get) into this PE's symmetric `dest`, which may be on the GPU.
    #[inline]
    #[track_caller]
    pub fn get_symmetric<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
    ) -> Result<()> {
        Transfer::blocking(self.0).get(dest, source)
    }

    /// Starts copying this peer's `source` to this PE's `dest`, and updates this PE's `word` when
    /// all of it is there.
    #[track_caller]
    pub fn get_signal<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        word: &Sym<u64, impl Location>,
        signal: Signal,
    ) -> Result<()> {
        trigger::get_signal(self.0, dest, source, word, signal)
    }

    /// A [`put`](Self::put) of the blocks that `shape` gives. Fails unless both slices hold them.
    #[track_caller]
    pub fn put_strided<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
        shape: Strided,
    ) -> Result<()> {
        Transfer::blocking(self.0).put_strided(dest, source, shape)
    }

    /// A [`get`](Self::get) of the blocks that `shape` gives. Fails unless both slices hold them.
    #[track_caller]
    pub fn get_strided<T: Pod>(
        &self,
        dest: &mut [T],
        source: &[Sym<T, impl Location>],
        shape: Strided,
    ) -> Result<()> {
        Transfer::blocking(self.0).get_strided(dest, source, shape)
    }

    /// A [`get_strided`](Self::get_strided) into this PE's symmetric `dest`, which may be on the
    /// GPU.
    #[track_caller]
    pub fn get_strided_symmetric<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        shape: Strided,
    ) -> Result<()> {
        Transfer::blocking(self.0).get_strided(dest, source, shape)
    }

    /// Defers an operation until this PE's `counter` is at least `threshold`. Those on one counter
    /// fire in the order of their thresholds.
    pub fn when(&self, counter: &'a Sym<u64, impl Location>, threshold: u64) -> Triggered<'a> {
        Triggered::new(self.0, counter, threshold)
    }

    /// Puts one value.
    #[inline(always)]
    #[track_caller]
    pub fn write<T: Pod>(&self, dest: &Sym<T, impl Location>, value: T) {
        let target = self.0.named(c"put".into());
        or_end_job(c"put", target.put_bytes(dest.address(), bytemuck::bytes_of(&value)));
    }

    /// Gets one value.
    #[inline(always)]
    #[track_caller]
    pub fn read<T: Pod>(&self, source: &Sym<T, impl Location>) -> T {
        let (target, mut value) = (self.0.named(c"get".into()), T::zeroed());
        or_end_job(c"get", target.get_bytes(bytemuck::bytes_of_mut(&mut value), source.address()));
        value
    }

    #[inline(always)]
    #[track_caller]
    fn update<T: Word>(&self, word: &Sym<T, impl Location>, atomic: Atomic) {
        let target = self.0.named(c"atomic".into());
        or_end_job(c"atomic", target.update(word.address(), size_of::<T>(), atomic));
    }

    #[inline(always)]
    #[track_caller]
    fn fetch<T: Word>(&self, word: &Sym<T, impl Location>, atomic: Atomic) -> T {
        let target = self.0.named(c"atomic".into());
        T::from_word(or_end_job(c"atomic", target.fetch(word.address(), size_of::<T>(), atomic)))
    }

    /// Reads the word atomically.
    #[inline]
    #[track_caller]
    pub fn load<T: Word>(&self, word: &Sym<T, impl Location>) -> T {
        self.fetch(word, Atomic::new(Amo::Load, 0))
    }

    /// If the word is `expected`, stores `new`. Returns what it was, either way.
    #[inline]
    #[track_caller]
    pub fn compare_swap<T: Atom>(&self, word: &Sym<T, impl Location>, expected: T, new: T) -> T {
        self.fetch(
            word,
            Atomic { amo: Amo::CompareSwap, operand: new.to_word(), comparand: expected.to_word() },
        )
    }
}

/// Shows the PE's number in the world.
impl fmt::Debug for Peer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Peer").field("pe", &self.0.pe()).finish_non_exhaustive()
    }
}

macro_rules! atomics {
    ($($bound:ident $amo:ident $updating:ident $fetching:ident $does:literal;)+) => {
        impl Peer<'_> {$(
            #[doc = concat!("Atomically ", $does, ", without waiting for it.")]
            #[inline]
            #[track_caller]
            pub fn $updating<T: $bound>(&self, word: &Sym<T, impl Location>, value: T) {
                self.update(word, Atomic::new(Amo::$amo, value.to_word()));
            }

            #[doc = concat!("Atomically ", $does, ", and returns what the word was.")]
            #[inline]
            #[track_caller]
            pub fn $fetching<T: $bound>(&self, word: &Sym<T, impl Location>, value: T) -> T {
                self.fetch(word, Atomic::new(Amo::$amo, value.to_word()))
            }
        )+}
    };
}

atomics! {
    Word Swap store swap "stores the value";
    Atom Add add fetch_add "adds the value, wrapping";
    Atom And and fetch_and "ands the value in";
    Atom Or or fetch_or "ors the value in";
    Atom Xor xor fetch_xor "xors the value in";
}
