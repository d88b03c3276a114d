//! The C API's reference, as man pages and as `docs/c-reference.md`.
//!
//! The prose is in `text/`, whose form `source` describes. `synopsis` gives each page its
//! prototypes and its names, from the table and the headers. `man` and `markdown` put the two
//! together. Only the test that keeps the checked-in page current needs `markdown`.

mod man;
#[cfg(test)]
mod markdown;
mod roff;
mod source;
mod synopsis;
#[cfg(test)]
mod tests;

pub use man::write_man_pages;
