//! Says when the libfabric that came with symheap, which has only TCP, costs a job its network.

use symheap_proxy::libfabric::Origin;

use super::topology::{has_cxi_device, has_rdma_device};
use crate::settings::Settings;

/// A user who names a provider gets it or an error, and so needs no warning.
pub fn warning(origin: &Origin, settings: &Settings) -> Option<String> {
    if !origin.is_bundled || settings.provider.is_some() {
        return None;
    }
    let (cause, remedy) = match &origin.site_error {
        Some(error) => (format!("the site's libfabric did not load ({error})"), "mend it"),
        None if has_rdma_device("/".as_ref()) || has_cxi_device("/".as_ref()) => (
            "this machine has an RDMA device but no libfabric of its own".into(),
            "install one (Debian: libfabric1), add its folder to LD_LIBRARY_PATH",
        ),
        None => return None,
    };
    Some(format!(
        "{cause}, so symheap uses its bundled one, which has only TCP; {remedy}, or set \
         SYMHEAP_PROVIDER=tcp"
    ))
}
