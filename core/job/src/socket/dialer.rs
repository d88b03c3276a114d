//! Connects to a `listener` that may be at any of several addresses, and does the client's side of
//! the handshake.
//!
//! A stopped PE and an unrelated program both accept a connection and then send nothing. So no
//! attempt is given up for being slow: the next address is tried beside it, and the first to pass
//! the handshake wins.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::address::{Address, connect_contested, start_connecting};
use super::connection::{Connection, OtherUser};
use super::handshake::{
    Challenge, Hello, Key, MAGIC, Response, Role, Transcript, Unauthenticated, nonce,
};
use super::liveness::{CHECK_INTERVAL, Silence, is_silence};

/// How long an address is tried alone, before the next is tried too.
const HEAD_START: Duration = Duration::from_secs(2);
/// When to start a new connection, since Linux's own retries come ever more rarely.
const RECONNECT_AFTER: Duration = Duration::from_secs(8);
/// How long the other addresses may stay silent, once the likeliest has been ruled out.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before the first retry. It doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// How far one attempt has come.
enum Stage {
    /// It will connect at this time.
    Paused(Instant),
    /// It has been connecting since this time.
    Connecting(TcpStream, Instant),
    /// It is in the handshake, and has a transcript once it has answered the challenge.
    Open(Unauthenticated, Option<Transcript>),
}

/// The effort to connect to one address.
struct Attempt {
    address: Address,
    /// `None` before the attempt begins, and after a failure that is final.
    stage: Option<Stage>,
    began: Option<Instant>,
    /// When a connection to the address was first accepted.
    opened: Option<Instant>,
    pause: Duration,
    error: Option<io::Error>,
}

/// The outcome of `Dialer::advance`.
pub enum Progress {
    /// A listener has passed the handshake.
    Answered(Connection),
    /// A listener has another key.
    Denied,
    /// No machine has answered for the link's timeout.
    Silent,
    /// Every address has been ruled out.
    Absent,
    Pending,
}

pub struct Dialer<'a> {
    key: &'a Key,
    hello: Hello,
    link_timeout: Duration,
    /// Whether the listener may have yet to start, so that no failure is final.
    is_early: bool,
    attempts: Vec<Attempt>,
    silence: Silence,
}

impl<'a> Dialer<'a> {
    /// `addresses` are tried in their order, so the likeliest comes first.
    pub fn new(
        addresses: impl IntoIterator<Item = Address>,
        key: &'a Key,
        hello: Hello,
        link_timeout: Duration,
    ) -> Self {
        let attempts = addresses.into_iter().map(Attempt::new).collect();
        Self { key, hello, link_timeout, is_early: false, attempts, silence: Silence::new() }
    }

    /// Makes the dialer retry after any failure, for a listener that may have yet to start.
    pub fn early(self) -> Self {
        Self { is_early: true, ..self }
    }

    pub fn add(&mut self, addresses: impl IntoIterator<Item = Address>) {
        self.attempts.extend(addresses.into_iter().map(Attempt::new));
    }

    /// Whether a TCP port accepted a connection some time ago and has not passed the handshake, so
    /// that another program may own it.
    pub fn suspects_another_program(&self) -> bool {
        let remote = self.attempts.iter().filter(|attempt| attempt.remote().is_some());
        remote.filter_map(|attempt| attempt.opened).any(|opened| opened.elapsed() >= HEAD_START / 2)
    }

    /// Who has the listener's name on this machine, if another user does.
    pub fn other_user(&self) -> Option<OtherUser> {
        self.attempts.iter().flat_map(|attempt| &attempt.error).find_map(OtherUser::behind)
    }

    /// Each address that has been tried, with what came of it.
    pub fn tried(&self) -> String {
        let tried = self.attempts.iter().filter(|attempt| attempt.began.is_some()).map(|attempt| {
            match (&attempt.stage, &attempt.error) {
                (Some(Stage::Open(..)), _) => {
                    format!("{}: connected, but no reply", attempt.address)
                }
                (_, Some(error)) => format!("{}: {error}", attempt.address),
                (_, None) => format!("{}: no answer", attempt.address),
            }
        });
        Vec::from_iter(tried).join(", ")
    }

    /// Blocks until a listener that has already started is reached. The error is the text of
    /// `tried`.
    pub fn finish(&mut self) -> Result<Connection, String> {
        loop {
            match self.advance() {
                Progress::Answered(connection) => return Ok(connection),
                Progress::Absent => return Err(self.tried()),
                Progress::Silent => return Err(self.tried() + ", within SYMHEAP_LINK_TIMEOUT"),
                Progress::Denied | Progress::Pending => {}
            }
        }
    }

    /// Waits for at most `CHECK_INTERVAL`, and takes every attempt as far as it can go.
    pub fn advance(&mut self) -> Progress {
        self.begin_next();
        self.wait();
        let (mut is_heard, mut is_denied, mut is_lost) = (false, false, false);
        for attempt in &mut self.attempts {
            let was_open = attempt.is_open();
            attempt.opened = attempt.opened.or_else(|| was_open.then(Instant::now));
            match attempt.advance(self.key, self.hello, self.link_timeout) {
                Ok(Some(connection)) => return Progress::Answered(connection),
                Ok(None) => is_heard |= attempt.is_open(),
                Err(error) => {
                    let is_busy = error.kind() == ErrorKind::WouldBlock;
                    is_heard |= (attempt.remote().is_some() || is_busy) && !is_silence(&error);
                    is_denied |= was_open && error.kind() == ErrorKind::PermissionDenied;
                    is_lost |= was_open && is_silence(&error);
                    attempt.fail(error, self.is_early);
                }
            }
        }
        let likeliest = self.attempts.iter().find(|attempt| attempt.remote().is_some());
        if is_heard || likeliest.is_none() {
            self.silence = Silence::new();
        }
        let silence = self.silence.update();
        let is_ruled_out = |attempt: &Attempt| attempt.began.is_some() && attempt.stage.is_none();
        let have_begun = self.attempts.iter().all(|attempt| attempt.began.is_some());
        match () {
            () if is_denied => Progress::Denied,
            () if self.attempts.iter().all(is_ruled_out) => Progress::Absent,
            () if is_heard || !have_begun => Progress::Pending,
            () if silence >= FALLBACK_TIMEOUT && likeliest.is_some_and(is_ruled_out) => {
                Progress::Absent
            }
            () if is_lost || silence >= self.link_timeout => Progress::Silent,
            () => Progress::Pending,
        }
    }

