//! Which providers are taken, and which route a transfer takes on each.

use symheap_libfabric_sys::FI_MR_LOCAL;
use symheap_simulator::{Conditions, Gpus, LIBRARY, Network, Profile, Random, for_seeds};

use super::job::{Job, SIDES, at, lend};
use super::{FIRST, add, get, put};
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
fn opx_is_accepted_and_large_puts_use_rma_without_remote_cq_data() {
    for profile in [Profile::OPX, Profile::CXI, Profile::VERBS] {
        let (job, source) = (Job::on(profile, Side::Host, 2, &mut Random(0)), vec![7; LEN]);
        job.network.set_conditions(Conditions::IDEAL);
        // Behind a message, a write has a number.
        for _ in 0..2 {
            job.submit(FIRST, 1, add(LEN));
            job.submit(FIRST, 1, put(0, &source));
        }
        job.submit(FIRST, 1, add(LEN));
        job.until(|| job.pes[1].word(LEN) == 3);
        assert!(job.pes[1].holds(at(0), &source));
        job.quiet(FIRST);
        let traffic = job.engines[0].traffic()[0].1;
        assert!(job.network.counts(0).writes == 2 && traffic.writes > 0, "{traffic:?} {profile:?}");
    }
}

#[test]
fn a_passive_target_is_served_whatever_its_queue_offers_to_sleep_on() {
    for profile in [Profile::PSM3, Profile::EFA, Profile::OPX, Profile::CXI] {
        let (job, mut word) = (Job::on(profile, Side::Host, 2, &mut Random(0)), [1; 8]);
        (0..100).for_each(|_| job.step());
        job.submit(FIRST, 1, get(0, &mut word));
        job.quiet(FIRST);
        assert_eq!((word, job.engines[1].lacks_events()), ([0; 8], profile.name != c"cxi"));
    }
}

#[test]
fn cxi_has_a_receive_for_every_peer() {
    const PES: usize = 100;
    let job = Job::on(Profile::CXI, Side::Host, PES as u32, &mut Random(0));
    job.network.set_conditions(Conditions::IDEAL);
    (0..20).for_each(|_| job.step());
    (1..PES).for_each(|pe| _ = job.submit((pe, FIRST.1), 0, add(0)));
    job.until(|| job.pes[0].word(0) == PES as u64 - 1);
    assert_eq!(job.network.counts(0).unexpected, 0);
}

#[test]
fn a_gpu_that_rma_does_not_reach_has_a_reason() {
    let reason = |gpus, pe: usize| {
        let job = Job::on(Profile { gpus, ..Profile::CXI }, Side::Gpu, 2, &mut Random(0));
        job.engines[pe].gpu_route().unwrap().clone().map_err(|why| (why.is_expected, why.reason))
    };
    assert!(reason(Gpus::OnEvenPes, 0).is_ok());
    assert!(matches!(reason(Gpus::OnEvenPes, 1), Err((false, why)) if why.contains("register it")));
    assert!(matches!(reason(Gpus::NotOffered, 0), Err((false, why)) if why.contains("FI_HMEM")));
}

#[test]
fn large_transfers_use_rma_where_it_reaches_and_are_staged_elsewhere() {
    for_seeds(120, |random| {
        let (profile, near, far) =
            (Profile::random(random), random.pick(&SIDES), random.pick(&SIDES));
        // Otherwise packed pieces may become writes too.
        let profile = Profile { order: 0, completes_early: false, ..profile };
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
        let reaches =
            ends.iter().all(|(pe, side)| *side == Side::Host || job.network.reaches_gpu(*pe));
        // The buffers are not symmetric, so they would be registered for each transfer.
        let is_safe_and_cheap = match [Profile::VERBS.name, c"cxi"].contains(&profile.name) {
            true => near == Side::Gpu || profile.has_kernel_monitor,
            false => near == Side::Host && profile.mr_mode & FI_MR_LOCAL == 0,
        };
        let [writes, reads] = [reaches && is_safe_and_cheap; 2];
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
