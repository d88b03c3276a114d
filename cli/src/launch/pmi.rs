//! The PMI-1 server: a key-value store and a barrier, in the dialect of MPICH's Hydra.
//!
//! A request is one line of `name=value` words, and gets one line back.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

const NAME_MAX: usize = 256;
const KEY_MAX: usize = 64;
const VALUE_MAX: usize = 1024;
const REQUEST_MAX: usize = 4096;

/// A PE's request that ends the job.
pub enum Stop {
    Abort {
        status: u8,
    },
    /// What the PE did wrong.
    Violation(String),
}

#[derive(Default)]
struct Client {
    /// `None` once closed.
    socket: Option<UnixStream>,
    /// Which of the job's programs it runs.
    program: usize,
    unread: Vec<u8>,
    has_put: bool,
    in_barrier: bool,
    finalized: bool,
}

pub struct Server {
    clients: Vec<Client>,
    name: String,
    store: HashMap<String, String>,
    /// The number of clients that are `in_barrier`.
    waiting: usize,
    /// Whether any PE has made a request.
    pub is_used: bool,
}

impl Server {
    /// `programs` has the number of each PE's program.
    pub fn new(sockets: Vec<UnixStream>, programs: impl Iterator<Item = usize>) -> Self {
        let one_node = format!("(vector,(0,1,{}))", sockets.len());
        let client =
            |(socket, program)| Client { socket: Some(socket), program, ..Client::default() };
        Self {
            clients: sockets.into_iter().zip(programs).map(client).collect(),
            name: format!("kvs_{}_0", std::process::id()),
            store: HashMap::from([("PMI_process_mapping".to_owned(), one_node)]),
            waiting: 0,
            is_used: false,
        }
    }

