//! Starting one PE: its program, environment, descriptors, limits and CPUs.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, Pid, access, dup2, execve, getpid, getppid};

use super::binding::Bindings;
use super::group::Group;
use super::plan::{LOCAL_RANKS, Part, Plan, WORLD_RANK};
use super::{output, signals};
use crate::args::OutputFolder;
use crate::error::Error;
use crate::program;

/// oshrun holds a descriptor for the PMI socket, the stdout and the stderr of each PE.
const DESCRIPTORS_PER_PE: rlim_t = 3;
/// And one for each of those streams that is saved in a file.
const FILES_PER_PE: rlim_t = 2;
const OWN_DESCRIPTORS: rlim_t = 32;
/// On one machine, all of these are the same.
const RANKS: [&str; 4] = ["PMI_RANK", WORLD_RANK, LOCAL_RANKS[0], LOCAL_RANKS[1]];

/// A running PE, and our ends of its channels.
pub struct Pe {
    pub pid: Pid,
    pub pmi: UnixStream,
    /// The pipe to the PE's stdin. Only PE 0 has one, and only if our stdin is a terminal.
    pub stdin: Option<ChildStdin>,
    pub stdout: output::Source,
    pub stderr: output::Source,
}

/// What is the same for all the PEs of one program.
struct Image {
    /// From the program's working folder.
    path: PathBuf,
    /// It has none of the PMI variables of a launcher that started oshrun.
    environment: Vec<CString>,
}

impl Image {
    fn of(part: &Part) -> Result<Self, Error> {
        if let Some(folder) = &part.folder
            && let Err(errno) = access(&folder.join("."), AccessFlags::X_OK)
        {
            let why = errno.desc();
            return Err(Error::usage(format!(
                "oshrun: cannot enter {folder:?}: {why}; check --wdir"
            )));
        }
        let mut variables =
            BTreeMap::from_iter(std::env::vars_os().chain(part.variables.iter().cloned()));
        variables.retain(|name, _| {
            !name.as_bytes().starts_with(b"PMI_") && RANKS.iter().all(|own| name != own)
        });
        let assignment = |(name, value)| c_string([name, value].join(OsStr::new("=")));
        Ok(Self {
            path: part.file(&part.command[0]),
            environment: variables.into_iter().map(assignment).collect(),
        })
    }
}

pub struct Spawner<'a> {
    plan: &'a Plan<'a>,
    /// One for each of the plan's parts.
    images: Vec<Image>,
    bindings: Bindings,
    /// The soft and hard limits that we were started with.
    descriptor_limits: (rlim_t, rlim_t),
    /// Reserves the lowest descriptor that oshrun did not inherit, where each child puts its PMI
    /// socket. The socket's own number may exceed the restored limit, and a shell can name only 0
    /// to 9.
    pmi_fd: Arc<Mutex<OwnedFd>>,
}

impl<'a> Spawner<'a> {
    /// Must be called before oshrun opens any other descriptor.
    pub fn new(plan: &'a Plan) -> Result<Self, Error> {
        let images = plan.parts.iter().map(Image::of).collect::<Result<_, _>>()?;
        let bindings = Bindings::of(plan)?;
        let descriptor_limits = raise_descriptor_limit(plan)?;
        let pmi_fd = Arc::new(Mutex::new(io::stderr().as_fd().try_clone_to_owned()?));
        Ok(Self { plan, images, bindings, descriptor_limits, pmi_fd })
    }

    pub fn first_program(&self) -> PathBuf {
        self.plan.parts[0].folder().join(&self.images[0].path).components().collect()
    }

    /// Must be called on the main thread, before any other starts. The PE is killed when the thread
    /// that started it ends.
    pub fn spawn(&self, rank: usize, group: &Group) -> Result<Pe, Error> {
        let index = self.plan.parts.partition_point(|part| part.ranks.end <= rank);
        let (part, image) = (&self.plan.parts[index], &self.images[index]);
        let (pmi, their_pmi) = UnixStream::pair()?;
        pmi.set_nonblocking(true)?;
        let (stdout, their_stdout) = output::stdout_channel()?;
        let (stderr, mut their_stderr) = output::pipe()?;
        if self.plan.job.output.merge_stderr_to_stdout {
            their_stderr = their_stdout.try_clone()?;
        }
        let (stdout, stderr) =
            (self.source(rank, "stdout", stdout)?, self.source(rank, "stderr", stderr)?);
        let stdin = match rank {
            0 if io::stdin().is_terminal() => Stdio::piped(),
            0 => Stdio::inherit(),
            _ => Stdio::null(),
        };

        let mut command = Command::new(&image.path);
        if let Some(folder) = &part.folder {
            command.current_dir(folder);
        }
        command.stdin(stdin).stdout(their_stdout).stderr(their_stderr);
        command.process_group(group.id().as_raw());
        // SAFETY: the process has one thread, so its child may call anything.
        unsafe { command.pre_exec(self.become_pe(rank, part, image, their_pmi.into())) };
        let child = command.spawn().map_err(|error| explain(part, image, error))?;
        Ok(Pe { pid: Pid::from_raw(child.id() as i32), pmi, stdin: child.stdin, stdout, stderr })
    }

