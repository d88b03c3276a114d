//! What it would cost to pin some memory, as registering it with an RDMA NIC does.

use std::fs;

use crate::buffer::Mapped;

const CAP_IPC_LOCK: u64 = 1 << 14;

/// How many more bytes `ulimit -l` lets this process pin.
pub fn room() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY {
        return usize::MAX;
    }
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name, radix| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(line.split_whitespace().next()?, radix).ok()
    };
    if field("CapEff:", 16).is_some_and(|held| held & CAP_IPC_LOCK != 0) {
        return usize::MAX;
    }
    limit.rlim_cur.saturating_sub(field("VmPin:", 10).unwrap_or(0) << 10) as usize
}

/// The bytes of some host memory that have no page yet, and so would get one.
pub fn untouched_bytes(memory: Mapped) -> usize {
    // SAFETY: asking the page size has no conditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let within = memory.address().addr() % page;
    let mut pages = vec![0u8; (within + memory.len()).div_ceil(page)];
    let start = memory.address().wrapping_sub(within).cast();
    // SAFETY: the call writes a byte for each page. If it fails, all count as untouched.
    unsafe { libc::mincore(start, within + memory.len(), pages.as_mut_ptr()) };
    pages.iter().filter(|flags| **flags & 1 == 0).count() * page
}
