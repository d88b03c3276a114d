//! The simulator's side of libfabric's C interface: the entry points, and each object's `fi_ops`
//! tables of functions. A function that symheap does not call is null.
//!
//! Every function here is called as its manual page says, which is what makes its pointers valid.
//! The safety comments call that "the manual's contract".

use std::ffi::{c_char, c_int, c_void};
use std::mem::zeroed;
use std::ptr;

use symheap_libfabric_sys::*;

use crate::memory::{Local, Memory, Registration, Remote, is_mapped, is_on_gpu, mask};
use crate::profile::{Gpus, Profile, Wait};
use crate::world::{Class, Port, Transmit, World, address_of, with};

const KEY_NOT_AVAILABLE: u64 = u64::MAX;

pub static LIBRARY: Library =
    Library { fi_version, fi_getinfo, fi_dupinfo, fi_freeinfo, fi_fabric, fi_strerror };

macro_rules! tables {
    ($($name:ident: $table:ident { $($field:ident: $function:expr),* })*) => {$(
        // SAFETY: a table is a size and optional functions.
        static $name: $table = $table { $($field: Some($function),)* ..unsafe { zeroed() } };
    )*};
}

tables! {
    OBJECT: fi_ops { close: close, bind: bind, control: control }
    FABRIC: fi_ops_fabric { domain: open_domain, trywait: trywait }
    DOMAIN: fi_ops_domain { av_open: open_addresses, cq_open: open_queue, endpoint: open_endpoint }
    MEMORY: fi_ops_mr { regattr: register }
    ADDRESSES: fi_ops_av { insert: insert }
    QUEUE: fi_ops_cq { read: read_queue, readerr: read_error }
    OPTIONS: fi_ops_ep { setopt: setopt }
    NAMES: fi_ops_cm { getname: getname }
    MESSAGES: fi_ops_msg { recv: recv, send: send, inject: inject }
    RMA: fi_ops_rma { read: read, writedata: writedata, writemsg: writemsg }
}

fn table<T>(table: &'static T) -> *mut T {
    ptr::from_ref(table).cast_mut()
}

/// An object of any class. `room` holds its libfabric struct, of which an endpoint's is the
/// largest.
#[repr(C)]
struct Object {
    room: fid_ep,
    class: Class,
    pe: usize,
}

/// An object's PE and class.
///
/// # Safety
/// `create` made the object, and it is open.
unsafe fn identify<T>(object: *mut T) -> (usize, Class) {
    // SAFETY: `create` allocated a whole `Object`.
    let Object { pe, class, .. } = unsafe { &*object.cast::<Object>() };
    (*pe, *class)
}

/// Runs a call on an object of some PE, and returns its status.
///
/// # Safety
/// As for `identify`.
unsafe fn on<T>(object: *mut T, call: impl FnOnce(&mut World, usize) -> Result<(), i32>) -> c_int {
    // SAFETY: the object is one of `create`'s, and open.
    let (pe, _) = unsafe { identify(object) };
    with(|world| call(world, pe)).map_or_else(|code| -code, |()| 0)
}

/// # Safety
/// `T` is the class's struct, and `out` is writable.
unsafe fn create<T>(world: &mut World, pe: usize, class: Class, fields: T, out: *mut *mut T) {
    const { assert!(size_of::<T>() <= size_of::<fid_ep>()) };
    world.ports[pe].open.push(class);
    let object = Box::into_raw(Box::new(Object { room: fid_ep::default(), class, pe }));
    // SAFETY: the fields fit, and start with a `fid`.
    unsafe {
        object.cast::<T>().write(fields);
        (*object).room.fid.ops = table(&OBJECT);
        out.write(object.cast());
    }
}

