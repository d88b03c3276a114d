//! Waits, tests and locks. `pthread_cancel` unwinds through the entry points that wait for words.

use symheap_core::{Condition, Error, Pe, Result, Routine, Watch};

use crate::with_pe;

/// What the `any` routines return when no word holds.
const NONE: usize = usize::MAX;

#[inline(always)]
fn watching<T>(
    routine: Routine,
    watch: &Watch,
    call: impl FnOnce(&Pe, Condition) -> Result<T>,
) -> T {
    // SAFETY: the specification has the caller make the mask and the values that long.
    with_pe(routine, |pe| call(pe, unsafe { pe.condition(watch) }?))
}

/// Waits for `test` to find something, or tries it once.
fn find<T>(
    pe: &Pe,
    routine: Routine,
    condition: &Condition,
    wait: bool,
    test: impl FnMut() -> Option<T>,
) -> Option<T> {
    if wait { pe.wait_for(routine, condition, test) } else { pe.test(routine, condition, test) }
}

/// Returns the bits of the last word.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_wait_all(routine: Routine, watch: &Watch) -> u64 {
    watching(routine, watch, |pe, condition| Ok(pe.wait_for_all(routine, &condition)))
}

#[unsafe(no_mangle)]
extern "C" fn symheap_test_all(routine: Routine, watch: &Watch) -> bool {
    watching(routine, watch, |pe, condition| {
        Ok(find(pe, routine, &condition, false, || condition.all().then_some(())).is_some())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_find_any(routine: Routine, watch: &Watch, wait: bool) -> usize {
    watching(routine, watch, |pe, condition| {
        Ok(find(pe, routine, &condition, wait, || condition.any()).unwrap_or(NONE))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_find_some(
    routine: Routine,
    watch: &Watch,
    indices: *mut usize,
    wait: bool,
) -> usize {
    watching(routine, watch, |pe, condition| {
        if indices.is_null() && watch.count > 0 {
            return Err(Error::Null { what: "indices" });
        }
        pe.on_host(indices.cast(), "indices")?;
        // SAFETY: the specification has the caller give `indices` an entry for each word.
        let record = |position, index| unsafe { indices.add(position).write(index) };
        let test = || Some(condition.some(record)).filter(|count| *count > 0);
        Ok(find(pe, routine, &condition, wait, test).unwrap_or(0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_signal_fetch(routine: Routine, signal: usize) -> u64 {
    with_pe(routine, |pe| pe.signal_fetch(routine, signal))
}

#[unsafe(no_mangle)]
extern "C" fn symheap_set_lock(routine: Routine, lock: usize) {
    // SAFETY: the specification keeps the word for the lock.
    with_pe(routine, |pe| unsafe { pe.lock_at(routine, lock) }?.acquire());
}

#[unsafe(no_mangle)]
extern "C" fn symheap_try_lock(routine: Routine, lock: usize) -> bool {
    // SAFETY: as for setting it.
    with_pe(routine, |pe| Ok(unsafe { pe.lock_at(routine, lock) }?.try_acquire()))
}

#[unsafe(no_mangle)]
extern "C" fn symheap_clear_lock(routine: Routine, lock: usize) {
    // SAFETY: as for setting it.
    with_pe(routine, |pe| unsafe { pe.lock_at(routine, lock) }?.release());
}
