//! Teams and their collectives.

use std::any::type_name;
use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use symheap_base::{Error as Cause, SmallResult};
use symheap_profile::record;
use symheap_proxy::Side;
use symheap_runtime::collective::{
    Group, Operation, Prefix, Reduction, alltoall, broadcast, collect, fcollect,
};
use symheap_runtime::{Input, Pe, Strided as RawStrided, Team as RawTeam, Triplet, Waiter};

use crate::attach::gpu_side;
use crate::buffer::sealed::Contiguous;
use crate::buffer::{Elements, InPlace, address, bytes, check_apart, check_length};
use crate::context::Context;
use crate::element::Numeric;
use crate::error::{Outcome, Result, as_int, collective};
use crate::location::{Gpu, Location};
use crate::space::Space;
use crate::strided::Strided;
use crate::sym::Sym;

/// A set of PEs, numbered from 0, that runs collectives. Every member must make the same
/// collective calls on a team, in the same order, and name the same symmetric elements in them.
///
/// Destroying is collective, so dropping a team does not do it: call [`destroy`](Self::destroy),
/// or leave it to finalize.
///
/// ```
/// use symheap::Reduction;
///
/// let shmem = symheap::init()?;
/// let values = shmem.alloc::<i32>(2)?;
/// values[1].store(10);
/// if let Some(evens) = shmem.world().split_strided(0, 2, shmem.n_pes().div_ceil(2))? {
///     evens.reduce(&values, &values, Reduction::Sum)?;
///     assert_eq!(values.to_vec(), [0, 10 * evens.n_pes() as i32]);
///     evens.destroy()?;
/// }
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Team<'a> {
    pe: &'a Arc<Pe>,
    raw: Arc<RawTeam>,
    is_predefined: bool,
}

fn operation<T: Numeric>(reduction: Reduction) -> Outcome<Operation> {
    T::operation(reduction).ok_or_else(|| {
        Cause::Argument(format!(
            "{} has no reduction {reduction:?}; choose another type or reduction",
            type_name::<T>()
        ))
    })
}

/// The source of a collective. It must be used only by the method that has borrowed the elements.
fn input<T>(source: &(impl Elements<T> + ?Sized)) -> Input {
    let source = source.elements();
    // SAFETY: each caller in this file passes it to a collective, which has finished with its
    // source when it returns.
    unsafe { Input::new(source.cast(), bytes(source)) }
}

impl<'a> Team<'a> {
    pub(crate) fn predefined(pe: &'a Arc<Pe>, raw: &Arc<RawTeam>) -> Self {
        Self { pe, raw: raw.clone(), is_predefined: true }
    }

    fn child(&self, raw: RawTeam) -> Self {
        Self { pe: self.pe, raw: Arc::new(raw), is_predefined: false }
    }

    /// This PE's number in the team.
    pub fn my_pe(&self) -> usize {
        self.raw.rank() as usize
    }

    /// The number of members.
    pub fn n_pes(&self) -> usize {
        self.raw.size() as usize
    }

    /// The number that member `pe` has in another team, if it is in both.
    pub fn translate(&self, pe: usize, other: &Team) -> Option<usize> {
        Some(other.raw.rank_of(self.raw.member(as_int(pe)).ok()?)? as usize)
    }

