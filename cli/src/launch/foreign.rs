//! Notices a program that is built on another SHMEM or MPI, and that never joins the job.
//!
//! Such a library finds no launcher of its own, and silently runs each process as a job of one PE.
//! So until a PE makes a PMI request, the supervisor has this module scan `/proc` for the libraries
//! that the PEs and their children have loaded. That also works behind wrapper scripts and
//! `dlopen`. A job that is handed off cannot be watched, so there only the files are read.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{AccessFlags, Pid, access};

use super::plan::Part;

/// The warning names the earliest of these that is found. SHMEMs come first, since most load an
/// MPI.
const LIBRARIES: [&str; 10] = [
    "liboshmem",
    "libsma",
    "libshmem",
    "libopenshmem",
    "libnvshmem",
    "libishmem",
    "librocshmem",
    "libmpi",
    "libmpich",
    "libmpifort",
];
/// A library of Open MPI's. Open MPI never uses PMI-1, so the warning need not wait for the job's
/// end.
const OPEN_MPI: &str = "libopen-pal";
/// How long the warning waits after Open MPI is seen, in case the program loads symheap too.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);
/// How many of a command's programs are read. Those before the real one are wrappers.
const MOST_PROGRAMS: usize = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Whether `file` is a build of the library `stem`, as `libmpi_cray.so.12` is of `libmpi`.
fn is_library(file: &str, stem: &str) -> bool {
    file.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '_']) && rest.contains(".so"))
}

/// The names of the files in a list of paths, one a line, as `maps` and `ldd` give them.
fn file_names(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter_map(|line| line.rsplit_once('/')?.1.split(' ').next())
}

/// What `ldd` says of these files.
fn linked(programs: &[PathBuf]) -> String {
    let ldd = Command::new("ldd").arg("--").args(programs).stdin(Stdio::null()).output();
    String::from_utf8_lossy(&ldd.map(|output| output.stdout).unwrap_or_default()).into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mpi {
    Open,
    Mpich,
}

/// The MPI that a program of the job is linked to.
pub fn linked_mpi(parts: &[Part]) -> Option<Mpi> {
    let programs = parts.iter().flat_map(|part| {
        let files = part.command.iter().map(|word| part.folder().join(part.file(word)));
        let is_program = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
        files.filter(is_program).take(MOST_PROGRAMS)
    });
    let list = linked(&Vec::from_iter(programs));
    file_names(&list).find_map(|file| match () {
        () if is_library(file, OPEN_MPI) => Some(Mpi::Open),
        // MPICH's relatives, such as Intel's, share this number.
        () if is_library(file, "libmpich") || file == "libmpi.so.12" => Some(Mpi::Mpich),
        () => None,
    })
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn children(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = String::from_iter(threads.map(|thread| read(thread.path().join("children"))));
    lists.split_whitespace().map(String::from).collect()
}

pub struct LibraryScan {
    program: PathBuf,
    began: Instant,
    pub next_look: Instant,
    looks: usize,
    /// The library's place in `LIBRARIES`, its file, and the program that has it.
    found: Option<(usize, String, PathBuf)>,
    open_mpi_since: Option<Instant>,
    /// Whether a process has loaded symheap, or is Python, which can import it at any time.
    may_join: bool,
}

impl LibraryScan {
    pub fn new(program: PathBuf) -> Self {
        let began = Instant::now();
        let next_look = began + SHORTEST_PAUSE;
        Self {
            program,
            began,
            next_look,
            looks: 0,
            found: None,
            open_mpi_since: None,
            may_join: false,
        }
    }

    /// Looks at one PE and its descendants, if that is due. Returns whether it is time to report.
    pub fn look(&mut self, pes: &[Pid]) -> bool {
        let now = Instant::now();
        if now >= self.next_look {
            self.next_look = now + ((now - self.began) / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.looks += 1;
            let pe = self.looks.checked_rem(pes.len()).map(|at| pes[at].to_string());
            let mut pids = Vec::from_iter(pe);
            while let Some(pid) = pids.pop() {
                let maps = read(format!("/proc/{pid}/maps"));
                if let Ok(program) = fs::read_link(format!("/proc/{pid}/exe")) {
                    self.note(program, &maps);
                }
                pids.extend(children(&pid));
            }
        }
        !self.may_join && self.open_mpi_since.is_some_and(|since| now >= since + TIME_TO_JOIN)
    }

    fn note(&mut self, program: PathBuf, list: &str) {
        for file in file_names(list) {
            let place = LIBRARIES.iter().position(|stem| is_library(file, stem));
            let best = self.found.as_ref().map_or(usize::MAX, |(best, ..)| *best);
            if let Some(place) = place.filter(|place| *place < best) {
                self.found = Some((place, file.into(), program.clone()));
            }
            if is_library(file, OPEN_MPI) {
                self.open_mpi_since.get_or_insert_with(Instant::now);
            }
            self.may_join |= is_library(file, "libsymheap") || file.starts_with("python");
        }
    }

    /// The warning for a job that no PE has joined, if another library was found.
    pub fn report(mut self) -> Option<String> {
        // A short program may have ended before it was scanned, so its file is checked too.
        self.note(self.program.clone(), &linked(std::slice::from_ref(&self.program)));
        let (_, file, program) = self.found?;
        Some(format!(
            "warning: no PE has joined the job, and {program:?} is linked to {file}, which may have \
             made each process a job of one; rebuild it with symheap's oshcc, or start it with that \
             library's own launcher"
        ))
    }
}
