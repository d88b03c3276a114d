//! The sockets through which `symheap status` and a machine's other PEs reach a running PE. The
//! hang monitor defines the requests and answers them.
//!
//! Each PE listens on an abstract Unix socket that is named for its job, so a job is found under
//! any launcher and leaves no file. Both ends check the other's user.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::membership::Membership;
use crate::socket::{Connection, bind_local, connect_local, local_names};

const PREFIX: &str = "symheap-status-";
/// How long a client can hold up the control thread.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(300);
/// The job's name in its sockets' names. Anyone can see those, so it must not give the token away.
fn job_id(token: u64) -> String {
    let mut hasher = DefaultHasher::new();
    token.hash(&mut hasher);
    format!("{:08x}", hasher.finish() as u32)
}

/// Takes a machine-wide lock, if it is free. The lock is held until the result is dropped, or the
/// process ends.
pub(crate) fn claim(name: String) -> Option<UnixListener> {
    bind_local(&name).ok()
}

/// Opens this PE's status socket. If its name is taken, the job runs without it.
pub(crate) fn listen(token: u64, me: u32, npes: u32) -> Option<UnixListener> {
    let listener = claim(format!("{PREFIX}{}-{npes}-{me}", job_id(token)))?;
    listener.set_nonblocking(true).ok().map(|()| listener)
}

/// Accepts the next client, and returns its request too. Returns `None` for another user's, or one
/// that sends none.
pub fn accept<T: DeserializeOwned>(membership: &Membership) -> Option<(Connection, T)> {
    let listener = membership.status.as_ref()?;
    let (client, _) = Connection::of_same_user(listener.accept().ok()?.0.into())?;
    client.set_receive_timeout(CLIENT_TIMEOUT);
    client.set_send_timeout(CLIENT_TIMEOUT);
    let request = client.receive().ok()?;
    Some((client, request))
}

/// A job of this user's that has PEs on this machine.
pub struct Running {
    pub id: String,
    pub npes: u32,
    /// By PE, for those on this machine: the process id.
    pub local: BTreeMap<u32, i32>,
}

/// Connects to a PE, and returns its process id too. It never blocks, even on a stopped PE whose
/// backlog is full.
fn connect(id: &str, npes: u32, pe: u32) -> Option<(Connection, i32)> {
    connect_local(&format!("{PREFIX}{id}-{npes}-{pe}")).ok()
}

/// This user's jobs that have PEs on this machine.
pub fn running_jobs() -> io::Result<Vec<Running>> {
    let pes = local_names(PREFIX)?.into_iter().filter_map(|name| {
        let [id, npes, pe] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        let (npes, pe) = (npes.parse().ok()?, pe.parse().ok()?);
        Some((id.to_owned(), npes, pe, connect(id, npes, pe).filter(|_| pe < npes)?.1))
    });
    let mut jobs = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, npes, pe, pid) in pes {
        jobs.entry((id, npes)).or_default().insert(pe, pid);
    }
    Ok(jobs.into_iter().map(|((id, npes), local)| Running { id, npes, local }).collect())
}

/// Makes this PE the one that reports for its machine while PE 0 does not answer, for as long as
/// the result is held. Returns `None` if another PE is that already.
pub fn claim_reporter(token: u64) -> Option<UnixListener> {
    claim(format!("symheap-reporter-{}", job_id(token)))
}

impl Running {
    /// This PE's own job, without this PE.
    pub fn around(Membership { me, layout, token, .. }: &Membership) -> Self {
        let (id, npes) = (job_id(*token), layout.npes());
        let others = layout.machine(*me).filter(|pe| pe != me);
        let local = others.filter_map(|pe| Some((pe, connect(&id, npes, pe)?.1))).collect();
        Self { id, npes, local }
    }

    /// Sends a request to a PE of this machine, and returns the connection for its answer.
    pub fn ask(&self, pe: u32, request: impl Serialize) -> Option<Connection> {
        let (connection, _) = connect(&self.id, self.npes, pe)?;
        connection.send(&request).ok().map(|()| connection)
    }
}
