//! This machine's other PEs, as processes. Hydra needs help to end a job well: it hides which PE
//! died, and it waits for ever for a stopped one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;

use crate::membership::Membership;
use crate::status::Running;

/// Keeps what is needed to say how a PE has died.
///
/// Hydra kills every PE as soon as it finds one dead, and does not say which that was. It checks
/// only when a PE's output pipe has data or closes. So the first two PEs of a machine, which report
/// or pass on its deaths, hold the others' pipes open, and Hydra sleeps until the report. Until it
/// wakes, the dead process stays in `/proc`, which tells how it ended.
#[derive(Default)]
pub struct LocalPes {
    /// The process ids of this machine's PEs. It is empty under other launchers, which name the
    /// signal themselves.
    pids: BTreeMap<u32, i32>,
    _pipes: Vec<File>,
}

impl LocalPes {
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

    /// Resumes this machine's stopped PEs, so that they see that the job has ended. Hydra would
    /// otherwise wait for them for ever. A PE that a debugger holds stays stopped.
    pub fn wake_stopped(&self, membership: &Membership) {
        // A stopped PE whose backlog has filled cannot be looked up now, so the ids from init count
        // too.
        let mut pids = self.pids.clone();
        pids.extend(Running::around(membership).local);
        // A process in another PID namespace shows as 0.
        for pid in pids.into_values().filter(|pid| *pid > 0) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
        }
    }

    /// The report on a dead PE, which says how it ended if that can be told.
    pub fn death_report(&self, pe: u32) -> String {
        let how = match self.pids.get(&pe).and_then(|pid| exit_status(*pid)) {
            Some(WaitStatus::Signaled(_, signal, _)) => {
                format!("was killed by signal {} ({signal})", signal as i32)
            }
            // Linux shows 0 for a status that this process may not read.
            Some(WaitStatus::Exited(_, status)) if status != 0 => {
                format!("exited with status {status} without shmem_finalize")
            }
            _ => "ended without shmem_finalize (it crashed, was killed or called _exit)".into(),
        };
        format!("symheap: PE {pe} {how}, so the job ends")
    }
}

/// How a dead process ended, from the 52nd field of its `stat`. Linux sets that before it closes
/// the process's descriptors.
fn exit_status(pid: i32) -> Option<WaitStatus> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut from_the_third = stat.rsplit_once(") ")?.1.split_whitespace();
    WaitStatus::from_raw(Pid::from_raw(pid), from_the_third.nth(52 - 3)?.parse().ok()?).ok()
}
