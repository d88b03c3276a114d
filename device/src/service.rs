//! Launches the *service kernel*, which carries out the copies and atomics that the proxy has left
//! in a GPU's inbox. Two threads of the library's make the launches, so that the driver never
//! blocks the proxy.
//!
//! A call to the driver can wait for the program's kernels: a lazy load or a full launch queue
//! holds the context's lock until they end. A launched kernel can wait too, for room on the chip or
//! behind other work in a hardware queue. A kernel that waits in the library serves the inbox
//! itself meanwhile. One that polls plain memory does not, so when a batch is late the second
//! thread launches it again in a second context.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use symheap_base::Error;
use symheap_proxy::gpu::{
    CpuMapping, Device, INBOX_ORDERS, Inbox, InboxOrder, OrderKind, Published, Resources,
    STAGING_BYTES,
};
use symheap_proxy::sync::Mutex;
use symheap_proxy::{Dest, Side};

use crate::memory::{DeviceArray, HostBox};
use crate::runtime::Runtime;
use crate::state::{InboxAccess, InboxProgress, Service};
use crate::{mappings, threads};

/// How long a small batch is left to waiting kernels, if they applied the last one.
const HEAD_START: Duration = Duration::from_micros(50);
/// The most launches that may be queued, so that a blocked stream does not fill the driver's queue.
const MOST_QUEUED: u32 = 64;
/// How often a stream with that many launches is asked whether it has emptied.
const RETRY: Duration = Duration::from_micros(50);
/// How often the driver is asked for errors while a batch is late.
const CHECK: Duration = Duration::from_millis(100);
/// How long a batch waits before a second context is made for it, which takes much GPU memory.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
/// How long it waits once there is one. Each launch there interrupts the program's kernels.
const LATER_PATIENCE: Duration = Duration::from_millis(2);

/// One launch of the service kernel. Only this module makes one, from memory that the back end
/// keeps until its queues have finished, so a `ServiceQueue` can pass the argument to the kernel.
pub struct ServiceLaunch {
    argument: Service,
    pub blocks: u32,
}

impl ServiceLaunch {
    pub fn argument(&self) -> &Service {
        &self.argument
    }
}

/// A stream or queue for service kernels. An error names the driver's call.
pub trait ServiceQueue {
    fn launch(&self, launch: &ServiceLaunch) -> Result<(), String>;

    /// Whether every launch has finished.
    fn is_idle(&self) -> Result<bool, String>;
}

/// A GPU that runs service kernels.
pub trait ServiceBackend: Send + Sync + 'static {
    /// The stream in the program's context.
    fn stream(&self) -> &dyn ServiceQueue;

    /// A stream in a new context, for the calling thread. The GPU shares its time among contexts,
    /// so nothing in the program's can hold it up.
    fn second_context(&self) -> Result<Box<dyn ServiceQueue>, String>;

    /// Fails unless another context may touch that GPU memory.
    fn require_shared(&self, address: usize) -> Result<(), String>;

    /// Makes what a network card has written to the GPU's memory visible to running kernels.
    fn flush_network_writes(&self) -> Result<(), String>;

    /// Whether kernels are known to see a network card's writes in order, with no flush.
    fn orders_network_writes(&self) -> bool {
        false
    }
}

/// What the proxy asks of the threads.
#[derive(Clone, Copy, Default)]
struct Requests {
    latest: Published,
    is_stopping: bool,
}

/// What the proxy and the two threads share.
struct Shared {
    backend: Arc<dyn ServiceBackend>,
    access: InboxAccess,
    inbox: HostBox<Inbox>,
    staging: HostBox<[u8; STAGING_BYTES]>,
    /// Whoever changes it then unparks the threads that must react.
    requests: Mutex<Requests>,
    failure: OnceCell<String>,
    /// For reports: whether the first thread is in the driver, and how the second has fared.
    is_in_driver: AtomicBool,
    second_context: Mutex<String>,
}

