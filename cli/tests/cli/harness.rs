//! Running a program under a time limit, and watching the processes that it starts.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const OSHRUN: &str = env!("CARGO_BIN_EXE_oshrun");
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Every script may call `pmi REQUEST`, which sets `reply`, and `barrier`.
const PRELUDE: &str = r#"
pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
barrier() { pmi barrier_in; }
"#;

pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    command
}

/// A job whose PEs run `script`.
pub fn job(pes: usize, script: &str) -> Command {
    let mut command = command(OSHRUN);
    command.args(["-np", &pes.to_string(), "sh", "-c", &format!("{PRELUDE}{script}")]);
    command
}

/// A script that starts oshrun itself, as `$OSHRUN`.
pub fn shell(script: &str) -> Command {
    let mut command = command("bash");
    command.args(["-c", script]).env("OSHRUN", OSHRUN);
    command
}

pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

#[derive(Debug)]
pub struct Finished {
    /// The exit status, or the negated number of the signal that killed the program.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    pub fn lines(&self) -> Vec<&str> {
        str::from_utf8(&self.stdout).unwrap().lines().collect()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines = self.lines();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn quiet(self, status: i32) -> Self {
        assert_eq!((self.status, &*self.stderr), (status, ""));
        self
    }

    /// Asserts that stderr is one message, which contains `text`.
    #[track_caller]
    pub fn says(self, status: i32, text: &str) -> Self {
        let message = &self.stderr;
        assert!(message.starts_with("symheap: ") && message.contains(text), "{message:?}");
        assert_eq!((self.status, message.matches("symheap: ").count()), (status, 1), "{message}");
        self
    }
}

/// A process that is killed when its time is up, or when the test fails.
pub struct Running {
    pub child: Child,
    pub stdout: Option<BufReader<ChildStdout>>,
    _watchdog: mpsc::Sender<()>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let (watchdog, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            if dropped.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
                let _ = nix::sys::signal::killpg(pid, Signal::SIGKILL);
            }
        });
        Self { stdout: child.stdout.take().map(BufReader::new), child, _watchdog: watchdog }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn read_lines(&mut self, count: usize) -> Vec<String> {
        let mut lines = self.stdout.as_mut().unwrap().lines();
        (0..count).map(|_| lines.next().expect("the output ended early").unwrap()).collect()
    }

    pub fn finish(mut self) -> Finished {
        let stderr = self.child.stderr.take();
        let stderr = std::thread::spawn(|| stderr.map(read_all).unwrap_or_default());
        let stdout = self.stdout.take().map(read_all).unwrap_or_default();
        let status = self.child.wait().unwrap();
        Finished {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout,
            stderr: String::from_utf8(stderr.join().unwrap()).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_all(mut from: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).unwrap();
    bytes
}

/// The letter that `ps` shows for a process, or `None` if it has ended.
pub fn state(pid: impl std::fmt::Display) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// Polls for a change in a process that is not our child, since `wait` cannot report that.
#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIME_LIMIT, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// An empty folder, with a space in its path.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("a b").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Writes an executable through a child: a file that we held open while another test forked could
/// not be run.
pub fn write_program(path: &Path, text: &str) -> PathBuf {
    run(shell(r#"mkdir -p "${0%/*}"; printf %s "$1" >"$0""#).arg(path).arg(text)).quiet(0);
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    path.to_owned()
}
