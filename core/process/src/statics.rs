//! Moves static data into the node's file at the first init, with the other threads suspended so
//! that none notices. The memory crate's `Statics` does the copying and mapping.

use std::os::fd::OwnedFd;

use symheap_base::{Error, Result};
use symheap_memory::Segments;
use symheap_proxy::stack::on_lent_stack;

use crate::globals::STATICS;
use crate::{fork, suspend};

/// Moves the pages to `offset` in the file, keeping their addresses.
pub fn share(segments: Segments, file: &'static OwnedFd, offset: usize) -> Result<()> {
    let failed = || Error::system("share the program's static data");
    if let Some(address) = segments.registered_buffer() {
        return Err(Error::Launch(format!(
            "the static buffer at {address:#x} is registered with io_uring, which would keep its old \
             pages when static data moves to shared memory; register it after init, or allocate it \
             with malloc"
        )));
    }
    let statics = segments.place(file, offset).map_err(failed())?;
    let is_on_static_stack = statics.holds_own_stack();
    fork::watch_forks();
    let run = || {
        let (mut untouched, mut statics) = (statics.untouched(), Some(statics));
        // The move waits for a fork that has begun, which would give its child the shared pages and
        // no copy of them.
        suspend::with_all_threads_suspended(|| {
            let mut statics = statics.take_if(|_| !fork::is_under_way())?;
            let moved = statics.move_to_file(untouched.as_mut());
            Some(moved.map(|()| STATICS.get_or_init(|| statics)))
        })
    };
    let moved = if is_on_static_stack { on_lent_stack(run) } else { run() }?;
    moved.and_then(|statics| statics.notify_mmap_hooks()).map_err(failed())
}
