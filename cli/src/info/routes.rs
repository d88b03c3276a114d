//! Tries each kind and size of transfer to a far PE, and finds which route it takes.

use std::fmt::Write;
use std::time::{Duration, Instant};

use symheap_base::Result;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Side, Traffic};
use symheap_runtime::{Input, Mode, Output, Signal};

use super::checker::{Checker, pattern};
use super::report::{Check, Outcome};

const LARGEST: usize = 4 << 20;
/// How long each row is timed for.
const SPELL: Duration = Duration::from_millis(10);
/// It lies in pages that cannot be written, which some providers cannot register.
static READ_ONLY: [u8; 64 << 10] = [0x5a; _];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Put,
    PutSignal,
    Get,
    FetchAdd,
}

/// Where a transfer's local side is.
#[derive(Clone, Copy, PartialEq)]
enum Local {
    Heap,
    Private,
    ReadOnly,
}

const ROWS: [(&str, Kind, Local, usize); 13] = [
    ("put", Kind::Put, Local::Heap, 8),
    ("put", Kind::Put, Local::Heap, 4 << 10),
    ("put", Kind::Put, Local::Heap, 64 << 10),
    ("put", Kind::Put, Local::Heap, LARGEST),
    ("put with signal", Kind::PutSignal, Local::Heap, 8),
    ("put with signal", Kind::PutSignal, Local::Heap, 64 << 10),
    ("get", Kind::Get, Local::Heap, 8),
    ("get", Kind::Get, Local::Heap, 64 << 10),
    ("get", Kind::Get, Local::Heap, LARGEST),
    ("fetch-add", Kind::FetchAdd, Local::Heap, 8),
    ("put from malloc's", Kind::Put, Local::Private, 1 << 20),
    ("get to malloc's", Kind::Get, Local::Private, 1 << 20),
    ("put from read-only", Kind::Put, Local::ReadOnly, READ_ONLY.len()),
];

/// Names the route of one operation, from each NIC's traffic before and after it.
fn route(before: &[(String, Traffic)], after: &[(String, Traffic)], len: usize) -> String {
    let nics = |count: fn(&Traffic) -> u64, least: u64| {
        let grew = |((_, old), (_, new)): &(&(_, Traffic), &(_, Traffic))| {
            count(new) - count(old) >= least
        };
        before.iter().zip(after).filter(grew).count()
    };
    let name = match () {
        () if nics(|nic| nic.reads, 1) > 0 => "RMA read",
        () if nics(|nic| nic.writes, 1) > 0 => "RMA write",
        () if nics(|nic| nic.offloaded, 1) > 0 => "offloaded write",
        () => "messages",
    };
    // Acknowledgements may take other NICs than the data does.
    match nics(|nic| nic.bytes, (len as u64 / 64).max(1024)) {
        ..=1 => name.into(),
        count => format!("{name}, on {count} NICs"),
    }
}

/// Returns a row's figures, or `None` if its data was wrong. `block` has room for the largest
/// transfer and a word.
fn try_row(checker: Checker, (far, block): (u32, usize), row: usize) -> Result<Option<String>> {
    let (_, kind, local, len) = ROWS[row];
    let (own, peer) = (checker.target(checker.me())?, checker.target(far)?);
    let (mut private, word) = (vec![0u8; len], block + LARGEST);
    let address = match local {
        Local::Heap => block as *mut u8,
        Local::Private => private.as_mut_ptr(),
        Local::ReadOnly => READ_ONLY.as_ptr().cast_mut(),
    };
    // SAFETY: each operation has finished with the memory when `once` returns, and only puts use
    // what is read-only.
    let (source, dest) = unsafe { (Input::new(address, len), Output::new(address, len)) };
    let once = || {
        let signal = Signal { address: word, value: row as u64, op: Signal::SET };
        let done = match kind {
            Kind::Put => peer.put(block, source, Mode::Blocking),
            Kind::PutSignal => peer.put_signal(block, source, signal, Mode::Blocking),
            Kind::Get => peer.get(dest, block, Mode::Blocking),
            Kind::FetchAdd => peer.fetch(word, 8, Atomic::new(Amo::Add, 1)).map(drop),
        };
        done.map(|()| checker.quiet())
    };
    // The first tries make connections, and fetch keys.
    (0..3).try_for_each(|_| once())?;
    let (start, mut count) = (Instant::now(), 0);
    while count == 0 || start.elapsed() < SPELL {
        once()?;
        count += 1;
    }
    let micros = start.elapsed().as_secs_f64() * 1e6 / f64::from(count);

    let sent = if local == Local::ReadOnly { READ_ONLY.to_vec() } else { pattern(len, row) };
    let (from, to) = if kind == Kind::Get { (peer, own) } else { (own, peer) };
    match (kind, local) {
        (Kind::Get, _) | (_, Local::Heap) => from.put_bytes(block, &sent)?,
        // SAFETY: this is `private`, which is that long.
        (_, Local::Private) => unsafe { address.copy_from(sent.as_ptr(), len) },
        (_, Local::ReadOnly) => {}
    }
    peer.put_bytes(word, &[0; 8])?;
    checker.quiet();
    let engine = checker.pe.transport.engine();
    let before = engine.traffic();
    once()?;
    let route = route(&before, &engine.traffic(), len);
    if (kind, local) != (Kind::Get, Local::Private) {
        to.get_bytes(&mut private, block)?;
    }
    let is_right = match (kind, peer.fetch(word, 8, Atomic::new(Amo::Load, 0))?) {
        (Kind::FetchAdd, sum) => sum == 1,
        (_, signal) => private == sent && (kind != Kind::PutSignal || signal == row as u64),
    };
    let rate = len as f64 / micros / 1e3;
    Ok(is_right.then(|| format!("{micros:>10.1} us {rate:>7.2} GB/s  {route}")))
}

/// Every PE must call it. PE 0 is the origin, and gets the result.
pub fn check(checker: Checker, far: u32, side: Side) -> Result<Option<Check>> {
    let block = checker.allocate(side, LARGEST + 8)?;
    let mut check = None;
    if checker.me() == 0 {
        let (mut outcome, mut table) =
            (Outcome::Passed, format!("from PE 0 to PE {far}, each with a quiet"));
        for (row, (name, .., len)) in ROWS.iter().enumerate() {
            let figures = try_row(checker, (far, block), row)?.unwrap_or_else(|| {
                outcome = Outcome::Failed;
                "  WRONG DATA".into()
            });
            let _ = write!(table, "\n{name:<18} {len:>7} B{figures}");
        }
        let route = if side == Side::Gpu { "GPU memory" } else { "host memory" };
        let remedy =
            "try SYMHEAP_OFFLOAD=0, SYMHEAP_NICS=1 and SYMHEAP_GPU_STAGING=1, and report this";
        check = Some(Check::new(route, outcome, table).with_remedy(remedy));
    }
    checker.barrier().map(|()| check)
}
