//! What `fi_getinfo` does not say of a provider, from its manual and its source.

#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    /// Whether an arrival makes a completion queue's file descriptor readable.
    pub announces_arrivals: bool,
    /// Whether `fi_writedata` works, given that remote CQ data is offered.
    pub has_writedata: bool,
    /// Whether a registration that is closed is kept for the next of the same memory.
    pub caches_registrations: bool,
    /// Whether the NIC carries writes out, so that offloading them gains anything.
    pub has_rdma: bool,
    /// Whether it takes `FI_DELIVERY_COMPLETE` to mean only that the far NIC has answered.
    pub completes_early: bool,
    /// The bytes that it pins at its first long message. If it cannot, it refuses posts for ever.
    pub pins_later: usize,
    /// Whether a message that finds no receive posted takes a scarce resource of the NIC.
    pub matches_in_nic: bool,
    /// Whether a process may open it on several devices.
    pub has_rails: bool,
}

impl Quirks {
    /// What is safe with any provider.
    const UNKNOWN: Self = Self {
        announces_arrivals: false,
        has_writedata: true,
        caches_registrations: false,
        has_rdma: false,
        completes_early: false,
        pins_later: 0,
        matches_in_nic: false,
        has_rails: false,
    };

    /// `name` has no layers.
    pub fn of(name: &str) -> Self {
        let usual = Self { announces_arrivals: true, has_rails: true, ..Self::UNKNOWN };
        match name {
            "tcp" | "net" | "sockets" | "udp" => usual,
            // efa caches only for a caller that passes no descriptors, and has RDMA in no order.
            "efa" => usual,
            // With shared receives, it reports a write's remote CQ data as a received message.
            "verbs" => Self {
                has_writedata: false,
                caches_registrations: true,
                has_rdma: true,
                completes_early: true,
                pins_later: 17 << 20,
                ..usual
            },
            // Its remote CQ data is for messages: `fi_writedata` is missing, or off by default.
            "cxi" => Self {
                has_writedata: false,
                caches_registrations: true,
                has_rdma: true,
                matches_in_nic: true,
                ..usual
            },
            // Releases 1.x offer remote CQ data, but have no `fi_writedata`.
            "opx" => Self { has_writedata: false, ..Self::UNKNOWN },
            // psm2 and psm3 give a descriptor that only their own blocking calls drive.
            _ => Self::UNKNOWN,
        }
    }
}
