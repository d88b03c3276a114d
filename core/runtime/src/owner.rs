//! Implements the engine's `EngineOwner` trait, through which the engine reaches the PE that owns
//! it. The engine gets the PE's spaces from here, and each of its faults becomes a report that ends
//! the job.

use std::sync::Arc;
use std::time::Duration;

use symheap_base::{Error, report, warn};
use symheap_job::Job;
use symheap_memory::Spaces;
use symheap_proxy::{EngineOwner, Fault, Memory};

use crate::history::History;
use crate::platform::Platforms;

/// How long a network fault waits for news that another PE has ended. That would be the fault's
/// cause, and so the better report.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Owner {
    pub me: u32,
    pub job: Arc<dyn Job>,
    pub platforms: Arc<Platforms>,
    pub spaces: Arc<Spaces>,
    pub broadcasts: Arc<History>,
}

impl EngineOwner for Owner {
    fn memory(&self) -> &dyn Memory {
        &*self.spaces
    }

    fn fail(&self, fault: Fault) {
        let report = match fault {
            Fault::Kernel { platform, entry } => {
                match self.platforms.get(platform).explain(&entry, &self.spaces) {
                    (_, Error::GlobalExit(status)) => {
                        self.broadcasts.delay_exit(&*self.job, status);
                        self.job.exit(status)
                    }
                    (routine, error) => report(self.me, routine, error),
                }
            }
            Fault::BadEntry(entry) => {
                match self.spaces.outsider(entry.descriptor.place(), entry.pe) {
                    Some(error) => report(self.me, "a kernel's call", error),
                    None => report(self.me, "proxy", fault),
                }
            }
            Fault::Provider(_) if self.job.is_ending(ENDING_PATIENCE) => return,
            fault => report(self.me, "proxy", fault),
        };
        self.job.fail(report)
    }

    fn warn(&self, warning: String) {
        warn(self.me, "proxy", format_args!("warning: {warning}"));
    }
}
