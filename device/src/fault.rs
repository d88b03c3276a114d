//! How a kernel reports bad input: an `Op::Fault` entry whose payload is a `Routine`, a `Fault`,
//! and the fault's two values.

use symheap::raw::{Error, Spaces};
use symheap_proxy::ring::Entry;

/// The call that a kernel made.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum Routine {
    Put,
    PutNbi,
    Get,
    GetNbi,
    P,
    G,
    PutSignal,
    PutSignalNbi,
    AtomicFetchAdd,
    AtomicCompareSwap,
    WaitUntil,
    SignalWaitUntil,
}

const ROUTINES: &[(Routine, &str)] = &[
    (Routine::Put, "symheap::put"),
    (Routine::PutNbi, "symheap::put_nbi"),
    (Routine::Get, "symheap::get"),
    (Routine::GetNbi, "symheap::get_nbi"),
    (Routine::P, "symheap::p"),
    (Routine::G, "symheap::g"),
    (Routine::PutSignal, "symheap::put_signal"),
    (Routine::PutSignalNbi, "symheap::put_signal_nbi"),
    (Routine::AtomicFetchAdd, "symheap::atomic_fetch_add"),
    (Routine::AtomicCompareSwap, "symheap::atomic_compare_swap"),
    (Routine::WaitUntil, "symheap::wait_until"),
    (Routine::SignalWaitUntil, "symheap::signal_wait_until"),
];

/// What was wrong with the call.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum Fault {
    /// Values: the PE, sign-extended.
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
}

/// Turns a fault entry into the routine's name and the error that a host call would have had.
pub fn explain(entry: &Entry, spaces: &Spaces) -> (&'static str, Error) {
    let [routine, fault, first, second] = entry.payload;
    let routine = ROUTINES.iter().find(|(known, _)| *known as u64 == routine);
    let (first, second) = (first as usize, second as usize);
    let is = |known: Fault| known as u64 == fault;
    let error = if is(Fault::NoSuchPe) {
        Error::NoSuchPe { pe: first as i64, npes: spaces.neighbours().len() as u32 }
    } else if is(Fault::Range) {
        spaces.find(first, second).err().unwrap_or_else(|| {
            Error::Device(format!(
                "the {second} bytes at {first:#x} were not symmetric when the kernel used them; \
                 allocate them before launching it"
            ))
        })
    } else if is(Fault::Misaligned) {
        Error::Misaligned { address: first, width: second }
    } else if is(Fault::Overflow) {
        Error::Overflow { count: first, size: second }
    } else if is(Fault::Comparison) {
        Error::Comparison(first as i32)
    } else if is(Fault::SignalOp) {
        Error::SignalOp(first as i32)
    } else {
        Error::Device(format!("unknown fault {fault}; look for a stray write in a kernel"))
    };
    (routine.map_or("a kernel", |(_, name)| name), error)
}
