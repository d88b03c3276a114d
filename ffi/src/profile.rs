//! The C layer's calls for a profile. `symheap-generate`'s `observed` says how they are reached.

use std::ffi::c_int;
use std::sync::{Once, OnceLock};

use symheap_base::Routine;
use symheap_process as process;
use symheap_profile::record::{self, Call};

/// Makes the C layer call `symheap_enter` and `symheap_leave` from then on.
static OBSERVE: OnceLock<extern "C" fn()> = OnceLock::new();

/// Runs when the library loads, which may be after another library's constructor has called init.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_offer_observing(observe: extern "C" fn()) {
    OBSERVE.get_or_init(|| observe);
    observe_if_profiled();
}

pub fn observe_if_profiled() {
    // Other threads may be calling by the time of a nested init.
    static ONCE: Once = Once::new();
    if let Some(observe) = OBSERVE.get().filter(|_| process::is_profiled()) {
        ONCE.call_once(|| observe());
    }
}

/// Returns whether `symheap_leave` must follow.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_enter(
    routine: Routine,
    returns_to: usize,
    frame: *const usize,
    bytes: usize,
) -> bool {
    // SAFETY: the C layer's `OBSERVE` passes what this asks for.
    let call = unsafe { Call::from_c(routine, returns_to, frame) };
    if call.is_some() && bytes != 0 {
        record::add_bytes(bytes);
    }
    call.map(std::mem::forget).is_some()
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_leave() {
    drop(Call::resume());
}

/// A level of 0 or less turns the recording off, and any other turns it on again.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_pcontrol(level: c_int) {
    record::set_paused(level <= 0);
}
