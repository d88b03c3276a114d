//! Both ends of `symheap status`. Each PE listens on an abstract Unix socket that is named for its
//! job, so a job is found under any launcher and leaves no file. Both ends check the other's user.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::address::{bind_local, call_local, local_names};
use crate::join::Membership;
use crate::peer::Peer;

const PREFIX: &str = "symheap-status-";
/// How long a caller can hold up the control thread.
const CALLER_PATIENCE: Duration = Duration::from_millis(300);
/// Anyone can see a socket's name, so this must not give the token away.
fn job_id(token: u64) -> String {
    let mut hasher = DefaultHasher::new();
    token.hash(&mut hasher);
    format!("{:08x}", hasher.finish() as u32)
}

/// One process of this machine at a time holds a name, until it drops the result or ends.
pub(super) fn claim(name: String) -> Option<UnixListener> {
    bind_local(&name).ok()
}

/// `None` if the name is taken, which costs only the status.
pub(super) fn listen(token: u64, me: u32, npes: u32) -> Option<UnixListener> {
    let listener = claim(format!("{PREFIX}{}-{npes}-{me}", job_id(token)))?;
    listener.set_nonblocking(true).ok().map(|()| listener)
}

/// The next caller, if it is the job's owner and says what it wants.
pub fn accept<T: DeserializeOwned>(membership: &Membership) -> Option<(Peer, T)> {
    let listener = membership.status.as_ref()?;
    let (caller, _) = Peer::of_same_user(listener.accept().ok()?.0.into())?;
    caller.set_patience(CALLER_PATIENCE);
    caller.limit_sends(CALLER_PATIENCE);
    let inquiry = caller.receive().ok()?;
    Some((caller, inquiry))
}

/// A job of this user's that has PEs on this machine.
pub struct Running {
    pub id: String,
    pub npes: u32,
    /// By PE, for those on this machine: the process id.
    pub local: BTreeMap<u32, i32>,
}

/// It never blocks, even on a stopped PE whose backlog is full.
fn call(id: &str, npes: u32, pe: u32) -> Option<(Peer, i32)> {
    call_local(&format!("{PREFIX}{id}-{npes}-{pe}")).ok()
}

pub fn running_jobs() -> io::Result<Vec<Running>> {
    let pes = local_names(PREFIX)?.into_iter().filter_map(|name| {
        let [id, npes, pe] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        let (npes, pe) = (npes.parse().ok()?, pe.parse().ok()?);
        Some((id.to_owned(), npes, pe, call(id, npes, pe).filter(|_| pe < npes)?.1))
    });
    let mut jobs = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, npes, pe, pid) in pes {
        jobs.entry((id, npes)).or_default().insert(pe, pid);
    }
    Ok(jobs.into_iter().map(|((id, npes), local)| Running { id, npes, local }).collect())
}

/// The right to report for this machine's PEs.
pub fn claim_voice(token: u64) -> Option<UnixListener> {
    claim(format!("symheap-voice-{}", job_id(token)))
}

impl Running {
    /// This PE's own job, without this PE.
    pub fn around(Membership { me, layout, token, .. }: &Membership) -> Self {
        let (id, npes) = (job_id(*token), layout.npes());
        let others = layout.machine(*me).filter(|pe| pe != me);
        let local = others.filter_map(|pe| Some((pe, call(&id, npes, pe)?.1))).collect();
        Self { id, npes, local }
    }

    /// Sends an inquiry to a PE of this machine, and returns the connection for its answer.
    pub fn ask(&self, pe: u32, inquiry: impl Serialize) -> Option<Peer> {
        let (peer, _) = call(&self.id, self.npes, pe)?;
        peer.send(&inquiry).ok().map(|()| peer)
    }

}
