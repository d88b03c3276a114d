//! Generates `nvshmem.h`, the API of NVSHMEM 3, and the other headers that programs name.
//!
//! `table` lists the families, `row` expands one into functions, and `tiles` does both for the
//! routines on tiles. `refusals` defines the routines that symheap does not offer. `listing` makes
//! the manual's table of them all.

pub mod listing;
mod refusals;
mod row;
mod table;
mod tiles;

use super::header::Header;

/// NVSHMEM's other headers, from 3.3 to 3.9, by the one of `include/symheap/` that stands for them.
#[rustfmt::skip]
const PARTS: &[(&str, &[&str])] = &[
    ("compat/nvshmem.h", &[
        "nvshmemx.h", "nvshmem_host.h", "bootstrap_device_host/nvshmem_uniqueid.h",
        "c_api/nvshmem_api.h", "c_api/nvshmem_api_constants.h", "c_api/nvshmem_coll_api.h",
        "c_api/nvshmem_types.h", "c_api/nvshmemx_api.h", "c_api/nvshmemx_coll_api.h",
        "c_api/nvshmemx_collective_launch_apis.h", "c_api/nvshmemx_status.h",
        "c_api/nvshmemx_uniqueid.h", "cpp_api/nvshmemx_tile_api.hpp",
        "device/nvshmem_coll_defines.cuh", "device/nvshmem_defines.h",
        "device/nvshmemx_coll_defines.cuh", "device/nvshmemx_collective_launch_apis.h",
        "device/nvshmemx_defines.h", "device/tile/nvshmemx_tile_api.hpp",
        "device/tile/nvshmemx_tile_api_defines.cuh", "device_host/nvshmem_common.cuh",
        "device_host/nvshmem_types.h", "device_host_transport/nvshmem_constants.h",
        "host/nvshmem_api.h", "host/nvshmem_coll_api.h", "host/nvshmemx_api.h",
        "host/nvshmemx_coll_api.h", "non_abi/nvshmemx_error.h", "c_api/nvshmem_macros.h",
        "c_api/nvshmem_api_macros.h", "host/nvshmem_macros.h", "device/nvshmem_device_macros.h",
        "non_abi/device/threadgroup/nvshmemi_common_device_defines.cuh",
    ]),
    ("nvshmem/ibgda.hpp", &["device_host_transport/nvshmem_common_ibgda.h"]),
    ("nvshmem/tensors.hpp", &["cpp_api/nvshmem_tensor.hpp", "device_host/nvshmem_tensor.h"]),
    ("nvshmem/version.hpp", &["c_api/nvshmem_version.h", "non_abi/nvshmem_version.h"]),
];

pub fn headers() -> Vec<Header> {
    let (mut on_host, mut in_kernels) = (String::new(), String::new());
    table::rows().for_each(|row| row.define(&mut on_host, &mut in_kernels));
    on_host.extend(refusals::on_host());
    in_kernels.extend(refusals::in_kernels());
    let whole = include_str!("../../../templates/nvshmem.h")
        .replace("@HOST@", &on_host)
        .replace("@DEVICE@", &in_kernels)
        .replace("@TILES@", &tiles::definitions());
    let parts = PARTS.iter().flat_map(|(ours, names)| {
        names.iter().map(move |name| {
            (*name, format!("#include \"{}{ours}\"\n", "../".repeat(name.split('/').count())))
        })
    });
    parts.chain([("nvshmem.h", whole)]).collect()
}
