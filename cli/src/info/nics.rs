//! Finds who uses which NIC, and compares each NIC's bandwidth with its link's speed.
//!
//! The machines test one NIC each at a time. It sends to the next machine's NIC in the same place.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use symheap_base::{Error, Result};
use symheap_job::{Control, network};
use symheap_proxy::Side;
use symheap_proxy::libfabric::{Class, Port};
use symheap_runtime::{Input, Mode};

use super::checker::Checker;
use super::report::{Check, Outcome};

const PUT_BYTES: usize = 1 << 20;
/// The puts between two quiets.
const PUTS: usize = 4;
const SPELL: Duration = Duration::from_millis(100);
/// A NIC is slow if it reaches less than this share of its link's speed.
const ENOUGH: f64 = 0.5;

/// What a PE has found of one of its NICs.
#[derive(Serialize, Deserialize)]
struct Measured {
    nic: String,
    /// Both are in Gbit/s.
    rate: f64,
    speed: Option<f64>,
}

/// A PE and its NICs.
#[derive(Serialize, Deserialize)]
pub struct User {
    host: String,
    /// Each with its subnet, over TCP.
    used: Vec<(String, String)>,
    /// Those that it should have used, and could not.
    lost: Vec<String>,
}

/// Finds who uses which NIC, with no transfer, so that a report of one that hangs has this too.
/// Every PE must call it.
pub fn users(checker: Checker, control: &Control) -> Result<(Vec<User>, Check)> {
    let engine = checker.pe.transport.engine();
    let (used, lost) = engine.ports().split_at(engine.traffic().len());
    let subnet = |port: &Port| {
        if port.class() == Class::Hardware { String::new() } else { port.network.clone() }
    };
    let host = nix::unistd::gethostname().map_err(Error::system("read the host's name"))?;
    let users = control.all_gather(&User {
        host: host.to_string_lossy().into_owned(),
        used: used.iter().map(|port| (port.device.clone(), subnet(port))).collect(),
        lost: lost.iter().map(|port| port.device.clone()).collect(),
    })?;
    let (mut outcome, mut table) = (Outcome::Passed, used[0].provider.clone());
    for (pe, User { host, used, lost }) in users.iter().enumerate() {
        let used = Vec::from_iter(used.iter().map(|(nic, _)| &**nic)).join(", ");
        let _ = write!(table, "\nPE {pe} on {host} uses {used}");
        if !lost.is_empty() {
            outcome = Outcome::Failed;
            let _ = write!(table, ", but cannot use {}", lost.join(", "));
        }
    }
    let check = Check::new("NICs", outcome, table).with_remedy("see the warning from shmem_init");
    Ok((users, check))
}

/// The PE in the same place on the next node that has one, and on another machine if there is any.
fn partner(checker: Checker) -> Option<u32> {
    let (layout, me) = (checker.pe.transport.layout(), checker.me());
    let is_far = |pe: &u32| {
        layout.leader(*pe) != layout.leader(me)
            && (layout.is_one_machine() || !layout.share_machine(*pe, me))
    };
    let mut alike = layout.counterparts(me);
    alike.sort_by_key(|pe| *pe < me);
    alike.into_iter().chain(0..layout.npes()).find(is_far)
}

/// Puts for a while, on one rail or on all, and returns the rate in Gbit/s.
fn measure(checker: Checker, (to, block): (u32, usize), rail: Option<u8>) -> Result<f64> {
    let (engine, peer) = (checker.pe.transport.engine(), checker.target(to)?);
    // SAFETY: the block lasts, and nobody looks at what it holds.
    let source = unsafe { Input::new(block as *const u8, PUT_BYTES) };
    let round = || {
        let put = |_| peer.put(block + PUT_BYTES, source, Mode::NonBlocking);
        (0..PUTS).try_for_each(put).map(|()| checker.quiet())
    };
    engine.keep_to_rail(rail);
    round()?;
    let (start, mut bytes) = (Instant::now(), 0);
    while bytes == 0 || start.elapsed() < SPELL {
        round()?;
        bytes += PUTS * PUT_BYTES;
    }
    let rate = bytes as f64 * 8.0 / start.elapsed().as_nanos() as f64;
    engine.keep_to_rail(None);
    Ok(rate)
}

