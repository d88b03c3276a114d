//! What a client needs to reach a rendezvous server. Serialized, it is the *unique ID* of the API.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use symheap_base::{Error, Result};

use crate::socket::{Address, likeliest_first};

/// The size of a unique ID. With a version word, it fills the 128 bytes that the GPU vendors' APIs
/// have for theirs.
pub const ID_BYTES: usize = 124;
/// Starts every ID. Change it when the ID's layout or the rendezvous's messages change.
const MAGIC: [u8; 4] = *b"shp2";

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerId {
    /// The key of the handshake.
    pub token: u64,
    /// The server's TCP addresses, for PEs of other machines.
    pub addresses: Vec<SocketAddr>,
}

/// A hash that is the same in every process of one release.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl ServerId {
    /// The name of the server's Unix socket. Anyone can see it, so it must not give the token away.
    pub fn local_name(&self) -> String {
        format!("symheap-rendezvous-{:016x}", digest(self.token))
    }

    /// The server's addresses, in the order in which to try them.
    pub fn all_addresses(&self) -> Vec<Address> {
        iter::once(Address::Local(self.local_name()))
            .chain(likeliest_first(self.addresses.clone()))
            .collect()
    }

    /// Serializes it, with as many of the addresses as fit.
    pub fn into_bytes(mut self) -> [u8; ID_BYTES] {
        loop {
            let mut id = [0; ID_BYTES];
            if postcard::to_slice(&(MAGIC, &self), &mut id).is_ok() {
                return id;
            }
            self.addresses.pop();
        }
    }

    pub fn from_bytes(id: &[u8]) -> Result<Self> {
        match postcard::from_bytes(id) {
            Ok((MAGIC, server_id)) => Ok(server_id),
            _ => Err(Error::Argument(
                "the unique ID is not one that this release of symheap made; get it in one \
                 process, and copy all of its bytes to every PE"
                    .into(),
            )),
        }
    }
}
