//! Starts the threads that call a GPU's driver, so that nothing else has to wait for it.

use std::thread::JoinHandle;

use symheap_base::{Error, Result};
use symheap_proxy::spawn_without_signals;

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    spawn_without_signals(name, body)
        .map_err(|cause| Error::Device(format!("cannot start a thread: {cause}; raise ulimit -u")))
}