/// Measures the NICs that this PE is the first of its machine to use.
fn measure_own(
    checker: Checker,
    control: &Control,
    users: &[User],
    way: (u32, usize),
) -> Result<Vec<Measured>> {
    let (layout, me) = (checker.pe.transport.layout(), checker.me());
    // Over TCP, traffic to another subnet would leave by another NIC.
    let pairs = users[me as usize].used.iter().zip(&users[way.0 as usize].used);
    let reachable = Vec::from_iter(pairs.map(|(own, far)| (own.1 == far.1).then(|| own.0.clone())));
    let mut turns: Vec<(u32, u8, String)> = Vec::new();
    for (pe, nics) in layout.machine(me).zip(control.gather_on_machine(&reachable)?) {
        for (rail, nic) in (0..).zip(nics).filter_map(|(rail, nic)| Some((rail, nic?))) {
            if turns.iter().all(|(.., known)| *known != nic) {
                turns.push((pe, rail, nic));
            }
        }
    }
    let most = !control.least(!(turns.len() as u64))?;
    let mut measured = Vec::new();
    for turn in 0..most as usize {
        if let Some((_, rail, nic)) = turns.get(turn).filter(|(pe, ..)| *pe == me) {
            let (rate, speed) =
                (measure(checker, way, Some(*rail))?, network::link_speed("/sys".as_ref(), nic));
            measured.push(Measured { nic: nic.clone(), rate, speed });
        }
        checker.barrier()?;
    }
    Ok(measured)
}

/// Every PE of a job of several nodes must call it. PE 0 gets the result.
pub fn check(checker: Checker, control: &Control, users: &[User]) -> Result<Option<Check>> {
    let block = checker.allocate(Side::Host, 2 * PUT_BYTES)?;
    let way = (partner(checker).expect("there is another node"), block);
    let measured = measure_own(checker, control, users, way)?;
    let nics = &users[checker.me() as usize].used;
    // Every machine sends, as it did for each NIC alone.
    let layout = checker.pe.transport.layout();
    let is_first = layout.first_on_machine(checker.me()) == checker.me();
    let together = (is_first && nics.len() > 1).then(|| measure(checker, way, None)).transpose()?;
    checker.barrier()?;
    let all = control.all_gather(&measured)?;
    if checker.me() != 0 {
        return Ok(None);
    }

    let of_user = |(pe, user): (u32, &User)| {
        Vec::from_iter(user.used.iter().map(|(nic, _)| (layout.first_on_machine(pe), nic.clone())))
    };
    let (mut outcome, mut table) =
        (Outcome::Passed, "each NIC alone, with puts of 1 MiB".to_string());
    for (machine, nic) in BTreeSet::from_iter((0..).zip(users).flat_map(of_user)) {
        let _ = write!(
            table,
            "\n{nic} of {}, the machine of PE {machine}: ",
            users[machine as usize].host
        );
        let mut found = layout.machine(machine).flat_map(|pe| &all[pe as usize]);
        let _ = match found.find(|found| found.nic == nic) {
            None => write!(table, "not tried, since the next node's PE has none like it"),
            Some(Measured { rate, speed: None, .. }) => write!(table, "{rate:.2} Gbit/s"),
            Some(&Measured { rate, speed: Some(speed), .. }) => {
                if rate < ENOUGH * speed {
                    outcome = Outcome::Slow;
                }
                write!(
                    table,
                    "{rate:.2} Gbit/s, {:.0}% of its link's {speed}",
                    100.0 * rate / speed
                )
            }
        };
    }
    if let Some(rate) = together {
        let _ = write!(table, "\nall of PE 0's together: {rate:.2} Gbit/s");
    }
    let remedy = "check the slow NIC's PCIe link (lspci -vv), that its PE is bound near it, and that \
                  no other job shares it; over TCP one core is often the limit";
    Ok(Some(Check::new("bandwidth", outcome, table).with_remedy(remedy)))
}