/// An `fi_info` with its attributes. Its strings are static.
#[repr(C)]
#[derive(Clone, Default)]
struct Info {
    info: fi_info,
    tx: fi_tx_attr,
    rx: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

impl Info {
    fn leak(self) -> *mut fi_info {
        // All the pointers come from one raw pointer, so that using one does not invalidate
        // another.
        let own = Box::into_raw(Box::new(self));
        // SAFETY: the box was just made, and nothing else points to it.
        unsafe {
            (*own).info.tx_attr = &raw mut (*own).tx;
            (*own).info.rx_attr = &raw mut (*own).rx;
            (*own).info.ep_attr = &raw mut (*own).endpoint;
            (*own).info.domain_attr = &raw mut (*own).domain;
            (*own).info.fabric_attr = &raw mut (*own).fabric;
        }
        own.cast()
    }

    /// What the provider answers to these hints, if they accept all that it demands.
    fn offer(&self, profile: Profile) -> Option<Self> {
        let wants_gpus = self.info.caps & FI_HMEM != 0;
        let mr_mode = (profile.mr_mode | if wants_gpus { FI_MR_HMEM } else { 0 }) as i32;
        let orders = self.tx.msg_order | self.rx.msg_order;
        if profile.mode & !self.info.mode != 0
            || mr_mode & !self.domain.mr_mode & !(FI_MR_SCALABLE as i32) != 0
            || orders & !profile.order | self.tx.comp_order | self.rx.comp_order != 0
            || wants_gpus && profile.gpus == Gpus::NotOffered
        {
            return None;
        }
        let mut offer = self.clone();
        (offer.info.mode, offer.domain.mr_mode) = (profile.mode, mr_mode);
        (offer.tx.size, offer.rx.size) = (profile.queue_size, profile.queue_size);
        if self.tx.msg_order & self.rx.msg_order != 0 {
            (offer.tx.msg_order, offer.rx.msg_order) = (profile.order, profile.order);
            offer.endpoint.max_order_waw_size = usize::MAX;
        }
        offer.tx.inject_size = profile.inject_size;
        offer.endpoint.max_msg_size = profile.max_msg_size;
        offer.domain.mr_key_size = profile.key_size;
        offer.domain.cq_data_size = profile.cq_data_size;
        offer.fabric.prov_name = profile.name.as_ptr().cast_mut();
        offer.fabric.name = profile.fabric.as_ptr().cast_mut();
        Some(offer)
    }
}

extern "C" fn fi_version() -> u32 {
    2 << 16
}

extern "C" fn fi_strerror(_: c_int) -> *const c_char {
    c"a simulated error".as_ptr()
}

unsafe extern "C" fn fi_getinfo(
    _: u32,
    _: *const c_char,
    _: *const c_char,
    _: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    // No hints are as good as hints that accept everything.
    let mut any = Info::default();
    (any.info.caps, any.info.mode, any.domain.mr_mode) = ((FI_MSG | FI_RMA).into(), !0, !0);
    any.endpoint.type_ = FI_EP_RDM;
    // SAFETY: hints come from `fi_dupinfo`.
    let hints = unsafe { hints.cast::<Info>().as_ref() }.unwrap_or(&any);
    let offer = hints.offer(with(|world| world.profile));
    let Some(offer) = offer else { return -(FI_ENODATA as c_int) };
    // SAFETY: the manual's contract.
    unsafe { out.write(offer.leak()) };
    0
}

unsafe extern "C" fn fi_dupinfo(info: *const fi_info) -> *mut fi_info {
    // SAFETY: it is null, or came from `leak`.
    unsafe { info.cast::<Info>().as_ref() }.cloned().unwrap_or_default().leak()
}

unsafe extern "C" fn fi_freeinfo(info: *mut fi_info) {
    // SAFETY: it came from `leak`.
    drop(unsafe { Box::from_raw(info.cast::<Info>()) });
}

unsafe extern "C" fn fi_fabric(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    _: *mut c_void,
) -> c_int {
    let fields = fid_fabric { ops: table(&FABRIC), ..Default::default() };
    with(|world| {
        let mut port = Port::default();
        port.owner = world.opener.unwrap_or(world.ports.len());
        port.memory.needs_flush = world.profile.needs_flush;
        world.ports.push(port);
        // SAFETY: the manual's contract.
        unsafe { create(world, world.ports.len() - 1, Class::Fabric, fields, out) };
    });
    0
}

/// # Safety
/// As for `identify` and `create`.
unsafe fn open<P, T>(parent: *mut P, class: Class, fields: T, out: *mut *mut T) -> c_int {
    // SAFETY: the parent is open, `T` is the class's struct, and `out` is writable.
    with(|world| unsafe { create(world, identify(parent).0, class, fields, out) });
    0
}

unsafe extern "C" fn open_domain(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    let fields = fid_domain { ops: table(&DOMAIN), mr: table(&MEMORY), ..Default::default() };
    // SAFETY: the manual's contract.
    let (info, order, (pe, _)) = unsafe { (*info, (*(*info).tx_attr).msg_order, identify(fabric)) };
    with(|world| {
        world.ports[pe].order = order;
        world.ports[pe].has_hmem = info.caps & FI_HMEM != 0;
        let is_modelled = info.mode & (Profile::MSG_PREFIX | Profile::RX_CQ_DATA) == 0;
        _ = world.require(pe, is_modelled, "it accepts a mode that the simulator must first learn");
    });
    // SAFETY: the manual's contract.
    unsafe { open(fabric, Class::Domain, fields, out) }
}

unsafe extern "C" fn open_addresses(
    domain: *mut fid_domain,
    _: *mut fi_av_attr,
    out: *mut *mut fid_av,
    _: *mut c_void,
) -> c_int {
    let fields = fid_av { ops: table(&ADDRESSES), ..Default::default() };
    // SAFETY: the manual's contract.
    unsafe { open(domain, Class::Addresses, fields, out) }
}

unsafe extern "C" fn open_queue(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    let (fi_cq_attr { format, wait_obj, size, .. }, (pe, _)) = unsafe { (*attr, identify(domain)) };
    with(|world| world.ports[pe].queue_size = size);
    let can_wait = wait_obj == FI_WAIT_FD && with(|world| world.profile.wait != Wait::Nothing);
    if format != FI_CQ_FORMAT_DATA || wait_obj != FI_WAIT_NONE && !can_wait {
        return -libc::ENOSYS;
    }
    // SAFETY: the manual's contract.
    unsafe { open(domain, Class::Queue, fid_cq { ops: table(&QUEUE), ..Default::default() }, out) }
}

unsafe extern "C" fn open_endpoint(
    domain: *mut fid_domain,
    _: *mut fi_info,
    out: *mut *mut fid_ep,
    _: *mut c_void,
) -> c_int {
    let (ops, cm, msg, rma) = (table(&OPTIONS), table(&NAMES), table(&MESSAGES), table(&RMA));
    let fields = fid_ep { ops, cm, msg, rma, ..Default::default() };
    // SAFETY: the manual's contract.
    unsafe { open(domain, Class::Endpoint, fields, out) }
}

unsafe extern "C" fn setopt(
    endpoint: fid_t,
    level: c_int,
    option: c_int,
    value: *const c_void,
    _: usize,
) -> c_int {
    assert_eq!((level, option), (FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED));
    // SAFETY: the manual's contract.
    let forbids = !unsafe { value.cast::<bool>().read() };
    let set = |world: &mut World, pe: usize| {
        world.ports[pe].forbids_cuda = forbids && world.reaches_gpu(pe);
        // Linux's EOPNOTSUPP.
        if world.ports[pe].forbids_cuda == forbids { Ok(()) } else { Err(95) }
    };
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, set) }
}

