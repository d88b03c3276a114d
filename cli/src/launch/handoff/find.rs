//! Finds the launchers at hand, and tells whose each one is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use symheap_job::settings;

use crate::args::Owner;
use crate::error::Error;
use crate::launch::environment::HANDED_OFF;
use crate::launch::layout::Layout;
use crate::program;

/// In the order of preference. `oshrun` is not among them: it is ours, or another SHMEM's.
const NAMES: [&str; 6] =
    ["mpiexec.hydra", "prterun", "mpiexec", "mpirun", "mpirun.openmpi", "srun"];

#[derive(Clone, Copy)]
pub enum Kind {
    Srun,
    Hydra,
    /// Open MPI's launcher up to release 4.
    Orte,
    Prrte,
}

impl Kind {
    /// Whose options it takes.
    pub fn owner(self) -> Option<Owner> {
        match self {
            Self::Srun => None,
            Self::Hydra => Some(Owner::Hydra),
            Self::Orte | Self::Prrte => Some(Owner::OpenMpi),
        }
    }
}

pub struct Launcher {
    pub kind: Kind,
    pub path: PathBuf,
    /// Those that the setting gives it.
    pub options: Vec<String>,
}

/// What the launcher says that it is. Many install a program called `mpiexec`.
fn ask(path: &Path) -> Option<Kind> {
    let mut command = Command::new(path);
    let output =
        command.arg("--version").env(HANDED_OFF, "1").stdin(Stdio::null()).output().ok()?;
    let version = String::from_utf8_lossy(&output.stdout);
    let says = |words: &[&str]| words.iter().any(|word| version.contains(word));
    match () {
        () if says(&["HYDRA", "Intel(R) MPI"]) => Some(Kind::Hydra),
        () if says(&["(OpenRTE)", "(Open MPI) 2.", "(Open MPI) 3.", "(Open MPI) 4."]) => {
            Some(Kind::Orte)
        }
        () if says(&["(PRRTE)", "(Open MPI)"]) => Some(Kind::Prrte),
        () if version.starts_with("slurm") => Some(Kind::Srun),
        () => None,
    }
}

/// The first program of this name that is a launcher, and is not oshrun under another name.
fn find(name: &str, options: &[String]) -> Option<Launcher> {
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    let own = identity("/proc/self/exe".as_ref());
    program::candidates(name.as_ref()).into_iter().find_map(|path| {
        identity(&path).filter(|file| Some(*file) != own)?;
        let kind = match path.file_name()?.to_str()? {
            "srun" => Kind::Srun,
            "mpiexec.hydra" => Kind::Hydra,
            "prterun" => Kind::Prrte,
            _ => ask(&path)?,
        };
        Some(Launcher { kind, path, options: options.to_vec() })
    })
}

/// The words of the setting. A path with a space in it needs no quotes if it stands alone.
fn words(setting: &str) -> Vec<String> {
    let is_file = Path::new(setting.trim()).is_file();
    if is_file { vec![setting.trim().into()] } else { shlex::split(setting).unwrap_or_default() }
}

pub fn is_srun_chosen() -> bool {
    let words = settings::launcher().map(|(_, setting)| words(&setting)).unwrap_or_default();
    words.first().is_some_and(|name| Path::new(name).ends_with("srun"))
}

/// The launcher that the setting names, or else all on `PATH`, with the best first.
pub fn launchers(layout: &Layout) -> Result<Vec<Launcher>, Error> {
    let Some((variable, setting)) = settings::launcher() else {
        let is_slurm =
            matches!(layout, Layout::Slurm { .. }) || std::env::var_os("SLURM_JOB_ID").is_some();
        let mut names = NAMES;
        names.sort_by_key(|name| !(is_slurm && *name == "srun"));
        return Ok(names.into_iter().filter_map(|name| find(name, &[])).collect());
    };
    let chosen = words(&setting).split_first().and_then(|(name, options)| find(name, options));
    let chosen = chosen.ok_or_else(|| {
        Error::usage(format!(
            "oshrun: {variable}={setting:?} is not found, or is no launcher that oshrun knows; name \
             srun, Hydra's mpiexec, prterun or Open MPI's mpirun"
        ))
    })?;
    Ok(vec![chosen])
}
