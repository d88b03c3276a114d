//! Waits and tests on this PE's symmetric memory.

use std::ffi::{CStr, c_int};

use pyo3::prelude::*;

use crate::arguments::{self, Object};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::operand::Operand;
use crate::sys::{self, On, Watch};

/// A comparison of each of some words with one value.
#[derive(Clone, Copy)]
struct Condition {
    words: usize,
    count: usize,
    dtype: Dtype,
    cmp: c_int,
    bits: u64,
    on_gpu: bool,
}

impl Condition {
    #[inline]
    fn new(
        call: Call,
        words: &Operand,
        dtype: Dtype,
        cmp: Object,
        value: Object,
    ) -> PyResult<Self> {
        if !dtype.is_integer() || dtype.width == 1 {
            return Err(call.wrong_type(format_args!(
                "the array holds {dtype}; waits take integers of 16, 32 or 64 bits"
            )));
        }
        if !words.is_contiguous() {
            return Err(call.invalid("the array is not contiguous; wait for each part in turn"));
        }
        let cmp = arguments::COMPARISON.value(call, cmp)?;
        let (count, bits) = (words.bytes() / dtype.width, dtype.encode(call, value)? as u64);
        Ok(Self { words: words.address, count, dtype, cmp, bits, on_gpu: words.on_gpu })
    }

    #[inline]
    fn watch(self, watch: Watch) -> usize {
        let Self { words, count, dtype: Dtype { kind, width }, cmp, bits, .. } = self;
        sys::typed_watch(watch, words, count, kind, width, cmp, bits)
    }

    /// Whether a look at host memory shows that a wait would return at once, and so can keep the GIL.
    #[inline]
    fn is_met(self, call: Call) -> PyResult<bool> {
        Ok(!self.on_gpu && call.run_brief(|| self.watch(Watch::TestAll))? != 0)
    }

    fn queue(self, call: Call, array: &Operand, stream: usize) -> PyResult<()> {
        let Self { words, count, dtype: Dtype { kind, width }, cmp, bits, .. } = self;
        arguments::check_queued(call, On(Some(stream)), &[array], None, None)?;
        // SAFETY: the program has passed the stream.
        call.run(|| unsafe { sys::queued_wait_all(stream, words, count, kind, width, cmp, bits) })
    }
}

#[inline]
fn condition<'py>(
    routine: &'static CStr,
    (ivars, cmp, value): (Object<'_, 'py>, Object, Object),
) -> PyResult<(Call<'py>, Operand, Condition)> {
    let call = Call::new(ivars.py(), routine);
    let words = arguments::readable(call, "ivars", ivars)?;
    let condition = Condition::new(call, &words, words.dtype, cmp, value)?;
    Ok((call, words, condition))
}

/// Waits until every element of ivars compares so with value.
#[pyfunction(signature = (ivars, cmp, value, stream = None))]
pub fn wait_until(
    ivars: Object,
    cmp: Object,
    value: Object,
    stream: Option<Object>,
) -> PyResult<()> {
    let (call, words, condition) = condition(c"symheap.wait_until", (ivars, cmp, value))?;
    match arguments::stream(call, stream)?.0 {
        Some(stream) => condition.queue(call, &words, stream),
        None if condition.is_met(call)? => Ok(()),
        None => call.run(|| condition.watch(Watch::WaitAll)).map(drop),
    }
}

/// Waits until some element of ivars compares so with value, and returns its flat index.
#[pyfunction]
pub fn wait_until_any(ivars: Object, cmp: Object, value: Object) -> PyResult<usize> {
    let (call, _words, condition) = condition(c"symheap.wait_until_any", (ivars, cmp, value))?;
    if condition.count == 0 {
        return Err(call.invalid("ivars has no elements; pass at least one"));
    }
    call.run(|| condition.watch(Watch::WaitAny))
}

/// Whether every element of ivars compares so with value now.
#[pyfunction]
pub fn test(ivars: Object, cmp: Object, value: Object) -> PyResult<bool> {
    let (call, _words, condition) = condition(c"symheap.test", (ivars, cmp, value))?;
    Ok(call.run_as(!condition.on_gpu, || condition.watch(Watch::TestAll))? != 0)
}

/// Waits until this PE's signal compares so with signal_val. Off a stream, it returns what it saw.
#[pyfunction(signature = (signal_var, signal_val, signal_op, stream = None))]
pub fn signal_wait(
    signal_var: Object,
    signal_val: Object,
    signal_op: Object,
    stream: Option<Object>,
) -> PyResult<Option<u64>> {
    let call = Call::new(signal_var.py(), c"symheap.signal_wait");
    let signal = arguments::signal(call, signal_var)?;
    let condition = Condition::new(call, &signal, Dtype::SIGNAL, signal_op, signal_val)?;
    let condition = Condition { count: 1, ..condition };
    if let Some(stream) = arguments::stream(call, stream)?.0 {
        return condition.queue(call, &signal, stream).map(|()| None);
    }
    call.run(|| Some(sys::shmem_signal_wait_until(condition.words, condition.cmp, condition.bits)))
}

/// The value of this PE's signal.
#[pyfunction]
pub fn signal_fetch(signal_var: Object) -> PyResult<u64> {
    let call = Call::new(signal_var.py(), c"symheap.signal_fetch");
    let signal = arguments::signal(call, signal_var)?;
    let address = signal.address;
    call.run_as(!signal.on_gpu, || sys::shmem_signal_fetch(address))
}
