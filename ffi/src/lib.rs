//! The Rust entry points that C and C++ call. They convert arguments, keep the tables of handles,
//! and turn each error into a return value or the end of the job.
//!
//! | Modules | Job |
//! |---|---|
//! | `setup`, `memory`, `rma`, `waits`, `teams`, `collectives` | The specification's routines |
//! | `fortran` | The Fortran routines that differ from C's |
//! | `spaces`, `triggers`, `log`, `sandia` | The extensions in `shmemx.h` |
//! | `device`, `cuda`, `level_zero`, `streams` | Host calls of the kernel and stream headers |
//! | `vendor`, `nvshmem` | Host calls of the NVSHMEM and Intel SHMEM headers |
//! | `binding` | What another language's binding calls |
//! | `messaging` | The Python package's calls for PyTorch's process group |
//! | `profile` | Recording the calls |
//! | `current`, `handles` | Finding the PE, and the object behind a handle |
//!
//! The functions of `shmem.h` and `shmemx.h` are a thin layer of C, which `symheap-generate`
//! writes, over the entry points that the generated `entry.h` declares. That layer is C because
//! Rust cannot pass a `long double`, define a variadic function or export a weak alias. The entry
//! points named `symheap_device_` and `symheap_binding_` have no such layer.
//!
//! Entry points trust their pointers as far as the specification tells callers to make them valid.
//! They may unwind: for `pthread_cancel` in a wait for words, and for a failure in a bound call.

mod binding;
mod collectives;
mod cuda;
mod current;
mod device;
mod fortran;
mod handles;
mod level_zero;
mod log;
mod memory;
mod messaging;
#[expect(dead_code, reason = "only the caller makes a `Kind`")]
mod messaging_start;
mod nvshmem;
mod profile;
mod rma;
mod sandia;
mod setup;
mod spaces;
mod streams;
mod teams;
mod triggers;
mod vendor;
mod waits;
