//! How work spreads over a PE's NICs. The random programs check its order there.

use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::job::{Job, at};
use super::{FIRST, add, get, put};
use crate::{LaneId, Side};

/// The bytes that each of PE 0's NICs has carried, in tenths of `whole`.
fn tenths(job: &Job, whole: usize) -> Vec<usize> {
    let bytes = job.network.counts_by_nic(0).into_iter().map(|counts| counts.bytes);
    bytes.map(|bytes| (10 * bytes + whole / 2) / whole).collect()
}

#[test]
fn a_large_transfer_is_striped_over_the_rails_that_both_ends_have() {
    const LEN: usize = 1_000_003;
    for_seeds(20, |random| {
        // On efa this memory is staged.
        let profile = random.pick(&[Profile::VERBS, Profile::CXI, Profile::EFA]);
        let (rails, shares) = random.pick(&[([2, 2], [5, 5]), ([2, 3], [5, 5]), ([2, 1], [10, 0])]);
        let job = Job::with_rails(profile, Side::Host, &rails, random);
        job.network.set_conditions(Conditions::IDEAL);
        let (source, mut dest) = (Vec::from_iter((0..LEN).map(|at| at as u8)), vec![0; LEN]);
        job.submit(FIRST, 1, put(0, &source));
        job.quiet(FIRST);
        assert!(job.pes[1].holds(at(0), &source));
        assert_eq!(tenths(&job, LEN), shares);
        job.submit(FIRST, 1, get(0, &mut dest));
        job.quiet(FIRST);
        assert!(dest == source);
        assert!(profile.name == c"efa" || tenths(&job, 2 * LEN) == shares);
    });
}

#[test]
fn contexts_and_peers_spread_over_the_rails() {
    let sends = |senders: &[(u16, u32)]| {
        let job = Job::with_rails(Profile::EFA, Side::Host, &[3; 4], &mut Random(0));
        for &(lane, pe) in senders {
            job.submit((0, LaneId(lane)), pe, add(0));
            job.quiet((0, LaneId(lane)));
        }
        Vec::from_iter(job.network.counts_by_nic(0).iter().map(|counts| counts.sends))
    };
    assert_eq!(sends(&[(100, 1), (101, 1), (102, 1)]), [1; 3]);
    assert_eq!(sends(&[(0, 1), (0, 2), (0, 3)]), [1; 3]);
}
