//! NVSHMEM's routines that symheap does not offer. A call of one from the host ends the job with
//! the reason, and a call from a kernel does not compile.

const SYMMETRIC: &str = "a program's own buffer cannot join the heap; allocate with nvshmem_malloc";
const TEAMS: &str = "teams come only from splits; use nvshmem_team_split_strided";
const COUNTED: &str = "the fabric counts no bytes; use nvshmemx_putmem_signal_nbi_block";

/// Prototypes, and why each is refused.
#[rustfmt::skip]
pub const ON_HOST: &[(&str, &str)] = &[
    ("void *nvshmemx_buffer_register_symmetric(void *, size_t, int)", SYMMETRIC),
    ("void *nvshmemx_buffer_register_symmetric_at_preferred_address(void *, size_t, void *, int)", SYMMETRIC),
    ("int nvshmemx_buffer_unregister_symmetric(void *, size_t)", SYMMETRIC),
    ("int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *)", TEAMS),
    ("int nvshmemx_team_init(nvshmem_team_t *, nvshmem_team_config_t *, long, int, int)", TEAMS),
];

/// Names, and why each is refused.
#[rustfmt::skip]
pub const IN_KERNELS: &[(&str, &str)] = &[
    ("nvshmemx_double2_maxloc_reduce_block", "there is no maxloc; use a max, then a min of indices"),
    ("nvshmemx_putmem_signal_counted_nbi_block", COUNTED),
    ("nvshmemx_signal_counted_load", COUNTED),
    ("nvshmemx_signal_counted_wait_until", COUNTED),
];

pub fn on_host() -> impl Iterator<Item = String> {
    ON_HOST.iter().map(|(prototype, reason)| {
        format!(
            "inline {prototype} {{ \
             symheap::detail::symheap_device_not_offered(__func__, \"{reason}\"); }}\n"
        )
    })
}

pub fn in_kernels() -> impl Iterator<Item = String> {
    IN_KERNELS.iter().map(|(name, reason)| {
        format!(
            "template <class... T> __device__ int {name}(T...) {{ \
             static_assert(sizeof...(T) == SIZE_MAX, \
             \"symheap does not offer {name}: {reason}\"); return 0; }}\n"
        )
    })
}
