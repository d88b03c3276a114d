//! What a simulated provider demands and offers, and how badly its network behaves.

use std::ffi::CStr;

use symheap_libfabric_sys::*;

use crate::seeds::Random;

/// Where `FI_HMEM` is offered, and where registering GPU memory then works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpus {
    NotOffered,
    OnEvenPes,
    Everywhere,
}

/// What a completion queue offers to sleep on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    Descriptor,
    /// A file descriptor that no arrival makes readable.
    Silent,
}

/// A provider's modes, limits and features.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub name: &'static CStr,
    pub fabric: &'static CStr,
    pub mode: u64,
    /// `FI_MR_HMEM` is added for a caller that asks for `FI_HMEM`.
    pub mr_mode: u32,
    pub key_size: usize,
    pub cq_data_size: usize,
    pub has_writedata: bool,
    pub inject_size: usize,
    pub max_msg_size: usize,
    /// The most transmits, and the most receives, that are posted at once.
    pub queue_size: usize,
    pub wait: Wait,
    /// Which of `FI_ORDER_RMA_WAW` and `FI_ORDER_SAW` hold, for a caller that asks for the first.
    pub order: u64,
    /// Whether reads and writes reach a PE's memory while it does not read its queue.
    pub has_rdma: bool,
    /// Whether a write completes before it is in memory, whatever its caller asks. Reads then follow
    /// writes too.
    pub completes_early: bool,
    /// Whether completions beyond the queue's size are lost.
    pub overruns: bool,
    /// What `FI_MR_CACHE_MONITOR` would say: whether a cache of registrations sees every unmapping.
    pub has_kernel_monitor: bool,
    /// Whether the first posts toward each peer are refused, with no event when that ends.
    pub connects: bool,
    /// Whether a send completes only once a receive has taken it.
    pub rendezvous: bool,
    pub gpus: Gpus,
    /// Whether the network's writes to GPU memory stay hidden until a flush.
    pub needs_flush: bool,
}

const BASIC: u32 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// The modes and features follow the manual pages. Sizes that those leave out are plausible ones.
impl Profile {
    /// Mode bits that symheap does not accept.
    pub const MSG_PREFIX: u64 = 1 << 58;
    pub const RX_CQ_DATA: u64 = 1 << 56;

    /// fi_verbs(7), under fi_rxm(7). With shared receives, its `fi_writedata` is broken.
    pub const VERBS: Self = Self {
        name: c"verbs;ofi_rxm",
        fabric: c"simulated",
        mode: 0,
        mr_mode: FI_MR_LOCAL | BASIC,
        key_size: 4,
        cq_data_size: 4,
        has_writedata: false,
        inject_size: 64,
        max_msg_size: 1 << 30,
        queue_size: 384,
        wait: Wait::Descriptor,
        order: FI_ORDER_RMA_WAW | FI_ORDER_SAW as u64,
        has_rdma: true,
        completes_early: true,
        overruns: false,
        has_kernel_monitor: true,
        connects: true,
        rendezvous: false,
        gpus: Gpus::Everywhere,
        needs_flush: true,
    };

    /// fi_efa(7) before release 2.5, for a caller that agrees to register local memory.
    pub const EFA: Self = Self {
        name: c"efa",
        has_writedata: true,
        inject_size: 0,
        max_msg_size: usize::MAX,
        wait: Wait::Nothing,
        order: 0,
        has_rdma: false,
        completes_early: false,
        connects: false,
        ..Self::VERBS
    };

    /// fi_cxi(7). Its remote CQ data is for messages: `fi_writedata` is `-FI_ENOSYS`.
    pub const CXI: Self = Self {
        name: c"cxi",
        mr_mode: FI_MR_ENDPOINT | FI_MR_ALLOCATED,
        cq_data_size: 8,
        inject_size: 192,
        queue_size: 1024,
        order: FI_ORDER_RMA_WAW,
        completes_early: false,
        overruns: true,
        connects: false,
        rendezvous: true,
        ..Self::VERBS
    };

    /// opx's source, in releases 1.x. It offers remote CQ data, but has no `fi_writedata`.
    pub const OPX: Self = Self {
        name: c"opx",
        mode: FI_ASYNC_IOV | FI_CONTEXT2,
        mr_mode: FI_MR_SCALABLE,
        key_size: 8,
        has_writedata: false,
        inject_size: 4096,
        gpus: Gpus::NotOffered,
        ..Self::EFA
    };

    /// psm3's source, where only `fi_wait` and `fi_cq_sread` start the thread that makes progress.
    pub const PSM3: Self =
        Self { name: c"psm3", mode: FI_CONTEXT, mr_mode: 0, wait: Wait::Silent, ..Self::EFA };

    /// Half of the time one of the real providers, and otherwise any mix of what one may
    /// demand.
    pub fn random(random: &mut Random) -> Self {
        let gpus = random.pick(&[Gpus::NotOffered, Gpus::OnEvenPes, Gpus::Everywhere]);
        let (needs_flush, has_kernel_monitor) = (random.one_in(2), !random.one_in(4));
        let real =
            [Self::VERBS, Self::VERBS, Self::CXI, Self::CXI, Self::EFA, Self::OPX, Self::PSM3];
        if random.one_in(2) {
            return Self { gpus, needs_flush, has_kernel_monitor, ..random.pick(&real) };
        }
        Self {
            // The library relies on more under a name that it knows.
            name: random.pick(&[c"mix", Self::VERBS.name]),
            fabric: c"simulated",
            mode: random.pick(&[0, FI_CONTEXT, FI_CONTEXT2]),
            mr_mode: random.word() as u32 & (FI_MR_LOCAL | BASIC | FI_MR_ENDPOINT),
            key_size: random.pick(&[2, 4, 8]),
            cq_data_size: random.pick(&[0, 2, 4, 4, 8, 8]),
            has_writedata: true,
            inject_size: random.pick(&[0, 32, 64, 4096, 16_384]),
            max_msg_size: random.pick(&[16_384, 40_001, usize::MAX]),
            queue_size: random.pick(&[1, 4, 64, 4096]),
            wait: if random.one_in(4) { Wait::Nothing } else { Wait::Descriptor },
            order: random.pick(&[0, Self::CXI.order, Self::VERBS.order]),
            has_rdma: random.one_in(2),
            completes_early: false,
            overruns: false,
            has_kernel_monitor,
            connects: random.one_in(2),
            rendezvous: random.one_in(2),
            gpus,
            needs_flush,
        }
    }
}

/// How often the network refuses a post, and how long it delays a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// The share of posts that are refused for no reason, in percent.
    pub refusals: usize,
    /// The most ticks that each stage of a transfer may take. One in 16 may take eight times as
    /// many.
    pub delay: usize,
}

impl Conditions {
    pub const IDEAL: Self = Self { refusals: 0, delay: 0 };

    pub fn random(random: &mut Random) -> Self {
        Self { refusals: random.pick(&[0, 5, 30, 70]), delay: random.pick(&[0, 1, 3, 8]) }
    }
}
