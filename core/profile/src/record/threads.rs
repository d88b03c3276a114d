//! Gives each thread a ledger. A thread that ends leaves its ledger to the next, so a program that
//! keeps starting threads needs only as many as run at once.

use std::cell::Cell;
use std::time::Duration;

use parking_lot::Mutex;

use super::ledger::Ledger;

/// How long a snapshot waits for a ledger, which a thread that a signal has interrupted may hold.
const PATIENCE: Duration = Duration::from_millis(500);

/// Only its thread and the snapshot take a ledger's lock.
type Shared = &'static Mutex<Ledger>;

static ALL: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
static SPARE: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

thread_local! {
    /// It has no destructor, so exit handlers can still use it.
    static OWN: Cell<Option<Shared>> = const { Cell::new(None) };
    static RELEASE: Release = const { Release };
}

struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        if let Some(ledger) = OWN.take() {
            // A cancelled thread ends inside its call.
            if let Some(mut ledger) = ledger.try_lock() {
                ledger.end(symheap_base::clock::now());
            }
            SPARE.lock().push(ledger);
        }
    }
}

#[cold]
fn adopt() -> Shared {
    let ledger = SPARE.lock().pop().unwrap_or_else(|| {
        let ledger = &*Box::leak(Box::default());
        ALL.lock().push(ledger);
        ledger
    });
    ledger.lock().thread = nix::unistd::gettid().as_raw();
    OWN.set(Some(ledger));
    let _ = RELEASE.try_with(|_| ());
    ledger
}

/// Changes this thread's ledger. It does nothing in a signal handler that has interrupted another
/// change, or during a snapshot.
#[inline]
pub fn with_ledger<T>(change: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
    OWN.get().unwrap_or_else(adopt).try_lock().map(|mut ledger| change(&mut ledger))
}

pub fn for_each_ledger(mut visit: impl FnMut(&mut Ledger)) {
    let all = ALL.try_lock_for(PATIENCE).map(|all| all.clone()).unwrap_or_default();
    for mut ledger in all.into_iter().filter_map(|ledger| ledger.try_lock_for(PATIENCE)) {
        visit(&mut ledger);
    }
}
