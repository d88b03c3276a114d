//! What makes a job end well under a launcher other than `oshrun`.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use nix::sys::resource::{Resource, getrlimit};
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

/// Hydra kills every PE as soon as it finds one dead, and does not say which that was. It looks
/// only when a pipe stirs. So the first two PEs of a machine, which report or pass on its deaths,
/// hold the others' output pipes open, and Hydra sleeps until the report.
pub fn hold_pipes(membership: &Membership) -> Vec<File> {
    let Membership { me, layout, .. } = membership;
    let allowed = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    // Most descriptors must be left for the program.
    let is_affordable = 2 * layout.machine(*me).count() as u64 <= allowed / 4;
    let is_hydra = std::env::var_os("MPI_LOCALNRANKS").is_some();
    if !is_hydra || !is_affordable || !layout.machine(*me).take(2).any(|pe| pe == *me) {
        return Vec::new();
    }
    let pids = Running::around(membership).local.into_values();
    pids.flat_map(|pid| [1, 2].map(|fd| format!("/proc/{pid}/fd/{fd}")))
        .filter(|path| fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()))
        .filter_map(|path| {
            File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
        })
        .collect()
}