    /// A new context, which numbers PEs as this team does.
    pub fn context(&self) -> Context<'a> {
        Context::new(self.pe.clone(), Some(self.raw.clone()))
    }

    /// Creates a space, in which each member can allocate `bytes`. Every member must call it, with
    /// the same size.
    #[track_caller]
    pub fn space(&self, bytes: usize) -> Result<Space<'a>> {
        Space::new(c"space", self.pe, &self.raw, bytes, Ok(Side::Host))
    }

    /// As [`space`](Self::space), in the memory of each member's GPU.
    ///
    /// It attaches the GPUs as [`Shmem::alloc_on_gpu`](crate::Shmem::alloc_on_gpu) does, which
    /// takes every PE. So on a team that is smaller than the world it fails, with kind
    /// [`Environment`](crate::ErrorKind::Environment), until one of the two has succeeded on the
    /// world.
    #[track_caller]
    pub fn space_on_gpu(&self, bytes: usize) -> Result<Space<'a, Gpu>> {
        let name = c"space_on_gpu";
        Space::new(name, self.pe, &self.raw, bytes, gpu_side(name, self.pe, &self.raw)?)
    }

    /// Makes a team of the `size` members `start`, `start + stride` and so on. The others get
    /// `None`.
    #[track_caller]
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let stride = stride.clamp(i32::MIN as isize, i32::MAX as isize) as i32;
        let triplet = Triplet { start: as_int(start), stride, size: as_int(size) };
        let team = collective(c"split_strided", &self.raw, |routine| {
            self.pe.teams.split_strided(self.pe.call(routine), &self.raw, triplet, 0)
        })?;
        Ok(team.map(|team| self.child(team)))
    }

    /// Lays the members out in rows of `width`, and returns this PE's row and column.
    #[track_caller]
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let teams = collective(c"split_2d", &self.raw, |routine| {
            self.pe.teams.split_2d(self.pe.call(routine), &self.raw, as_int(width), [0; 2])
        })?;
        Ok(teams.map(|team| self.child(team)).into())
    }

    /// Destroys a team that a split made. Every member must call it.
    #[track_caller]
    pub fn destroy(self) -> Result<()> {
        collective(c"destroy", &self.raw, |routine| match self.is_predefined {
            true => Err(Cause::PredefinedTeam),
            false => self.pe.teams.destroy(self.pe.call(routine), &self.raw),
        })
    }

    /// `bytes` is what this PE gives to the collective, for a profile.
    #[track_caller]
    fn run<T>(
        &self,
        (name, bytes): (&'static CStr, usize),
        body: impl AsyncFnOnce(&Waiter, Group) -> SmallResult<T>,
    ) -> Result<T> {
        collective(name, &self.raw, |routine| {
            record::add_bytes(bytes);
            Ok(self
                .pe
                .call(routine)
                .block_on(async |waiter| body(waiter, self.raw.as_ref().into()).await)?)
        })
    }

    /// Waits for every member. It completes no put; [`Context::quiet`] does that.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        collective(c"sync", &self.raw, |routine| {
            Ok(Group::from(&*self.raw).barrier(self.pe.call(routine), false)?)
        })
    }

    /// Gives every member the root's `data`. It may return before the other members have called it.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, data: &[Sym<T, impl Location>], root: usize) -> Result<()> {
        let arrays = (address(data), input::<T>(data));
        self.run((c"broadcast", size_of_val(data)), async |waiter, group| {
            broadcast(waiter, group, arrays, as_int(root), true).await
        })
    }

    /// Concatenates the members' sources, of any lengths, at the start of every `dest`. Returns
    /// how many elements that is.
    #[track_caller]
    pub fn collect<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
    ) -> Result<usize> {
        let total = self.run((c"collect", bytes(source.elements())), async |waiter, group| {
            check_apart(dest, source.elements(), InPlace::Refused)?;
            collect(waiter, group, (address(dest), size_of_val(dest)), input(source)).await
        })?;
        Ok(total / size_of::<T>())
    }

    /// A faster [`collect`](Self::collect), for sources of one length that together fill `dest`.
    #[track_caller]
    pub fn fcollect<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
    ) -> Result<()> {
        let count = source.elements().len();
        self.run((c"fcollect", bytes(source.elements())), async |waiter, group| {
            check_apart(dest, source.elements(), InPlace::Refused)?;
            check_length(dest.len(), count.saturating_mul(self.n_pes()))?;
            fcollect(waiter, group, address(dest), input(source)).await
        })
    }

    /// Cuts each source into a piece for each member. Member `i`'s piece `j` becomes piece `i` of
    /// member `j`'s `dest`.
    #[track_caller]
    pub fn alltoall<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
    ) -> Result<()> {
        let count = source.elements().len();
        self.run((c"alltoall", bytes(source.elements())), async |waiter, group| {
            check_apart(dest, source.elements(), InPlace::Refused)?;
            check_length(dest.len(), count)?;
            check_length(dest.len(), count.next_multiple_of(self.n_pes()))?;
            let piece = RawStrided::new(size_of::<T>(), 1, count / self.n_pes(), [1, 1])?;
            alltoall(waiter, group, (address(dest), input(source)), piece).await
        })
    }

    /// An [`alltoall`](Self::alltoall) in which each piece has the shape `piece`. The pieces follow
    /// each other at the same strides, so both slices must hold `piece.count` blocks for each
    /// member.
    #[track_caller]
    pub fn alltoall_strided<T: Pod>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &(impl Elements<T> + ?Sized),
        piece: Strided,
    ) -> Result<()> {
        let factors = [piece.block, piece.count, self.n_pes()];
        let bytes = factors.into_iter().fold(size_of::<T>(), usize::saturating_mul);
        self.run((c"alltoall_strided", bytes), async |waiter, group| {
            let whole = Strided { count: piece.count.saturating_mul(self.n_pes()), ..piece };
            let fit = whole.fit_put(dest.elements(), source.elements())?;
            check_apart(fit.symmetric, fit.local, InPlace::Refused)?;
            let piece = RawStrided { count: piece.count, ..fit.shape };
            alltoall(waiter, group, (fit.first, input(source)), piece).await
        })
    }

    /// Combines the members' sources, element by element, into every `dest`, which may be the
    /// source. Every member gets the same bits.
    #[track_caller]
    pub fn reduce<T: Numeric>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        reduction: Reduction,
    ) -> Result<()> {
        self.run((c"reduce", size_of_val(source)), async |waiter, group| {
            check_length(dest.len(), source.len())?;
            check_apart(dest, source, InPlace::Allowed)?;
            let arrays = (address(dest), input::<T>(source));
            self.pe.reductions.reduce(waiter, group, arrays, operation::<T>(reduction)?).await
        })
    }

    #[track_caller]
    fn scan<T: Numeric>(
        &self,
        name: &'static CStr,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        prefix: Prefix,
    ) -> Result<()> {
        self.run((name, size_of_val(source)), async |waiter, group| {
            check_length(dest.len(), source.len())?;
            check_apart(dest, source, InPlace::Allowed)?;
            let arrays = (address(dest), address(source), size_of_val(source));
            self.pe
                .reductions
                .scan(waiter, group, arrays, operation::<T>(Reduction::Sum)?, prefix)
                .await
        })
    }

    /// Gives each member the sums of the sources up to and including its own.
    #[track_caller]
    pub fn inclusive_sum<T: Numeric>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
    ) -> Result<()> {
        self.scan(c"inclusive_sum", dest, source, Prefix::Inclusive)
    }

    /// Gives each member the sums of the sources before its own.
    #[track_caller]
    pub fn exclusive_sum<T: Numeric>(
        &self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
    ) -> Result<()> {
        self.scan(c"exclusive_sum", dest, source, Prefix::Exclusive)
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Team")
            .field("my_pe", &self.my_pe())
            .field("n_pes", &self.n_pes())
            .finish_non_exhaustive()
    }
}
