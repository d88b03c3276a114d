//! The numbers by which kernels name the routine that they are in, when they report a fault, a long
//! wait or a poll. The headers' copy is generated from this file, and `names` spells them out.

#![allow(dead_code, reason = "only the headers construct these values")]

use std::fmt;

use bytemuck::Contiguous;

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
