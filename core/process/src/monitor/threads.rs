//! Counts the process's threads that could still end a wait, from what /proc says of each. A thread
//! that cannot be classified counts as one that could, so that no deadlock is reported falsely.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;

use symheap_base::threads::{read, sleeps};

use super::external;
use super::libraries::{Libraries, Owner};

/// The names of the library's threads, which run none of the program.
const OWN_THREADS: [&str; 7] = [
    "symheap-proxy",
    "symheap-control",
    "symheap-launch",
    "symheap-rescue",
    "symheap-reduce",
    "symheap-unpin",
    "symheap/fabric",
];

/// PyTorch's threads that serve its store and watch its sockets. They run none of the program, and
/// whoever needs them counts as free, since it waits on a socket or with a time limit.
const TORCH_SERVERS: [&str; 5] =
    ["pt_tcpstore", "pt_tcpstore_uv", "gloo_tcp_loop", "pt_nccl_watchdg", "pt_nccl_heartbt"];
/// The starts of the names of threads that park until they are given work, which no signal does.
const WORKERS: [&str; 3] = ["symheap-async", "pt_autograd_", "pt_gloo_runloop"];

/// A thread's name, and the letter for its scheduling state.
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

    /// Whether the thread is *parked*: it waits for a lock, a condition or a semaphore, so that
    /// only this process can wake it.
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
        || stat(main).is_some_and(|(_, state)| state == 'Z'),
        |sleep| sleep.endless_futex().is_some(),
    )
}

fn all() -> Option<BTreeSet<i32>> {
    let names = fs::read_dir("/proc/self/task").ok()?;
    names.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// Counts of the threads that are not in one of the library's waits.
#[derive(Default)]
pub struct ThreadCounts {
    /// The threads that may still act. Descendants of this process count as one more.
    pub free: usize,
    /// The threads parked by the program's own code, which a signal handler could wake.
    pub parked: usize,
    /// It grows whenever a parked thread has run. Threads that keep waking each other may each be
    /// parked at the moment when they are examined.
    pub wakeups: u64,
    pub is_proxy_awake: bool,
}

impl ThreadCounts {
    /// The counts to use without reading /proc: some thread is running.
    pub fn assume_running() -> Self {
        Self { free: 1, ..Self::default() }
    }

    /// Counts no more than `enough` free threads. A GPU driver's threads are idle only if the PE
    /// `knows_gpu`, and so can tell whether that has work.
    pub fn count(waiting: &BTreeSet<i32>, knows_gpu: bool, enough: usize) -> Self {
        let Some(threads) = all() else { return Self::assume_running() };
        let (mut counts, libraries) = (Self::default(), LazyCell::new(Libraries::read));
        let is_runtime =
            |owner: &Owner| *owner == Owner::Runtime || *owner == Owner::GpuDriver && knows_gpu;
        for &thread in threads.difference(waiting) {
            let (name, state) = stat(thread).unwrap_or_default();
            counts.is_proxy_awake |= name == "symheap-proxy" && state != 'S';
            if OWN_THREADS.contains(&&*name) || TORCH_SERVERS.contains(&&*name) || state == 'Z' {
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
                Some(_) if frames.contains(&Owner::GpuDriver) && !knows_gpu => counts.free += 1,
                Some(sleep) if sleep.is_parked() => {
                    let is_worker = WORKERS.iter().any(|start| name.starts_with(start));
                    counts.parked +=
                        usize::from(!is_worker && !frames.first().is_some_and(is_runtime));
                    counts.wakeups += sleeps(thread);
                }
                Some(sleep) if sleep.is_joining(&threads) => counts.wakeups += sleeps(thread),
                _ => counts.free += 1,
            }
            if counts.free >= enough {
                return counts;
            }
        }
        // A listing can miss a thread that starts as another ends.
        counts.free = counts.free.max(usize::from(all().as_ref() != Some(&threads)));
        counts.free += usize::from(external::has_descendant(threads));
        counts
    }
}
