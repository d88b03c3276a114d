//! The rule for errors, and where the library's messages go.

use std::sync::Mutex;

use symheap::{Array, ErrorKind, Location, Reduction, Result, Shmem, Signal, Team};

use crate::strided::shape;
use crate::{NPES, as_job, is_pe, launch, on_each_route};

/// Too many words for one exchange, so that a collective reaches the other members' arrays.
pub const LEN: usize = 4096;

/// The even PEs or the odd ones, whichever this PE is among.
pub fn half(shmem: &Shmem) -> Result<Team<'_>> {
    shmem.world().split_2d(2).map(|(_, column)| column)
}

/// Every call that can name a PE outside a space's team is refused, and changes nothing. The arrays
/// are zeros in a space of `half`.
pub fn outsiders_are_refused<M: Location>(
    shmem: &Shmem,
    [a, b]: [&Array<u64, M>; 2],
) -> Result<()> {
    let (world, outsider) = (shmem.world(), shmem.my_pe() ^ 1);
    let (peer, heap, word) = (shmem.pe(outsider)?, shmem.alloc::<u64>(LEN)?, shmem.alloc(1)?);
    let (ones, mut local) = (vec![1; LEN], vec![1; LEN]);
    let (word, set, every_other) = (&word[0], Signal::Set(1), shape(8, 1, 2, 2));
    shmem.pe(shmem.my_pe())?.put(b, &ones)?;
    let results = [
        peer.put(a, &ones),
        peer.get(&mut local, a),
        peer.get_symmetric(&heap, b),
        peer.put_signal(a, &ones, word, set),
        peer.put_signal(&heap, &ones, &a[0], set),
        peer.get_signal(&heap, b, word, set),
        peer.put_strided(a, &ones, every_other),
        peer.get_strided(&mut local, a, every_other),
        peer.get_strided_symmetric(&heap, b, every_other),
        peer.when(word, 0).put_signal(a, b, word, set),
        peer.when(word, 0).put_signal(&heap, b, &a[0], set),
        peer.when(word, 0).get_signal(&heap, b, word, set),
        peer.when(word, 0).update(&a[0], set),
        shmem.nonblocking(|scope| scope.put(a, &ones, outsider)),
        shmem.nonblocking(|scope| scope.put_signal(&heap, &ones, &a[0], set, outsider)),
        shmem.nonblocking(|scope| scope.get(&mut local, a, outsider)),
        shmem.nonblocking(|scope| scope.get_symmetric(&heap, b, outsider)),
        // The two halves' spaces have the same id, so the PEs agree on these calls' arguments.
        world.broadcast(b, 0),
        world.collect(a, &ones[..1]).map(drop),
        world.fcollect(a, &ones[..LEN / NPES]),
        world.alltoall(a, &ones),
        world.alltoall_strided(a, &ones, every_other),
        world.reduce(a, b, Reduction::Sum),
        world.reduce(&heap, b, Reduction::Sum),
        world.inclusive_sum(a, b),
        world.exclusive_sum(&heap, b),
    ];
    for (index, result) in results.into_iter().enumerate() {
        let error = result.expect_err(&format!("call {index}"));
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains("is outside the team of the space"), "{error}");
    }
    shmem.barrier()?;
    assert_eq!([a.to_vec(), heap.to_vec()], [[0; LEN]; 2]);
    assert_eq!((&b.to_vec(), &local, word.load()), (&ones, &ones, 0));
    Ok(())
}

#[test]
fn a_pe_outside_a_spaces_team_is_an_error() {
    on_each_route(|shmem, _, _| {
        let space = half(shmem)?.space(2 * 8 * LEN)?;
        outsiders_are_refused(shmem, [&space.alloc(LEN)?, &space.alloc(LEN)?])
    });
}

#[test]
fn a_refused_write_ends_the_job_with_a_puts_message() {
    if is_pe() {
        let shmem = symheap::init().unwrap();
        let space = half(&shmem).unwrap().space(8).unwrap();
        let (word, outsider) = (space.alloc::<u64>(1).unwrap(), shmem.pe(1).unwrap());
        if shmem.my_pe() == 0 {
            eprintln!("{}", outsider.put(&word, &[1]).unwrap_err());
            outsider.write(&word[0], 1);
        }
        panic!("the job went on: {:?}", shmem.barrier());
    }
    let output = launch(NPES, &[]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines =
        Vec::from_iter(stderr.lines().filter(|line| line.starts_with("symheap: PE 0: put:")));
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(matches!(lines[..], [returned, fatal] if returned == fatal), "{stderr}");
}

#[test]
fn an_init_that_is_refused_can_be_tried_again() {
    as_job(&[NPES], || {
        let gather = |_: &[u8], _: &mut [u8]| Err(std::io::Error::other("no network"));
        let id = symheap::UniqueId::from_bytes([0; symheap::UniqueId::BYTES]);
        assert!(symheap::init_with_id(&id, 0, 1).is_err());
        for (pe, n_pes) in [(0, 0), (2, 2), (0, usize::MAX), (0, 2)] {
            assert!(symheap::init_with_all_gather(pe, n_pes, gather).is_err());
        }
        symheap::init()?.finalize()
    });
}

struct Recorder(Mutex<Vec<String>>);

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let line = format!("{} {} {}", record.level(), record.target(), record.args());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

/// Makes the library warn of a trigger with that threshold, by freeing its counter.
fn cause_a_warning(shmem: &Shmem, threshold: u64) -> Result<()> {
    let counter = shmem.alloc::<u64>(1)?;
    shmem.pe(0)?.when(&counter[0], threshold).update(&counter[0], Signal::Add(1))?;
    counter.free()
}

fn warn_through_each_destination() -> Result<()> {
    static RECORDER: Recorder = Recorder(Mutex::new(Vec::new()));
    let shmem = symheap::init()?;
    symheap::use_log_crate(true);
    log::set_logger(&RECORDER).unwrap();
    log::set_max_level(log::LevelFilter::Error);
    cause_a_warning(&shmem, 101)?;
    log::set_max_level(log::LevelFilter::Warn);
    cause_a_warning(&shmem, 102)?;
    symheap::use_log_crate(false);
    cause_a_warning(&shmem, 103)?;

    let lines = RECORDER.0.lock().unwrap().clone();
    let start = format!("WARN symheap symheap: PE {}: free: cancelled 1 trigger", shmem.my_pe());
    assert!(
        matches!(&lines[..], [line] if line.starts_with(&start) && line.contains(">= 102")),
        "{lines:?}"
    );
    shmem.finalize()
}

#[test]
fn messages_go_to_the_log_crate_only_when_asked() {
    if is_pe() {
        return warn_through_each_destination().unwrap();
    }
    let output = launch(NPES, &[]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert_eq!(stderr.matches(">= 103").count(), NPES, "{stderr}");
    // What the logger refuses still reaches standard error, and what it takes does not.
    assert_eq!(stderr.matches(">= 101").count(), NPES, "{stderr}");
    assert!(!stderr.contains(">= 102"), "{stderr}");
}
