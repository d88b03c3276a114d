//! What makes a job end well under a launcher other than `oshrun`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;

use crate::join::Membership;
use crate::status::Running;

/// Lets this machine's stopped PEs see that the job has ended, since Hydra would wait for them for
/// ever. One that a debugger holds stays held.
pub fn wake_stopped(membership: &Membership, witness: &Witness) {
    // A PE whose backlog has filled can no longer be found, but the witness found it at the start.
    let mut pids = witness.pids.clone();
    pids.extend(Running::around(membership).local);
    // A process in another namespace has the id 0.
    for pid in pids.into_values().filter(|pid| *pid > 0) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
    }
}

/// Hydra kills every PE as soon as it finds one dead, and does not say which that was. It looks
/// only when a pipe stirs. So the first two PEs of a machine, which report or pass on its deaths,
/// hold the others' output pipes open, and Hydra sleeps until the report. Until it wakes, the dead
/// process stays in `/proc`, which tells how it ended.
#[derive(Default)]
pub struct Witness {
    /// By PE, on this machine. Empty under other launchers, which name the signal themselves.
    pids: BTreeMap<u32, i32>,
    _pipes: Vec<File>,
}

impl Witness {
    pub fn new(membership: &Membership) -> Self {
        let Membership { me, layout, children, .. } = membership;
        let is_holder = layout.machine(*me).take(2).any(|pe| pe == *me);
        if std::env::var_os("MPI_LOCALNRANKS").is_none() || !is_holder && children.is_empty() {
            return Self::default();
        }
        let pids = Running::around(membership).local;
        let allowed = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        // Most descriptors must be left for the program.
        let holds = is_holder && 2 * pids.len() as u64 <= allowed / 4;
        let pipes = (pids.values().filter(|_| holds))
            .flat_map(|pid| [1, 2].map(|fd| format!("/proc/{pid}/fd/{fd}")))
            .filter(|path| fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()))
            .filter_map(|path| {
                File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
            })
            .collect();
        Self { pids, _pipes: pipes }
    }

    /// How a PE has ended, as far as that can be told.
    pub fn obituary(&self, pe: u32) -> String {
        let how = match self.pids.get(&pe).and_then(|pid| ending(*pid)) {
            Some(WaitStatus::Signaled(_, signal, _)) => {
                format!("was killed by signal {} ({signal})", signal as i32)
            }
            // A status that may not be read shows as 0.
            Some(WaitStatus::Exited(_, status)) if status != 0 => {
                format!("exited with status {status} without shmem_finalize")
            }
            _ => "ended without shmem_finalize (it crashed, was killed or called _exit)".into(),
        };
        format!("symheap: PE {pe} {how}, so the job ends")
    }
}

/// Linux sets this, the 52nd field of `stat`, before it closes a dying process's descriptors.
fn ending(pid: i32) -> Option<WaitStatus> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut from_the_third = stat.rsplit_once(") ")?.1.split_whitespace();
    WaitStatus::from_raw(Pid::from_raw(pid), from_the_third.nth(52 - 3)?.parse().ok()?).ok()
}
