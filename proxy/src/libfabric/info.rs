//! Asks `fi_getinfo` what there is, and reads its answers. Each entry of its list is an *offer*.

use std::ffi::{CStr, CString, c_char};
use std::iter;
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use symheap_libfabric_sys::*;

use super::library::check;
use super::quirks::Quirks;
use crate::fabric::MESSAGE_BYTES;
use crate::provider::{Order, Result};
use crate::segment::SEGMENT_BYTES;

/// The interface version that symheap asks for, 1.18. Its structures are those of 1.17, which the
/// bindings describe, but a caller that names 1.17 gets no RDMA from the earlier EFA devices.
pub const API_VERSION: u32 = 1 << 16 | 18;

/// The modes that a provider may demand.
/// `FI_ASYNC_IOV` binds only vectors of several buffers, and symheap posts none.
const MODES: u64 = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
const MR_MODES: u32 =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

/// A provider's name without its layers.
pub fn core_name(provider: &str) -> &str {
    provider.split(';').next().unwrap_or_default()
}

/// An owned `fi_info`, with any that are linked after it.
#[derive(Debug)]
pub struct Info {
    library: &'static Library,
    head: NonNull<fi_info>,
}

// SAFETY: the list is plain heap memory.
unsafe impl Send for Info {}

impl Info {
    /// A copy of one offer, or an empty entry.
    fn new(library: &'static Library, offer: Option<Offer>) -> Self {
        let entry = offer.map_or(ptr::null(), |offer| offer.info);
        // SAFETY: the entry is null, or is one of libfabric's and live.
        let head = NonNull::new(unsafe { (library.fi_dupinfo)(entry) }).expect("out of memory");
        Self { library, head }
    }

    /// A copy of one of its entries.
    pub fn only(&self, offer: Offer) -> Self {
        Self::new(self.library, Some(offer))
    }

    /// The first entry and two of its attributes, for changes to their numbers.
    fn edit(&mut self) -> (&mut fi_info, &mut fi_ep_attr, &mut fi_domain_attr) {
        // SAFETY: `self` owns the entry, and libfabric has allocated each of its attributes.
        unsafe {
            let info = self.head.as_mut();
            let (endpoint, domain) = (&mut *info.ep_attr, &mut *info.domain_attr);
            (info, endpoint, domain)
        }
    }

    /// Tells the provider that no PE of this node is reached through it.
    pub fn forgo_local_peers(&mut self) {
        let (info, ..) = self.edit();
        info.caps = info.caps & !FI_LOCAL_COMM | FI_REMOTE_COMM;
    }

    pub fn as_ptr(&self) -> *mut fi_info {
        self.head.as_ptr()
    }

    pub fn first(&self) -> Offer<'_> {
        self.offers().next().expect("a list has a head")
    }

    pub fn offers(&self) -> impl Iterator<Item = Offer<'_>> {
        let mut next = self.head.as_ptr();
        iter::from_fn(move || {
            // SAFETY: `self` owns the list, and libfabric has allocated each entry's attributes.
            let (info, endpoint, domain, fabric, transmit) = unsafe {
                let info = next.as_ref()?;
                (
                    info,
                    &*info.ep_attr,
                    &*info.domain_attr,
                    &*info.fabric_attr,
                    info.tx_attr.as_ref(),
                )
            };
            let name = |name: *mut c_char| {
                // SAFETY: a name that is not null is a C string, which the entry owns.
                if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } }
            };
            next = info.next;
            Some(Offer {
                info,
                endpoint,
                domain,
                inject_size: transmit.map_or(0, |transmit| transmit.inject_size),
                msg_order: transmit.map_or(0, |transmit| transmit.msg_order),
                provider_name: name(fabric.prov_name),
                fabric_name: name(fabric.name),
                domain_name: name(domain.name),
            })
        })
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the list, and nothing borrows it any more.
        unsafe { (self.library.fi_freeinfo)(self.as_ptr()) };
    }
}

/// One entry of a list: a provider on a device, with the attributes that it would have.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    info: &'a fi_info,
    pub endpoint: &'a fi_ep_attr,
    pub domain: &'a fi_domain_attr,
    pub inject_size: usize,
    msg_order: u64,
    provider_name: &'a CStr,
    fabric_name: &'a CStr,
    domain_name: &'a CStr,
}

