//! Applies `SYMHEAP_WARN_AFTER` and `SYMHEAP_TIMEOUT` to the wait for the other PEs to start. The
//! hang monitor cannot, since it runs on the control thread, which starts later.

use std::os::unix::process::parent_id;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use symheap_base::{Error, Level, Limits, Result, Routine, TICK, log, report};

use crate::bootstrap::launcher_rank;
use crate::exit::exit_now;
use crate::flush::flush_streams;
use crate::status;

/// How long the launcher gets to end this PE, after another has reported the timeout.
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs `join`, while a thread reports if that takes too long. The thread has ended when this
/// returns.
pub fn within_limits<T>(
    routine: Routine,
    limits: Limits,
    join: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (done, ended) = mpsc::channel::<()>();
    let timer = symheap_proxy::spawn_without_signals("symheap-control", move || {
        let (mut age, mut claims) = (Duration::ZERO, Vec::new());
        let warning =
            limits.warn_after.filter(|after| limits.timeout.is_none_or(|timeout| *after < timeout));
        for (limit, is_fatal) in [(warning, false), (limits.timeout, true)] {
            let Some(limit) = limit else { continue };
            // Counting ticks leaves out the time for which the process was stopped.
            while age < limit {
                let tick = TICK.min(limit - age);
                if ended.recv_timeout(tick) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                age += tick;
            }
            // Only the PE that claims this name reports, among those that one launcher has started
            // on this machine.
            let claim = status::claim(format!("symheap-late-{}-{is_fatal}", parent_id()));
            if claim.is_none()
                && (!is_fatal
                    || ended.recv_timeout(LAUNCHER_TIMEOUT) != Err(RecvTimeoutError::Timeout))
            {
                continue;
            }
            claims.push(claim);
            let (level, outcome) = if is_fatal {
                (Level::Error, "that is SYMHEAP_TIMEOUT, so the job ends")
            } else {
                (Level::Warn, "warning only, the job goes on")
            };
            let what = format_args!(
                "has waited {} s for the other PEs to start and call it; {outcome}",
                limit.as_secs_f64()
            );
            log(level, report(launcher_rank(), routine, what));
            if is_fatal {
                flush_streams();
                exit_now(1);
            }
        }
        // The claims are held until the wait is over, so that no later PE repeats the report.
        let _ = ended.recv();
    });
    let timer = timer.map_err(Error::system("start a thread"))?;
    let result = join();
    drop(done);
    let _ = timer.join();
    result
}
