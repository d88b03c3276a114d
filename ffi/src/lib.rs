//! The entry points behind the C API. They convert and forward, nothing more.
//!
//! `symheap-generate` writes each exported C function as one call to an entry point here, which
//! the generated `entry.h` declares. That thin layer is C because Rust cannot pass a `long double`, define a
//! variadic function or export a weak alias. Entry points trust their pointers as far as the
//! specification tells callers to make them valid; `extern "C"` stops a panic from unwinding
//! into the program.

mod collectives;
mod cuda;
mod current;
mod device;
mod handles;
mod level_zero;
mod log;
mod memory;
mod nvshmem;
mod rma;
mod setup;
mod spaces;
mod streams;
mod teams;
mod triggers;
mod vendor;
mod waits;
