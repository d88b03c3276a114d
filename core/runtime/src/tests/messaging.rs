//! Message passing among any PEs of any layout, with many requests under way at once.

use bytemuck::{cast_slice, cast_slice_mut};
use symheap_base::Result;
use symheap_proxy::{Dest, Side, Source};
use symheap_simulator::{Profile, Random, for_seeds};

use super::cluster::{Cluster, HEAP};
use crate::call::Call;
use crate::collective::{Operation, Reduction, check_earlier_calls};
use crate::messaging::{Communicator, Label, Messenger, Pattern, RequestId};
use crate::wait::Waiter;

/// In words: nothing, what rides in a ballot, what goes whole to a far PE, and many slots' worth.
const LENGTHS: [usize; 6] = [0, 1, 1024, 1025, 7001, 70_001];
const LABEL: Label = Label { name: b"test", detail: b"", bytes: None, root: None };

/// One member's side of a test.
struct Member<'a> {
    waiter: &'a Waiter<'a>,
    messenger: &'a Messenger,
    members: Communicator,
    pes: &'a [u32],
    rank: usize,
}

impl Member<'_> {
    fn start(&self, label: Label, pattern: Pattern) -> RequestId {
        self.messenger.start(Call::of(self.waiter), &self.members, label, pattern).unwrap()
    }

    async fn finish(&self, id: RequestId) -> Result<u32> {
        self.waiter.until(|| self.messenger.test(Call::of(self.waiter), id)).await;
        self.messenger.finish(Call::of(self.waiter), id)
    }
}

/// Runs `body` on at least two PEs of a random layout, in a random order.
fn among_some(random: &mut Random, body: impl AsyncFn(Member)) {
    let (npes, nodes) = (random.pick(&[2, 3, 4, 6, 7, 9]), random.pick(&[1, 2, 3, 9]));
    let layout = Vec::from_iter((0..npes).map(|pe| pe % nodes));
    let cluster = Cluster::new(&layout, Profile::random(random), random);
    let mut pes = Vec::from_iter((0..npes as u32).filter(|pe| *pe < 2 || !random.one_in(6)));
    pes.sort_by_cached_key(|_| random.pick(&[0, 1, 2]));
    cluster.run(random, async |pe, waiter| {
        let (me, spaces) = (pe.transport.me(), pe.transport.spaces());
        let Some(rank) = pes.iter().position(|pe| *pe == me) else { return };
        let block = spaces.find(spaces.heap_base(Side::Host), HEAP).unwrap();
        let messenger = &Messenger::new(&pe.transport, block);
        let members = Communicator::new(me, npes as u32, &pes, b"").unwrap();
        body(Member { waiter, messenger, members, pes: &pes, rank }).await;
        // A far PE's last message may need this one's engine to go on.
        waiter.engine().ask_for_acknowledgements();
        waiter.until(|| waiter.engine().outstanding().links.is_empty()).await;
        check_earlier_calls(&pe.transport, true).unwrap();
    });
}

fn values(seed: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (seed * 1_000_003 + index) as u32).collect()
}

fn source(words: &[u32]) -> Source {
    // SAFETY: each test leaves its arrays alone until it has finished its requests.
    unsafe { Source::of(cast_slice(words)) }
}

fn dest(words: &mut [u32]) -> Dest {
    // SAFETY: as in `source`.
    unsafe { Dest::of(cast_slice_mut(words)) }
}

fn sum() -> Operation {
    Operation::of::<u32>(Reduction::Sum).unwrap()
}

#[test]
fn collectives_that_start_together_run_in_order() {
    for_seeds(24, |random| {
        let len = random.pick(&LENGTHS);
        among_some(random, async |me| {
            let (size, mut array) = (me.pes.len(), values(me.rank, len));
            let (array_dest, mut copy) = (dest(&mut array), values(me.rank, len));
            let from_last = Label { root: Some(size as i64 - 1), ..LABEL };
            let requests = [
                me.start(LABEL, Pattern::Reduce(array_dest, sum())),
                me.start(from_last, Pattern::Broadcast(dest(&mut copy))),
                me.start(LABEL, Pattern::Reduce(array_dest, sum())),
            ];
            for id in requests.into_iter().rev() {
                me.finish(id).await.unwrap();
            }
            let each = |index| (0..size).map(move |rank| size * (rank * 1_000_003 + index));
            assert!(array.into_iter().eq((0..len).map(|index| each(index).sum::<usize>() as u32)));
            assert!(copy == values(size - 1, len));
        });
    });
}

