//! Copies that take effect in order, on an immediate command list.
//!
//! Commands on a list may overlap, so a barrier stands between each and the next. One event tells
//! the host how far they have got. A command on an idle list signals it itself; the commands that
//! follow meanwhile are covered by a barrier that signals it once it is free again.

use std::ptr::null_mut;

use symheap_level_zero_sys::*;

use super::gpu::Gpu;
use super::loader::{Result, check, ze};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Idle,
    /// The event will tell of every command.
    Covered,
    /// It will tell of only some.
    Behind,
}

pub struct Copies {
    library: &'static Library,
    list: ze_command_list_handle_t,
    pool: ze_event_pool_handle_t,
    event: ze_event_handle_t,
    progress: Progress,
}

// SAFETY: a list or an event may be used by any thread, one at a time.
unsafe impl Send for Copies {}

impl Copies {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let Gpu { library, handles } = gpu;
        let queue = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: gpu.copy_group()?,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority: ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
            ..Default::default()
        };
        let pool = ze_event_pool_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        // The host's scope takes in the device's, so kernels see the copies too.
        let event = ze_event_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
            signal: ZE_EVENT_SCOPE_FLAG_HOST,
            wait: ZE_EVENT_SCOPE_FLAG_HOST,
            ..Default::default()
        };
        let (context, mut device) = (handles.context, handles.device);
        let progress = Progress::Idle;
        let mut new =
            Self { library, list: null_mut(), pool: null_mut(), event: null_mut(), progress };
        // SAFETY: each structure names its own type.
        unsafe {
            ze!(library.zeCommandListCreateImmediate(context, device, &queue, &mut new.list))?;
            ze!(library.zeEventPoolCreate(context, &pool, 1, &mut device, &mut new.pool))?;
            ze!(library.zeEventCreate(new.pool, &event, &mut new.event))?;
        }
        Ok(new)
    }

    /// `command` appends one command that signals the event that it is given, which may be null.
    fn append(&mut self, command: impl FnOnce(ze_event_handle_t) -> Result<()>) -> Result<()> {
        if self.progress == Progress::Idle {
            command(self.event)?;
            self.progress = Progress::Covered;
            return Ok(());
        }
        self.progress = Progress::Behind;
        self.barrier(null_mut())?;
        command(null_mut())
    }

    fn barrier(&self, event: ze_event_handle_t) -> Result<()> {
        // SAFETY: the event is null, or ours and unsignalled.
        unsafe { ze!(self.library.zeCommandListAppendBarrier(self.list, event, 0, null_mut())) }
    }

    /// # Safety
    /// The device can reach both ranges until the list is idle, and they do not overlap.
    pub unsafe fn copy(&mut self, dest: usize, source: usize, len: usize) -> Result<()> {
        let (library, list, dest, source) = (self.library, self.list, dest as _, source as _);
        // SAFETY: passed on from the caller.
        self.append(|done| unsafe {
            ze!(library.zeCommandListAppendMemoryCopy(list, dest, source, len, done, 0, null_mut()))
        })
    }

    /// # Safety
    /// The device can reach the range until the list is idle.
    pub unsafe fn zero(&mut self, start: usize, len: usize) -> Result<()> {
        // Some engines take no longer pattern.
        static ZERO: u8 = 0;
        let (library, list, zero) = (self.library, self.list, (&raw const ZERO).cast());
        let (start, none) = (start as _, null_mut());
        // SAFETY: passed on from the caller.
        self.append(|done| unsafe {
            ze!(library.zeCommandListAppendMemoryFill(list, start, zero, 1, len, done, 0, none))
        })
    }

    /// Never waits.
    pub fn is_idle(&mut self) -> Result<bool> {
        if self.progress != Progress::Idle {
            // SAFETY: the event is ours.
            let status = unsafe { self.library.zeEventQueryStatus(self.event) };
            if status != ZE_RESULT_NOT_READY {
                check("zeEventQueryStatus", status)?;
                self.rearm()?;
            }
        }
        Ok(self.progress == Progress::Idle)
    }

    pub fn wait(&mut self) -> Result<()> {
        while self.progress != Progress::Idle {
            // SAFETY: the event is ours, and a command will signal it.
            unsafe { ze!(self.library.zeEventHostSynchronize(self.event, u64::MAX)) }?;
            self.rearm()?;
        }
        Ok(())
    }

    /// The event has been signalled.
    fn rearm(&mut self) -> Result<()> {
        // SAFETY: the event is ours, and no command refers to it any more.
        unsafe { ze!(self.library.zeEventHostReset(self.event)) }?;
        if std::mem::replace(&mut self.progress, Progress::Idle) == Progress::Behind {
            self.barrier(self.event)?;
            self.progress = Progress::Covered;
        }
        Ok(())
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        // These fail only if the device is lost, and its objects with it.
        let _ = self.wait();
        // SAFETY: the list is idle, and each handle that is not null is ours.
        unsafe {
            if !self.list.is_null() {
                self.library.zeCommandListDestroy(self.list);
            }
            if !self.event.is_null() {
                self.library.zeEventDestroy(self.event);
            }
            if !self.pool.is_null() {
                self.library.zeEventPoolDestroy(self.pool);
            }
        }
    }
}
