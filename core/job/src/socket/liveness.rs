//! Tells a TCP connection whose other machine has fallen silent from one whose process is only
//! stopped. Messages and `SYMHEAP_LINK_TIMEOUT` call the former a *lost link*.
//!
//! Linux probes an idle connection, and answers such probes whatever the process is doing. So a
//! link is lost once no segment has arrived for the time limit. `TCP_USER_TIMEOUT` cannot be used:
//! it also ends a connection whose window stays closed, as a stopped process's does.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};

/// How often a thread that waits on a connection checks that it is alive.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The longest that Linux waits between two probes of a closed window.
const WINDOW_PROBE_GAP: Duration = Duration::from_secs(120);

/// Measures the time without an answer, leaving out any for which this process was stopped.
pub struct Silence {
    length: Duration,
    checked: Instant,
}

impl Silence {
    pub fn new() -> Self {
        Self { length: Duration::ZERO, checked: Instant::now() }
    }

    /// Adds the time since the last call, and returns the total.
    pub fn update(&mut self) -> Duration {
        let last = std::mem::replace(&mut self.checked, Instant::now());
        self.length += (self.checked - last).min(4 * CHECK_INTERVAL);
        self.length
    }
}

/// The start of Linux's `tcp_info`. glibc's declaration stops before the last two fields here.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Zeroable)]
struct TcpInfo {
    _state_to_rcv_mss: [u32; 6],
    unacked: u32,
    _sacked_to_segs_out: [u32; 28],
    segs_in: u32,
    notsent_bytes: u32,
}

fn tcp_info(socket: BorrowedFd) -> io::Result<TcpInfo> {
    let mut info: TcpInfo = bytemuck::Zeroable::zeroed();
    let (out, mut len) = ((&raw mut info).cast(), size_of::<TcpInfo>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make a `TcpInfo`.
    Errno::result(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len)
    })?;
    Ok(info)
}

/// Tracks the segments that arrive on one TCP connection.
pub struct Liveness {
    other: IpAddr,
    limit: Duration,
    /// How many segments had arrived at the last check.
    segments: u32,
    silence: Silence,
    is_lost: bool,
}

impl Liveness {
    /// Turns on the kernel's probes of the stream, several within `limit`.
    pub fn start(stream: &TcpStream, limit: Duration) -> io::Result<Self> {
        let pause = (limit.as_secs() / 8).clamp(1, 15) as u32;
        setsockopt(stream, sockopt::TcpKeepIdle, &pause)?;
        setsockopt(stream, sockopt::TcpKeepInterval, &pause)?;
        setsockopt(stream, sockopt::KeepAlive, &true)?;
        // The kernel would otherwise give up by its own counts, before a longer limit.
        setsockopt(stream, sockopt::TcpUserTimeout, &(i32::MAX as u32))?;
        let other = stream.peer_addr()?.ip();
        Ok(Self { other, limit, segments: 0, silence: Silence::new(), is_lost: false })
    }

    /// Fails from the moment that the link is lost.
    pub fn check(&mut self, socket: BorrowedFd) -> io::Result<()> {
        if !self.is_lost && self.silence.checked.elapsed() >= CHECK_INTERVAL / 2 {
            self.is_lost = self.has_run_out(tcp_info(socket)?);
        }
        if self.is_lost {
            let what = format!("no answer from {} for {} s", self.other, self.limit.as_secs_f64());
            return Err(io::Error::new(io::ErrorKind::TimedOut, what));
        }
        Ok(())
    }

    fn has_run_out(&mut self, info: TcpInfo) -> bool {
        // TCP's own handshake is counted too, so zero means that this kernel keeps no count.
        if std::mem::replace(&mut self.segments, info.segs_in) != info.segs_in || info.segs_in == 0
        {
            self.silence = Silence::new();
        }
        // If both windows are closed, their probes are all that crosses the link.
        let is_closed = info.notsent_bytes > 0 && info.unacked == 0;
        let gap = if is_closed { WINDOW_PROBE_GAP } else { Duration::ZERO };
        self.silence.update() >= self.limit.saturating_add(gap)
    }
}

/// Whether a socket's error means that the other machine does not answer.
pub fn is_silence(error: &io::Error) -> bool {
    use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
}

/// The message about `other`, if its socket's error means a lost link and not a dead process.
pub fn lost(other: impl std::fmt::Display, error: &io::Error) -> Option<String> {
    is_silence(error).then(|| {
        format!(
            "has lost its link to {other} ({error}), so the job ends; check the network and that \
             machine, or raise SYMHEAP_LINK_TIMEOUT"
        )
    })
}