/// The key for a new registration.
fn choose_key(world: &mut World, pe: usize, attr: &fi_mr_attr) -> Result<u64, i32> {
    let Profile { mr_mode, key_size, .. } = world.profile;
    let is_free = |port: &Port, key| port.memory.registrations.values().all(|old| old.key != key);
    if mr_mode & FI_MR_PROV_KEY != 0 {
        let keys = std::iter::repeat_with(|| world.random.word() & mask(key_size));
        return { keys }.find(|key| is_free(&world.ports[pe], *key)).ok_or(libc::ENOSPC);
    }
    world.require(pe, attr.requested_key <= mask(key_size), "a key exceeds mr_key_size")?;
    // The caller's keys are truly random, so no choice here may depend on them.
    let port = &mut world.ports[pe];
    if std::mem::take(&mut port.key_is_taken) || !is_free(port, attr.requested_key) {
        return Err(FI_ENOKEY as i32);
    }
    port.key_is_taken = world.random.one_in(8);
    Ok(attr.requested_key)
}

unsafe extern "C" fn register(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    _: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the manual's contract.
    let (attr, iovec { iov_base, iov_len }) = unsafe { (&*attr, *(*attr).mr_iov) };
    let range = iov_base as usize..iov_base as usize + iov_len;
    let call = |world: &mut World, pe: usize| {
        let (mr_mode, on_gpu) = (world.profile.mr_mode, is_on_gpu(range.start));
        world.require(pe, on_gpu == (attr.iface != FI_HMEM_SYSTEM), "the wrong iface")?;
        world.require(pe, !on_gpu || world.ports[pe].has_hmem, "GPU memory without FI_HMEM")?;
        let calls_cuda = on_gpu && world.profile.name == c"efa" && !world.ports[pe].forbids_cuda;
        world.require(pe, !calls_cuda, "GPU memory where efa may copy with CUDA calls")?;
        let is_backed = mr_mode & FI_MR_ALLOCATED == 0 || is_mapped(&range);
        world.require(pe, is_backed, "unmapped memory (FI_MR_ALLOCATED)")?;
        // verbs's cache asks the kernel for write access, whatever its caller asks for.
        let is_read_only = world.read_only.iter().any(|known| known.contains(&range.start));
        if is_read_only || on_gpu && !world.reaches_gpu(pe) {
            return Err(libc::EFAULT);
        }
        if world.ports[pe].memory.pinned_bytes() + range.len() > world.pin_limit {
            return Err(libc::ENOMEM);
        }
        let (key, is_enabled) = (choose_key(world, pe, attr)?, mr_mode & FI_MR_ENDPOINT == 0);
        // A refused key does not count, since short ones collide whatever the seed.
        world.ports[pe].counts.registrations += 1;
        let descriptor = world.random.word() as usize | 1;
        let known =
            Registration { range, access: attr.access as u32, key, is_bound: false, is_enabled };
        world.ports[pe].memory.registrations.insert(descriptor, known);
        let key = if is_enabled { key } else { KEY_NOT_AVAILABLE };
        let fields = fid_mr { mem_desc: descriptor as *mut c_void, key, ..Default::default() };
        // SAFETY: the manual's contract.
        unsafe { create(world, pe, Class::Registration, fields, out) };
        Ok(())
    };
    // SAFETY: the manual's contract.
    unsafe { on(domain, call) }
}

