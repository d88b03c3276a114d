//! The user's limits on how long a wait may last, and the *tick*: the interval at which each PE's
//! hang monitor checks them.

use std::time::Duration;

/// How often each PE's hang monitor looks at that PE's waits.
pub const TICK: Duration = Duration::from_millis(200);

/// The settings that limit waits. `None` means no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// `SYMHEAP_WARN_AFTER`: a wait of this age gets a warning.
    pub warn_after: Option<Duration>,
    /// `SYMHEAP_TIMEOUT`: a wait of this age ends the job.
    pub timeout: Option<Duration>,
    /// `SYMHEAP_LINK_TIMEOUT`, but only if the user has set it. A user who allows long network
    /// outages wants no stalled transfer to end the job sooner than that.
    pub outage: Option<Duration>,
}