    /// The socket of each PE, by rank.
    pub fn sockets(&self) -> impl Iterator<Item = Option<BorrowedFd<'_>>> {
        self.clients.iter().map(|client| client.socket.as_ref().map(UnixStream::as_fd))
    }

    /// Answers what `rank` has sent.
    pub fn serve(&mut self, rank: usize) -> Result<(), Stop> {
        let client = &mut self.clients[rank];
        let Some(socket) = &mut client.socket else { return Ok(()) };
        let mut buffer = [0; REQUEST_MAX];
        match socket.read(&mut buffer) {
            Ok(count @ 1..) => client.unread.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => client.socket = None,
        }
        while let Some(end) = self.clients[rank].unread.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.clients[rank].unread.drain(..=end).collect();
            self.answer(rank, String::from_utf8_lossy(&line).trim())?;
        }
        if self.clients[rank].unread.len() > REQUEST_MAX {
            self.disconnect(rank);
            return Err(Stop::Violation(format!("sent a PMI request of over {REQUEST_MAX} bytes")));
        }
        Ok(())
    }

    pub fn disconnect(&mut self, rank: usize) {
        self.clients[rank].socket = None;
    }

    /// A PE that others wait for in a barrier, and that can never join it.
    pub fn absent_from_barrier(&self) -> Option<usize> {
        let gone = |client: &Client| client.finalized || client.socket.is_none();
        let is_absent = |client: &Client| gone(client) && !client.in_barrier;
        (self.waiting > 0).then(|| self.clients.iter().position(is_absent))?
    }

    /// Whether `rank` has put a key and not finalized. A PE that has printed an error during init
    /// exits in that state.
    pub fn is_mid_exchange(&self, rank: usize) -> bool {
        self.clients[rank].has_put && !self.clients[rank].finalized
    }

    fn answer(&mut self, rank: usize, request: &str) -> Result<(), Stop> {
        self.is_used = true;
        let field = |name: &str| {
            request.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let reply = match field("cmd").unwrap_or_default() {
            "init" => {
                let rc = if field("pmi_version") == Some("1") { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={rc}")
            }
            "get_maxes" => {
                format!("maxes kvsname_max={NAME_MAX} keylen_max={KEY_MAX} vallen_max={VALUE_MAX}")
            }
            "get_appnum" => format!("appnum appnum={}", self.clients[rank].program),
            "get_my_kvsname" => format!("my_kvsname kvsname={}", self.name),
            "get_universe_size" => format!("universe_size size={}", self.clients.len()),
            "put" => match self.put(field("key"), field("value")) {
                Ok(()) => {
                    self.clients[rank].has_put = true;
                    "put_result rc=0 msg=success".to_owned()
                }
                Err(why) => format!("put_result rc=-1 msg={why}"),
            },
            "get" => {
                let key = field("key").unwrap_or_default();
                match self.store.get(key) {
                    Some(value) => format!("get_result rc=0 msg=success value={value}"),
                    None => format!("get_result rc=-1 msg=key_{key}_not_found value=unknown"),
                }
            }
            "barrier_in" => return self.enter_barrier(rank),
            "finalize" => {
                self.clients[rank].finalized = true;
                "finalize_ack".to_owned()
            }
            "abort" => {
                let code = field("exitcode").and_then(|code| code.parse::<i32>().ok());
                // As `exit` does, keep the low byte.
                return Err(Stop::Abort { status: code.unwrap_or(1) as u8 });
            }
            _ => {
                return Err(Stop::Violation(format!(
                    "sent the PMI request {request:?}, which oshrun does not serve"
                )));
            }
        };
        self.send(rank, &reply)
    }

    fn put(&mut self, key: Option<&str>, value: Option<&str>) -> Result<(), String> {
        let (key, value) = key.zip(value).ok_or("missing_key_or_value")?;
        if key.len() > KEY_MAX || value.len() > VALUE_MAX {
            return Err("key_or_value_too_long".to_owned());
        }
        // The library relies on this refusal: of the PEs that fail during init, only the first to
        // put a certain key prints the error.
        if self.store.contains_key(key) {
            return Err(format!("duplicate_key{key}"));
        }
        self.store.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn enter_barrier(&mut self, rank: usize) -> Result<(), Stop> {
        if std::mem::replace(&mut self.clients[rank].in_barrier, true) {
            return Err(Stop::Violation("entered a PMI barrier twice".to_owned()));
        }
        self.waiting += 1;
        if self.waiting == self.clients.len() {
            self.waiting = 0;
            for rank in 0..self.clients.len() {
                self.clients[rank].in_barrier = false;
                self.send(rank, "barrier_out")?;
            }
        }
        Ok(())
    }

    fn send(&mut self, rank: usize, reply: &str) -> Result<(), Stop> {
        let Some(socket) = &mut self.clients[rank].socket else { return Ok(()) };
        match socket.write_all(format!("cmd={reply}\n").as_bytes()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Stop::Violation("does not read its PMI replies".to_owned()))
            }
            // A PE may close its end without waiting for the reply.
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use symheap_simulator::{Random, for_seeds};

    use super::*;

    const REQUESTS: [&str; 9] = [
        "cmd=init pmi_version=1 pmi_subversion=1",
        "cmd=get_maxes",
        "cmd=get_my_kvsname",
        "cmd=put kvsname=k key=a value=b",
        "cmd=put kvsname=k key=taken value=b",
        "cmd=get kvsname=k key=a",
        "cmd=barrier_in",
        "cmd=finalize",
        "cmd=abort exitcode=-2147483648",
    ];

    /// Sends `bytes` to the server in pieces. Returns its replies, unless it stops the job.
    fn converse(
        server: &mut Server,
        (rank, mut client): (usize, &UnixStream),
        bytes: &[u8],
        random: &mut Random,
    ) -> Result<String, Stop> {
        for piece in bytes.chunks(1 + bytes.len().min(REQUEST_MAX - 1) / random.pick(&[1, 3])) {
            client.write_all(piece).unwrap();
            server.serve(rank)?;
            assert!(server.clients[rank].unread.len() <= REQUEST_MAX);
        }
        let mut replies = String::new();
        let end = client.read_to_string(&mut replies).unwrap_err();
        assert_eq!(end.kind(), ErrorKind::WouldBlock);
        Ok(replies)
    }

    #[test]
    fn a_damaged_request_is_answered_or_stops_the_job_and_harms_no_other_pes_value() {
        for_seeds(2000, |random| {
            let pairs = [(); 2].map(|()| UnixStream::pair().unwrap());
            let (clients, sockets): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            clients.iter().chain(&sockets).for_each(|end| end.set_nonblocking(true).unwrap());
            let (server, honest) = (&mut Server::new(sockets, 0..), (0, &clients[0]));
            assert!(converse(server, honest, b"cmd=put key=taken value=kept\n", random).is_ok());

            let (mut requests, mut replies) = (0, 0);
            for _ in 0..8 {
                let mut bytes = format!("{}\n", random.pick(&REQUESTS)).into_bytes();
                (0..random.pick(&[0, 1, 1, 3])).for_each(|_| random.mutate(&mut bytes));
                let Ok(text) = converse(server, (1, &clients[1]), &bytes, random) else { break };
                assert!(text.split_inclusive('\n').all(|line| line.starts_with("cmd=")), "{text}");
                requests += bytes.iter().filter(|byte| **byte == b'\n').count();
                replies += text.matches('\n').count();
                assert_eq!(replies + server.waiting, requests);
            }
            let reply = converse(server, honest, b"cmd=get key=taken\n", random).ok();
            assert_eq!(reply.unwrap(), "cmd=get_result rc=0 msg=success value=kept\n");
        });
    }
}
