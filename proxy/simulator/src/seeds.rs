//! Seeds, the choices that follow from them, and how a failure is replayed.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Once;
use std::{env, mem, ptr, thread};

/// The generator SplitMix64. A library's could change between releases, and with it what each seed
/// does.
#[derive(Debug)]
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.word() as usize % bound
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn fork(&mut self) -> Self {
        Self(self.word())
    }

    /// Damages, cuts, stretches or repeats a part of some input.
    pub fn mutate(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len() + 1);
        let end = bytes.len().min(at + 1 + self.below(8));
        match self.below(8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..].to_vec())),
            3 => drop(bytes.splice(at..at, vec![self.word() as u8; self.pick(&[1, 8, 5000])])),
            4 => bytes[at..end].fill(self.pick(b"\0\xff\n =")),
            5 => bytes[at..end].fill_with(|| self.word() as u8),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << self.below(8)),
        }
    }
}

thread_local! {
    /// The advice to print if this thread crashes.
    static REPLAY: Cell<*const str> = const { Cell::new("") };
}

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name}={value} is not a number")))
}

/// Whether this is `make simulate`, which has more time and memory than CI.
pub fn is_thorough() -> bool {
    setting("SIMULATE_TIMES").is_some()
}

/// Runs `test` on `count` seeds, times `SIMULATE_TIMES`, or on `SIMULATE_SEED` alone.
pub fn for_seeds(count: u64, mut test: impl FnMut(&mut Random)) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT].into_iter().for_each(catch));
    let all = 0..count * setting("SIMULATE_TIMES").unwrap_or(1);
    // The test harness names a test's thread after it, unless it runs them all on its own.
    let thread = thread::current();
    let name = thread.name().filter(|name| *name != "main").unwrap_or_default();
    for seed in setting("SIMULATE_SEED").map_or(all, |seed| seed..seed + 1) {
        let advice = format!("seed {seed} failed; replay: make simulate SEED={seed} ONLY={name}\n");
        let advice = Advice(advice);
        REPLAY.set(advice.0.as_str());
        test(&mut Random(seed));
    }
}

/// Says how to replay a seed. It is printed if a panic drops it.
struct Advice(String);

impl Drop for Advice {
    fn drop(&mut self) {
        REPLAY.set("");
        if thread::panicking() {
            eprint!("{}", self.0);
        }
    }
}

/// Prints the advice on a fatal signal too, since a CPU that touches GPU memory crashes.
fn catch(signal: c_int) {
    extern "C" fn advise(signal: c_int) {
        // SAFETY: the text lives until `REPLAY` is reset, and both calls are safe in a handler.
        unsafe {
            let advice = &*REPLAY.get();
            libc::write(libc::STDERR_FILENO, advice.as_ptr().cast(), advice.len());
            libc::raise(signal);
        }
    }
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature for these flags.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = advise as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}
