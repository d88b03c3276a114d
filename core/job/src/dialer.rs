//! Calls a listener that may be at any of several addresses.
//!
//! A stopped listener and a stranger both accept a call and then say nothing. So no call is given
//! up for being slow: the next address is tried beside it, and the first to prove itself wins.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use crate::address::{Address, call_contested, start_connecting};
use crate::handshake::{Challenge, Hello, Key, MARK, Response, Role, Transcript, Unproven, nonce};
use crate::link::{LOOK_EVERY, Silence, is_silence};
use crate::peer::{OtherUser, Peer};

/// How long an address has to itself.
const HEAD_START: Duration = Duration::from_secs(2);
/// When to connect afresh, since the kernel's own tries come ever more rarely.
const RECONNECT_AFTER: Duration = Duration::from_secs(8);
/// How long the other addresses may be silent once nobody is found at the likeliest.
const LAST_CHANCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(2);

enum Call {
    /// Until this time.
    Paused(Instant),
    /// Since this time.
    Connecting(TcpStream, Instant),
    /// With the transcript, once the challenge is answered.
    Open(Unproven, Option<Transcript>),
}

struct Attempt {
    address: Address,
    /// `None` until its turn, and after a failure that is final.
    call: Option<Call>,
    began: Option<Instant>,
    /// When something first took a call there.
    opened: Option<Instant>,
    pause: Duration,
    error: Option<io::Error>,
}

/// What a step has come to.
pub enum Progress {
    Answered(Peer),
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
    /// The likeliest address comes first.
    pub fn new(
        addresses: impl IntoIterator<Item = Address>,
        key: &'a Key,
        hello: Hello,
        link_timeout: Duration,
    ) -> Self {
        let attempts = addresses.into_iter().map(Attempt::new).collect();
        Self { key, hello, link_timeout, is_early: false, attempts, silence: Silence::new() }
    }

    /// For a listener that may have yet to start.
    pub fn early(self) -> Self {
        Self { is_early: true, ..self }
    }

    pub fn add(&mut self, addresses: impl IntoIterator<Item = Address>) {
        self.attempts.extend(addresses.into_iter().map(Attempt::new));
    }

