//! Finds the program's call behind a function of the C API.
//!
//! Those functions do not pass their return address on, since that would cost an instruction when
//! nothing is recorded. Unwinding the stack at each call would cost a microsecond. But each has a
//! frame of a fixed size, so one unwinding shows where its return address lies for good.

use rustc_hash::FxHashMap;
use symheap_base::symbols::frame_above;

/// For an address in a function of the C API: how many words above its callee's frame its own
/// return address lies. It is `None` if that is not stored plainly, as with signed pointers.
#[derive(Default)]
pub struct Callers(FxHashMap<usize, Option<usize>>);

impl Callers {
    /// The return address of the function that `frame` returns to, at `inside`.
    ///
    /// # Safety
    /// `frame` is a live frame of this thread's. The function has a frame of a fixed size, and
    /// always calls the same one from there.
    pub unsafe fn find(&mut self, inside: usize, frame: *const usize) -> Option<usize> {
        // SAFETY: each distance that is passed lies in the two frames.
        let read = |distance: usize| unsafe { frame.add(distance).read_volatile() };
        if let Some(Some(distance)) = self.0.get(&inside) {
            return Some(read(*distance));
        }
        let (address, stack) = frame_above(inside)?;
        let words = stack.saturating_sub(frame.addr()) / size_of::<usize>();
        self.0.insert(inside, (0..words).rev().find(|distance| read(*distance) == address));
        Some(address)
    }
}
