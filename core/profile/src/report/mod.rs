//! What PE 0 makes of the job's records.
//!
//! `analysis` turns a profile into a [`Report`], whose fields are the JSON's. `tables` words it,
//! for the summary in `text` and for the HTML `page`. `trace` writes the timeline.

mod analysis;
mod page;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod trace;

pub use analysis::Report;
pub use page::page;
pub use text::summary;
pub use trace::Trace;
