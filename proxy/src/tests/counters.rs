//! A lane's counts of the requests that it has taken and finished.

use symheap_simulator::for_seeds;

use super::job::{Job, at};
use super::{FIRST, fetch_add, put};
use crate::Tally;

#[test]
fn a_request_is_counted_as_completed_only_once_it_has_taken_effect() {
    for_seeds(20, |random| {
        let (job, mut old) = (Job::new(2, random), u64::MAX);
        // Small puts share messages, and large ones take several work requests.
        let puts = [8, 8, 100_000, 8, 20_000, 8].map(|len| vec![1; len]);
        let offset = |index: usize| 8 + index * 100_000;
        let check = || {
            let counters = job.engines[0].counters(FIRST.1);
            let mut done = puts.iter().enumerate().take(counters.completed.writes as usize);
            assert!(done.all(|(index, data)| job.pes[1].holds(at(offset(index)), data)));
            assert!(counters.completed.reads <= job.pes[1].word(0));
            counters
        };
        for (index, data) in puts.iter().enumerate() {
            job.submit(FIRST, 1, put(offset(index), data));
            assert_eq!(check().issued, Tally { writes: index as u64 + 1, reads: 0 });
        }
        job.submit(FIRST, 1, fetch_add(0, &mut old));
        let all = Tally { writes: 6, reads: 1 };
        assert_eq!((check().issued, check().completed.reads), (all, 0));
        job.until(|| check().completed == all);
        assert_eq!(old, 0);
    });
}
