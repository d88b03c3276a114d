//! Unpins the memory of destroyed spaces, without waiting for a kernel that waits itself.
//!
//! The driver unpins only once the running kernels have ended, and holds up launches until then.
//! One of those kernels may be waiting for what the host does next. So while a kernel waits, pins
//! are left for the next space's destruction, or for finalize. A kernel may come to wait only
//! later, so the driver is called on a thread that can be left behind.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use symheap_base::{Need, Result};
use symheap_memory::DestroyedStore;
use symheap_runtime::Call;

use crate::runtime::Runtime;
use crate::threads;

/// How often the kernels' waits are checked while the driver has not returned.
const CHECK: Duration = Duration::from_millis(20);

/// Where a pin starts, and what keeps its pages mapped.
pub type Pin = (usize, Arc<DestroyedStore>);

/// Dropping it undoes the pins that are left.
pub struct Unpinner {
    runtime: Arc<dyn Runtime>,
    left: Vec<Pin>,
    /// Gives the result of the call that is in the driver. A thread makes only one, since a second
    /// could come to wait for a later kernel, and hold up the launch that would end it.
    in_driver: Option<Receiver<Result<()>>>,
}

impl Unpinner {
    pub fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, left: Vec::new(), in_driver: None }
    }

    /// Undoes these pins and those that were left, until `has_waiter` says that a kernel waits.
    pub fn unpin(
        &mut self,
        call: Call,
        pins: Vec<Pin>,
        has_waiter: impl Fn() -> bool,
    ) -> Result<()> {
        self.left.extend(pins);
        while !has_waiter() {
            match self.in_driver.take() {
                Some(pending) => match pending.recv_timeout(CHECK) {
                    Ok(result) => result?,
                    Err(RecvTimeoutError::Timeout) => self.in_driver = Some(pending),
                    Err(RecvTimeoutError::Disconnected) => unreachable!("a panic aborts"),
                },
                None if self.left.is_empty() => break,
                None => self.start_last(call)?,
            }
        }
        Ok(())
    }

    fn start_last(&mut self, call: Call) -> Result<()> {
        let (start, memory) = self.left.last().expect("a pin is left").clone();
        let (runtime, (sender, result)) = (self.runtime.clone(), mpsc::channel());
        // The driver may hold up the program's next launch, and a report must then say why.
        let in_driver = call.blocking_wait(Need::Driver);
        let body = move || {
            let unpinned = in_driver(move || runtime.unpin(start));
            // Whoever gets the result may count on the memory being free.
            drop(memory);
            _ = sender.send(unpinned);
        };
        threads::spawn("symheap-unpin", body)?;
        self.left.pop();
        self.in_driver = Some(result);
        Ok(())
    }
}

impl Drop for Unpinner {
    fn drop(&mut self) {
        // These fail only on a broken device, which runs no more kernels.
        self.in_driver.take().map(|pending| pending.recv());
        self.left.drain(..).for_each(|(start, _memory)| _ = self.runtime.unpin(start));
    }
}
