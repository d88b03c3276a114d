//! NVSHMEM's routines that symheap does not offer. A call of one from the host ends the job with
//! the reason, and a call from a kernel does not compile.

use super::row::{HALVES, row};
use crate::types::RMA;

const SYMMETRIC: &str = "a program's own buffer cannot join the heap; allocate with nvshmem_malloc";
const TEAMS: &str = "teams come only from splits; use nvshmem_team_split_strided";
const QUEUES: &str = "queue pairs cannot be chosen; use the routines without qp_";

#[rustfmt::skip]
const ON_HOST: &[(&str, &str)] = &[
    ("void *nvshmemx_buffer_register_symmetric(void *, size_t, int)", SYMMETRIC),
    ("int nvshmemx_buffer_unregister_symmetric(void *, size_t)", SYMMETRIC),
    ("int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *)", TEAMS),
    ("int nvshmemx_team_init(nvshmem_team_t *, nvshmem_team_config_t *, long, int, int)", TEAMS),
    ("int nvshmemx_qp_create(int, nvshmemx_qp_handle_t **)", QUEUES),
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
    let moves = ["put", "put_nbi", "get", "get_nbi", "put_signal", "put_signal_nbi"];
    let typed = |verb| row(0, format!("void TYPE_{verb}()")).typed(RMA | HALVES).names();
    let grouped = moves.into_iter().flat_map(typed).chain(["quiet", "fence"].map(String::from));
    let queues = grouped
        .flat_map(|name| ["", "_warp", "_block"].map(|group| format!("{name}{group}")))
        .chain(["p", "g"].into_iter().flat_map(typed))
        .chain(["signal_op".into()])
        .map(|name| (format!("qp_{name}"), QUEUES));
    let others = [
        (
            "double2_maxloc_reduce_block".into(),
            "there is no maxloc; use a max, then a min of indices",
        ),
        ("barrier_warpgroup".into(), "a group is a warp or a block; use nvshmemx_barrier_block"),
    ];
    queues.chain(others).map(|(name, reason)| {
        format!(
            "template <class... T> __device__ int nvshmemx_{name}(T...) {{ \
             static_assert(sizeof...(T) == SIZE_MAX, \
             \"symheap does not offer nvshmemx_{name}: {reason}\"); return 0; }}\n"
        )
    })
}
