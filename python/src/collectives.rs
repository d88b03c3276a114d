//! The collectives that move or combine a team's arrays.
//!
//! The library takes contiguous symmetric arrays, at the same place on every member. A program may
//! pass any, and members different ones. So a small collective, which touches only its own PE's
//! arrays, copies them if need be; and ahead of a larger one the members agree whether all do.

use std::ffi::{CStr, c_int};

use pyo3::prelude::*;

use crate::arguments::{self, Object};
use crate::call::Call;
use crate::copy::{self, Direction};
use crate::dtype::Dtype;
use crate::sys::{self, Next, On};
use crate::team::Team;
use crate::view::{Pairing, View};
use crate::{block, staging};

/// In the order of the `SYMHEAP_BINDING_` constants.
const OPERATIONS: [&str; 7] = ["and", "or", "xor", "max", "min", "sum", "prod"];
const FIRST_ORDERING: c_int = 3;
const FIRST_ARITHMETIC: c_int = 5;

#[derive(Clone, Copy)]
enum Collective {
    Broadcast { root: c_int },
    Fcollect,
    Alltoall,
    Reduce { operation: c_int },
    ReduceScatter { operation: c_int },
}

impl Collective {
    /// The elements that dst must have, or why src's are wrong.
    fn dest_size(self, source: usize, members: usize) -> Result<usize, String> {
        match self {
            Self::Broadcast { root } if !(0..members as c_int).contains(&root) => {
                Err(format!("root {root} is out of range; use a member from 0 to {}", members - 1))
            }
            Self::Alltoall | Self::ReduceScatter { .. } if !source.is_multiple_of(members) => {
                Err(format!(
                    "src has {source} elements; give it a multiple of the team's {members} members"
                ))
            }
            Self::Fcollect => Ok(source * members),
            Self::ReduceScatter { .. } => Ok(source / members),
            _ => Ok(source),
        }
    }

    /// On the host, a reduce-scatter gives the whole reduction.
    ///
    /// # Safety
    /// The arrays are contiguous, and have the sizes of `dest_size`.
    unsafe fn start(
        self,
        on: On,
        (team, members): (sys::Handle, usize),
        dest: usize,
        source: &View,
    ) {
        let (Dtype { kind, width }, size, bytes) = (source.dtype, source.size(), source.bytes());
        let source = source.address;
        // SAFETY: by the contract, and the program has passed the stream.
        unsafe {
            match (self, on.0) {
                (Self::Broadcast { root }, _) => on.broadcastmem(team, dest, source, bytes, root),
                (Self::Fcollect, _) => on.fcollectmem(team, dest, source, bytes),
                (Self::Alltoall, _) => on.alltoallmem(team, dest, source, bytes / members),
                (Self::Reduce { operation } | Self::ReduceScatter { operation }, None) => {
                    sys::symheap_binding_reduce(team, dest, source, size, kind, width, operation)
                }
                (Self::Reduce { operation }, Some(stream)) => sys::queued_reduce(
                    stream, team, dest, source, size, kind, width, operation, false,
                ),
                (Self::ReduceScatter { operation }, Some(stream)) => {
                    let size = size / members;
                    sys::queued_reduce(
                        stream, team, dest, source, size, kind, width, operation, true,
                    )
                }
            }
        }
    }

    fn next(self) -> Next {
        match self {
            Self::Broadcast { .. } => Next::Broadcast,
            Self::Fcollect => Next::Fcollect,
            Self::Alltoall => Next::Alltoall,
            Self::Reduce { .. } | Self::ReduceScatter { .. } => Next::Reduction,
        }
    }

    /// Whether the library can use these symmetric arrays where they are.
    fn takes(self, on: On, dest: &View, source: &View) -> bool {
        let may_coincide = matches!(
            self,
            Self::Broadcast { .. } | Self::Reduce { .. } | Self::ReduceScatter { .. }
        );
        let is_apart = !dest.overlaps(source) || may_coincide && dest.address == source.address;
        let is_offered = on.0.is_some() || !matches!(self, Self::ReduceScatter { .. });
        is_offered && is_apart && dest.is_contiguous() && source.is_contiguous()
    }
}

