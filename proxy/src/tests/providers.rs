//! Which providers are taken, and which route a transfer takes on each.

use symheap_simulator::{Gpus, LIBRARY, Network, Profile, Random, for_seeds};

use super::job::{Job, SIDES, at, lend};
use super::{FIRST, put};
use crate::libfabric::Catalog;
use crate::{Action, Request, Side};

const LEN: usize = 100_000;

#[test]
fn a_provider_that_demands_too_much_is_not_chosen() {
    for (profile, lack) in [
        (Profile { mode: Profile::RX_CQ_DATA, ..Profile::EFA }, "modes 0x100000000000000"),
        (Profile { mode: Profile::MSG_PREFIX, ..Profile::EFA }, "modes 0x400000000000000"),
        (Profile { key_size: 16, ..Profile::EFA }, "keys that fit 8 bytes"),
        (Profile { max_msg_size: 8192, ..Profile::EFA }, "messages of 16384 bytes"),
        (Profile { fabric: c"efa-direct", ..Profile::EFA }, "messages of 16384 bytes"),
    ] {
        let _network = Network::new(profile, &mut Random(0));
        let catalog = Catalog::of(&LIBRARY).unwrap();
        assert_eq!(catalog.ports(), [], "{profile:?}");
        let reason = &catalog.unusable().unwrap()["efa"];
        assert!(reason.starts_with("lacks") && reason.ends_with(lack), "{reason}");
    }
}

#[test]
fn large_transfers_use_rma_where_it_reaches_and_are_staged_elsewhere() {
    for_seeds(120, |random| {
        let (profile, near, far) =
            (Profile::random(random), random.pick(&SIDES), random.pick(&SIDES));
        let (job, from) = (Job::on(profile, far, 2, random), random.below(2));
        let (sender, to) = ((from, FIRST.1), 1 - from);
        let mut source = vec![random.word() as u8 | 1; LEN];
        let mut dest = vec![0; LEN];
        // SAFETY: the buffers are kept, and are looked at only after each quiet.
        let [put, get] =
            [&mut source, &mut dest].map(|bytes| unsafe { lend(near, &mut bytes[..]) });
        job.submit(sender, to as u32, Request::new(at(0), Action::Put(put.source())));
        job.quiet(sender);
        assert!(job.pes[to].holds(at(0), &source));
        job.submit(sender, to as u32, Request::new(at(0), Action::Get(get.dest())));
        job.quiet(sender);
        assert!(dest == source);

        let ends = [(from, near), (to, far)];
        let reads =
            ends.iter().all(|(pe, side)| *side == Side::Host || job.network.reaches_gpu(*pe));
        let writes = reads && profile.has_writedata && profile.cq_data_size >= 4;
        let (counts, pieces) = (job.network.counts(from), LEN.div_ceil(profile.max_msg_size));
        // A last piece that fits in a message is packed.
        let rest = LEN % profile.max_msg_size;
        let (pieces, packed) = if rest < 16_000 { (pieces - 1, rest) } else { (pieces, 0) };
        assert_eq!(
            [counts.writes, counts.reads],
            [writes, reads].map(|rma| usize::from(rma) * pieces)
        );
        for (pe, side) in ends {
            let staged: usize =
                [writes, reads].map(|rma| if rma { packed } else { LEN }).iter().sum();
            assert_eq!(job.pes[pe].gpu.copied(), if side == Side::Gpu { staged } else { 0 });
        }
    });
}

#[test]
fn an_endpoint_closes_in_order_with_a_transfer_in_flight() {
    let source = vec![1; LEN];
    let profile = Profile { gpus: Gpus::NotOffered, ..Profile::VERBS };
    let job = Job::on(profile, Side::Host, 2, &mut Random(0));
    job.submit(FIRST, 1, put(0, &source));
    job.until(|| job.network.counts(0).writes == 1);
    // The network checks the order as it drops.
}