/// The proxy's handle to the two threads. Dropping it waits for them.
struct Launcher {
    shared: Arc<Shared>,
    /// The first launches in the program's context.
    threads: Vec<JoinHandle<()>>,
}

/// Allocates the inbox and the staging buffer, and starts the threads. Returns what the proxy's GPU
/// queue needs, and how kernels reach the inbox.
pub fn open<B: Runtime + ServiceBackend>(
    backend: &Arc<B>,
) -> symheap_base::Result<(Resources, InboxAccess)> {
    let runtime: Arc<dyn Runtime> = backend.clone();
    let staging = HostBox::zeroed(&runtime)?;
    let inbox = HostBox::<Inbox>::zeroed(&runtime)?;
    let progress = DeviceArray::<InboxProgress>::zeroed(&runtime, 1)?.as_ptr();
    let access = InboxAccess { shared: inbox.pointer().as_ptr(), progress, ..InboxAccess::NONE };
    let shared = Shared {
        backend: backend.clone(),
        access,
        inbox,
        staging,
        requests: Mutex::default(),
        failure: OnceCell::new(),
        is_in_driver: AtomicBool::new(false),
        second_context: Mutex::default(),
    };
    let (staging, inbox) = (shared.staging.pointer().as_ptr().cast(), shared.inbox.pointer());
    let device = Arc::new(Launcher::start(Arc::new(shared))?);
    // SAFETY: the staging buffer and the inbox are new and zeroed, and the device owns them.
    let resources =
        unsafe { Resources::new(device, Dest::new(staging, STAGING_BYTES, Side::Host), inbox) };
    Ok((resources, access))
}

impl Launcher {
    fn start(shared: Arc<Shared>) -> symheap_base::Result<Self> {
        // The driver loads or compiles a kernel at its first launch, and waits for running kernels
        // to do so. An empty batch gets that done now.
        let empty = Published { blocks: 1, ..Published::default() };
        shared.backend.stream().launch(&shared.launch_for(empty)).map_err(Error::Device)?;
        let mut launcher = Self { shared, threads: Vec::new() };
        launcher.spawn("symheap-launch", |shared| {
            shared.launch_batches().unwrap_or_else(|failure| _ = shared.failure.set(failure));
        })?;
        launcher.spawn("symheap-rescue", Shared::rescue_batches)?;
        Ok(launcher)
    }

    fn spawn(&mut self, name: &str, body: fn(&Shared)) -> symheap_base::Result<()> {
        let shared = self.shared.clone();
        self.threads.push(threads::spawn(name, move || body(&shared))?);
        Ok(())
    }
}

impl Shared {
    fn is_applied(&self, batch: Published) -> bool {
        // Relaxed: a stale answer costs a launch that finds nothing to do.
        self.inbox.applied.load(Relaxed).wrapping_sub(batch.end as u32) as i32 >= 0
    }

    fn launch_for(&self, batch: Published) -> ServiceLaunch {
        let argument = Service { inbox: self.access, end: batch.end as u32, padding: 0 };
        ServiceLaunch { argument, blocks: batch.blocks }
    }

    fn in_driver<T>(&self, call: impl FnOnce(&dyn ServiceQueue) -> T) -> T {
        self.is_in_driver.store(true, Relaxed);
        let result = call(self.backend.stream());
        self.is_in_driver.store(false, Relaxed);
        result
    }

    /// Waits for a batch after the one that ends at `handled`. Returns `None` when it is time to
    /// stop.
    fn next_batch(&self, handled: u64) -> Result<Option<Published>, String> {
        let mut checked = Instant::now();
        loop {
            let Requests { latest, is_stopping } = *self.requests.lock();
            if is_stopping || latest.end != handled {
                return Ok((!is_stopping).then_some(latest));
            } else if self.is_applied(latest) {
                thread::park();
            } else if let Some(left) = CHECK.checked_sub(checked.elapsed()) {
                thread::park_timeout(left);
            } else {
                // A fault in any kernel of the context also ends the service kernel.
                self.in_driver(|stream| stream.is_idle())?;
                checked = Instant::now();
            }
        }
    }

