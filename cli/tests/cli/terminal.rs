//! oshrun in the foreground of a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::Command;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::harness::*;

struct Terminal(File);

impl Terminal {
    fn start(pes: usize, script: &str) -> (Self, Running) {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let path = ptsname_r(&master).unwrap();
        let slave = nix::fcntl::open(&*path, flags, nix::sys::stat::Mode::empty()).unwrap();
        let end = || slave.try_clone().unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", OSHRUN]).args(job(pes, script).get_args());
        let running = Running::start(command.stdin(end()).stdout(end()).stderr(end()));
        (Self(master.as_fd().try_clone_to_owned().unwrap().into()), running)
    }

    /// Reads up to the end of `text`, and returns all that was shown.
    fn expect(&mut self, text: &str) -> String {
        let mut shown = String::new();
        while !shown.ends_with(text) {
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap_or_else(|_| panic!("no {text:?} in {shown:?}"));
            shown.push(byte[0].into());
        }
        shown
    }

    fn type_in(&mut self, keys: &str) {
        self.0.write_all(keys.as_bytes()).unwrap();
    }
}

#[test]
fn pe_0_prompts_and_reads_to_the_end_of_input() {
    let script = "[ $PMI_RANK = 1 ] || { printf 'name? '; echo got $(cat); }";
    let (mut terminal, running) = Terminal::start(2, script);
    terminal.expect("name? ");
    terminal.type_in("Ada\n\x04");
    terminal.expect("got Ada\r\n");
    running.finish().quiet(0);
}

#[test]
fn stdout_is_a_terminal_so_that_stdio_flushes_each_line() {
    let (mut terminal, running) = Terminal::start(2, "[ -t 1 ] && echo yes");
    terminal.expect("yes\r\nyes\r\n");
    running.finish().quiet(0);
    run(&mut job(1, "[ ! -t 1 ]")).quiet(0);
}

#[test]
fn ctrl_c_arrives_once_and_a_second_one_kills() {
    let script = "trap 'echo got' INT; echo ready; while :; do sleep 600 & wait; done";
    let (mut terminal, running) = Terminal::start(2, script);
    terminal.expect("ready\r\nready\r\n");
    terminal.type_in("\x03");
    terminal.expect("got\r\n");
    terminal.expect("got\r\n");
    terminal.type_in("\x03");
    assert!(!terminal.expect("killing the job").contains("got"));
    running.finish().quiet(130);
}
