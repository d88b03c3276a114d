//! The job as a running PE sees it. `Control` is the real one, and tests supply their own.

use std::time::Duration;

use symheap_base::{Error, Waits};

/// What a PE needs of the job around it.
pub trait Job: Send + Sync {
    /// Prints the report, unless another PE has failed first, and ends every PE.
    fn fail(&self, report: String) -> !;

    /// Ends every PE with a status, from any thread. It runs no exit handler.
    fn exit(&self, status: i32) -> ! {
        self.fail(Error::GlobalExit(status).to_string())
    }

    /// Says that this PE will soon end the job with a status. No later exit then changes that, though
    /// an error still does.
    fn claim_exit(&self, _status: i32) {}

    /// Whether the job finalizes or ends within `timeout`.
    fn is_ending(&self, timeout: Duration) -> bool;

    /// Exits if this thread is running exit handlers after the job's end, when no wait can finish.
    fn exit_if_over(&self);

    /// The table of this PE's long waits.
    fn waits(&self) -> &Waits;
}
