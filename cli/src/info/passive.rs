//! Checks that a PE is served while it is outside the library, and has been for a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use symheap_base::Result;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Side};

use super::checker::Checker;
use super::report::{Check, Outcome};

/// Long enough for the target's proxy to have gone to sleep.
const ABSENCE: Duration = Duration::from_secs(1);
/// After this much more, the target gives up and enters the library.
const PATIENCE: Duration = Duration::from_secs(8);
const LARGE_BYTES: usize = 256 << 10;

/// Every PE must call it. PE 0 is the origin, and gets the result.
pub fn check(checker: Checker, far: u32) -> Result<Option<Check>> {
    let flag = checker.allocate(Side::Host, 16 + LARGE_BYTES)?;
    let (verdict, block, peer) = (flag + 8, flag + 16, checker.target(far)?);
    let (mut word, mut large, mut took) = ([0; 8], vec![0; LARGE_BYTES], Duration::ZERO);
    let start = Instant::now();
    if checker.me() == far {
        // SAFETY: the word is aligned and live, and peers change it only with atomics.
        let flag = unsafe { AtomicU64::from_ptr(flag as *mut u64) };
        sleep(ABSENCE);
        // Relaxed: nothing is read behind the flag.
        while flag.load(Relaxed) == 0 && start.elapsed() < ABSENCE + PATIENCE {
            sleep(Duration::from_millis(10));
        }
        peer.put_bytes(verdict, &flag.load(Relaxed).to_ne_bytes())?;
    } else if checker.me() == 0 {
        sleep(ABSENCE);
        let asked = Instant::now();
        peer.get_bytes(&mut word, block)?;
        took = asked.elapsed();
        peer.get_bytes(&mut large, block)?;
        peer.put_bytes(block, &large)?;
        checker.quiet();
        peer.fetch(flag, 8, Atomic::new(Amo::Add, 1))?;
    }
    checker.barrier()?;
    if checker.me() != 0 {
        return Ok(None);
    }
    peer.get_bytes(&mut word, verdict)?;
    let away = format!("PE {far} was outside the library for {} s", ABSENCE.as_secs());
    let check = |outcome, detail| Check::new("a passive target", outcome, detail);
    Ok(Some(match word == [0; 8] {
        false => {
            check(Outcome::Passed, format!("{away}, and then answered in {} us", took.as_micros()))
        }
        true => check(Outcome::Failed, format!("{away}, and answered only once it came back"))
            .with_remedy("set SYMHEAP_PROGRESS=poll with two cores a PE, and report this"),
    }))
}