    fn begin_next(&mut self) {
        let Some(next) = self.attempts.iter().position(|it| it.began.is_none()) else { return };
        // A slow Unix socket is not overtaken: its user has been checked, so it is no unrelated
        // program.
        let has_had_head_start = |last: &Attempt| {
            let is_slow = last.began.is_some_and(|began| began.elapsed() >= HEAD_START);
            last.error.is_some() || last.remote().is_some() && is_slow
        };
        if self.attempts[..next].last().is_none_or(has_had_head_start) {
            let (attempt, now) = (&mut self.attempts[next], Instant::now());
            (attempt.began, attempt.stage) = (Some(now), Some(Stage::Paused(now)));
            self.silence = Silence::new();
        }
    }

    fn wait(&self) {
        let (mut fds, mut limit) = (Vec::new(), CHECK_INTERVAL);
        for stage in self.attempts.iter().flat_map(|attempt| &attempt.stage) {
            match stage {
                Stage::Paused(until) => {
                    limit = limit.min(until.saturating_duration_since(Instant::now()));
                }
                Stage::Connecting(stream, _) => {
                    fds.push(PollFd::new(stream.as_fd(), PollFlags::POLLOUT));
                }
                Stage::Open(open, _) => {
                    fds.push(PollFd::new(open.inner.socket.as_fd(), PollFlags::POLLIN));
                }
            }
        }
        let _ = ppoll(&mut fds, Some(limit.into()), None);
    }
}

impl Attempt {
    fn new(address: Address) -> Self {
        Self { address, stage: None, began: None, opened: None, pause: FIRST_PAUSE, error: None }
    }

    fn remote(&self) -> Option<SocketAddr> {
        if let Address::Remote(address) = self.address { Some(address) } else { None }
    }

    fn is_open(&self) -> bool {
        matches!(self.stage, Some(Stage::Open(..)))
    }

    fn fail(&mut self, error: io::Error, is_early: bool) {
        use ErrorKind::*;
        // These failures may pass: a busy listener drops connections, and a network may come back.
        let may_pass = matches!(
            error.kind(),
            WouldBlock
                | UnexpectedEof
                | ConnectionReset
                | BrokenPipe
                | NotConnected
                | TimedOut
                | HostUnreachable
        );
        self.stage = (may_pass || is_early).then(|| Stage::Paused(Instant::now() + self.pause));
        (self.pause, self.error) = (CHECK_INTERVAL.min(2 * self.pause), Some(error));
    }

    fn advance(
        &mut self,
        key: &Key,
        hello: Hello,
        limit: Duration,
    ) -> io::Result<Option<Connection>> {
        let open = |connection| Stage::Open(Unauthenticated::new(connection), None);
        let Some(stage) = self.stage.take() else { return Ok(None) };
        self.stage = Some(match stage {
            Stage::Paused(until) if Instant::now() < until => stage,
            Stage::Paused(_) => match &self.address {
                Address::Local(name) => open(connect_contested(name)?),
                Address::Remote(at) => Stage::Connecting(start_connecting(*at)?, Instant::now()),
            },
            Stage::Connecting(stream, since) => match stream.take_error()? {
                Some(error) => return Err(error),
                None if stream.peer_addr().is_ok() => open(connected(stream, limit)?),
                None if since.elapsed() < RECONNECT_AFTER => Stage::Connecting(stream, since),
                None => return Err(ErrorKind::TimedOut.into()),
            },
            Stage::Open(mut open, None) => {
                open.inner.check_link()?;
                let challenge = open.receive()?;
                let transcript = challenge.map(|it| respond(&open, it, key, self.remote()));
                Stage::Open(open, transcript.transpose()?)
            }
            Stage::Open(mut open, Some(transcript)) => {
                open.inner.check_link()?;
                match open.receive()? {
                    None => Stage::Open(open, Some(transcript)),
                    Some(proof) if key.accepts(Role::Server, &transcript, &proof) => {
                        return open.send(&hello).map(|()| Some(open.inner));
                    }
                    Some(_) => {
                        let what = "another job, or another secret";
                        return Err(io::Error::new(ErrorKind::PermissionDenied, what));
                    }
                }
            }
        });
        Ok(None)
    }
}

fn connected(stream: TcpStream, link_timeout: Duration) -> io::Result<Connection> {
    // When nobody listens on a local port, Linux may give the client that very port, and so connect
    // it to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nonblocking(false)?;
    Connection::over_tcp(stream, link_timeout)
}

fn respond(
    open: &Unauthenticated,
    [magic, theirs]: Challenge,
    key: &Key,
    server: Option<SocketAddr>,
) -> io::Result<Transcript> {
    if magic != MAGIC {
        let what = "another user, another program, or another release of symheap";
        return Err(io::Error::new(ErrorKind::InvalidData, what));
    }
    let nonce = nonce()?;
    let transcript = Transcript { nonces: [theirs, nonce], server };
    open.send(&Response { nonce, proof: key.prove(Role::Client, &transcript) })?;
    Ok(transcript)
}
