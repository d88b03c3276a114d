//! `symheap-ffi` as a static library. That crate is also a Rust dependency, of the demo, and Cargo
//! does no link-time optimisation of a crate that is both.

use symheap_ffi as _;
