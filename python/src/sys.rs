//! What this module calls in the shared library, and in `typed.cpp`. Addresses and handles are
//! integers. Whatever can fail unwinds, and so belongs inside a [`Call`](crate::call::Call).

use std::ffi::{c_char, c_int, c_long, c_void};

pub type Handle = usize;

pub const TEAM_INVALID: Handle = 0;
pub const TEAM_WORLD: Handle = 1;
pub const TEAM_SHARED: Handle = 2;
pub const THREAD_MULTIPLE: c_int = 3;
pub const MALLOC_DEVICE: c_long = 1 << 16;
pub const SIGNAL_SET: c_int = 0;
pub const SPACE_HOST: c_int = 0;
pub const SMALL_BYTES: usize = 496;

pub type Id = [u8; 124];
pub type AllGather = unsafe extern "C" fn(*const u8, *mut u8, usize, *mut c_void) -> c_int;

#[repr(C)]
pub struct Language {
    pub locate: unsafe extern "C" fn(*mut u8, usize),
    pub is_interrupted: extern "C" fn() -> bool,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Amo {
    Fetch,
    Swap,
    CompareSwap,
    Add,
    And,
    Or,
    Xor,
}

/// The call that a merge prepares.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Next {
    Allocation,
    Free,
    Finalize,
    Broadcast,
    Fcollect,
    Alltoall,
    Reduction,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub enum Watch {
    WaitAll,
    WaitAny,
    TestAll,
}

#[rustfmt::skip]
unsafe extern "C-unwind" {
    pub fn symheap_binding_call(routine: *const c_char, body: unsafe extern "C-unwind" fn(*mut c_void), context: *mut c_void) -> c_int;
    pub safe fn symheap_binding_error() -> *const c_char;
    pub safe fn symheap_binding_set_language(language: &Language);
    pub fn symheap_binding_reduce(team: Handle, dest: usize, source: usize, count: usize, kind: u8, width: usize, operation: c_int);
    pub fn symheap_binding_merge(team: Handle, bits: *mut u8, size: usize, next: Next, bytes: usize);
    pub safe fn symheap_binding_attach_cuda() -> c_int;
    pub safe fn symheap_binding_drain();
    pub safe fn symheap_binding_exit() -> !;
    pub safe fn symheap_binding_keep_memory(keeps: bool);
    pub fn symheap_device_choose_gpu(routine: *const c_char, gpu: c_int);
    pub fn symheap_device_is_bound(routine: *const c_char) -> bool;
    pub fn symheap_device_init_module(routine: *const c_char, handle: usize, is_library: bool, attaches: bool) -> bool;

    pub safe fn shmem_init_thread(level: c_int, provided: &mut c_int) -> c_int;
    pub safe fn shmemx_get_uniqueid(id: &mut Id);
    pub safe fn shmemx_init_with_uniqueid(id: &Id, pe: c_int, npes: c_int, level: c_int, provided: &mut c_int) -> c_int;
    pub fn shmemx_init_with_allgather(function: AllGather, context: *mut c_void, pe: c_int, npes: c_int, level: c_int, provided: &mut c_int) -> c_int;
    pub fn shmem_finalize();
    pub safe fn shmem_query_initialized(initialized: &mut c_int);
    pub safe fn shmem_global_exit(status: c_int) -> !;
    pub safe fn shmem_my_pe() -> c_int;
    pub safe fn shmem_n_pes() -> c_int;
    pub safe fn shmemx_set_log_callback(callback: extern "C" fn(c_int, *const c_char, usize), context: usize);
    pub safe fn shmemx_stats(counts: &mut [u64; 4]);

    pub safe fn shmem_malloc_with_hints(bytes: usize, hints: c_long) -> usize;
    pub safe fn shmem_calloc(count: usize, size: usize) -> usize;
    pub fn shmem_free(block: usize);
    pub safe fn shmem_ptr(address: usize, pe: c_int) -> usize;
    pub safe fn shmem_addr_accessible(address: usize, pe: c_int) -> c_int;
    pub safe fn shmemx_space_create(team: Handle, bytes: usize, kind: c_int, space: &mut Handle) -> c_int;
    pub safe fn shmemx_space_malloc(space: Handle, bytes: usize) -> usize;
    pub fn shmemx_space_destroy(space: Handle);

    pub safe fn shmem_team_my_pe(team: Handle) -> c_int;
    pub safe fn shmem_team_n_pes(team: Handle) -> c_int;
    pub safe fn shmem_team_translate_pe(from: Handle, pe: c_int, to: Handle) -> c_int;
    pub safe fn shmem_team_split_strided(parent: Handle, start: c_int, stride: c_int, size: c_int, config: Option<&c_int>, mask: c_long, new: &mut Handle) -> c_int;
    pub safe fn shmem_team_split_2d(parent: Handle, width: c_int, row_config: Option<&c_int>, row_mask: c_long, row: &mut Handle, column_config: Option<&c_int>, column_mask: c_long, column: &mut Handle) -> c_int;
    pub safe fn shmem_team_destroy(team: Handle);

    pub safe fn shmem_signal_fetch(signal: usize) -> u64;
    pub safe fn shmem_signal_wait_until(signal: usize, cmp: c_int, value: u64) -> u64;
    pub safe fn typed_fetching(amo: Amo, word: usize, width: usize, value: u64, expected: u64, pe: c_int) -> u64;
    pub safe fn typed_updating(amo: Amo, word: usize, width: usize, value: u64, pe: c_int);
    pub safe fn typed_watch(watch: Watch, words: usize, count: usize, kind: u8, width: usize, cmp: c_int, bits: u64) -> usize;
    pub fn queued_wait_all(stream: usize, words: usize, count: usize, kind: u8, width: usize, cmp: c_int, bits: u64);
    pub fn queued_reduce(stream: usize, team: Handle, dest: usize, source: usize, count: usize, kind: u8, width: usize, operation: c_int, scatters: bool);
    pub fn queued_barrier(stream: usize, team: Handle);
}

/// Where a call runs: on a CUDA stream, or at once on the host.
#[derive(Clone, Copy)]
pub struct On(pub Option<usize>);

/// Declares routines that the host and streams both have, as methods of `On`.
macro_rules! on_host_or_stream {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        impl On {$(
            /// # Safety
            /// The stream is valid, and so is any local buffer until the operation has finished.
            #[inline]
            #[allow(clippy::too_many_arguments, reason = "they are the routine's")]
            pub unsafe fn $name(self, $($parameter: $type),*) {
                unsafe extern "C-unwind" {
                    #[link_name = concat!("shmem_", stringify!($name))]
                    fn host($($parameter: $type),*);
                    #[link_name = concat!("queued_", stringify!($name))]
                    fn queued(stream: usize, $($parameter: $type),*);
                }
                // SAFETY: by the contract. The library checks everything else.
                unsafe {
                    match self.0 {
                        None => host($($parameter),*),
                        Some(stream) => queued(stream, $($parameter),*),
                    }
                }
            }
        )*}
    };
}

on_host_or_stream! {
    putmem(dest: usize, source: usize, bytes: usize, pe: c_int);
    putmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int);
    getmem(dest: usize, source: usize, bytes: usize, pe: c_int);
    getmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int);
    ibput8(dest: usize, source: usize, dst: isize, sst: isize, block: usize, count: usize, pe: c_int);
    ibget8(dest: usize, source: usize, dst: isize, sst: isize, block: usize, count: usize, pe: c_int);
    putmem_signal(dest: usize, source: usize, bytes: usize, signal: usize, value: u64, op: c_int, pe: c_int);
    putmem_signal_nbi(dest: usize, source: usize, bytes: usize, signal: usize, value: u64, op: c_int, pe: c_int);
    signal_set(signal: usize, value: u64, pe: c_int);
    signal_add(signal: usize, value: u64, pe: c_int);
    fcollectmem(team: Handle, dest: usize, source: usize, bytes: usize);
    alltoallmem(team: Handle, dest: usize, source: usize, bytes: usize);
    broadcastmem(team: Handle, dest: usize, source: usize, bytes: usize, root: c_int);
    fence();
    quiet();
    team_sync(team: Handle);
}
