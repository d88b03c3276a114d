//! Chooses a provider and an interface from what `fi_getinfo` offers.

use std::collections::BTreeSet;
use std::iter;
use std::net::Ipv4Addr;
use std::ptr::{self, NonNull};

use symheap_libfabric_sys::*;

use super::OpenError;
use super::library::{check, string};
use crate::fabric::MESSAGE_BYTES;

/// The version of the interface that the bindings describe.
const API_VERSION: u32 = 1 << 16 | 17;

/// Providers over TCP, best first. On libfabric 1.17, `net` is what later became `tcp`.
const OVER_TCP: [&str; 4] = ["tcp", "net", "tcp;ofi_rxm", "net;ofi_rxm"];
/// Providers that are used only on request: they stay within a node, or are meant for testing.
const BY_NAME_ONLY: [&str; 5] = ["shm", "sm2", "lnx", "sockets", "udp"];

/// How far an endpoint must reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Loopback,
    /// Other machines; through the interface with this address, if the provider offers that.
    Network(Option<Ipv4Addr>),
}

/// An owned `fi_info`, with any that are linked after it.
pub struct Info {
    library: &'static Library,
    head: NonNull<fi_info>,
}

// SAFETY: it is plain heap memory.
unsafe impl Send for Info {}

impl Info {
    /// A copy of one entry, or an empty one for null.
    fn copy(library: &'static Library, entry: *const fi_info) -> Self {
        // SAFETY: callers pass null or a live entry.
        let head = NonNull::new(unsafe { (library.fi_dupinfo)(entry) }).expect("out of memory");
        Self { library, head }
    }

    pub fn as_ptr(&self) -> *mut fi_info {
        self.head.as_ptr()
    }

    pub fn first(&self) -> Offer<'_> {
        // SAFETY: `self` owns the entry.
        Offer(unsafe { self.head.as_ref() })
    }

    fn offers(&self) -> impl Iterator<Item = Offer<'_>> {
        // SAFETY: `self` owns the whole list.
        iter::successors(Some(self.first()), |offer| unsafe { offer.0.next.as_ref() }.map(Offer))
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the list, and nothing borrows it any more.
        unsafe { (self.library.fi_freeinfo)(self.as_ptr()) };
    }
}

/// One entry. libfabric fills in every attribute pointer, which is why the reads here are sound.
#[derive(Clone, Copy)]
pub struct Offer<'a>(&'a fi_info);

impl<'a> Offer<'a> {
    pub fn domain(self) -> &'a fi_domain_attr {
        // SAFETY: see `Offer`.
        unsafe { &*self.0.domain_attr }
    }

    pub fn endpoint(self) -> &'a fi_ep_attr {
        // SAFETY: see `Offer`.
        unsafe { &*self.0.ep_attr }
    }

    pub fn inject_size(self) -> usize {
        // SAFETY: see `Offer`.
        unsafe { (*self.0.tx_attr).inject_size }
    }

    pub fn fabric(self) -> *mut fi_fabric_attr {
        self.0.fabric_attr
    }

    /// The provider with its layers, such as `verbs;ofi_rxm`.
    pub fn name(self) -> String {
        // SAFETY: see `Offer`.
        unsafe { string((*self.0.fabric_attr).prov_name) }.to_lowercase()
    }

    /// The remote CQ data that a write can carry, in bytes. cxi offers some but means it for
    /// messages: its `fi_writedata` is missing, or off by default.
    pub fn write_data_size(self) -> usize {
        if self.core_name() == "cxi" { 0 } else { self.domain().cq_data_size }
    }

    pub fn reaches_gpus(self) -> bool {
        self.0.caps & FI_HMEM != 0
    }

    fn domain_name(self) -> String {
        // SAFETY: see `Offer`.
        unsafe { string(self.domain().name) }
    }

    fn core_name(self) -> String {
        self.name().split(';').next().unwrap_or_default().into()
    }

    fn ipv4(self) -> Option<Ipv4Addr> {
        // SAFETY: with this format the source is null or a `sockaddr_in`.
        let source = (self.0.addr_format == FI_SOCKADDR_IN)
            .then(|| unsafe { self.0.src_addr.cast::<libc::sockaddr_in>().as_ref() })??;
        Some(u32::from_be(source.sin_addr.s_addr).into())
    }

    /// Lower is better: hardware in libfabric's own order, and then TCP.
    fn rank(self) -> usize {
        let name = self.name();
        OVER_TCP.iter().position(|known| *known == name).map_or(0, |position| position + 1)
    }
}