    /// The first thread, which launches each batch in the program's context.
    fn launch_batches(&self) -> Result<(), String> {
        let (mut handled, mut queued) = (0, 0);
        while let Some(batch) = self.next_batch(handled)? {
            handled = batch.end;
            if !batch.is_bulky && self.inbox.by_waiter.load(Relaxed) != 0 {
                thread::sleep(HEAD_START);
            }
            while !self.is_applied(batch) && !self.requests.lock().is_stopping {
                if queued < MOST_QUEUED {
                    self.in_driver(|stream| stream.launch(&self.launch_for(batch)))?;
                    queued += 1;
                    break;
                } else if self.in_driver(|stream| stream.is_idle())? {
                    queued = 0;
                } else {
                    thread::sleep(RETRY);
                }
            }
        }
        Ok(())
    }

    /// The second thread, which launches each late batch in a second context too.
    fn rescue_batches(&self) {
        let (mut second, mut seen, mut handled) = (None, 0, 0);
        loop {
            thread::park_timeout(if second.is_some() { LATER_PATIENCE } else { FIRST_PATIENCE });
            let Requests { latest: batch, is_stopping } = *self.requests.lock();
            if is_stopping {
                return;
            }
            let is_late =
                std::mem::replace(&mut seen, batch.end) == batch.end && !self.is_applied(batch);
            if is_late && std::mem::replace(&mut handled, batch.end) != batch.end {
                *self.second_context.lock() = "the driver has not returned there either".into();
                let outcome = self.rescue(&mut second, batch).err();
                *self.second_context.lock() =
                    outcome.unwrap_or_else(|| "it has not run there either".into());
            }
        }
    }

    fn rescue(
        &self,
        second: &mut Option<Box<dyn ServiceQueue>>,
        batch: Published,
    ) -> Result<(), String> {
        for number in batch.start..batch.end {
            let slot = self.inbox.orders[number as usize % INBOX_ORDERS].get();
            // SAFETY: the order changes only after its batch is applied. Any mix of old and new
            // fields is a valid value, and the launch that it may lead to then does nothing.
            let InboxOrder { kind, dest, operand, .. } = unsafe { slot.read_volatile() };
            let sides = [Some(dest), (kind == OrderKind::Copy).then_some(operand)];
            let addresses = sides.into_iter().flatten().map(|address| address as usize);
            let mut on_gpu =
                addresses.filter(|address| !self.staging.addresses().contains(address));
            on_gpu.try_for_each(|address| self.backend.require_shared(address))?;
        }
        let stream = match second {
            Some(stream) => stream,
            None => second.insert(self.backend.second_context()?),
        };
        stream.launch(&self.launch_for(batch))
    }
}

impl Device for Launcher {
    fn mapping(&self, address: usize, len: usize) -> Option<CpuMapping> {
        mappings::find(address, len)
    }

    fn request_service(&self, batch: Published) {
        self.shared.requests.lock().latest = batch;
        self.threads[0].thread().unpark();
    }

    fn check(&self) -> Result<(), String> {
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn obstacle(&self) -> String {
        let cause = if self.shared.is_in_driver.load(Relaxed) {
            "the driver has not returned from a call: another thread holds its lock, to load a \
             module (set CUDA_MODULE_LOADING=EAGER) or to launch into a full queue"
        } else {
            "the library's kernel has not run: a grid fills the chip, or it is queued behind work \
             that waits for a running kernel"
        };
        let second = self.shared.second_context.lock();
        format!(
            "{cause}. A second context has not helped: {second}. A kernel that polls with \
             symheap's waits or tests would apply it"
        )
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        self.shared.backend.flush_network_writes()
    }

    fn orders_network_writes(&self) -> bool {
        self.shared.backend.orders_network_writes()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.shared.requests.lock().is_stopping = true;
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
