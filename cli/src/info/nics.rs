//! Finds who uses which NIC, and compares each NIC's bandwidth with its link's speed.
//!
//! The machines test one NIC each at a time. It sends to the next machine's NIC in the same place.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use symheap_base::{Error, Result};
use symheap_job::{Control, network};
use symheap_proxy::Side;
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
    nics: &[String],
    way: (u32, usize),
) -> Result<Vec<Measured>> {
    let (layout, me) = (checker.pe.transport.layout(), checker.me());
    // A rail that the partner lacks carries nothing to it.
    let reachable = &nics[..checker.pe.transport.engine().rails_to(way.0)];
    let mut turns: Vec<(u32, u8, String)> = Vec::new();
    for (pe, nics) in layout.machine(me).zip(control.gather_on_machine(&reachable.to_vec())?) {
        for (rail, nic) in (0..).zip(nics) {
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
pub fn check(checker: Checker, control: &Control) -> Result<Option<Check>> {
    let block = checker.allocate(Side::Host, 2 * PUT_BYTES)?;
    let way = (partner(checker).expect("there is another node"), block);
    let nics =
        Vec::from_iter(checker.pe.transport.engine().traffic().into_iter().map(|(nic, _)| nic));
    let measured = measure_own(checker, control, &nics, way)?;
    // Every machine sends, as it did for each NIC alone.
    let layout = checker.pe.transport.layout();
    let is_first = layout.first_on_machine(checker.me()) == checker.me();
    let together = (is_first && nics.len() > 1).then(|| measure(checker, way, None)).transpose()?;
    checker.barrier()?;
    let host = nix::unistd::gethostname().map_err(Error::system("read the host's name"))?;
    let all = control.all_gather(&(host.to_string_lossy().into_owned(), nics, measured))?;
    if checker.me() != 0 {
        return Ok(None);
    }

    let mut users = BTreeMap::<(u32, &str), Vec<String>>::new();
    for (pe, (_, nics, _)) in (0..).zip(&all) {
        for nic in nics {
            users.entry((layout.first_on_machine(pe), nic)).or_default().push(pe.to_string());
        }
    }
    let (mut outcome, mut table) = (Outcome::Passed, "each alone, with puts of 1 MiB".to_string());
    for ((machine, nic), pes) in users {
        let (host, ..) = &all[machine as usize];
        let _ = write!(table, "\n{nic} of {host}, used by PE {}: ", pes.join(", "));
        let mut found = layout.machine(machine).flat_map(|pe| &all[pe as usize].2);
        let _ = match found.find(|found| found.nic == nic) {
            None => write!(table, "not tried, since the next node's PE has fewer"),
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
    Ok(Some(Check::new("NICs", outcome, table).with_remedy(remedy)))
}
