//! Operations on one PE's memory.

use bytemuck::Pod;
use symheap_base::Routine;
use symheap_proxy::Atomic;
use symheap_proxy::descriptor::Amo;
use symheap_runtime::{Input, Mode, Output, Signal as RawSignal, Target};

use crate::error::{Result, certain, check_length, named};
use crate::{Atom, Elements, Sym, Word};

/// What a put does to its signal word, once its data has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Stores the value.
    Set(u64),
    /// Adds the value.
    Add(u64),
}

impl Signal {
    #[inline(always)]
    pub(crate) fn on(self, word: &Sym<u64>) -> RawSignal {
        let (op, value) = match self {
            Self::Set(value) => (RawSignal::SET, value),
            Self::Add(value) => (RawSignal::ADD, value),
        };
        RawSignal { address: word.address(), value, op }
    }
}

/// A PE, reached through a context; from [`Context::pe`](crate::Context::pe).
///
/// Gets and fetches return their results. Puts and other updates return once their source may be
/// reused, and are complete after the context's next quiet, or a barrier.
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

impl Peer<'_> {
    #[inline(always)]
    pub(crate) fn target(&self, routine: Routine) -> Target<'_> {
        self.0.named(routine)
    }

    /// # Safety
    /// `source` stays borrowed for as long as `mode` says.
    #[inline(always)]
    pub(crate) unsafe fn send<T: Pod>(
        &self,
        dest: &[Sym<T>],
        source: &(impl Elements<T> + ?Sized),
        signal: Option<(&Sym<u64>, Signal)>,
        mode: Mode,
    ) -> Result<()> {
        named(if signal.is_some() { c"put_signal" } else { c"put" }, |routine| {
            let (target, (source, count)) = (self.target(routine), source.raw());
            check_length(dest.len(), count)?;
            // SAFETY: the source is as long as `dest`, and the caller keeps it borrowed.
            let source = unsafe { Input::new(source, size_of_val(dest)) };
            match signal {
                None => target.put(dest.as_ptr() as usize, source, mode),
                Some((word, signal)) => {
                    target.put_signal(dest.as_ptr() as usize, source, signal.on(word), mode)
                }
            }
        })
    }

    /// # Safety
    /// `dest` stays borrowed for as long as `mode` says.
    #[inline(always)]
    pub(crate) unsafe fn fetch<T: Pod>(
        &self,
        dest: &mut [T],
        source: &[Sym<T>],
        mode: Mode,
    ) -> Result<()> {
        named(c"get", |routine| {
            check_length(dest.len(), source.len())?;
            // SAFETY: the caller keeps `dest` borrowed, and any bytes make a `T`.
            let dest = unsafe { Output::new(dest.as_mut_ptr().cast(), size_of_val(dest)) };
            self.target(routine).get(dest, source.as_ptr() as usize, mode)
        })
    }

    /// Copies `source` to this peer's `dest`. Fails if their lengths differ.
    #[inline]
    pub fn put<T: Pod>(&self, dest: &[Sym<T>], source: &(impl Elements<T> + ?Sized)) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.send(dest, source, None, Mode::Blocking) }
    }

    /// A [`put`](Self::put), and then an update of this peer's `word` that cannot be seen before
    /// the data.
    #[inline]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &[Sym<T>],
        source: &(impl Elements<T> + ?Sized),
        word: &Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.send(dest, source, Some((word, signal)), Mode::Blocking) }
    }

    /// Copies this peer's `source` to `dest`. Fails if their lengths differ.
    #[inline]
    pub fn get<T: Pod>(&self, dest: &mut [T], source: &[Sym<T>]) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.fetch(dest, source, Mode::Blocking) }
    }

    /// Puts one value.
    #[inline]
    pub fn write<T: Pod>(&self, dest: &Sym<T>, value: T) {
        certain(c"put", |routine| {
            self.target(routine).put_bytes(dest.address(), bytemuck::bytes_of(&value))
        });
    }

    /// Gets one value.
    #[inline]
    pub fn read<T: Pod>(&self, source: &Sym<T>) -> T {
        let mut value = T::zeroed();
        certain(c"get", |routine| {
            self.target(routine).get_bytes(bytemuck::bytes_of_mut(&mut value), source.address())
        });
        value
    }

    #[inline(always)]
    fn update<T: Word>(&self, word: &Sym<T>, atomic: Atomic) {
        certain(c"atomic", |routine| {
            self.target(routine).update(word.address(), size_of::<T>(), atomic)
        });
    }

    #[inline(always)]
    fn exchange<T: Word>(&self, word: &Sym<T>, atomic: Atomic) -> T {
        T::from_word(certain(c"atomic", |routine| {
            self.target(routine).fetch(word.address(), size_of::<T>(), atomic)
        }))
    }

    /// Reads the word atomically.
    #[inline]
    pub fn load<T: Word>(&self, word: &Sym<T>) -> T {
        self.exchange(word, Atomic::new(Amo::Load, 0))
    }

    /// If the word is `expected`, stores `new`. Returns what it was, either way.
    #[inline]
    pub fn compare_swap<T: Atom>(&self, word: &Sym<T>, expected: T, new: T) -> T {
        self.exchange(
            word,
            Atomic { amo: Amo::CompareSwap, operand: new.to_word(), comparand: expected.to_word() },
        )
    }
}

macro_rules! atomics {
    ($($bound:ident $amo:ident $silent:ident $fetching:ident $does:literal;)+) => {
        impl Peer<'_> {$(
            #[doc = concat!("Atomically ", $does, ", without waiting for it.")]
            #[inline]
            pub fn $silent<T: $bound>(&self, word: &Sym<T>, value: T) {
                self.update(word, Atomic::new(Amo::$amo, value.to_word()));
            }

            #[doc = concat!("Atomically ", $does, ", and returns what the word was.")]
            #[inline]
            pub fn $fetching<T: $bound>(&self, word: &Sym<T>, value: T) -> T {
                self.exchange(word, Atomic::new(Amo::$amo, value.to_word()))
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
