//! The result of each generator in `compat`.

/// A file's name in `include/symheap/compat/`, and its text.
pub type Header = (&'static str, String);