/// The object's descriptor, if it is a registration.
///
/// # Safety
/// As for `identify`.
unsafe fn descriptor(object: *mut fid) -> Option<usize> {
    // SAFETY: the object is one of `create`'s, and the class says which struct it is.
    unsafe {
        (identify(object).1 == Class::Registration)
            .then(|| (*object.cast::<fid_mr>()).mem_desc as usize)
    }
}

unsafe extern "C" fn bind(object: *mut fid, other: *mut fid, _: u64) -> c_int {
    // SAFETY: the manual's contract.
    let (descriptor, (_, class)) = unsafe { (descriptor(object), identify(other)) };
    let call = |world: &mut World, pe: usize| {
        let port = &mut world.ports[pe];
        match descriptor.and_then(|descriptor| port.memory.registrations.get_mut(&descriptor)) {
            Some(known) => known.is_bound = class == Class::Endpoint && !known.is_enabled,
            None => port.bound.push(class),
        }
        Ok(())
    };
    // SAFETY: the manual's contract.
    unsafe { on(object, call) }
}

unsafe extern "C" fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the manual's contract.
    let (descriptor, (_, class)) = unsafe { (descriptor(object), identify(object)) };
    let call = |world: &mut World, pe: usize| {
        let Port { bound, memory, .. } = &mut world.ports[pe];
        let known = descriptor.and_then(|descriptor| memory.registrations.get_mut(&descriptor));
        let is_bound = match (command as u32, class, known) {
            (FI_GETWAIT, Class::Queue, _) if world.profile.wait != Wait::Nothing => {
                // SAFETY: the manual's contract. No file descriptor has this number, and tests
                // ask `Network::would_wake` instead.
                unsafe { argument.cast::<c_int>().write(c_int::MAX) };
                true
            }
            (FI_ENABLE, Class::Endpoint, _) => {
                bound.push(class);
                bound.contains(&Class::Queue) && bound.contains(&Class::Addresses)
            }
            (FI_ENABLE, _, Some(known)) => {
                known.is_enabled = true;
                // SAFETY: the manual's contract.
                unsafe { (*object.cast::<fid_mr>()).key = known.key };
                known.is_bound
            }
            _ => return Err(libc::ENOSYS),
        };
        world.require(pe, is_bound, "an object is enabled before it is bound")
    };
    // SAFETY: the manual's contract.
    unsafe { on(object, call) }
}

