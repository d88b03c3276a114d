//! Sums up a PE's waits and threads as a `State`: the few flags that it sends to PE 0 whenever they
//! change.

use std::cell::LazyCell;

use symheap_base::{Need, Pace};

use crate::snapshot::{Stall, State, Waiting};

/// What a state is made from, besides the waits.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Nothing that this PE issued is in flight.
    pub is_idle: bool,
    /// The threads and child processes that may still act. Unlike `Snapshot::free_threads`, it
    /// includes the threads that poll.
    pub free_threads: usize,
    /// How many of the free threads are known to do nothing but poll, or to be in a kernel's wait.
    pub waiting_threads: usize,
    /// As `State::is_locked_up`.
    pub is_locked_up: bool,
}

/// Works out a PE's state. `is_gpu_idle` may ask the GPU's driver, so it is called only if the
/// result depends on it.
pub fn state(
    waits: &[Waiting],
    stalls: &[Stall],
    facts: Facts,
    is_gpu_idle: impl FnOnce() -> bool,
) -> State {
    let Facts { is_idle, free_threads, waiting_threads, is_locked_up } = facts;
    let on_host =
        |test: fn(&Need) -> bool| waits.iter().any(|wait| !wait.in_kernel && test(&wait.need));
    let in_finalize =
        on_host(|need| matches!(need, Need::Exchange(exchange) if exchange.is_finalize));
    let has_left =
        (is_idle || is_locked_up) && on_host(|need| matches!(need, Need::Dismissal { .. }));
    let has_kernel_wait = waits.iter().any(|wait| wait.in_kernel && wait.pace.is_none());
    let has_finished = is_idle && in_finalize;
    // Kernels on a GPU may act at any time, unless finalize has seen them end.
    let is_gpu_idle = LazyCell::new(|| in_finalize || is_gpu_idle());
    // A loop of remote fetches always has one in flight, so a PE that polls can count as only
    // waiting without being idle.
    let has_poll = waits.iter().any(|wait| wait.pace.is_some());
    State {
        is_blocked: has_left || is_idle && free_threads == 0 && *is_gpu_idle,
        has_left,
        is_finalizing: has_finished
            || is_idle && has_kernel_wait && on_host(|need| *need == Need::Kernels),
        has_finished,
        in_finalize,
        in_collective: on_host(
            |need| matches!(need, Need::Exchange(exchange) if !exchange.is_finalize),
        ),
        has_kernel_wait,
        has_stall: !stalls.is_empty(),
        is_waiting: waits.iter().any(|wait| wait.pace != Some(Pace::Working)),
        only_waits: free_threads <= waiting_threads
            && (is_idle || has_poll && stalls.is_empty())
            && (waits.iter().any(|wait| wait.in_kernel && wait.pace.is_none()) || *is_gpu_idle),
        is_locked_up,
        ..State::default()
    }
}
