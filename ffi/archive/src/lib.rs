//! `symheap-ffi` as a static library, which `scripts/stage.sh` links with the C layer into libsymheap.
//!
//! It is a crate of its own because the demo has `symheap-ffi` as a Rust dependency, and Cargo builds
//! all of a crate's types whenever it builds one.

use symheap_ffi as _;