/// The number of the operation. `dtype` becomes the type that the library takes the elements for.
pub fn arithmetic(call: Call, name: &str, dtype: &mut Dtype, on: On) -> PyResult<c_int> {
    let found = OPERATIONS.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    let operation = found.ok_or_else(|| {
        call.invalid(format_args!(
            "{name:?} is not an operation; use one of {}",
            OPERATIONS.join(", ")
        ))
    })? as c_int;
    match dtype.kind {
        b'i' | b'u' => Ok(operation),
        b'?' if operation < FIRST_ARITHMETIC => {
            *dtype = Dtype::BYTE;
            Ok(operation)
        }
        b'f' | b'b' if operation >= FIRST_ORDERING => Ok(operation),
        b'c' if operation >= FIRST_ARITHMETIC && on.0.is_none() => Ok(operation),
        _ => {
            let place = if on.0.is_some() { " on a stream" } else { "" };
            Err(call.wrong_type(format_args!("{dtype} has no {name:?}{place}; use another type")))
        }
    }
}

/// Whether every member can use its arrays where they are, and has them at the same place.
fn all_agree(
    call: Call,
    team: sys::Handle,
    next: Next,
    arrays: [&View; 2],
    is_able: bool,
) -> PyResult<bool> {
    let place = |view: &View| {
        let found = is_able.then(|| block::find(view.address))?;
        found.map(|(index, block)| [index, view.address - block.address])
    };
    // Each word goes with its complement, so a bit in which members differ ends up set in both.
    let mut words = match arrays.map(place) {
        [Some([a, b]), Some([c, d])] => [a, b, c, d].map(|word| [word, !word]),
        _ => [[usize::MAX; 2]; 4],
    };
    let (size, bytes) = (size_of_val(&words), arrays[1].bytes());
    // SAFETY: the size is that of the words.
    call.run(|| unsafe {
        sys::symheap_binding_merge(team, words.as_mut_ptr().cast(), size, next, bytes)
    })?;
    Ok(words.iter().all(|[word, complement]| word & complement == 0))
}

/// `choose` gives the collective, and may change the type that it takes the elements for.
#[inline]
fn run(
    routine: &'static CStr,
    Team(team): &Team,
    [dst, src]: [Object; 2],
    stream: Option<Object>,
    choose: impl FnOnce(Call, &mut Dtype, On) -> PyResult<Collective>,
) -> PyResult<()> {
    let call = Call::new(dst.py(), routine);
    let (dest, mut source) =
        (arguments::writable(call, "dst", dst)?, arguments::readable(call, "src", src)?);
    if dest.dtype != source.dtype {
        return Err(copy::unlike(call, &dest, &source));
    }
    let (on, _turn) = (arguments::stream(call, stream)?, team.take_turn(call)?);
    let collective = choose(call, &mut source.view.dtype, on)?;
    let (dest, source) = (&dest.view, &source.view);
    let (me, rank, members, are_symmetric) = call.run_brief(|| {
        let (me, handle) = (sys::shmem_my_pe(), team.handle);
        let is_symmetric = |view: &View| sys::shmem_addr_accessible(view.address, me) != 0;
        let (rank, members) = (sys::shmem_team_my_pe(handle), sys::shmem_team_n_pes(handle));
        (me, rank as usize, members as usize, is_symmetric(dest) && is_symmetric(source))
    })?;
    let needed =
        collective.dest_size(source.size(), members).map_err(|error| call.invalid(error))?;
    if dest.size() != needed {
        let size = dest.size();
        return Err(call.invalid(format_args!(
            "dst has {size} elements, but needs {needed}; slice it to fit"
        )));
    }
    let (place, is_able) =
        ((team.handle, members), are_symmetric && collective.takes(on, dest, source));
    let longer = dest.bytes().max(source.bytes());
    let is_small = longer <= sys::SMALL_BYTES && !matches!(collective, Collective::Alltoall);
    let is_direct = match on.0 {
        Some(_) if !is_able => {
            return Err(
                call.invalid("on a stream, dst and src must be symmetric, contiguous and apart")
            );
        }
        None if !is_small => {
            all_agree(call, team.handle, collective.next(), [dest, source], is_able)?
        }
        _ => is_able,
    };
    if is_direct {
        // SAFETY: the sizes have been checked.
        return call.run(|| unsafe { collective.start(on, place, dest.address, source) });
    }
    // These two have their result where their source was.
    let is_in_place = matches!(collective.next(), Next::Broadcast | Next::Reduction);
    let gap = if is_in_place { 0 } else { source.bytes().next_multiple_of(64) };
    let (skipped, gives) = match collective {
        Collective::ReduceScatter { .. } => (rank * dest.bytes(), true),
        Collective::Broadcast { root } => (0, root as usize == rank),
        _ => (0, true),
    };
    let work = |staging| {
        let (staged, result) = (source.packed_at(staging), dest.packed_at(staging + gap + skipped));
        let pair = |dest, source| Pairing::new(dest, source).expect("the shapes are the same");
        let (inward, outward) = (pair(&staged, source), pair(dest, &result));
        // SAFETY: the staging has room for both, and the operands last through the call.
        call.run(|| unsafe {
            if gives {
                copy::start(on, Direction::Put, &inward, me, true);
                on.quiet();
            }
            collective.start(on, place, staging + gap, &staged);
            copy::start(on, Direction::Get, &outward, me, true);
        })
    };
    if is_small {
        staging::with_slot(call, work)
    } else {
        team.staging.lend(call, team.handle, gap + longer, work)
    }
}

