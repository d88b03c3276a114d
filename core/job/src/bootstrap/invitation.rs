//! Where a meeting is held, and the secret that admits a PE. Its bytes are the unique ID.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;
use std::net::{SocketAddr, TcpListener};

use symheap_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::host;
use crate::address::Address;
use crate::handshake::Key;
use crate::join::{likeliest_first, listen, random};
use crate::settings::Settings;

/// With a version word, this fills the 128 bytes of NVSHMEM's and Intel SHMEM's IDs.
pub const ID_BYTES: usize = 124;
/// Changes with the ID's layout or the meeting's messages.
const MARK: [u8; 4] = *b"shp2";

#[derive(Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub token: u64,
    /// For PEs of other machines, in the order in which to try them.
    pub addresses: Vec<SocketAddr>,
}

/// The same in every process of one release.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Starts a meeting, which a thread of this process holds until its PEs have come.
pub fn new_id() -> Result<[u8; ID_BYTES]> {
    Invitation::to_new_meeting(false).map(Invitation::into_id)
}

impl Invitation {
    pub fn to_new_meeting(is_one_machine: bool) -> Result<Self> {
        // Init reports a bad setting.
        let settings = Settings::usable();
        let tcp = (!is_one_machine).then(|| listen(false, &settings.interface)).transpose();
        let (tcp, ways): (Option<TcpListener>, Option<String>) =
            tcp.map_err(Error::system("listen on a TCP port"))?.unzip();
        let addresses = ways.iter().flat_map(|ways| ways.split(',')).flat_map(str::parse).collect();
        let invitation = Self { token: random()?, addresses };
        host::hold(&invitation, Key::new(invitation.token), tcp, &settings, false)
            .map_err(Error::system("hold a meeting for the PEs"))?;
        Ok(invitation)
    }

    /// For PEs of the host's machine. Anyone can see the name, so it must not give the token away.
    pub fn local_name(&self) -> String {
        format!("symheap-meeting-{:016x}", digest(self.token))
    }

    /// Where to call, in order.
    pub fn ways(&self) -> impl Iterator<Item = Address> {
        iter::once(Address::Local(self.local_name())).chain(likeliest_first(self.addresses.clone()))
    }

    /// Keeps as many of the addresses as fit.
    pub fn into_id(mut self) -> [u8; ID_BYTES] {
        loop {
            let mut id = [0; ID_BYTES];
            if postcard::to_slice(&(MARK, &self), &mut id).is_ok() {
                return id;
            }
            self.addresses.pop();
        }
    }

    pub fn from_id(id: &[u8]) -> Result<Self> {
        match postcard::from_bytes(id) {
            Ok((MARK, invitation)) => Ok(invitation),
            _ => Err(Error::Argument(
                "the unique ID is not one that this release of symheap made; get it in one \
                 process, and copy all of its bytes to every PE"
                    .into(),
            )),
        }
    }
}
