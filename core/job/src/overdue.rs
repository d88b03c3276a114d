//! Watches the wait for the other PEs to start, which comes before the control channel.

use std::os::unix::process::parent_id;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use symheap_base::{say, Error, Result, Routine, report, Limits, TICK};

use crate::{exit_now, flush_streams, launcher_rank, status};

/// How long the launcher gets to end this PE, after another has reported the timeout.
const LAUNCHER_PATIENCE: Duration = Duration::from_secs(3);

/// Runs `join`, beside a thread that has ended by the time that this returns.
pub fn within_limits<T>(
    routine: Routine,
    limits: Limits,
    join: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (done, ended) = mpsc::channel::<()>();
    let watcher = symheap_proxy::spawn_without_signals("symheap-control", move || {
        let (mut age, mut voices) = (Duration::ZERO, Vec::new());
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
            // One PE speaks for all that its launcher has started on this machine.
            let voice = status::claim(format!("symheap-late-{}-{is_fatal}", parent_id()));
            if voice.is_none()
                && (!is_fatal
                    || ended.recv_timeout(LAUNCHER_PATIENCE) != Err(RecvTimeoutError::Timeout))
            {
                continue;
            }
            voices.push(voice);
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
        // The voice is kept until the wait is over.
        let _ = ended.recv();
    });
    let watcher = watcher.map_err(Error::system("start a thread"))?;
    let result = join();
    drop(done);
    let _ = watcher.join();
    result
}
