//! Watches the wait for the other PEs to start, which comes before the control channel.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use super::{exit_now, flush_streams, launcher_rank, say};
use crate::error::{Error, Result};
use crate::routine::{Routine, report};
use crate::watch::Limits;

/// Runs `join`, beside a thread that has ended by the time that this returns.
pub fn within_limits<T>(
    routine: Routine,
    limits: Limits,
    join: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (done, ended) = mpsc::channel::<()>();
    let watcher = symheap_proxy::spawn_without_signals("symheap-control", move || {
        let start = Instant::now();
        let warning =
            limits.warn_after.filter(|after| limits.timeout.is_none_or(|timeout| *after < timeout));
        for (limit, is_fatal) in [(warning, false), (limits.timeout, true)] {
            let Some(limit) = limit else { continue };
            if ended.recv_timeout(limit.saturating_sub(start.elapsed()))
                != Err(RecvTimeoutError::Timeout)
            {
                return;
            }
            let outcome = if is_fatal {
                "that is SYMHEAP_TIMEOUT, so the job ends"
            } else {
                "warning only, the job goes on"
            };
            let what = format_args!(
                "has waited {} s for the other PEs to start and call it; {outcome}",
                limit.as_secs_f64()
            );
            say(format_args!("{}", report(launcher_rank(), routine, what)));
            if is_fatal {
                flush_streams();
                exit_now(1);
            }
        }
    });
    let watcher = watcher.map_err(Error::system("start a thread"))?;
    let result = join();
    drop(done);
    let _ = watcher.join();
    result
}
