//! How long a wait may last before it is reported, and how often that is checked.

use std::time::Duration;

/// How often each PE checks its own waits.
pub const TICK: Duration = Duration::from_millis(200);

/// The settings that limit waits. `None` means no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// `SYMHEAP_WARN_AFTER`: a wait of this age gets a warning.
    pub warn_after: Option<Duration>,
    /// `SYMHEAP_TIMEOUT`: a wait of this age ends the job.
    pub timeout: Option<Duration>,
    /// `SYMHEAP_LINK_TIMEOUT`, but only if the user has set it. A transfer may then stall that
    /// long.
    pub outage: Option<Duration>,
}
