//! What start-up asks of a launcher's key-value store, which `pmi`, `pmi2` and `pmix` supply: a
//! barrier, and a broadcast of one short value.
//!
//! A launcher copies whatever is put to every machine, so a value from each PE would cost the
//! square of the job's size. PMIx also searches its key names one by one, and Cray's PMI has room
//! for only a few dozen values.

use std::ffi::CString;

use symheap_base::Result;

/// How many children a PE has in the tree of small fences.
const GROUP: u32 = 4;

pub struct Fence<'a> {
    /// Who takes part. It is `None`, for every PE, unless the store `must_name_ranks`.
    pub ranks: Option<&'a [u32]>,
    /// Whether it must make what they have put visible.
    pub carries_values: bool,
}

/// A launcher's key-value store. Values are short, and have no spaces.
pub trait Store {
    /// This PE's number, and the job's size.
    fn place(&self) -> (u32, u32);
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    fn fence(&mut self, fence: Fence) -> Result<()>;
    fn get(&mut self, writer: u32, key: &str) -> Result<String>;
    /// Ends our use of the store. Until then, the launcher ends the job if this PE exits.
    fn release(self) -> Result<()>;

    /// Whether a fence must list its PEs. No PE then lists them all: each fences with its parent
    /// and siblings in a tree, and with its children.
    fn must_name_ranks(&self) -> bool {
        false
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("keys and values hold no NUL")
}

fn parent(pe: u32) -> Option<u32> {
    Some(pe.checked_sub(1)? / GROUP)
}

/// The fence of `head` and its children, if it has any.
fn fence_group(store: &mut impl Store, head: u32, carries_values: bool) -> Result<()> {
    let children = head * GROUP + 1..store.place().1.min((head + 1) * GROUP + 1);
    if children.is_empty() {
        return Ok(());
    }
    let ranks = Vec::from_iter([head].into_iter().chain(children));
    store.fence(Fence { ranks: Some(&ranks), carries_values })
}

/// Waits for every PE.
pub fn barrier(store: &mut impl Store) -> Result<()> {
    if !store.must_name_ranks() {
        return store.fence(Fence { ranks: None, carries_values: false });
    }
    let me = store.place().0;
    let up_and_down = [Some(me), parent(me), parent(me), Some(me)];
    up_and_down.into_iter().flatten().try_for_each(|head| fence_group(store, head, false))
}

/// Returns PE 0's `value` on every PE. The others give none. A key can be used only once.
pub fn broadcast(store: &mut impl Store, key: &str, value: Option<String>) -> Result<String> {
    let me = store.place().0;
    if !store.must_name_ranks() {
        value.iter().try_for_each(|value| store.put(key, value))?;
        store.fence(Fence { ranks: None, carries_values: true })?;
        return value.map_or_else(|| store.get(0, key), Ok);
    }
    let value = match parent(me) {
        None => value.unwrap_or_default(),
        Some(parent) => fence_group(store, parent, true).and_then(|()| store.get(parent, key))?,
    };
    store.put(key, &value)?;
    fence_group(store, me, true).map(|()| value)
}
