//! Puts, gets and signals, and their ordering.

use std::ffi::{CStr, c_int};

use pyo3::prelude::*;

use crate::arguments::{self, Object};
use crate::call::{Call, PLACE, is_near};
use crate::copy::{Direction, start, unlike};
use crate::dtype::Dtype;
use crate::operand::Operand;
use crate::sys::{self, On, SIGNAL_SET};
use crate::view::{Blocks, Pairing, View};
use crate::{gpu, lent};

/// A longer copy releases the GIL, even to a neighbour.
const BRIEF_BYTES: usize = 64 << 10;

/// Between flat contiguous arrays, the source may be the shorter.
#[inline]
fn pair(call: Call, dest: &View, source: &View) -> PyResult<Pairing> {
    let pairing = match dest.is_flat() && source.is_flat() {
        _ if dest.dtype != source.dtype => None,
        true => (source.size() <= dest.size())
            .then(|| Pairing::of_bytes(dest.address, source.address, source.bytes())),
        false => Pairing::new(dest, source),
    };
    pairing.ok_or_else(|| unlike(call, dest, source))
}

/// Copies a source that may overlap its destination, both being in this PE's symmetric memory.
#[cold]
fn set_aside(call: Call, source: &View, me: c_int) -> PyResult<(Vec<u8>, View)> {
    let mut bytes = vec![0u8; source.bytes()];
    let copy = source.packed_at(bytes.as_mut_ptr() as usize);
    let pairing = Pairing::new(&copy, source).expect("the shapes are the same");
    // SAFETY: the copy has room, and the get blocks.
    call.run(|| unsafe { start(On(None), Direction::Get, &pairing, me, true) })?;
    Ok((bytes, copy))
}

/// A checked update of a signal.
struct Signal {
    word: Operand,
    value: u64,
    op: c_int,
}

impl Signal {
    #[inline]
    fn new(call: Call, word: Object, value: Object, op: Object) -> PyResult<Self> {
        let op = arguments::SIGNAL_OP.value(call, op)?;
        let value = Dtype::SIGNAL.encode(call, value)? as u64;
        Ok(Self { word: arguments::signal(call, word)?, value, op })
    }

    fn parts(&self) -> (usize, u64, c_int) {
        (self.word.address, self.value, self.op)
    }
}

/// # Safety
/// The stream is valid.
#[inline]
unsafe fn update(on: On, (word, value, op): (usize, u64, c_int), pe: c_int) {
    // SAFETY: by the contract.
    unsafe {
        if op == SIGNAL_SET {
            on.signal_set(word, value, pe)
        } else {
            on.signal_add(word, value, pe)
        }
    }
}