#[test]
fn an_exchange_moves_uneven_arrays_and_reports_a_wrong_size_to_both_sides() {
    for_seeds(16, |random| {
        let shift = random.pick(&[0, 1, 2, 3, 4, 5]);
        among_some(random, async |me| {
            let (rank, ranks) = (me.rank, 0..me.pes.len());
            let array = |from, to| values(16 * from + to, LENGTHS[(from + 2 * to + shift) % 6]);
            let sent = Vec::from_iter(ranks.clone().map(|to| array(rank, to)));
            let mut rooms = Vec::from_iter(ranks.clone().map(|from| array(from, rank)));
            rooms.iter_mut().for_each(|room| room.fill(0));
            if rank == 1 {
                rooms[0].push(0);
            }
            let sends = &Vec::from_iter((0..).zip(sent.iter().map(|array| source(array))));
            let receives = &Vec::from_iter((0..).zip(rooms.iter_mut().map(|room| dest(room))));
            let id = me.start(LABEL, Pattern::Exchange { sends, receives, operation: None });
            let error = me.finish(id).await.err().map(|error| error.to_string());
            let report = format!("PE {} sends {} bytes", me.pes[0], 4 * array(0, 1).len());
            // The sender of a whole message has gone on by then.
            assert!(error.as_ref().map_or(rank != 1, |error| rank < 2 && error.contains(&report)));
            for from in ranks.filter(|from| (*from, rank) != (0, 1)) {
                assert!(rooms[from] == array(from, rank));
            }
        });
    });
}

#[test]
fn sends_meet_receives_by_tag_in_any_order() {
    for_seeds(12, |random| {
        among_some(random, async |me| {
            let size = me.pes.len();
            let (to, from) = ((me.rank + 1) % size, (me.rank + size - 1) % size);
            // There are more of them than an inbox has cells, or the block has slots.
            let array = |rank, tag| values(rank + tag, LENGTHS[tag % 6]);
            let sent = Vec::from_iter((0..30).map(|tag| array(me.rank, tag)));
            let mut rooms = Vec::from_iter(sent.iter().map(|array| vec![0; array.len()]));
            let sends = Vec::from_iter(sent.iter().zip(0..).map(|(array, tag)| {
                me.start(LABEL, Pattern::Send { to: to as i64, tag, data: source(array) })
            }));
            let receives = Vec::from_iter(rooms.iter_mut().enumerate().rev().map(|(tag, room)| {
                let from = (tag % 5 != 0).then_some(from as i64);
                me.start(LABEL, Pattern::Receive { from, tag: tag as u32, room: dest(room) })
            }));
            for id in receives {
                assert_eq!(me.finish(id).await.unwrap(), me.pes[from]);
            }
            for id in sends {
                me.finish(id).await.unwrap();
            }
            assert!(rooms.iter().enumerate().all(|(tag, room)| *room == array(from, tag)));
        });
    });
}

#[test]
fn every_member_learns_of_a_mismatch_and_can_go_on() {
    for_seeds(24, |random| {
        let (len, odd) = (random.pick(&LENGTHS), random.pick(&[0, 1, 2, 5, 8]));
        among_some(random, async |me| {
            let (odd, mut array) = (odd % me.pes.len(), values(me.rank, len));
            let id = if me.rank == odd {
                let label = Label { name: b"odd", root: Some(0), ..LABEL };
                me.start(label, Pattern::Broadcast(dest(&mut array)))
            } else {
                me.start(LABEL, Pattern::Reduce(dest(&mut array), sum()))
            };
            let error = me.finish(id).await.unwrap_err().to_string();
            let names_odd = error.contains(&format!("PE {} is in odd", me.pes[odd]));
            assert!(names_odd != error.contains("this PE is in odd"), "{error}");
            assert!(array == values(me.rank, len));
            let mut count = [1];
            me.finish(me.start(LABEL, Pattern::Reduce(dest(&mut count), sum()))).await.unwrap();
            assert_eq!(count, [me.pes.len() as u32]);
        });
    });
}