    /// Where one of a PE's streams goes.
    fn source(&self, rank: usize, stream: &str, channel: File) -> Result<output::Source, Error> {
        let output = &self.plan.job.output;
        let create = |folder: &OutputFolder| {
            let digits = OutputFolder::digits(self.plan.pes);
            let folder = folder.path.join(format!("rank.{rank:0digits$}"));
            fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(stream))).map_err(
                |error| {
                    Error::new(format!(
                        "oshrun: cannot write in {folder:?}: {error}; check --output-filename"
                    ))
                },
            )
        };
        let tag = match () {
            () if output.tag_output => format!("[1,{rank}]<{stream}>:"),
            () if output.prepend_rank => format!("[{rank}] "),
            () => String::new(),
        };
        let folder = output.output_filename.as_ref();
        let is_shown = folder.is_none_or(|folder| folder.is_copy);
        Ok(output::Source { channel, tag, file: folder.map(create).transpose()?, is_shown })
    }

    /// What the child does after the fork.
    fn become_pe(
        &self,
        rank: usize,
        part: &Part,
        image: &Image,
        pmi: OwnedFd,
    ) -> impl FnMut() -> io::Result<()> + use<> {
        let launcher = getpid();
        let (soft, hard) = self.descriptor_limits;
        let path = c_string(&image.path);
        let args: Vec<_> = part.command.iter().map(c_string).collect();
        let mut environment = image.environment.clone();
        environment.extend(RANKS.map(|name| c_string(format!("{name}={rank}"))));
        environment.push(c_string(format!("PMI_SIZE={}", self.plan.pes)));
        let pmi_fd = Arc::clone(&self.pmi_fd);
        let bind = self.bindings.binder(rank);
        move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The launcher may have died before the line above.
            if getppid() != launcher {
                return Err(Errno::ESRCH.into());
            }
            let mut pmi_fd = pmi_fd.lock().expect("only this child's one thread takes the lock");
            // The duplicate stays open across exec, unlike every other descriptor of ours.
            dup2(&pmi, &mut pmi_fd)?;
            environment.push(c_string(format!("PMI_FD={}", pmi_fd.as_raw_fd())));
            setrlimit(RLIMIT_NOFILE, soft, hard)?;
            bind()?;
            signals::reset_for_pe()?;
            // `Command` would use execvp, which runs a binary for another machine as a shell
            // script.
            let Err(errno) = execve(&path, &args, &environment);
            Err(errno.into())
        }
    }
}

fn explain(part: &Part, image: &Image, error: io::Error) -> Error {
    let path = part.folder().join(&image.path);
    let why = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => return error.into(),
        Errno::ENOENT if path.exists() => {
            "its interpreter does not exist; check its #! line, or rebuild it here"
        }
        Errno::ENOENT => "no such program; check the name, or give its path",
        Errno::EACCES if path.is_dir() => "it is a directory; name a program",
        Errno::EACCES => "permission denied; make it executable (chmod +x)",
        Errno::ENOEXEC => "not a program for this machine; rebuild it, or give a script a #! line",
        errno => errno.desc(),
    };
    Error {
        status: program::failure_status(&error),
        message: format!("oshrun: cannot run {:?}: {why}", part.command[0]),
    }
}

/// Raises the limit on open files to fit the job's channels, and returns the former limits.
fn raise_descriptor_limit(plan: &Plan) -> Result<(rlim_t, rlim_t), Error> {
    let files = plan.job.output.output_filename.as_ref().map_or(0, |_| FILES_PER_PE);
    let (pes, each) = (plan.pes, DESCRIPTORS_PER_PE + files);
    let (soft, hard) = getrlimit(RLIMIT_NOFILE).map_err(io::Error::from)?;
    let needed = pes as rlim_t * each + OWN_DESCRIPTORS;
    if needed > hard {
        let most = hard.saturating_sub(OWN_DESCRIPTORS) / each;
        return Err(Error::usage(format!(
            "oshrun: {pes} PEs need {needed} open files and the hard limit is {hard}; \
             raise `ulimit -Hn`, or start at most {most} PEs"
        )));
    }
    setrlimit(RLIMIT_NOFILE, hard, hard).map_err(io::Error::from)?;
    Ok((soft, hard))
}

fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("arguments and variables hold no NUL")
}