fn hints(library: &'static Library, with_gpus: bool) -> Info {
    let hints = Info::copy(library, ptr::null());
    // SAFETY: the entry and its attributes were just allocated, and nothing else refers to them.
    let (info, endpoint, domain) = unsafe {
        let info = &mut *hints.as_ptr();
        let (endpoint, domain) = (&mut *info.ep_attr, &mut *info.domain_attr);
        (info, endpoint, domain)
    };
    info.caps = (FI_MSG | FI_RMA).into();
    info.mode = FI_CONTEXT | FI_CONTEXT2;
    endpoint.type_ = FI_EP_RDM;
    domain.threading = FI_THREAD_DOMAIN;
    domain.control_progress = FI_PROGRESS_MANUAL;
    domain.data_progress = FI_PROGRESS_MANUAL;
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.mr_mode =
        (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT) as i32;
    if with_gpus {
        info.caps |= FI_HMEM;
        domain.mr_mode |= FI_MR_HMEM as i32;
    }
    hints
}

fn list(library: &'static Library, with_gpus: bool) -> Result<Option<Info>, OpenError> {
    let (hints, mut head) = (hints(library, with_gpus), ptr::null_mut());
    // SAFETY: the hints are valid, and `head` receives the list.
    let status = unsafe {
        let version = (library.fi_version)().min(API_VERSION);
        (library.fi_getinfo)(version, ptr::null(), ptr::null(), 0, hints.as_ptr(), &mut head)
    };
    if status != -(FI_ENODATA as i32) {
        check("fi_getinfo", status)?;
    }
    Ok(NonNull::new(head).map(|head| Info { library, head }))
}

/// The same offer with `FI_HMEM`, if its hardware has that. Software providers that claim it
/// copy with calls that wait for the program's kernels.
pub fn with_gpus(plain: Info) -> Result<Info, OpenError> {
    let (library, first) = (plain.library, plain.first());
    if first.rank() != 0 || BY_NAME_ONLY.contains(&&*first.core_name()) {
        return Ok(plain);
    }
    let identity = |offer: Offer| (offer.name(), offer.domain_name(), offer.ipv4());
    let list = list(library, true)?;
    let same = list.iter().flat_map(Info::offers).find(|offer| identity(*offer) == identity(first));
    Ok(same.map_or(plain, |offer| Info::copy(library, offer.0)))
}

/// The best offer, of the `wanted` provider if there is one. A job on one machine stays on the
/// loopback interface, unless it names a provider that has none.
pub fn select(
    library: &'static Library,
    wanted: Option<&str>,
    reach: Reach,
) -> Result<Info, OpenError> {
    let list = list(library, false)?;
    let is_usable = |offer: &Offer| {
        offer.domain().mr_key_size <= 8 && offer.endpoint().max_msg_size >= MESSAGE_BYTES
    };
    let offers = || list.iter().flat_map(Info::offers).filter(is_usable);

    let one_machine = reach == Reach::Loopback;
    let is_loopback = |offer: &Offer| offer.ipv4().is_some_and(|address| address.is_loopback());
    let fits = |offer: &Offer| match wanted {
        Some("tcp") => OVER_TCP.contains(&&*offer.name()),
        Some(wanted) => offer.name() == wanted || offer.core_name() == wanted,
        None => !BY_NAME_ONLY.contains(&&*offer.core_name()) && is_loopback(offer) == one_machine,
    };
    let best = offers().filter(fits).min_by_key(|offer| {
        (
            is_loopback(offer) != one_machine,
            offer.rank(),
            offer.ipv4().is_none(),
            reach != Reach::Network(offer.ipv4()),
        )
    });

    best.map(|offer| Info::copy(library, offer.0)).ok_or_else(|| {
        let names: BTreeSet<_> = offers().map(Offer::core_name).collect();
        let found = if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") };
        match wanted {
            Some(wanted) => OpenError::UnknownProvider { wanted: wanted.into(), found },
            None => OpenError::NoProvider { found },
        }
    })
}
