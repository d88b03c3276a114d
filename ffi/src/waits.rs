//! Waits, tests and locks.

use std::slice;

use symheap_base::{Compare, Error, Result, Routine};
use symheap_proxy::Side;
use symheap_runtime::{Call, Condition, Lock, signal_fetch};

use crate::current::with_pe;

/// What the `any` routines return when no word holds.
const NONE: usize = usize::MAX;

/// The arguments of a `wait_until` or a `test`. Only C makes one, and the specification has its
/// caller make the arrays as long as it says.
#[repr(C)]
struct CCondition {
    words: usize,
    count: usize,
    /// Null, or an entry for each word.
    mask: *const i32,
    /// One value for all the words, or if `vector`, one for each.
    values: *const u8,
    /// A `SHMEM_CMP_` constant.
    compare: i32,
    width: u8,
    is_signed: bool,
    vector: bool,
}

/// Refuses an array that the CPU must read or write itself, if it is in GPU memory.
#[inline]
fn require_host(call: Call, array: usize, what: &'static str) -> Result<()> {
    if call.transport.side_of(array) == Side::Host { Ok(()) } else { Err(Error::OnGpu { what }) }
}

impl CCondition {
    #[inline(always)]
    fn check<'a>(&'a self, call: Call<'a>) -> Result<Condition<'a>> {
        let Self { count, width, is_signed, .. } = *self;
        let (mut words, mut values, mut mask) = (None, &[][..], &[][..]);
        if count > 0 {
            words = Some(call.spaces().find_words(self.words, width.into(), count)?);
            if self.values.is_null() {
                return Err(Error::Null { what: "cmp_values" });
            }
            if !self.mask.is_null() {
                require_host(call, self.mask.addr(), "status")?;
                // SAFETY: the mask is on the host, and has an entry for each word.
                mask = unsafe { slice::from_raw_parts(self.mask, count) };
            }
            if self.vector {
                require_host(call, self.values.addr(), "cmp_values")?;
            }
            let len = usize::from(width) * if self.vector { count } else { 1 };
            // SAFETY: a vector is on the host and that long, and one value is a parameter of the
            // call.
            values = unsafe { slice::from_raw_parts(self.values, len) };
        }
        let compare = Compare::from_code(self.compare)?;
        Ok(Condition { words, count, width, is_signed, compare, values, mask })
    }

    #[inline(always)]
    fn run<T>(&self, routine: Routine, body: impl FnOnce(Call, Condition) -> Result<T>) -> T {
        with_pe(routine, |pe| body(pe.call(routine), self.check(pe.call(routine))?))
    }
}

/// Returns the bits of the last word.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_wait_all(routine: Routine, condition: &CCondition) -> u64 {
    condition.run(routine, |call, condition| Ok(condition.wait_all(call)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_test_all(routine: Routine, condition: &CCondition) -> bool {
    condition.run(routine, |call, condition| Ok(condition.test_all(call)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_find_any(
    routine: Routine,
    condition: &CCondition,
    wait: bool,
) -> usize {
    condition.run(routine, |call, condition| Ok(condition.any(call, wait).unwrap_or(NONE)))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_find_some(
    routine: Routine,
    condition: &CCondition,
    indices: *mut usize,
    wait: bool,
) -> usize {
    condition.run(routine, |call, condition| {
        if indices.is_null() && condition.count > 0 {
            return Err(Error::Null { what: "indices" });
        }
        require_host(call, indices.addr(), "indices")?;
        // SAFETY: the specification has the caller give `indices` an entry for each word.
        let record = |position, index| unsafe { indices.add(position).write(index) };
        Ok(condition.some(call, wait, record))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_signal_fetch(routine: Routine, signal: usize) -> u64 {
    with_pe(routine, |pe| signal_fetch(pe.call(routine), signal))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_set_lock(routine: Routine, lock: usize) {
    with_pe(routine, |pe| Lock::at(pe.call(routine), lock)?.acquire());
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_try_lock(routine: Routine, lock: usize) -> bool {
    with_pe(routine, |pe| Ok(Lock::at(pe.call(routine), lock)?.try_acquire()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_clear_lock(routine: Routine, lock: usize) {
    with_pe(routine, |pe| Lock::at(pe.call(routine), lock)?.release());
}
