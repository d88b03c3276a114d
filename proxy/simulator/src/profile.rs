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
    pub has_wait_fd: bool,
    /// Whether the first posts toward each peer are refused, with no event when that ends.
    pub connects: bool,
    /// Whether a send completes only once a receive has taken it.
    pub rendezvous: bool,
    pub gpus: Gpus,
}

const BASIC: u32 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// The modes and features follow the manual pages. Sizes that those leave out are plausible ones.
impl Profile {
    /// Mode bits that symheap does not accept.
    pub const MSG_PREFIX: u64 = 1 << 58;
    pub const RX_CQ_DATA: u64 = 1 << 56;

    /// fi_verbs(7), under fi_rxm(7).
    pub const VERBS: Self = Self {
        name: c"verbs;ofi_rxm",
        fabric: c"simulated",
        mode: 0,
        mr_mode: FI_MR_LOCAL | BASIC,
        key_size: 4,
        cq_data_size: 4,
        has_writedata: true,
        inject_size: 64,
        max_msg_size: 1 << 30,
        queue_size: 384,
        has_wait_fd: true,
        connects: true,
        rendezvous: false,
        gpus: Gpus::Everywhere,
    };

    /// fi_efa(7), for a caller that agrees to register local memory.
    pub const EFA: Self = Self {
        name: c"efa",
        inject_size: 0,
        max_msg_size: usize::MAX,
        has_wait_fd: false,
        connects: false,
        ..Self::VERBS
    };

    /// fi_cxi(7). Its remote CQ data is for messages: `fi_writedata` is `-FI_ENOSYS`.
    pub const CXI: Self = Self {
        name: c"cxi",
        mr_mode: FI_MR_ENDPOINT | FI_MR_ALLOCATED,
        cq_data_size: 8,
        has_writedata: false,
        inject_size: 192,
        has_wait_fd: false,
        connects: false,
        rendezvous: true,
        ..Self::VERBS
    };

    /// Half of the time one of the three real providers, and otherwise any mix of what one may
    /// demand.
    pub fn random(random: &mut Random) -> Self {
        let gpus = random.pick(&[Gpus::NotOffered, Gpus::OnEvenPes, Gpus::Everywhere]);
        if random.one_in(2) {
            return Self { gpus, ..random.pick(&[Self::VERBS, Self::EFA, Self::CXI]) };
        }
        Self {
            name: c"mix",
            fabric: c"simulated",
            mode: random.pick(&[0, FI_CONTEXT, FI_CONTEXT2]),
            mr_mode: random.word() as u32 & (FI_MR_LOCAL | BASIC | FI_MR_ENDPOINT),
            key_size: random.pick(&[2, 4, 8]),
            cq_data_size: random.pick(&[0, 2, 4, 4, 8, 8]),
            has_writedata: true,
            inject_size: random.pick(&[0, 32, 64, 4096, 16_384]),
            max_msg_size: random.pick(&[16_384, 40_001, usize::MAX]),
            queue_size: random.pick(&[1, 4, 64, 4096]),
            has_wait_fd: !random.one_in(4),
            connects: random.one_in(2),
            rendezvous: random.one_in(2),
            gpus,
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
