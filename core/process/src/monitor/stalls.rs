//! Describes the engine's unfinished work. The observer adds how long each has not moved.

use std::time::Duration;

use symheap_proxy::descriptor::Op;
use symheap_proxy::{GpuState, LinkState, RingState};
use symheap_watchdog::Stall;

pub fn link(
    LinkState { pe, oldest: (op, bytes), submitted, posted, completed, .. }: LinkState,
) -> Stall {
    let what = match op {
        Op::Put => format!("a put of {bytes} bytes to PE {pe}"),
        Op::Get => format!("a get of {bytes} bytes from PE {pe}"),
        Op::Send => format!("a collective's message to PE {pe}"),
        Op::Atomic | Op::FetchAtomic => format!("an atomic or a signal on PE {pe}"),
        _ => format!("the start of a large put or get with PE {pe}"),
    };
    let detail = positions("queue", submitted, completed, submitted - posted);
    Stall { peer: Some(pe), is_local: false, what, age: Duration::ZERO, detail }
}

pub fn ring(RingState { ring, submitted, consumed, completed }: RingState) -> Stall {
    let what = format!("an entry in the kernels' ring {ring}");
    let detail = positions("ring", submitted, completed, submitted.saturating_sub(consumed));
    Stall { peer: None, is_local: false, what, age: Duration::ZERO, detail }
}

fn positions(queue: &str, submitted: u64, completed: u64, waiting: u64) -> String {
    format!("{queue}: submitted {submitted}, completed {completed}, waiting {waiting}")
}

pub fn gpu(GpuState { obstacle, .. }: GpuState) -> Stall {
    let what = "a copy or an atomic on GPU memory".into();
    Stall { peer: None, is_local: true, what, age: Duration::ZERO, detail: obstacle }
}

pub fn lock() -> Stall {
    let detail = "a thread holds its lock; a signal handler may have interrupted that thread";
    Stall {
        peer: None,
        is_local: true,
        what: "the engine".into(),
        age: Duration::ZERO,
        detail: detail.into(),
    }
}
