//! Keeps the CPU's operations in order behind the GPU's.
//!
//! The GPU keeps its own jobs in order, but an operation on host memory is done at once, so a
//! signal there could overtake its data. Each ring, each incoming link and the triggers therefore
//! remember their latest job, and wait for it before they touch host memory.

use super::handle::Gpu;
use super::job::JobNumber;

/// The latest job of one ordered stream of operations, until it is seen to have finished.
#[derive(Default)]
pub struct PendingJob(Option<JobNumber>);

impl PendingJob {
    /// The job, as of the last call of `is_running`.
    #[inline]
    pub fn get(&self) -> Option<JobNumber> {
        self.0
    }

    /// Notes what starting an operation returned.
    #[inline(always)]
    pub fn note(&mut self, job: Option<JobNumber>) {
        if job.is_some() {
            self.0 = job;
        }
    }

    #[inline]
    pub fn is_running(&mut self, gpu: &Gpu) -> bool {
        self.0.take_if(|job| *job <= gpu.finished());
        self.0.is_some()
    }
}
