//! Requests that a PE's own checks would have refused, against the real spaces of their target.

use std::panic::{AssertUnwindSafe, catch_unwind};

use symheap_proxy::descriptor::Place;
use symheap_proxy::{Action, LaneId, Request, Side, Source};
use symheap_simulator::{Profile, for_seeds};

use super::cluster::{Cluster, HEAP};

/// Has PE 0 put to PE 1, and returns the job's report.
fn put(cluster: &Cluster, place: Place, data: &[u8]) -> Option<String> {
    let (engine, lane) = (cluster.pes[0].transport.engine(), LaneId::DEFAULT);
    // SAFETY: the data is kept until the put is quiet, or the job has ended.
    let mut request = Request::new(place, Action::Put(unsafe { Source::of(data) }));
    let finish = AssertUnwindSafe(|| {
        while engine.submit(lane, 1, &mut request, false).is_none() {
            cluster.tick();
        }
        let epoch = engine.fence(lane);
        while epoch.is_some_and(|epoch| !engine.is_quiet(lane, epoch, None)) {
            cluster.tick();
        }
    });
    catch_unwind(finish).err().map(|report| *report.downcast().unwrap())
}

/// # Safety
/// The range is mapped.
unsafe fn is_zero(start: usize, len: usize) -> bool {
    // SAFETY: by the contract.
    unsafe { std::slice::from_raw_parts(start as *const u8, len) }.iter().all(|byte| *byte == 0)
}

/// What follows a PE's heap is mapped, and is its neighbour's: no guard page would tell.
#[test]
fn a_put_beyond_a_heap_is_reported_and_reaches_no_neighbour() {
    for_seeds(24, |random| {
        let cluster = Cluster::new(&[0, 1, 1], Profile::random(random), random);
        let spaces = cluster.pes[1].transport.spaces();
        let end = spaces.find(spaces.heap_base(Side::Host) + HEAP, 0).unwrap();
        let (data, at) = ([1; 64], |offset| Place { offset, ..end.place() });
        assert_eq!(put(&cluster, at(0), &data), None);

        let beyond = [HEAP as u64 - 63, HEAP as u64, u64::MAX - 64].map(at);
        let elsewhere = [3, 200, 256, u16::MAX].map(|space| Place { space, offset: 0 });
        let stray = random.pick(&[&beyond[..], &elsewhere].concat());
        let report = put(&cluster, stray, &data).expect("no report");
        // The target refuses a message, and the network an offloaded write.
        let is_write = cluster.network.counts(0).writes > 0;
        let reason = if is_write { "toward PE 1" } else { "PE 0 addressed 64 bytes" };
        assert!(report.contains(reason), "{report}");
        // SAFETY: these are the end of one heap and the start of the next.
        assert!(unsafe { is_zero(end.address() - 64, 128) });
    });
}

/// PE 0 is not told of the destruction, and so acts as a message that was held up through it.
#[test]
fn a_late_put_to_a_destroyed_space_never_lands_in_its_successor() {
    for_seeds(24, |random| {
        // Shorter keys would now and then be drawn twice.
        let profile = Profile { key_size: 4, ..Profile::random(random) };
        let (cluster, len) = (Cluster::new(&[0, 1], profile, random), random.pick(&[8, 40_000]));
        let (owner, call) = (&cluster.pes[1], cluster.pes[1].call(c"test"));
        let create = || {
            let space =
                owner.created.create(call, owner.teams.shared(), len, Ok(Side::Host)).unwrap();
            let start = Place { space: space.view().id, offset: 0 };
            assert_eq!(put(&cluster, start, &vec![0; len]), None);
            (space, start)
        };
        let (first, stale) = create();
        // SAFETY: only the stray message names it again, and that is refused.
        unsafe { owner.created.destroy(call, &first) }.unwrap();
        let (second, start) = create();
        assert_eq!(stale.space as u8, start.space as u8, "it has the same index");

        let report = put(&cluster, stale, &vec![1; len]).expect("no report");
        // The target refuses a message, and the network a write.
        let is_write = cluster.network.counts(0).writes > 0;
        let reason = if is_write { "toward PE 1" } else { "PE 0 addressed" };
        assert!(report.contains(reason), "{report}");
        // SAFETY: the space is live, and that long.
        assert!(unsafe { is_zero(second.view().base, len) });
    });
}
