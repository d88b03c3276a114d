//! Where a job's time goes.
//!
//! | Module | Job |
//! |---|---|
//! | [`record`] | Notes this process's calls, transfers and waits, and what its engine does |
//! | `data`, `site` | What is recorded, in the form that goes to PE 0 |
//! | [`report`] | From that to the summary, the JSON, the page and the trace. It needs no job |
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod data;
pub mod record;
pub mod report;
mod site;

pub use data::{Piece, Profile};
pub use site::Objects;
