//! Tells from the environment which launcher started this process, without contacting it.

use std::os::fd::{BorrowedFd, RawFd};
use std::{env, fmt};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{UnixAddr, getpeername};

/// Launchers that may offer no PMI that we speak, each with the variable that has the job's size.
const SIZES: [(&str, &str); 7] = [
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_SIZE"),
    ("jsrun", "JSM_NAMESPACE_SIZE"),
    ("Flux", "FLUX_JOB_SIZE"),
    ("a PMI launcher", "PMI_SIZE"),
    ("Slurm's srun", "SLURM_STEP_NUM_TASKS"),
    ("a launcher that sets no MASTER_ADDR", "WORLD_SIZE"),
];
/// Such launchers that do not give the size, so that even a job of one PE is refused.
const SIZELESS: [(&str, &str); 2] = [("a PMI launcher", "PMI_PORT"), ("aprun", "ALPS_APP_PE")];

/// What started this process. It displays as a name for people.
#[derive(Clone, Debug, PartialEq)]
pub enum Launcher {
    None,
    /// `oshrun`, or another server of PMI-1.
    Pmi,
    Hydra,
    SlurmPmi2,
    /// PALS, or what stands in for it under Cray's PMI library, such as Slurm's cray_shasta plugin.
    Cray,
    Pmix,
    Torchrun,
    /// A launcher whose protocol we do not speak, and the variable that shows it.
    Foreign {
        name: &'static str,
        evidence: String,
    },
}

/// An environment variable's trimmed value, unless it is blank.
pub fn text(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

fn is_set(name: &str) -> bool {
    text(name).is_some()
}

/// The socket that `PMI_FD` names. The variable may have outlived the socket, and another file have
/// taken its number, so this checks for an inherited Unix socket.
pub fn pmi_socket() -> Option<BorrowedFd<'static>> {
    let number = RawFd::try_from(number("PMI_FD")?).ok()?;
    // SAFETY: the descriptor is only queried, and is returned only if it is open.
    let fd = unsafe { BorrowedFd::borrow_raw(number) };
    let is_inherited = fcntl(fd, FcntlArg::F_GETFD).ok()? & FdFlag::FD_CLOEXEC.bits() == 0;
    (is_inherited && getpeername::<UnixAddr>(number).is_ok()).then_some(fd)
}

/// Whether the PMIx server is Slurm's own, and not that of an mpirun within an allocation.
pub fn is_under_srun() -> bool {
    text("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm."))
}

/// Whether Slurm's plugin has set PALS's variables, and not a PALS within an allocation.
fn is_cray_shasta() -> bool {
    let step = text("SLURM_JOB_ID").zip(text("SLURM_STEP_ID"));
    step.is_some_and(|(job, step)| text("PALS_APID") == Some(format!("{job}.{step}")))
}

/// How large a job under `Launcher::Cray` is at least. Not every release gives the whole size.
pub fn least_cray_size() -> u32 {
    let step = number("SLURM_STEP_NUM_TASKS").filter(|_| is_cray_shasta());
    step.max(number("PMI_SIZE")).max(number("PALS_LOCAL_SIZE")).unwrap_or(1)
}

impl Launcher {
    /// Launchers nest, as in `srun torchrun`, and variables are inherited. The order here finds the
    /// innermost: a socket is not passed on, and torchrun starts no other launcher.
    pub fn find() -> Self {
        let has_torch = ["RANK", "WORLD_SIZE", "MASTER_ADDR"].into_iter().all(is_set);
        let pmi = match () {
            () if is_set("MPI_LOCALNRANKS") => Self::Hydra,
            () if is_set("PMI_JOBID") && is_set("SLURM_STEP_ID") => Self::SlurmPmi2,
            () => Self::Pmi,
        };
        match () {
            () if pmi_socket().is_some() => pmi,
            () if has_torch && is_set("TORCHELASTIC_RUN_ID") => Self::Torchrun,
            () if is_set("PMIX_RANK") && is_set("PMIX_NAMESPACE") => Self::Pmix,
            () if has_torch => Self::Torchrun,
            () if is_set("PALS_RANKID") => Self::Cray,
            () if is_set("PMI_FD") => pmi,
            () => Self::find_foreign().unwrap_or(Self::None),
        }
    }

    fn find_foreign() -> Option<Self> {
        // WORLD_SIZE alone is too common a name to go by.
        let counts = |variable| variable != "WORLD_SIZE" || is_set("RANK");
        let sized = SIZES.iter().filter(|(_, size)| number(size) > Some(1) && counts(*size));
        sized.chain(&SIZELESS).find_map(|(name, variable)| {
            Some(Self::Foreign { name, evidence: format!("{variable}={}", text(variable)?) })
        })
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::None => "none",
            Self::Pmi => "oshrun or another PMI-1 launcher",
            Self::Hydra => "Hydra (PMI-1)",
            Self::SlurmPmi2 => "Slurm's srun (pmi2)",
            Self::Cray if is_cray_shasta() => "Slurm's srun (cray_shasta)",
            Self::Cray => "Cray's PALS",
            Self::Pmix if is_under_srun() => "Slurm's srun (PMIx)",
            Self::Pmix if is_set("OMPI_COMM_WORLD_SIZE") => "Open MPI's mpirun (PMIx)",
            Self::Pmix if is_set("PALS_RANKID") => "Cray's PALS (PMIx)",
            Self::Pmix => "a PMIx launcher",
            Self::Torchrun => "torchrun",
            Self::Foreign { name, evidence } => {
                return write!(out, "{name} ({evidence}), which offers neither PMI-1 nor PMIx");
            }
        })
    }
}

/// This process's rank, as far as the environment gives it.
pub fn launcher_rank() -> Option<u32> {
    match Launcher::find() {
        Launcher::None => None,
        Launcher::Pmi | Launcher::Hydra | Launcher::SlurmPmi2 => number("PMI_RANK"),
        Launcher::Cray => number("PALS_RANKID"),
        Launcher::Pmix => number("PMIX_RANK"),
        Launcher::Torchrun => number("RANK"),
        Launcher::Foreign { .. } => {
            let ranks = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "SLURM_PROCID", "RANK"];
            ranks.into_iter().find_map(number)
        }
    }
}

/// The job's size as far as the environment gives it, and otherwise 1.
pub fn launcher_size() -> u32 {
    let size = match Launcher::find() {
        Launcher::None => None,
        Launcher::Pmi | Launcher::Hydra | Launcher::SlurmPmi2 => number("PMI_SIZE"),
        Launcher::Cray => Some(least_cray_size()),
        Launcher::Pmix if is_under_srun() => number("SLURM_STEP_NUM_TASKS"),
        Launcher::Torchrun => number("WORLD_SIZE"),
        Launcher::Pmix | Launcher::Foreign { .. } => {
            SIZES.iter().find_map(|(_, size)| number(size))
        }
    };
    size.unwrap_or(1)
}
