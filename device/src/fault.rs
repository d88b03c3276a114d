//! How a kernel reports bad input: in `Rings::fault`, whose payload is a `Routine`, a `Fault`, and
//! the fault's two values.

#![allow(dead_code, reason = "only the headers construct these values")]

use std::fmt;

use bytemuck::Contiguous;
use symheap_core::{Error, Side, Spaces};
use symheap_proxy::ring::{ARGUMENT_WORDS, Entry};

/// In a collective's signature: its meeting carries the call's arguments.
pub const HAS_ARGUMENTS: u64 = 0x8000;
/// In the detail of a reduction: each member gets one piece of the result.
pub const SCATTERED: u32 = 0x100;
/// In a team's handle: the low half is a vendor's number for it. No live team has this bit.
pub const NUMBERED: u64 = 0x8000_0000_0000_0000;

/// The call that a kernel made. Its name in the headers is this one in snake case.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Contiguous)]
pub enum Routine {
    Put,
    PutNbi,
    Get,
    GetNbi,
    P,
    G,
    Iput,
    Iget,
    Ibput,
    Ibget,
    PutSignal,
    PutSignalNbi,
    GetSignalNbi,
    SignalSet,
    SignalAdd,
    SignalFetch,
    SignalWaitUntil,
    AtomicSet,
    AtomicFetch,
    AtomicFetchNbi,
    AtomicSwap,
    AtomicSwapNbi,
    AtomicCompareSwap,
    AtomicCompareSwapNbi,
    AtomicInc,
    AtomicFetchInc,
    AtomicFetchIncNbi,
    AtomicAdd,
    AtomicFetchAdd,
    AtomicFetchAddNbi,
    AtomicAnd,
    AtomicFetchAnd,
    AtomicFetchAndNbi,
    AtomicOr,
    AtomicFetchOr,
    AtomicFetchOrNbi,
    AtomicXor,
    AtomicFetchXor,
    AtomicFetchXorNbi,
    WaitUntil,
    WaitUntilAll,
    WaitUntilAllVector,
    WaitUntilAny,
    WaitUntilAnyVector,
    WaitUntilSome,
    WaitUntilSomeVector,
    Test,
    TestAll,
    TestAllVector,
    TestAny,
    TestAnyVector,
    TestSome,
    TestSomeVector,
    Fence,
    Quiet,
    Ptr,
    TeamPtr,
    TeamMyPe,
    TeamNPes,
    TeamTranslatePe,
    Sync,
    SyncAll,
    Barrier,
    BarrierAll,
    Broadcast,
    Collect,
    Fcollect,
    Alltoall,
    Alltoalls,
    AndReduce,
    OrReduce,
    XorReduce,
    MaxReduce,
    MinReduce,
    SumReduce,
    ProdReduce,
    SumInscan,
    SumExscan,
}

impl fmt::Display for Routine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("symheap::")?;
        format!("{self:?}").char_indices().try_for_each(|(index, letter)| {
            let gap = if index > 0 && letter.is_ascii_uppercase() { "_" } else { "" };
            write!(out, "{gap}{}", letter.to_ascii_lowercase())
        })
    }
}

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
    /// Values: this PE's signature, and that of the entry's PE. From the low end, a signature is 15
    /// bits of a size, `HAS_ARGUMENTS`, a root, a type or a width of 32 bits, and a `Routine`. The
    /// arguments are `dest`, the whole size, and then `source` or the two strides.
    Mismatch,
    /// No fault: the kernel ends the job. Values: the status.
    GlobalExit,
}

pub fn name(routine: u64) -> String {
    let routine = u8::try_from(routine).ok().and_then(Routine::from_integer);
    routine.map_or("a kernel".into(), crate::names::of)
}

/// A collective in words, and its `dest` and `source`.
fn collective(signature: u64, arguments: [u64; ARGUMENT_WORDS]) -> (String, [u64; 2]) {
    let (detail, routine) = ((signature >> 16) as u32, (signature >> 48) as u8);
    let [dest, size, source, last] = match signature & HAS_ARGUMENTS {
        0 => [0, signature % HAS_ARGUMENTS, 0, 0],
        _ => arguments,
    };
    let name = name(routine.into());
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
        Some(Fault::NoSuchTeam) if ours & NUMBERED != 0 => Error::no_such_team(ours as i32),
        Some(Fault::NoSuchTeam) => Error::no_such_handle("team", "SHMEM_TEAM_INVALID", first),
        Some(Fault::NoSuchContext) => Error::no_such_handle("context", "SHMEM_CTX_INVALID", first),
        Some(Fault::Unreachable) => out_of_reach(first),
        Some(Fault::NullArray) => Error::Null { what: "the local array" },
        Some(Fault::NullIndices) => Error::Null { what: "indices" },
        Some(Fault::NullValues) => Error::Null { what: "cmp_values" },
        Some(Fault::NullFetch) => Error::Null { what: "fetch" },
        Some(Fault::Mismatch) => spaces
            .mismatch(entry.pe, [collective(ours, arguments[0]), collective(theirs, arguments[1])]),
        Some(Fault::GlobalExit) => Error::GlobalExit(first as i32),
        None => Error::Device(format!("unknown fault {fault}; look for a stray write in a kernel")),
    };
    // A fault ends the job, so this leaks once.
    (name(routine).leak(), error)
}
