//! Finalize. The one that matches the first init frees the PE, and the others are barriers.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use symheap_base::{Error, Level, Result, Routine, log_always};
use symheap_proxy::stack::with_stack;
use symheap_proxy::sync::Uncancellable;
use symheap_runtime::collective::barrier_all;
use symheap_runtime::retire;

use crate::globals::{
    CONTROL, CURRENT, FORKED, KEEPS_MEMORY, KEPT, MEMBERSHIP, RUNNING, Running, control, is_exiting,
};

/// Whether the next finalize is only a barrier.
pub fn is_nested() -> bool {
    control().is_some() && RUNNING.lock().as_ref().is_some_and(|running| running.depth > 1)
}

/// Has the last finalize leave symmetric memory as it is, for a language whose objects may still
/// point there. The next init frees it.
pub fn keep_memory(keeps: bool) {
    KEEPS_MEMORY.store(keeps, Relaxed);
}

/// Matches one init, and returns whether this was the last finalize.
///
/// # Safety
/// After the last finalize, nothing uses the PE or its symmetric memory.
pub unsafe fn finalize(routine: Routine) -> Result<bool> {
    with_stack(|| stop(routine))
}

fn stop(routine: Routine) -> Result<bool> {
    if FORKED.load(Relaxed) || is_exiting() {
        return Ok(false);
    }
    let _guard = Uncancellable::new();
    let mut running = RUNNING.lock();
    let Some(Running { pe, depth, control, prints_stats, .. }) = &mut *running else {
        // Programs finalize twice, often once from an exit handler. That harms nothing.
        return MEMBERSHIP.get().map(|_| false).ok_or(Error::NotInitialized);
    };
    let call = pe.call(routine);
    if *depth > 1 {
        *depth -= 1;
        return barrier_all(call, pe.teams.world()).map(|()| false);
    }
    pe.platforms.drain(call)?;
    retire::everything(call, &pe.blocks, pe.teams.world())?;
    if *prints_stats {
        log_always(
            Level::Info,
            format_args!("symheap stats: pe={} {}", pe.transport.me(), pe.stats()?),
        );
    }
    // This waits for every PE, while the proxy serves the slower ones. Afterwards none needs this
    // PE's memory.
    control.finish();
    CURRENT.store(ptr::null_mut(), Relaxed);
    CONTROL.lock().take();
    let Running { proxy, pe, .. } = running.take().ok_or(Error::Finalized)?;
    drop(proxy);
    if pe.transport.job().waits().is_any_polling() {
        // A thread whose cancellation is still pending must not find its memory gone.
        pe.transport.engine().halt();
        std::mem::forget(pe);
        return Ok(true);
    }
    if KEEPS_MEMORY.load(Relaxed) {
        *KEPT.lock() = Some(pe);
    } else {
        pe.transport.spaces().discard()?;
    }
    Ok(true)
}
