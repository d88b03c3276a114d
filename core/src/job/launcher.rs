//! What makes a job end well under a launcher other than `oshrun`.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::join::Membership;
use super::status::Running;

/// Lets this machine's stopped PEs see that the job has ended, since Hydra would wait for them for
/// ever. One that a debugger holds stays held.
pub fn wake_stopped(membership: &Membership) {
    // A process in another namespace has the id 0.
    for pid in Running::around(membership).local.into_values().filter(|pid| *pid > 0) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
    }
}
