//! Whether a GPU has anything running or queued, for the watchdog.
//!
//! No driver answers that outright. Each has only a call that waits for all of the device's work, so
//! a thread of the library's makes that call, and the GPU is idle if it returns at once.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use symheap_proxy::spawn_without_signals;

use crate::pe::Pe;

/// How long the call may take on an idle GPU, with a wait for a core.
const PATIENCE: Duration = Duration::from_millis(100);

/// Waits for all that any thread has given the GPU so far. It returns false if it could not.
pub type Synchronize = Arc<dyn Fn() -> bool + Send + Sync>;

/// A device whose work is not done by threads of this process.
pub(crate) struct WatchedGpu {
    synchronize: Option<Synchronize>,
    /// The thread that made the latest call.
    caller: Mutex<Option<JoinHandle<()>>>,
}

impl WatchedGpu {
    fn may_be_idle(&self) -> bool {
        self.synchronize.is_some()
            && self.caller.lock().as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn is_idle(&self) -> bool {
        let Some(synchronize) = self.synchronize.clone() else { return false };
        let (report, answer) = mpsc::channel();
        let call = move || _ = report.send(synchronize());
        *self.caller.lock() = spawn_without_signals("symheap-control", call).ok();
        answer.recv_timeout(PATIENCE).unwrap_or(false)
    }
}

impl Drop for WatchedGpu {
    fn drop(&mut self) {
        // Finalize has waited for the same work, and the program may reset the GPU next.
        self.caller.get_mut().take().map(JoinHandle::join);
    }
}

impl Pe {
    /// Tells the watchdog of a GPU. Without `synchronize` it may always act.
    pub fn watch_gpu(&self, synchronize: Option<Synchronize>) {
        let gpu = WatchedGpu { synchronize, caller: Mutex::default() };
        self.directory.lock().gpus.push(Arc::new(gpu));
    }

    /// `None` while a thread, which may be stuck in a driver, holds the lock.
    fn gpus(&self) -> Option<Vec<Arc<WatchedGpu>>> {
        Some(self.directory.try_lock()?.gpus.clone())
    }

    /// Whether the two below speak for a GPU. If not, a driver's threads must count as able to act.
    pub(crate) fn knows_gpu(&self) -> bool {
        self.gpus().is_some_and(|gpus| !gpus.is_empty())
    }

    /// False if some GPU is known to have work. It asks no driver.
    pub(crate) fn may_gpu_be_idle(&self) -> bool {
        self.gpus().is_some_and(|gpus| {
            gpus.iter().all(|gpu| gpu.may_be_idle() && !self.has_kernel_waits())
        })
    }

    /// Whether no GPU has anything running or queued that could end a wait.
    ///
    /// Asking CUDA or HIP invalidates a graph's capture, and neither tells of every capture. So ask
    /// only when no host thread of the whole job can act.
    pub(crate) fn is_gpu_idle(&self) -> bool {
        self.may_gpu_be_idle()
            && self.gpus().is_some_and(|gpus| gpus.iter().all(|gpu| gpu.is_idle()))
    }
}
