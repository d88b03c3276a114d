//! Collectives, on a team or on an active set.

use std::ffi::c_int;

use num_complex::Complex;
use symheap_core::{
    ActiveSet, Call, Group, Kernel, Operation, Pe, Prefix, Reduction, Result, Routine, SmallResult,
};

use crate::handles::Handle;
use crate::rma::Shape;
use crate::{teams, with_pe};

/// An active set if there is one, and otherwise a team.
#[repr(C)]
struct Members<'a> {
    team: Handle,
    set: Option<&'a ActiveSet>,
}

impl Members<'_> {
    #[inline(always)]
    fn with(self, routine: Routine, run: impl FnOnce(&Pe, Group) -> Result<()>) {
        with_pe(routine, |pe| match self.set {
            Some(set) => pe.with_active_set(*set, |group| {
                pe.spaces().require_one_program([set.sync as usize], group.pes())?;
                run(pe, group)
            }),
            None => run(pe, teams::team(pe, self.team)?.as_ref().into()),
        });
    }

    #[inline(always)]
    fn run(
        self,
        routine: Routine,
        arrays: [usize; 2],
        body: impl AsyncFnOnce(&Call, Group) -> SmallResult<()>,
    ) {
        self.with(routine, |pe, group| {
            pe.spaces().require_one_program(arrays, group.pes())?;
            Ok(pe.block_on(routine, async |call| body(call, group).await)?)
        });
    }
}

/// The type of a reduction's elements.
#[repr(C)]
struct Element {
    /// Given for a type that Rust lacks.
    kernel: Option<Kernel>,
    /// `i`, `u`, `f` or `c`: signed, unsigned, floating or complex.
    class: u8,
    width: u8,
    reduction: Reduction,
}

impl Element {
    #[inline(always)]
    fn operation(&self) -> Operation {
        let of = match (self.kernel, self.class, self.width) {
            (Some(kernel), ..) => return Operation::new(kernel, self.reduction, self.width.into()),
            (_, b'i', 1) => Operation::of::<i8>,
            (_, b'i', 2) => Operation::of::<i16>,
            (_, b'i', 4) => Operation::of::<i32>,
            (_, b'i', 8) => Operation::of::<i64>,
            (_, b'u', 1) => Operation::of::<u8>,
            (_, b'u', 2) => Operation::of::<u16>,
            (_, b'u', 4) => Operation::of::<u32>,
            (_, b'u', 8) => Operation::of::<u64>,
            (_, b'f', 4) => Operation::of::<f32>,
            (_, b'f', 8) => Operation::of::<f64>,
            (_, b'c', 8) => Operation::of::<Complex<f32>>,
            (_, b'c', 16) => Operation::of::<Complex<f64>>,
            _ => unreachable!("a type that is not in the table"),
        };
        of(self.reduction).expect("a reduction that is not in the table")
    }
}

/// Likewise for NVSHMEM's `half` and `bfloat16`.
#[repr(C)]
struct HalfElement {
    kernel: Kernel,
    reduction: Reduction,
    is_bfloat: bool,
}

#[unsafe(no_mangle)]
extern "C" fn symheap_sync(routine: Routine, members: Members, quiet_first: bool) {
    members.with(routine, |pe, group| Ok(pe.sync(routine, group, quiet_first)?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_broadcast(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    len: usize,
    root: c_int,
) {
    let to_root = members.set.is_none();
    // SAFETY: the specification has the caller make `source` that long, here and below.
    members.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.broadcast(group, (dest, source, len), root, to_root).await
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_collect(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    len: usize,
) {
    // SAFETY: as for a broadcast.
    members.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.collect(group, (dest, source, len), usize::MAX).await.map(drop)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_fcollect(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    len: usize,
) {
    // SAFETY: as for a broadcast.
    members.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.fcollect(group, (dest, source, len)).await
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_alltoall(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    shape: Shape,
) {
    // SAFETY: as for a broadcast.
    members.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.alltoall(group, dest, source, shape.of_put()?).await
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_reduce(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    len: usize,
    element: Element,
) {
    // SAFETY: as for a broadcast.
    members.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.reduce(group, (dest, source, len), element.operation()).await
    });
}

/// `symheap/nvshmem/reductions.hpp` declares it.
#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_device_reduce_halves(
    routine: Routine,
    team: Handle,
    dest: usize,
    source: *const u8,
    len: usize,
    element: HalfElement,
) {
    let operation = Operation::on_halves(element.kernel, element.reduction, element.is_bfloat);
    // SAFETY: as for a broadcast.
    Members { team, set: None }.run(routine, [dest, source.addr()], async |call, group| unsafe {
        call.reduce(group, (dest, source, len), operation).await
    });
}

#[unsafe(no_mangle)]
extern "C" fn symheap_scan(
    routine: Routine,
    members: Members,
    dest: usize,
    source: usize,
    len: usize,
    element: Element,
    prefix: Prefix,
) {
    members.run(routine, [dest, source], async |call, group| {
        // SAFETY: the caller gives `dest` to be written.
        unsafe { call.scan(group, (dest, source, len), element.operation(), prefix) }.await
    });
}
