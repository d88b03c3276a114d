//! Turns a kernel's report of bad input into the error that the same call would have had on the
//! host.
//!
//! A kernel writes the report to `Rings::fault`. Its payload is a `Routine`, a `Fault`, and the
//! fault's two values. The headers' copy of these definitions is generated from this file.

#![allow(dead_code, reason = "only the headers construct these values")]

use bytemuck::Contiguous;
use symheap_base::Error;
use symheap_memory::Spaces;
use symheap_proxy::Side;
use symheap_proxy::ring::{ARGUMENT_WORDS, Entry};
use symheap_runtime::collective::mismatch;

use crate::handles::{no_such_handle, no_such_team};
use crate::names;
use crate::routine::Routine;

/// Set in a collective's signature if its exchange carries the call's arguments.
pub const HAS_ARGUMENTS: u64 = 0x8000;
/// Set in a reduction's signature, beside the type, if each member gets one piece of the result.
pub const SCATTERED: u32 = 0x100;
/// Set in a team's handle if its low half is a vendor's number that names no team.
pub const NUMBERED: u64 = 0x8000_0000_0000_0000;

/// What was wrong with the call.
#[repr(u8)]
#[derive(Clone, Copy, Contiguous)]
pub enum Fault {
    /// Values: the PE, sign-extended, and the size of the team.
    NoSuchPe,
    /// Values: the address and the length of a range that no space holds.
    Range,
    /// Values: the address and the width of the word.
    Misaligned,
    /// Values: the number of elements and the size of one.
    Overflow,
    /// Values: the comparison.
    Comparison,
    /// Values: the signal operation.
    SignalOp,
    /// Values: the handle.
    NoSuchTeam,
    /// Values: the handle.
    NoSuchContext,
    /// Values: the address of symmetric memory that the kernel must touch itself, and cannot.
    Unreachable,
    /// The local side of a transfer is null.
    NullArray,
    NullIndices,
    NullValues,
    NullFetch,
    /// Members of a team made different calls. Values: this PE's signature, and that of the entry's
    /// PE. From the low end, a signature has 15 bits of a size, `HAS_ARGUMENTS`, 32 bits for a
    /// root, a type or a width, and a `Routine`. The arguments are `dest`, the whole size, and then
    /// `source` or the two strides.
    Mismatch,
    /// No fault: the kernel ends the job. Values: the status.
    GlobalExit,
    /// Values: NVSHMEM's handle.
    NoSuchQueuePair,
    /// Values: the elements in a gather's destination tile, and in all of its sources.
    GatheredTile,
    /// Values: the threads in the block.
    ShortWarpgroup,
}

/// Describes a collective for a message. Also returns its `dest` and `source`.
fn collective(signature: u64, arguments: [u64; ARGUMENT_WORDS]) -> (String, [u64; 2]) {
    let (detail, routine) = ((signature >> 16) as u32, (signature >> 48) as u8);
    let [dest, size, source, last] = match signature & HAS_ARGUMENTS {
        0 => [0, signature % HAS_ARGUMENTS, 0, 0],
        _ => arguments,
    };
    let name = names::of_number(routine.into());
    let words = match Routine::from_integer(routine) {
        Some(Routine::Sync) => "a barrier or sync".into(),
        Some(Routine::Collect) => return (name, [dest, 0]),
        Some(Routine::Broadcast) => format!("{name} of {size} bytes from root {detail}"),
        _ if detail == 0 => format!("{name} of {size} bytes"),
        Some(Routine::Alltoall) => {
            let (dst, sst) = (source as i64, last as i64);
            format!("{name}s of {size} bytes ({detail}-byte elements, dst {dst}, sst {sst})")
        }
        _ => {
            let class =
                ["unsigned integers", "signed integers", "floating numbers", "bfloat16 numbers"]
                    [detail as usize >> 4 & 3];
            let scattered = if detail & SCATTERED == 0 { "" } else { ", scattered" };
            format!("{name} of {size} bytes ({}-byte {class}{scattered})", detail % 16)
        }
    };
    (words, [dest, source])
}

fn out_of_reach(address: usize) -> Error {
    Error::Device(format!(
        "address {address:#x} is in memory that these kernels cannot reach; on a GPU use the GPU \
         heap (SHMEMX_MALLOC_DEVICE) or SHMEMX_SPACE_DEVICE, and on host threads the host's; \
         CUDA and HIP reach only host memory that is pinned, so for a large static array raise \
         SYMHEAP_PINNED_STATICS"
    ))
}

/// Turns a fault entry into the routine's name and the error that a host call would have had.
/// The kernel ran on `side`.
pub fn explain(
    entry: &Entry,
    arguments: [[u64; ARGUMENT_WORDS]; 2],
    spaces: &Spaces,
    side: Side,
) -> (&'static str, Error) {
    let [routine, fault, ours, theirs] = entry.payload;
    let (first, second) = (ours as usize, theirs as usize);
    let error = match u8::try_from(fault).ok().and_then(Fault::from_integer) {
        Some(Fault::NoSuchPe) => Error::NoSuchPe { pe: first as i64, npes: second as u32 },
        Some(Fault::Range) => match spaces.find(first, second) {
            Err(error) => error,
            Ok(found) if found.side() == Side::Gpu && side == Side::Host => out_of_reach(first),
            Ok(_) => Error::Device(format!(
                "the {second} bytes at {first:#x} were not symmetric when the kernel used them; \
                 allocate them before launching it"
            )),
        },
        Some(Fault::Misaligned) => Error::Misaligned { address: first, width: second },
        Some(Fault::Overflow) => Error::Overflow { count: first, size: second },
        Some(Fault::Comparison) => Error::Comparison(first as i32),
        Some(Fault::SignalOp) => Error::SignalOp(first as i32),
        Some(Fault::NoSuchTeam) if ours & NUMBERED != 0 => no_such_team(ours as i32),
        Some(Fault::NoSuchTeam) => no_such_handle("team", "SHMEM_TEAM_INVALID", first),
        Some(Fault::NoSuchContext) => no_such_handle("context", "SHMEM_CTX_INVALID", first),
        Some(Fault::Unreachable) => out_of_reach(first),
        Some(Fault::NullArray) => Error::Null { what: "the local array" },
        Some(Fault::NullIndices) => Error::Null { what: "indices" },
        Some(Fault::NullValues) => Error::Null { what: "cmp_values" },
        Some(Fault::NullFetch) => Error::Null { what: "fetch" },
        Some(Fault::Mismatch) => mismatch(
            spaces,
            entry.pe,
            [collective(ours, arguments[0]), collective(theirs, arguments[1])],
        ),
        Some(Fault::GlobalExit) => Error::GlobalExit(first as i32),
        Some(Fault::NoSuchQueuePair) => Error::Device(format!(
            "{} is not a queue pair; use one from nvshmemx_qp_create, or NVSHMEMX_QP_DEFAULT",
            first as i32
        )),
        Some(Fault::GatheredTile) => Error::Device(format!(
            "the destination tile has {first} elements; give it the {second} of the members' tiles"
        )),
        Some(Fault::ShortWarpgroup) => Error::Device(format!(
            "a block of {first} threads ends in part of a warpgroup; launch a multiple of 128"
        )),
        None => Error::Device(format!("unknown fault {fault}; look for a stray write in a kernel")),
    };
    // A fault ends the job, so this leaks once.
    (names::of_number(routine).leak(), error)
}