impl Offer<'_> {
    pub fn fabric_attributes(self) -> *mut fi_fabric_attr {
        self.info.fabric_attr
    }

    /// The provider with its layers, such as `verbs;ofi_rxm`.
    pub fn name(self) -> String {
        self.provider_name.to_string_lossy().to_lowercase()
    }

    pub fn quirks(self) -> Quirks {
        Quirks::of(&self.core_name())
    }

    /// The remote CQ data that a write can carry, in bytes.
    pub fn write_data_size(self) -> usize {
        if self.quirks().has_writedata { self.domain.cq_data_size } else { 0 }
    }

    /// What follows a write of any size that symheap posts.
    pub fn order(self) -> Order {
        let largest = self.endpoint.max_msg_size.min(SEGMENT_BYTES as usize);
        let orders_writes = self.msg_order & (FI_ORDER_RMA_WAW | u64::from(FI_ORDER_WAW)) != 0;
        match orders_writes && self.endpoint.max_order_waw_size >= largest {
            false => Order::None,
            true if self.msg_order & u64::from(FI_ORDER_SAW) == 0 => Order::Writes,
            true => Order::WritesAndSends,
        }
    }

    pub fn reaches_gpus(self) -> bool {
        self.info.caps & FI_HMEM != 0
    }

    pub fn fabric_name(self) -> String {
        self.fabric_name.to_string_lossy().into()
    }

    pub fn domain_name(self) -> String {
        self.domain_name.to_string_lossy().into()
    }

    /// The provider without its layers.
    pub fn core_name(self) -> String {
        core_name(&self.name()).into()
    }

    pub fn address(self) -> Option<IpAddr> {
        let source = self.info.src_addr;
        // SAFETY: the source is null, or in the format that the entry names.
        unsafe {
            match self.info.addr_format {
                FI_SOCKADDR_IN => (source.cast::<libc::sockaddr_in>().as_ref())
                    .map(|source| source.sin_addr.s_addr.to_ne_bytes().into()),
                FI_SOCKADDR_IN6 => (source.cast::<libc::sockaddr_in6>().as_ref())
                    .map(|source| source.sin6_addr.s6_addr.into()),
                _ => None,
            }
        }
    }

    /// What keeps symheap from using the offer. `hints` rules out only some of these.
    pub fn lacks(self) -> Vec<String> {
        let (caps, domain) = (self.info.caps, self.domain);
        let modes = self.info.mode & !MODES;
        let mr_modes = domain.mr_mode as u32 & !(MR_MODES | FI_MR_SCALABLE);
        // fi_efa(7): this fabric's `max_msg_size` is for RMA, and a message must fit one packet.
        let is_short =
            self.endpoint.max_msg_size < MESSAGE_BYTES || self.fabric_name() == "efa-direct";
        let lacks = [
            (self.endpoint.type_ != FI_EP_RDM, "reliable datagrams (FI_EP_RDM)".into()),
            (caps & u64::from(FI_MSG) == 0, "messages (FI_MSG)".into()),
            (caps & u64::from(FI_RMA) == 0, "remote reads and writes (FI_RMA)".into()),
            (is_short, format!("messages of {MESSAGE_BYTES} bytes")),
            (domain.mr_key_size > 8, "memory keys that fit 8 bytes".into()),
            (modes != 0, format!("a way to work without the modes {modes:#x}")),
            (mr_modes & !FI_MR_HMEM != 0, format!("a way to work without mr_mode {mr_modes:#x}")),
        ];
        lacks.into_iter().filter_map(|(is_lacking, what)| is_lacking.then_some(what)).collect()
    }
}

/// What a query asks for beyond what symheap needs.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Extras {
    pub gpus: bool,
    pub ordered_writes: bool,
}

fn hints(library: &'static Library, extras: Extras) -> Info {
    let mut hints = Info::new(library, None);
    let (info, endpoint, domain) = hints.edit();
    info.caps = (FI_MSG | FI_RMA).into();
    info.mode = MODES;
    endpoint.type_ = FI_EP_RDM;
    domain.threading = FI_THREAD_DOMAIN;
    domain.control_progress = FI_PROGRESS_MANUAL;
    domain.data_progress = FI_PROGRESS_MANUAL;
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.mr_mode = MR_MODES as i32;
    if extras.gpus {
        info.caps |= FI_HMEM;
        domain.mr_mode |= FI_MR_HMEM as i32;
    }
    if extras.ordered_writes {
        // SAFETY: `hints` owns the entry, and libfabric has allocated each of its attributes.
        let (transmit, receive) = unsafe { (&mut *info.tx_attr, &mut *info.rx_attr) };
        (transmit.msg_order, receive.msg_order) = (FI_ORDER_RMA_WAW, FI_ORDER_RMA_WAW);
    }
    hints
}

#[derive(Clone, Copy, PartialEq)]
pub enum Query<'a> {
    /// The offers that meet symheap's hints.
    Suitable,
    /// Those of them that are from this core provider, with or without layers. No other is started.
    From(&'a str, Extras),
    /// Every offer.
    All,
    /// An entry with only a name for each provider, even one that has found no device.
    Names,
}

/// Calls `fi_getinfo`. `None` if there is no such offer.
pub fn list(library: &'static Library, query: Query) -> Result<Option<Info>> {
    let (hints, provider) = match query {
        Query::Suitable => (Some(hints(library, Extras::default())), None),
        Query::From(provider, extras) => (Some(hints(library, extras)), Some(provider)),
        Query::All | Query::Names => (None, None),
    };
    let provider = provider.map(|name| CString::new(name).expect("it came from a C string"));
    let set_name = |name: *const c_char| {
        if let Some(hints) = &hints {
            // SAFETY: libfabric has allocated the attributes, and nothing borrows them.
            unsafe { (*hints.first().fabric_attributes()).prov_name = name.cast_mut() };
        }
    };
    set_name(provider.as_deref().map_or(ptr::null(), CStr::as_ptr));
    let hints = hints.as_ref().map_or(ptr::null_mut(), Info::as_ptr);
    let flags = if query == Query::Names { FI_PROV_ATTR_ONLY } else { 0 };
    let mut head = ptr::null_mut();
    let version = (library.fi_version)().min(API_VERSION);
    // SAFETY: the hints are null or valid, and `head` receives the list.
    let status =
        unsafe { (library.fi_getinfo)(version, ptr::null(), ptr::null(), flags, hints, &mut head) };
    // The name was only lent, and `fi_freeinfo` would free it.
    set_name(ptr::null());
    if status != -(FI_ENODATA as i32) {
        check("fi_getinfo", status)?;
    }
    Ok(NonNull::new(head).map(|head| Info { library, head }))
}
