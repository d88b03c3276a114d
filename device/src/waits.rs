//! Reads, for the hang monitor, the long waits that kernels have recorded with `wait_record.hpp`.
//!
//! Each record is a sequence lock: it is valid if its sequence number is odd, and is the same
//! before and after the other fields are read.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use symheap_base::{Need, Word};
use symheap_runtime::{KernelWait, Team};

use crate::names;
use crate::state::Wait;

/// Returns `None` if the record is free, or changed while it was read. `team` looks up a handle.
pub fn read(record: &Wait, team: impl Fn(usize) -> Option<Arc<Team>>) -> Option<KernelWait> {
    // Acquire pairs with the release in the headers' `advance_sequence`.
    let sequence = Some(record.sequence.load(Acquire)).filter(|sequence| sequence % 2 == 1)?;
    let [routine, compare, width, is_signed] =
        [&record.routine, &record.compare, &record.width, &record.is_signed]
            .map(|field| field.load(Relaxed));
    let [address, value, count] =
        [&record.address, &record.value, &record.count].map(|field| field.load(Relaxed));
    // Keeps the second load of the sequence number after those of the fields.
    fence(Acquire);
    if record.sequence.load(Relaxed) != sequence {
        return None;
    }
    let need = if width == 0 {
        Need::Group { size: count as u32 }
    } else if compare == 0 {
        let what = "a collective of kernels".into();
        Need::Exchange(team(value as usize)?.describe_exchange(what, count as u32, true))
    } else {
        Need::Word(Word {
            address: address as usize,
            width,
            is_signed: is_signed != 0,
            compare: compare.into(),
            wanted: value,
            others: (count as usize).saturating_sub(1),
            ..Word::default()
        })
    };
    Some(KernelWait {
        key: (ptr::from_ref(record).addr(), sequence),
        routine: names::of_number(routine.into()),
        need,
        is_poll: false,
    })
}
