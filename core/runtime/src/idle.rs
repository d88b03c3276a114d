//! Whether a GPU has anything running or queued, for the hang monitor.
//!
//! No driver answers that outright. Each has only a call that waits for all of the device's work,
//! so a thread of the library's makes that call, and the GPU is idle if it returns at once.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use symheap_proxy::spawn_without_signals;

/// How long the call may take on an idle GPU, with a wait for a core.
const PATIENCE: Duration = Duration::from_millis(100);

/// Waits for all that any thread has given the GPU so far. It returns false if it could not.
pub type Synchronize = Arc<dyn Fn() -> bool + Send + Sync>;

/// Asks one GPU whether it is idle. Kernels that run as threads of this process need none.
pub(crate) struct IdleCheck {
    synchronize: Option<Synchronize>,
    /// The thread that made the latest call.
    caller: Mutex<Option<JoinHandle<()>>>,
}

impl IdleCheck {
    pub fn new(synchronize: Option<Synchronize>) -> Self {
        Self { synchronize, caller: Mutex::default() }
    }

    /// False if the GPU cannot be asked, or if the previous call has not returned.
    pub fn may_be_idle(&self) -> bool {
        self.synchronize.is_some()
            && self.caller.lock().as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn is_idle(&self) -> bool {
        let Some(synchronize) = self.synchronize.clone() else { return false };
        let (report, answer) = mpsc::channel();
        let call = move || _ = report.send(synchronize());
        *self.caller.lock() = spawn_without_signals("symheap-control", call).ok();
        answer.recv_timeout(PATIENCE).unwrap_or(false)
    }
}

impl Drop for IdleCheck {
    fn drop(&mut self) {
        // Finalize has waited for the same work, and the program may reset the GPU next.
        self.caller.get_mut().take().map(JoinHandle::join);
    }
}
