//! Passes *shares* among the PEs of a node. A share is what a neighbour needs to map new memory: a
//! file descriptor, a GPU driver's handle, or both.
//!
//! A descriptor can only cross a Unix socket, so each member listens on one with a random name. No
//! call on those sockets waits for another PE. A sender's message stays in the listener's backlog,
//! and the receiver accepts it after the team has synchronized.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use symheap_base::{Error, Result};
use symheap_job::{Connection, bind_local, connect_local, random};
use symheap_memory::Share;

use crate::collective::{Signature, agree, gather_words, sync_team};
use crate::team::Team;
use crate::wait::Waiter;

/// What comes before the descriptor: the sender's own name, which only the team has been told;
/// its share's bytes; and whether a descriptor follows.
type Label = (u64, Vec<u8>, bool);

fn address(name: u64) -> String {
    format!("symheap-share-{name:016x}")
}

fn send(to: u64, from: u64, share: &Share) -> io::Result<()> {
    let (peer, _) = connect_local(&address(to))?;
    peer.send(&(from, &share.bytes, share.fd.is_some()))?;
    share.fd.iter().try_for_each(|fd| peer.send_fd(fd))
}

/// Takes what has been sent, each with its sender's name.
fn receive_all(listener: &UnixListener) -> io::Result<Vec<(u64, Share)>> {
    listener.set_nonblocking(true)?;
    let mut shares = Vec::new();
    loop {
        let stream = match listener.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(shares),
            other => other?.0,
        };
        stream.set_nonblocking(true)?;
        let Some((peer, _)) = Connection::of_same_user(stream.into()) else { continue };
        let Ok((name, bytes, has_fd)) = peer.receive::<Label>() else { continue };
        shares.push((name, Share { bytes, fd: has_fd.then(|| peer.receive_fd()).transpose()? }));
    }
}

fn failed(cause: io::Error) -> Error {
    Error::system("pass memory to a neighbour")(cause)
}

/// One PE's socket for the shares of one call.
pub struct ShareListener {
    pub name: u64,
    socket: UnixListener,
}

impl ShareListener {
    pub fn new() -> Result<Self> {
        let name = random()?;
        let socket = bind_local(&address(name)).map_err(failed)?;
        Ok(Self { name, socket })
    }

    pub fn send(&self, mut names: impl Iterator<Item = u64>, share: &Share) -> Result<()> {
        names.try_for_each(|to| send(to, self.name, share)).map_err(failed)
    }

    /// Takes what has been sent, each share with its sender's name. A barrier with the senders
    /// comes first.
    pub fn receive(&self) -> Result<Vec<(u64, Share)>> {
        receive_all(&self.socket).map_err(failed)
    }
}

/// Gives `mine`, if there is one, to the team's other members on this node, and returns
/// theirs with their ranks.
pub(super) async fn exchange_shares(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: Signature,
    mine: Option<&Share>,
) -> Result<Vec<(u32, Share)>> {
    let listener = ShareListener::new()?;
    let names = gather_words(waiter, team.into(), signature, listener.name).await?;
    let others = || team.near.iter().copied().filter(|rank| *rank != team.rank());
    if let Some(mine) = mine {
        listener.send(others().map(|rank| names[rank as usize]), mine)?;
    }
    sync_team(waiter, team, &signature).await?;
    let sender = |name| others().find(|rank| names[*rank as usize] == name);
    let shares = listener.receive()?.into_iter();
    Ok(shares.filter_map(|(name, share)| Some((sender(name)?, share))).collect())
}

/// Returns the `count` files that the first member on this node has `made`. Nodes' counts may
/// differ. `Error::Refused` comes on every member.
pub(super) async fn pass_files(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: Signature,
    count: usize,
    made: io::Result<Vec<OwnedFd>>,
) -> Result<Vec<OwnedFd>> {
    let made = made.map_err(Error::system("create shared memory"));
    let counts = agree(waiter, team, signature, made.as_ref().map(|_| count as u64)).await?;
    let (mut made, mut files) = (made?.into_iter(), Vec::new());
    for _ in 0..counts.into_iter().max().unwrap_or(0) {
        let own = made.next().map(|file| Share { bytes: Vec::new(), fd: Some(file) });
        let given = exchange_shares(waiter, team, signature, own.as_ref()).await?;
        let share = own.or(given.into_iter().next().map(|(_, share)| share));
        files.extend(share.and_then(|share| share.fd));
    }
    let is_whole = files.len() == count;
    is_whole
        .then_some(files)
        .ok_or(nix::Error::EBADF)
        .map_err(Error::system("receive shared memory"))
}

#[cfg(test)]
mod tests {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    use nix::sys::memfd::{MFdFlags, memfd_create};
    use symheap_simulator::{NOBODY, can_change_user};

    use super::*;

    /// A socket remembers the user of the thread that listened or connected.
    fn as_user<T: Send>(user: u32, work: impl FnOnce() -> T + Send) -> T {
        let work = || {
            // SAFETY: it takes numbers. Unlike libc's wrapper, it changes this thread alone.
            assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, user, user, user) }, 0);
            work()
        };
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    #[test]
    fn memory_is_neither_given_to_another_user_nor_taken_from_one() {
        if !can_change_user() {
            return;
        }
        let listen = |name| bind_local(&address(name)).unwrap();
        for (user, is_us) in [(0, true), (NOBODY, false)] {
            let [theirs, ours] = [(); 2].map(|()| random().unwrap());
            let fd = memfd_create("test", MFdFlags::MFD_CLOEXEC).ok();
            let listener = as_user(user, || listen(theirs));
            assert_eq!(send(theirs, ours, &Share { bytes: Vec::new(), fd }).is_ok(), is_us);
            let taker = Connection::new(listener.accept().unwrap().0.into());
            assert_eq!(taker.receive::<Label>().and_then(|_| taker.receive_fd()).is_ok(), is_us);

            let listener = listen(ours);
            let stream = as_user(user, || {
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(address(ours))?)
            })
            .unwrap();
            let label: Label = (theirs, vec![1], false);
            Connection::new(stream.into()).send(&label).unwrap();
            assert_eq!(receive_all(&listener).unwrap().len(), usize::from(is_us));
        }
    }
}