unsafe extern "C" fn close(object: *mut fid) -> c_int {
    // SAFETY: the manual's contract, and `create` made the box.
    let (descriptor, object) = unsafe { (descriptor(object), Box::from_raw(object.cast())) };
    let Object { pe, class, .. } = *object;
    with(|world| {
        let Port { open, memory, .. } = &mut world.ports[pe];
        descriptor.and_then(|descriptor| memory.registrations.remove(&descriptor));
        open.iter().rposition(|other| *other == class).map(|at| open.swap_remove(at));
        let is_needed = match class {
            Class::Fabric | Class::Domain => open.iter().any(|other| *other > class),
            Class::Addresses | Class::Queue => open.contains(&Class::Endpoint),
            Class::Endpoint | Class::Registration => false,
        };
        world.require(pe, !is_needed, "an object closes before those that depend on it")
    })
    .map_or(-libc::EBUSY, |()| 0)
}

unsafe extern "C" fn getname(endpoint: fid_t, name: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the manual's contract.
    unsafe {
        let address = address_of(identify(endpoint).0 as u32);
        if len.replace(address.len()) < address.len() {
            return -(FI_ETOOSMALL as c_int);
        }
        name.cast::<[u8; 4]>().write(address);
    }
    0
}

unsafe extern "C" fn insert(
    addresses: *mut fid_av,
    names: *const c_void,
    count: usize,
    out: *mut fi_addr_t,
    _: u64,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    with(|world| unsafe {
        let peers = &mut world.ports[identify(addresses).0].peers;
        for index in 0..count {
            out.add(index).write(peers.len() as fi_addr_t);
            peers.push(names.cast::<u32>().add(index).read_unaligned());
        }
    });
    count as c_int
}

unsafe extern "C" fn trywait(fabric: *mut fid_fabric, _: *mut *mut fid, _: c_int) -> c_int {
    // SAFETY: the manual's contract.
    unsafe { on(fabric, |world, pe| if world.would_wake(pe) { Err(libc::EAGAIN) } else { Ok(()) }) }
}

