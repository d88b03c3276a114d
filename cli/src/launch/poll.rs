//! Waits for descriptors to become readable, as each of oshrun's threads does.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Sleeps until some of `fds` can be read or `deadline` passes, and returns their indices.
pub fn readable<'fd>(
    fds: impl IntoIterator<Item = Option<BorrowedFd<'fd>>>,
    deadline: Option<Instant>,
) -> io::Result<Vec<usize>> {
    let (indices, mut fds): (Vec<_>, Vec<_>) = (fds.into_iter().enumerate())
        .filter_map(|(index, fd)| Some((index, PollFd::new(fd?, PollFlags::POLLIN))))
        .unzip();
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        left.as_micros().div_ceil(1000).try_into().unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    let ready = indices.into_iter().zip(fds).filter(|(_, fd)| fd.any() != Some(false));
    Ok(ready.map(|(index, _)| index).collect())
}
