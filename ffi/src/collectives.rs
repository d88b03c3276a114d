//! Collectives, on a team or on an active set.

use std::ffi::c_int;

use half::{bf16, f16};
use num_complex::Complex;
use symheap_base::{Error, Result, Routine, SmallResult};
use symheap_runtime::collective::{
    self, ActiveSet, Class, Combine, Group, Operation, Prefix, Reduction,
};
use symheap_runtime::{Input, Pe, Waiter};

use crate::current::with_pe;
use crate::handles::Handle;
use crate::rma::Shape;
use crate::teams;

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
            Some(set) => Group::with_active_set(&pe.transport, pe.teams.world(), *set, |group| {
                pe.transport.spaces().require_one_program([set.sync], group.pes())?;
                run(pe, group)
            }),
            None => run(pe, teams::team(pe, self.team)?.as_ref().into()),
        });
    }

    /// `arrays` are the addresses of the destination and the source.
    #[inline(always)]
    fn run(
        self,
        routine: Routine,
        arrays: [usize; 2],
        body: impl AsyncFnOnce(&Pe, &Waiter, Group) -> SmallResult<()>,
    ) {
        self.with(routine, |pe, group| {
            pe.transport.spaces().require_one_program(arrays, group.pes())?;
            Ok(pe.call(routine).block_on(async |waiter| body(pe, waiter, group).await)?)
        });
    }
}

/// The type of a reduction's elements.
#[repr(C)]
pub struct Element {
    /// The C layer's arithmetic for a type that Rust lacks, and otherwise null.
    pub combine: Option<Combine>,
    /// `i`, `u`, `f`, `b` or `c`: signed, unsigned, floating, bfloat16 or complex.
    pub class: u8,
    pub width: u8,
    pub reduction: Reduction,
}

impl Element {
    #[inline(always)]
    pub fn operation(&self) -> SmallResult<Operation> {
        let of = match (self.combine, self.class, self.width) {
            (Some(combine), ..) => {
                // SAFETY: it is one of the C layer's functions for `long double`.
                return Ok(unsafe {
                    Operation::foreign(combine, self.reduction, Class::Foreign, self.width.into())
                });
            }
            (_, b'i', 1) => Operation::of::<i8>,
            (_, b'i', 2) => Operation::of::<i16>,
            (_, b'i', 4) => Operation::of::<i32>,
            (_, b'i', 8) => Operation::of::<i64>,
            (_, b'u', 1) => Operation::of::<u8>,
            (_, b'u', 2) => Operation::of::<u16>,
            (_, b'u', 4) => Operation::of::<u32>,
            (_, b'u', 8) => Operation::of::<u64>,
            (_, b'f', 2) => Operation::of::<f16>,
            (_, b'b', 2) => Operation::of::<bf16>,
            (_, b'f', 4) => Operation::of::<f32>,
            (_, b'f', 8) => Operation::of::<f64>,
            (_, b'c', 8) => Operation::of::<Complex<f32>>,
            (_, b'c', 16) => Operation::of::<Complex<f64>>,
            _ => |_| None,
        };
        of(self.reduction).ok_or_else(|| self.refusal())
    }

    #[cold]
    fn refusal(&self) -> Box<Error> {
        let operation = format!("{:?}", self.reduction).to_lowercase();
        Box::new(Error::Argument(format!(
            "these elements have no \"{operation}\"; use bitwise operations only on integers, and \
             max and min only on real numbers"
        )))
    }
}

/// As `Element`, for NVSHMEM's `half` and `bfloat16`, whose arithmetic the header supplies.
#[repr(C)]
struct HalfElement {
    combine: Combine,
    reduction: Reduction,
    is_bfloat: bool,
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_sync(routine: Routine, members: Members, quiet_first: bool) {
    members.with(routine, |pe, group| Ok(group.barrier(pe.call(routine), quiet_first)?));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_broadcast(
    routine: Routine,
    members: Members,
    dest: usize,
    source: Input,
    root: c_int,
) {
    let to_root = members.set.is_none();
    members.run(routine, [dest, source.address()], async |_, waiter, group| {
        collective::broadcast(waiter, group, (dest, source), root, to_root).await
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_collect(
    routine: Routine,
    members: Members,
    dest: usize,
    source: Input,
) {
    members.run(routine, [dest, source.address()], async |_, waiter, group| {
        collective::collect(waiter, group, (dest, usize::MAX), source).await.map(drop)
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_fcollect(
    routine: Routine,
    members: Members,
    dest: usize,
    source: Input,
) {
    members.run(routine, [dest, source.address()], async |_, waiter, group| {
        collective::fcollect(waiter, group, dest, source).await
    });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_alltoall(
    routine: Routine,
    members: Members,
    dest: usize,
    source: *const u8,
    shape: Shape,
) {
    members.run(routine, [dest, source.addr()], async |_, waiter, group| {
        let piece = shape.of_put()?;
        let (start, len) = piece.repeated(group.size())?.local_span(source)?;
        // SAFETY: the specification has the caller make every block valid, and only those are read.
        collective::alltoall(waiter, group, (dest, unsafe { Input::new(start, len) }), piece).await
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_reduce(
    routine: Routine,
    members: Members,
    dest: usize,
    source: Input,
    element: Element,
) {
    members.run(routine, [dest, source.address()], async |pe, waiter, group| {
        pe.reductions.reduce(waiter, group, (dest, source), element.operation()?).await
    });
}

/// A reduction of `half` or `bfloat16`. `symheap/nvshmem/reductions.hpp` declares it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_device_reduce_halves(
    routine: Routine,
    team: Handle,
    dest: usize,
    source: *const u8,
    len: usize,
    HalfElement { combine, reduction, is_bfloat }: HalfElement,
) {
    let class = if is_bfloat { Class::Bfloat } else { Class::Float };
    // SAFETY: the function is the header's for that type, and the program makes `source` that long.
    let (operation, source) =
        unsafe { (Operation::foreign(combine, reduction, class, 2), Input::new(source, len)) };
    Members { team, set: None }.run(
        routine,
        [dest, source.address()],
        async |pe, waiter, group| {
            pe.reductions.reduce(waiter, group, (dest, source), operation).await
        },
    );
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_scan(
    routine: Routine,
    members: Members,
    dest: usize,
    source: usize,
    len: usize,
    element: Element,
    prefix: Prefix,
) {
    members.run(routine, [dest, source], async |pe, waiter, group| {
        pe.reductions.scan(waiter, group, (dest, source, len), element.operation()?, prefix).await
    });
}
