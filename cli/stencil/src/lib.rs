//! `examples/stencil` with its kernels on host threads, and the C API beneath it, as one function.
//! `cargo install` installs nothing but programs, so `symheap demo` has to carry both.

use symheap_ffi as _;

unsafe extern "C" {
    /// Runs the stencil's `main`, as one PE of a job, and returns its exit status.
    #[link_name = "symheap_stencil"]
    pub safe fn run() -> std::ffi::c_int;
}