/// Combines the members' src, element by element, into each one's dst.
#[pyfunction(signature = (team, dst_array, src_array, op, stream = None))]
pub fn reduce(
    team: &Team,
    dst_array: Object,
    src_array: Object,
    op: &str,
    stream: Option<Object>,
) -> PyResult<()> {
    run(c"symheap.reduce", team, [dst_array, src_array], stream, |call, dtype, on| {
        arithmetic(call, op, dtype, on).map(|operation| Collective::Reduce { operation })
    })
}

/// As reduce, but the member of number i gets only piece i of the result.
#[pyfunction(signature = (team, dst_array, src_array, op, stream = None))]
pub fn reducescatter(
    team: &Team,
    dst_array: Object,
    src_array: Object,
    op: &str,
    stream: Option<Object>,
) -> PyResult<()> {
    run(c"symheap.reducescatter", team, [dst_array, src_array], stream, |call, dtype, on| {
        arithmetic(call, op, dtype, on).map(|operation| Collective::ReduceScatter { operation })
    })
}

/// Copies the root's src to every member's dst. The root is named by its number in the team.
#[pyfunction(signature = (team, dst_array, src_array, root = 0, stream = None))]
pub fn broadcast(
    team: &Team,
    dst_array: Object,
    src_array: Object,
    root: c_int,
    stream: Option<Object>,
) -> PyResult<()> {
    run(c"symheap.broadcast", team, [dst_array, src_array], stream, |_, _, _| {
        Ok(Collective::Broadcast { root })
    })
}

/// Joins the members' src, in their order, in each one's dst.
#[pyfunction(signature = (team, dst_array, src_array, stream = None))]
pub fn fcollect(
    team: &Team,
    dst_array: Object,
    src_array: Object,
    stream: Option<Object>,
) -> PyResult<()> {
    run(c"symheap.fcollect", team, [dst_array, src_array], stream, |_, _, _| {
        Ok(Collective::Fcollect)
    })
}

/// Copies piece j of member i's src to piece i of member j's dst.
#[pyfunction(signature = (team, dst_array, src_array, stream = None))]
pub fn alltoall(
    team: &Team,
    dst_array: Object,
    src_array: Object,
    stream: Option<Object>,
) -> PyResult<()> {
    run(c"symheap.alltoall", team, [dst_array, src_array], stream, |_, _, _| {
        Ok(Collective::Alltoall)
    })
}
