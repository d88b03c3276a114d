//! The library's calls that copy one array to another.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::call::Call;
use crate::sys::On;
use crate::view::{Blocks, Pairing, View};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Put,
    Get,
}

#[cold]
pub fn unlike(call: Call, dest: &View, source: &View) -> PyErr {
    let (to, from) = (dest.dtype, source.dtype);
    if to != from {
        return call
            .wrong_type(format_args!("dst holds {to} and src holds {from}; convert src first"));
    }
    let (to, from) = (dest.shape_text(), source.shape_text());
    call.invalid(format_args!("dst has the shape {to} and src has {from}; slice them to fit"))
}

/// # Safety
/// As for the methods of `On`.
#[inline]
pub unsafe fn start(on: On, direction: Direction, pairing: &Pairing, pe: c_int, blocks: bool) {
    let Blocks { addresses: [dest, source], bytes, .. } = pairing.blocks;
    // SAFETY: by the contract.
    unsafe {
        match (direction, blocks) {
            _ if !pairing.is_one_block() => pairing.for_each(|each| {
                let Blocks { addresses: [dest, source], strides: [dst, sst], count, .. } = each;
                let strided = if direction == Direction::Put { On::ibput8 } else { On::ibget8 };
                strided(on, dest, source, dst, sst, bytes, count, pe)
            }),
            (Direction::Put, true) => on.putmem(dest, source, bytes, pe),
            (Direction::Put, false) => on.putmem_nbi(dest, source, bytes, pe),
            (Direction::Get, true) => on.getmem(dest, source, bytes, pe),
            (Direction::Get, false) => on.getmem_nbi(dest, source, bytes, pe),
        }
    }
}
