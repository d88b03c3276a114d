//! Relaying a terminal to PE 0, which cannot read it from outside the foreground process group.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ChildStdin;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{read, tcgetpgrp};

use super::poll::readable;

/// How often oshrun retries a read while it is in the background. Nothing tells a process that it
/// has been moved to the foreground.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// Starts a thread that copies our stdin to PE 0's.
pub fn relay(mut pe: ChildStdin) -> io::Result<()> {
    let relay = move || {
        let terminal = io::stdin();
        let mut buffer = [0; 4096];
        while readable([Some(terminal.as_fd())], None).is_ok() {
            match read(&terminal, &mut buffer) {
                Ok(count @ 1..) if pe.write_all(&buffer[..count]).is_ok() => {}
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(Errno::EIO) if tcgetpgrp(&terminal).is_ok() => {
                    std::thread::sleep(BACKGROUND_PAUSE);
                }
                _ => break,
            }
        }
    };
    std::thread::Builder::new().name("input".into()).spawn(relay).map(drop)
}
