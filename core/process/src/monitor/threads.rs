//! Which of the process's threads can still act. Whatever cannot be told counts as able to.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;

use symheap_base::threads::{read, sleeps};

use super::libraries::{Libraries, Owner};
use super::outsiders;

const OWN_THREADS: [&str; 6] = [
    "symheap-proxy",
    "symheap-control",
    "symheap-launch",
    "symheap-rescue",
    "symheap-reduce",
    "symheap/fabric",
];

/// A thread's name, and its snapshot as a letter.
fn stat(thread: i32) -> Option<(String, char)> {
    let stat = read(thread, "stat");
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.into(), rest.chars().next()?))
}

/// The system call in which a thread sleeps.
struct Sleep {
    number: libc::c_long,
    arguments: [usize; 6],
    stack_pointer: usize,
    instruction: usize,
}

impl Sleep {
    fn of(thread: i32) -> Option<Self> {
        let call = read(thread, "syscall");
        let (number, words) = call.split_once(' ')?;
        let hex = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: [_; 8] =
            Vec::from_iter(words.split_whitespace().map_while(hex)).try_into().ok()?;
        let [arguments @ .., stack_pointer, instruction] = words;
        Some(Self { number: number.parse().ok()?, arguments, stack_pointer, instruction })
    }

    /// The operation and the value of a wait on a futex that has no time limit.
    fn endless_futex(&self) -> Option<(i32, i32)> {
        let [_, operation, value, limit, ..] = self.arguments;
        let command = operation as i32 & libc::FUTEX_CMD_MASK;
        let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI];
        (self.number == libc::SYS_futex && waits.contains(&command) && limit == 0)
            .then_some((operation as i32, value as i32))
    }

    /// Whether only this process can wake it: it waits for a lock, a condition or a semaphore.
    fn is_parked(&self) -> bool {
        self.endless_futex().is_some_and(|(operation, _)| operation & libc::FUTEX_PRIVATE_FLAG != 0)
    }

    /// `pthread_join` waits on a futex that holds the other thread's id.
    fn is_joining(&self, threads: &BTreeSet<i32>) -> bool {
        self.endless_futex().is_some_and(|(_, value)| threads.contains(&value))
    }
}

pub fn is_parked(thread: i32) -> bool {
    Sleep::of(thread).is_some_and(|sleep| sleep.is_parked())
}

/// Whether the main thread has exited, or waits for another thread.
pub fn is_main_idle() -> bool {
    let main = std::process::id() as i32;
    Sleep::of(main).map_or_else(
        || stat(main).is_some_and(|(_, snapshot)| snapshot == 'Z'),
        |sleep| sleep.endless_futex().is_some(),
    )
}

fn all() -> Option<BTreeSet<i32>> {
    let names = fs::read_dir("/proc/self/task").ok()?;
    names.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// The threads that are in no wait of the library.
#[derive(Default)]
pub struct Census {
    /// Those that may still act. A process that descends from this one counts as one.
    pub free: usize,
    /// Those parked by the program's own code, which a signal handler could wake.
    pub parked: usize,
    /// Grows whenever a parked thread has run. Threads that wake each other in turn may each be
    /// parked as they are looked at.
    pub wakeups: u64,
    pub is_proxy_awake: bool,
}

impl Census {
    /// What is assumed without looking.
    pub fn running() -> Self {
        Self { free: 1, ..Self::default() }
    }

    /// Counts no more than `enough` free threads. A GPU driver's threads are idle only if the PE
    /// `knows_gpu`, and so can tell whether that has work.
    pub fn take(waiting: &BTreeSet<i32>, knows_gpu: bool, enough: usize) -> Self {
        let Some(threads) = all() else { return Self::running() };
        let (mut census, libraries) = (Self::default(), LazyCell::new(Libraries::read));
        let is_runtime =
            |owner: &Owner| *owner == Owner::Runtime || *owner == Owner::GpuDriver && knows_gpu;
        for &thread in threads.difference(waiting) {
            let (name, snapshot) = stat(thread).unwrap_or_default();
            census.is_proxy_awake |= name == "symheap-proxy" && snapshot != 'S';
            if OWN_THREADS.contains(&&*name) || snapshot == 'Z' {
                continue;
            }
            let sleep = Sleep::of(thread);
            let frames = sleep
                .as_ref()
                .and_then(|sleep| libraries.frames(sleep.stack_pointer, sleep.instruction))
                .unwrap_or_default();
            match sleep {
                // A runtime's progress thread may wake by itself, but runs none of the program.
                Some(_) if !frames.is_empty() && frames.iter().all(is_runtime) => {}
                Some(_) if frames.contains(&Owner::GpuDriver) && !knows_gpu => census.free += 1,
                Some(sleep) if sleep.is_parked() => {
                    census.parked += usize::from(!frames.first().is_some_and(is_runtime));
                    census.wakeups += sleeps(thread);
                }
                Some(sleep) if sleep.is_joining(&threads) => census.wakeups += sleeps(thread),
                _ => census.free += 1,
            }
            if census.free >= enough {
                return census;
            }
        }
        // A listing can miss a thread that starts as another ends.
        census.free = census.free.max(usize::from(all().as_ref() != Some(&threads)));
        census.free += usize::from(outsiders::has_descendant(threads));
        census
    }
}
