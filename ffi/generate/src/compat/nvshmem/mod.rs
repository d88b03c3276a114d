//! Generates `nvshmem.h`, the API of NVSHMEM 3.
//!
//! `table` lists the families, `row` expands one into functions, and `refusals` defines the
//! routines that symheap does not offer.

mod refusals;
mod row;
mod table;

use super::header::Header;

pub fn headers() -> Vec<Header> {
    let (mut on_host, mut in_kernels) = (String::new(), String::new());
    table::rows().for_each(|row| row.define(&mut on_host, &mut in_kernels));
    on_host.extend(refusals::on_host());
    in_kernels.extend(refusals::in_kernels());
    let template = include_str!("../../../templates/nvshmem.h");
    vec![("nvshmem.h", template.replace("@HOST@", &on_host).replace("@DEVICE@", &in_kernels))]
}