#[inline]
fn transfer(
    (routine, direction, blocks): (&'static CStr, Direction, bool),
    [dst, src]: [Object; 2],
    signal: Option<(Object, Object, Object)>,
    pe: c_int,
    stream: Option<Object>,
) -> PyResult<()> {
    let call = Call::new(dst.py(), routine);
    let (dest, source) =
        (arguments::writable(call, "dst", dst)?, arguments::readable(call, "src", src)?);
    let (mut pairing, on) = (pair(call, &dest, &source)?, arguments::stream(call, stream)?);
    let signal = signal.map(|(word, value, op)| Signal::new(call, word, value, op)).transpose()?;
    let (mut direction, mut blocks, mut _copy) = (direction, blocks, None);
    if PLACE.get().is_some_and(|place| place.me == pe) && dest.overlaps(&source) {
        if on.0.is_none() {
            let (_, copy) = _copy.insert(set_aside(call, &source, pe)?);
            (pairing, direction, blocks) = (pair(call, &dest, copy)?, Direction::Put, true);
        } else if pairing.is_one_block() {
            return Err(
                call.invalid("dst and src overlap on this PE; on a stream they must be apart")
            );
        }
    }
    let (symmetric, local, lender) =
        if direction == Direction::Put { (dest, source, src) } else { (source, dest, dst) };
    let word = signal.as_ref().map_or(&symmetric.view, |signal| &signal.word);
    arguments::check_queued(call, on, &[&symmetric, word], Some(&local), Some(pe))?;
    let is_on_host = on.0.is_none() && !(symmetric.on_gpu || local.on_gpu || word.on_gpu);
    let is_brief = is_on_host && is_near(pe) && pairing.bytes() <= BRIEF_BYTES;
    let (blocks, signal) = (blocks || is_brief, signal.as_ref().map(Signal::parts));
    let lends = !blocks && on.0.is_none();
    if lends {
        lent::make_room(call)?;
    }
    // SAFETY: the operands last through the call, and `lent` keeps the local one if it must last
    // longer. On a stream that is up to the program, as with any kernel.
    call.run_as(is_brief, || unsafe {
        let Blocks { addresses: [dest, source], bytes, .. } = pairing.blocks;
        match signal {
            None => start(on, direction, &pairing, pe, blocks),
            Some((word, value, op)) if pairing.is_one_block() => {
                let put = if blocks { On::putmem_signal } else { On::putmem_signal_nbi };
                put(on, dest, source, bytes, word, value, op, pe)
            }
            Some(signal) => {
                start(on, direction, &pairing, pe, blocks);
                on.fence();
                update(on, signal, pe)
            }
        }
    })?;
    if lends { lent::keep(local, lender) } else { Ok(()) }
}

macro_rules! transfers {
    ($($(#[$doc:meta])* $name:ident: $routine:expr, $direction:ident, $blocks:expr;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (dst, src, remote_pe, stream = None))]
        pub fn $name(dst: Object, src: Object, remote_pe: c_int, stream: Option<Object>) -> PyResult<()> {
            transfer(($routine, Direction::$direction, $blocks), [dst, src], None, remote_pe, stream)
        }
    )*};
}

transfers! {
    /// Copies src to a PE's symmetric dst. A quiet or a barrier completes it.
    put: c"symheap.put", Put, true;
    /// As put, but src must stay unchanged until a quiet or a barrier.
    put_nbi: c"symheap.put_nbi", Put, false;
    /// Copies a PE's symmetric src to dst.
    get: c"symheap.get", Get, true;
    /// As get, but dst has the data only after a quiet or a barrier.
    get_nbi: c"symheap.get_nbi", Get, false;
}

macro_rules! signalling_puts {
    ($($(#[$doc:meta])* $name:ident: $routine:expr, $blocks:expr;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (dst, src, signal_var, signal_val, signal_op, remote_pe, stream = None))]
        pub fn $name(
            dst: Object,
            src: Object,
            signal_var: Object,
            signal_val: Object,
            signal_op: Object,
            remote_pe: c_int,
            stream: Option<Object>,
        ) -> PyResult<()> {
            let signal = Some((signal_var, signal_val, signal_op));
            transfer(($routine, Direction::Put, $blocks), [dst, src], signal, remote_pe, stream)
        }
    )*};
}

signalling_puts! {
    /// As put, and updates the PE's signal once the data is there.
    put_signal: c"symheap.put_signal", true;
    /// As put_signal, but src must stay unchanged until a quiet or a barrier.
    put_signal_nbi: c"symheap.put_signal_nbi", false;
}

/// Sets a PE's signal, or adds to it.
#[pyfunction(name = "signal_op", signature = (signal_var, signal_val, signal_op, remote_pe, stream = None))]
pub fn update_signal(
    signal_var: Object,
    signal_val: Object,
    signal_op: Object,
    remote_pe: c_int,
    stream: Option<Object>,
) -> PyResult<()> {
    let call = Call::new(signal_var.py(), c"symheap.signal_op");
    let (signal, on) =
        (Signal::new(call, signal_var, signal_val, signal_op)?, arguments::stream(call, stream)?);
    arguments::check_queued(call, on, &[&signal.word], None, Some(remote_pe))?;
    let (is_brief, parts) =
        (on.0.is_none() && !signal.word.on_gpu && is_near(remote_pe), signal.parts());
    // SAFETY: the program has passed the stream.
    call.run_as(is_brief, || unsafe { update(on, parts, remote_pe) })
}

/// Whether every operation so far was a load or a store.
fn is_all_direct(on: On) -> bool {
    on.0.is_none() && !gpu::is_attached() && PLACE.get().is_some_and(|place| place.is_one_node)
}

/// Has this PE's earlier puts, atomics and signals to each PE arrive before its later ones.
#[pyfunction(signature = (stream = None))]
pub fn fence(py: Python, stream: Option<Object>) -> PyResult<()> {
    let call = Call::new(py, c"symheap.fence");
    let on = arguments::stream(call, stream)?;
    // SAFETY: the program has passed the stream.
    call.run_as(is_all_direct(on), || unsafe { on.fence() })
}

/// Completes this PE's earlier operations.
#[pyfunction(signature = (stream = None))]
pub fn quiet(py: Python, stream: Option<Object>) -> PyResult<()> {
    let call = Call::new(py, c"symheap.quiet");
    let on = arguments::stream(call, stream)?;
    // SAFETY: the program has passed the stream.
    let quiet = || unsafe { sys::On::quiet(on) };
    if on.0.is_some() { call.run(quiet) } else { lent::completing(call, is_all_direct(on), quiet) }
}