    /// Whether a port has taken a call some time ago, and not proved itself.
    pub fn suspects_a_stranger(&self) -> bool {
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
            match (&attempt.call, &attempt.error) {
                (Some(Call::Open(..)), _) => {
                    format!("{}: connected, but no reply", attempt.address)
                }
                (_, Some(error)) => format!("{}: {error}", attempt.address),
                (_, None) => format!("{}: no answer", attempt.address),
            }
        });
        Vec::from_iter(tried).join(", ")
    }

    /// For a listener that has started. The error is what has been `tried`.
    pub fn finish(&mut self) -> Result<Peer, String> {
        loop {
            match self.step() {
                Progress::Answered(peer) => return Ok(peer),
                Progress::Absent => return Err(self.tried()),
                Progress::Silent => return Err(self.tried() + ", within SYMHEAP_LINK_TIMEOUT"),
                Progress::Denied | Progress::Pending => {}
            }
        }
    }

    /// Waits a little, and goes as far as it can.
    pub fn step(&mut self) -> Progress {
        self.begin_next();
        self.wait();
        let (mut is_heard, mut is_denied, mut is_lost) = (false, false, false);
        for attempt in &mut self.attempts {
            let was_open = attempt.is_open();
            attempt.opened = attempt.opened.or_else(|| was_open.then(Instant::now));
            match attempt.advance(self.key, self.hello, self.link_timeout) {
                Ok(Some(peer)) => return Progress::Answered(peer),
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
        let silence = self.silence.go_on();
        let is_ruled_out = |attempt: &Attempt| attempt.began.is_some() && attempt.call.is_none();
        let have_begun = self.attempts.iter().all(|attempt| attempt.began.is_some());
        match () {
            () if is_denied => Progress::Denied,
            () if self.attempts.iter().all(is_ruled_out) => Progress::Absent,
            () if is_heard || !have_begun => Progress::Pending,
            () if silence >= LAST_CHANCE && likeliest.is_some_and(is_ruled_out) => Progress::Absent,
            () if is_lost || silence >= self.link_timeout => Progress::Silent,
            () => Progress::Pending,
        }
    }

    fn begin_next(&mut self) {
        let Some(next) = self.attempts.iter().position(|it| it.began.is_none()) else { return };
        // A Unix socket's user is known, so whoever has it open is no stranger.
        let has_had_its_turn = |last: &Attempt| {
            let is_slow = last.began.is_some_and(|began| began.elapsed() >= HEAD_START);
            last.error.is_some() || last.remote().is_some() && is_slow
        };
        if self.attempts[..next].last().is_none_or(has_had_its_turn) {
            let (attempt, now) = (&mut self.attempts[next], Instant::now());
            (attempt.began, attempt.call) = (Some(now), Some(Call::Paused(now)));
            self.silence = Silence::new();
        }
    }

    fn wait(&self) {
        let (mut fds, mut limit) = (Vec::new(), LOOK_EVERY);
        for call in self.attempts.iter().flat_map(|attempt| &attempt.call) {
            match call {
                Call::Paused(until) => {
                    limit = limit.min(until.saturating_duration_since(Instant::now()));
                }
                Call::Connecting(stream, _) => {
                    fds.push(PollFd::new(stream.as_fd(), PollFlags::POLLOUT));
                }
                Call::Open(open, _) => {
                    fds.push(PollFd::new(open.peer.socket.as_fd(), PollFlags::POLLIN));
                }
            }
        }
        let _ = ppoll(&mut fds, Some(limit.into()), None);
    }
}

impl Attempt {
    fn new(address: Address) -> Self {
        Self { address, call: None, began: None, opened: None, pause: FIRST_PAUSE, error: None }
    }

    fn remote(&self) -> Option<SocketAddr> {
        if let Address::Remote(address) = self.address { Some(address) } else { None }
    }

    fn is_open(&self) -> bool {
        matches!(self.call, Some(Call::Open(..)))
    }

    fn fail(&mut self, error: io::Error, is_early: bool) {
        use ErrorKind::*;
        // A busy listener drops calls, and a link may come back.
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
        self.call = (may_pass || is_early).then(|| Call::Paused(Instant::now() + self.pause));
        (self.pause, self.error) = (LOOK_EVERY.min(2 * self.pause), Some(error));
    }

    fn advance(&mut self, key: &Key, hello: Hello, limit: Duration) -> io::Result<Option<Peer>> {
        let open = |peer| Call::Open(Unproven::new(peer), None);
        let Some(call) = self.call.take() else { return Ok(None) };
        self.call = Some(match call {
            Call::Paused(until) if Instant::now() < until => call,
            Call::Paused(_) => match &self.address {
                Address::Local(name) => open(call_contested(name)?),
                Address::Remote(at) => Call::Connecting(start_connecting(*at)?, Instant::now()),
            },
            Call::Connecting(stream, since) => match stream.take_error()? {
                Some(error) => return Err(error),
                None if stream.peer_addr().is_ok() => open(connected(stream, limit)?),
                None if since.elapsed() < RECONNECT_AFTER => Call::Connecting(stream, since),
                None => return Err(ErrorKind::TimedOut.into()),
            },
            Call::Open(mut open, None) => {
                open.peer.check_link()?;
                let challenge = open.receive()?;
                let transcript = challenge.map(|it| respond(&open, it, key, self.remote()));
                Call::Open(open, transcript.transpose()?)
            }
            Call::Open(mut open, Some(transcript)) => {
                open.peer.check_link()?;
                match open.receive()? {
                    None => Call::Open(open, Some(transcript)),
                    Some(proof) if key.accepts(Role::Server, &transcript, &proof) => {
                        return open.send(&hello).map(|()| Some(open.peer));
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

fn connected(stream: TcpStream, link_timeout: Duration) -> io::Result<Peer> {
    // A call to a port of this machine that nobody has may be given that very port.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nonblocking(false)?;
    Peer::over_tcp(stream, link_timeout)
}

fn respond(
    open: &Unproven,
    [mark, theirs]: Challenge,
    key: &Key,
    server: Option<SocketAddr>,
) -> io::Result<Transcript> {
    if mark != MARK {
        let what = "another user, another program, or another release of symheap";
        return Err(io::Error::new(ErrorKind::InvalidData, what));
    }
    let nonce = nonce()?;
    let transcript = Transcript { nonces: [theirs, nonce], server };
    open.send(&Response { nonce, proof: key.prove(Role::Client, &transcript) })?;
    Ok(transcript)
}
