//! What the crates in `core/` need to know of GPU vendors, which they do not name themselves.

use symheap_base::vendors::Vendors;

use crate::{api, cuda};

static VENDORS: Vendors = Vendors {
    setting_aliases: &[
        ("SHMEM_SYMMETRIC_SIZE", "NVSHMEM_SYMMETRIC_SIZE"),
        ("SHMEM_SYMMETRIC_SIZE", "ISHMEM_SYMMETRIC_SIZE"),
        ("SHMEM_VERSION", "NVSHMEM_VERSION"),
        ("SHMEM_VERSION", "ISHMEM_VERSION"),
        ("SHMEM_INFO", "NVSHMEM_INFO"),
        ("SHMEM_INFO", "ISHMEM_INFO"),
        ("SHMEM_DEBUG", "ISHMEM_DEBUG"),
    ],
    setting_prefixes: &["NVSHMEM_", "ISHMEM_"],
    driver_libraries: "libcuda libcudart libnvidia-* libnccl libze_* libur_* libsycl libamdhip64 \
                       libhsa-runtime64",
    current_gpu: cuda::current_pci_address,
    translate_error: api::in_names_of,
    translate_line: api::in_programs_names,
};

/// Whatever starts the library or reads its settings calls this first. It may be called again.
pub fn install_vendors() {
    symheap_base::vendors::install(&VENDORS);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_setting() {
        super::install_vendors();
        let table = symheap_job::settings::manual_table();
        let manual = include_str!("../../docs/settings.md");
        assert!(manual.contains(&table), "put this in docs/settings.md:\n{table}");
    }
}