unsafe extern "C" fn read_queue(queue: *mut fid_cq, out: *mut c_void, room: usize) -> isize {
    // SAFETY: the manual's contract.
    let (pe, _) = unsafe { identify(queue) };
    with(|world| {
        world.progress(pe);
        let room = if world.random.one_in(4) { room.min(1) } else { room };
        for index in 0..room {
            let fi_cq_err_entry { op_context, flags, len, buf, data, .. } =
                match world.take(pe, false) {
                    Ok(entry) => entry,
                    Err(code) if index == 0 => return -code as isize,
                    Err(_) => return index as isize,
                };
            let entry = fi_cq_data_entry { op_context, flags, len, buf, data };
            // SAFETY: the manual's contract.
            unsafe { out.cast::<fi_cq_data_entry>().add(index).write(entry) };
        }
        room as isize
    })
}

unsafe extern "C" fn read_error(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the manual's contract.
    match unsafe { on(queue, |world, pe| world.take(pe, true).map(|entry| out.write(entry))) } {
        0 => 1,
        status => status as isize,
    }
}

fn local(start: *const c_void, len: usize, descriptor: *mut c_void, access: u32) -> Local {
    Local { range: start as usize..start as usize + len, descriptor: descriptor as usize, access }
}

unsafe extern "C" fn recv(
    endpoint: *mut fid_ep,
    start: *mut c_void,
    len: usize,
    descriptor: *mut c_void,
    _: fi_addr_t,
    context: *mut c_void,
) -> isize {
    let lent = (local(start, len, descriptor, FI_RECV), context);
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, |world, pe| world.receive(pe, lent)) as isize }
}

unsafe extern "C" fn inject(
    endpoint: *mut fid_ep,
    start: *const c_void,
    len: usize,
    peer: fi_addr_t,
) -> isize {
    // SAFETY: the manual's contract.
    unsafe {
        let message = Transmit::Inject(Memory::load(start as usize, len));
        on(endpoint, |world, pe| world.transmit((pe, peer), message, None)) as isize
    }
}

unsafe extern "C" fn send(
    endpoint: *mut fid_ep,
    start: *const c_void,
    len: usize,
    descriptor: *mut c_void,
    peer: fi_addr_t,
    context: *mut c_void,
) -> isize {
    let lent = Some((local(start, len, descriptor, FI_SEND), context));
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, |world, pe| world.transmit((pe, peer), Transmit::Send, lent)) as isize }
}

unsafe extern "C" fn read(
    endpoint: *mut fid_ep,
    start: *mut c_void,
    len: usize,
    descriptor: *mut c_void,
    peer: fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    let lent = Some((local(start, len, descriptor, FI_READ), context));
    let read = Transmit::Read(Remote { address, key });
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, |world, pe| world.transmit((pe, peer), read, lent)) as isize }
}

unsafe extern "C" fn writedata(
    endpoint: *mut fid_ep,
    start: *const c_void,
    len: usize,
    descriptor: *mut c_void,
    data: u64,
    peer: fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    let lent = Some((local(start, len, descriptor, FI_WRITE), context));
    let write = Transmit::Write(Remote { address, key }, Some(data));
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, |world, pe| world.transmit((pe, peer), write, lent)) as isize }
}

unsafe extern "C" fn writemsg(
    endpoint: *mut fid_ep,
    message: *const fi_msg_rma,
    flags: u64,
) -> isize {
    assert_eq!(flags, (FI_COMPLETION | FI_DELIVERY_COMPLETE).into());
    // SAFETY: the manual's contract.
    let (message, near, descriptor, far) =
        unsafe { (*message, *(*message).msg_iov, *(*message).desc, *(*message).rma_iov) };
    assert_eq!([message.iov_count, message.rma_iov_count, far.len], [1, 1, near.iov_len]);
    let lent = Some((local(near.iov_base, near.iov_len, descriptor, FI_WRITE), message.context));
    let write = Transmit::Write(Remote { address: far.addr, key: far.key }, None);
    // SAFETY: the manual's contract.
    unsafe { on(endpoint, |world, pe| world.transmit((pe, message.addr), write, lent)) as isize }
}
