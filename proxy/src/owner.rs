//! What an engine needs of the PE that it works for.

use crate::fault::Fault;
use crate::memory::Memory;

pub trait EngineOwner: Send + Sync {
    fn memory(&self) -> &dyn Memory;

    /// Ends the job. It returns only if the PE is shutting down and the fault no longer matters.
    fn fail(&self, fault: Fault);

    /// Tells the user why transfers take a slower route than they could.
    fn warn(&self, warning: String);
}
