//! One PE's side of the watchdog. It runs on the control thread.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use symheap_proxy::descriptor::Op;
use symheap_proxy::{GpuState, LinkState, Outstanding, RingState};

use super::state::{Need, Question, Stall, Standing, State, Urgency, Waiting, Word};
use super::waits::{LASTING, WaitId, Waits};
use super::{symbols, threads};
use crate::condition::Compare;
use crate::gpu::Probe;
use crate::kernels::KernelWait;
use crate::pe::Pe;
use crate::trigger::MOST_NAMED;
use symheap_proxy::trigger::Awaited;

/// How often the observer looks.
pub const TICK: Duration = Duration::from_millis(200);
/// A longer gap between looks means that the process was stopped, which is no fault of a wait's.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// The age at which outstanding work counts as stalled.
const STALLED: Duration = Duration::from_secs(1);
const ENGINE_PATIENCE: Duration = Duration::from_millis(100);

/// `SYMHEAP_WARN_AFTER` and `SYMHEAP_TIMEOUT`.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub warn_after: Option<Duration>,
    pub timeout: Option<Duration>,
}

/// Something whose age is kept. A stall is named by how far it has got.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Wait(WaitId),
    KernelWait((usize, u32)),
    Link { lane: u16, pe: u32, completed: u64 },
    Ring { ring: usize, completed: u64 },
    Gpu { completed: u64 },
}

#[derive(Clone, Copy)]
struct Record {
    id: u64,
    age: Duration,
    is_reported: bool,
}

pub struct Observer {
    waits: Arc<Waits>,
    limits: Limits,
    last_look: Instant,
    records: HashMap<Subject, Record>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Observer {
    pub fn new(waits: Arc<Waits>, limits: Limits) -> Self {
        Self { waits, limits, last_look: Instant::now(), records: HashMap::new() }
    }

    /// The PE's standing, and the limit that something on it has reached.
    pub fn tick(&mut self, pe: Option<&Pe>) -> (Standing, Option<Urgency>) {
        let state = self.look(pe, None, false);
        let timeout = self
            .limits
            .timeout
            .filter(|limit| self.records.values().any(|record| record.age >= *limit));
        (
            state.standing,
            timeout.map(Urgency::Timeout).or(state.is_overdue.then_some(Urgency::Warning)),
        )
    }

    pub fn answer(&mut self, pe: Option<&Pe>, question: Question) -> State {
        let query = self.waits.confirm();
        let state = self.look(pe, Some(query), question.is_detailed);
        if question.is_warning {
            self.records.values_mut().for_each(|record| record.is_reported = true);
        }
        state
    }

    /// With a `query`, only the waits that have answered it count as blocked.
    fn look(&mut self, pe: Option<&Pe>, query: Option<u64>, is_detailed: bool) -> State {
        let elapsed =
            std::mem::replace(&mut self.last_look, Instant::now()).elapsed().min(LONGEST_TICK);
        let previous = std::mem::take(&mut self.records);
        let mut track = |subject: Subject, age| {
            let new = || Record { id: self.waits.new_id(), age, is_reported: false };
            let known =
                previous.get(&subject).map(|known| Record { age: known.age + elapsed, ..*known });
            *self.records.entry(subject).or_insert_with(|| known.unwrap_or_else(new))
        };

        let (mut waits, mut blocked) = (Vec::new(), std::collections::BTreeSet::new());
        for (id, entry) in self.waits.entries() {
            let Some(need) = entry.need else { continue };
            let is_confirmed = query.is_none_or(|query| entry.answered >= query);
            if is_confirmed && !need.is_external() {
                blocked.insert(entry.thread);
            }
            let (routine, age) = (entry.routine.to_string(), track(Subject::Wait(id), LASTING).age);
            let source = is_detailed.then(|| entry.stack.describe()).flatten();
            waits.push(Waiting { id, routine, need, age, in_kernel: false, is_confirmed, source });
        }
        let kernel_waits =
            pe.iter().flat_map(|pe| pe.platforms().flat_map(|platform| platform.waits(pe)));
        for KernelWait { key, routine, need } in kernel_waits {
            let Record { id, age, .. } = track(Subject::KernelWait(key), LASTING);
            waits.push(Waiting {
                id,
                routine,
                need,
                age,
                in_kernel: true,
                is_confirmed: false,
                source: None,
            });
        }
        // A trigger that can fire does so now, and shows as activity.
        let is_settled = pe.filter(|_| query.is_some()).is_none_or(settle_triggers);
        let Outstanding { links, rings, gpu } =
            pe.map(|pe| pe.engine.outstanding()).unwrap_or_default();
        let is_idle = is_settled && links.is_empty() && rings.is_empty();
        let links = links.into_iter().map(|link @ LinkState { lane, pe, completed, .. }| {
            (Subject::Link { lane, pe, completed }, stalled_link(link))
        });
        let rings = rings.into_iter().map(|state @ RingState { ring, completed, .. }| {
            (Subject::Ring { ring, completed }, stalled_ring(state))
        });
        let gpu =
            gpu.map(|state| (Subject::Gpu { completed: state.completed }, stalled_gpu(state)));
        let stalls = links
            .chain(rings)
            .chain(gpu)
            .map(|(subject, stall)| Stall { age: track(subject, Duration::ZERO).age, ..stall });
        let stalls = Vec::from_iter(stalls.filter(|stall| stall.age >= STALLED));

        if let Some(pe) = pe.filter(|_| query.is_some()) {
            waits.iter_mut().for_each(|wait| complete(pe, &mut wait.need, is_detailed));
        }
        let is_counted = query.is_some() || !blocked.is_empty() || threads::has_main_exited();
        let free_threads = if is_counted { threads::count_free(blocked) } else { 1 };
        let is_overdue = |record: &Record| {
            !record.is_reported && self.limits.warn_after.is_some_and(|limit| record.age >= limit)
        };
        let operations = pe.filter(|_| query.is_some()).map(|pe| pe.engine.activity());
        State {
            pid: std::process::id(),
            standing: standing(pe, &waits, &stalls, is_idle, free_threads),
            fingerprint: hash((
                operations,
                Vec::from_iter(waits.iter().map(|wait| (wait.id, seen(&wait.need)))),
            )),
            waits,
            stalls,
            triggers: pe.filter(|_| is_detailed).map_or(Vec::new(), armed),
            free_threads,
            world_step: pe.map_or(0, |pe| pe.world().steps()),
            is_overdue: self.records.values().any(is_overdue),
        }
    }
}

/// Returns whether every trigger that was due has been issued.
fn settle_triggers(pe: &Pe) -> bool {
    let (triggers, deadline) = (pe.engine.triggers(), Instant::now() + ENGINE_PATIENCE);
    let asked = triggers.ask();
    while !triggers.has_settled(asked) && Instant::now() < deadline {
        pe.engine.doze(Duration::from_millis(1));
    }
    triggers.has_settled(asked)
}

fn armed(pe: &Pe) -> Vec<Word> {
    let describe = |Awaited { address, threshold, triggers }| {
        let (compare, object) = (Compare::GreaterOrEqual as i32, object_name(pe, address));
        let word = Word {
            address,
            width: 8,
            compare,
            wanted: threshold,
            others: triggers - 1,
            object,
            ..Word::default()
        };
        Word { seen: read(pe, &word), ..word }
    };
    pe.engine.triggers().awaited(MOST_NAMED, |_| true).into_iter().map(describe).collect()
}

fn seen(need: &Need) -> Option<u64> {
    if let Need::Word(word) = need { word.seen } else { None }
}

fn standing(
    pe: Option<&Pe>,
    waits: &[Waiting],
    stalls: &[Stall],
    is_idle: bool,
    free_threads: usize,
) -> Standing {
    let on_host =
        |test: fn(&Need) -> bool| waits.iter().any(|wait| !wait.in_kernel && test(&wait.need));
    let in_finalize = on_host(|need| matches!(need, Need::Meeting(meeting) if meeting.is_finalize));
    let has_left = is_idle && on_host(|need| matches!(need, Need::Dismissal { .. }));
    let has_kernel_wait = waits.iter().any(|wait| wait.in_kernel);
    let has_finished = is_idle && in_finalize;
    // Kernels on a GPU may act at any time, unless finalize has seen them end.
    let is_still = free_threads == 0 && (in_finalize || pe.is_some_and(Pe::is_gpu_idle));
    Standing {
        is_blocked: has_left || is_idle && is_still,
        has_left,
        is_finalizing: has_finished
            || is_idle && has_kernel_wait && on_host(|need| *need == Need::Kernels),
        has_finished,
        in_finalize,
        in_collective: on_host(
            |need| matches!(need, Need::Meeting(meeting) if !meeting.is_finalize),
        ),
        has_kernel_wait,
        has_stall: !stalls.is_empty(),
    }
}

fn stalled_link(
    LinkState { pe, oldest: (op, bytes), submitted, posted, completed, .. }: LinkState,
) -> Stall {
    let what = match op {
        Op::Put => format!("a put of {bytes} bytes to PE {pe}"),
        Op::Get => format!("a get of {bytes} bytes from PE {pe}"),
        Op::Atomic | Op::FetchAtomic => format!("an atomic or a signal on PE {pe}"),
        _ => format!("the start of a large put or get with PE {pe}"),
    };
    let detail = positions("queue", submitted, completed, submitted - posted);
    Stall { peer: Some(pe), what, age: Duration::ZERO, detail }
}

fn stalled_ring(RingState { ring, submitted, consumed, completed }: RingState) -> Stall {
    let what = format!("an entry in the kernels' ring {ring}");
    let detail = positions("ring", submitted, completed, submitted.saturating_sub(consumed));
    Stall { peer: None, what, age: Duration::ZERO, detail }
}

fn positions(queue: &str, submitted: u64, completed: u64, waiting: u64) -> String {
    format!("{queue}: submitted {submitted}, completed {completed}, waiting {waiting}")
}

fn stalled_gpu(GpuState { obstacle, .. }: GpuState) -> Stall {
    let what = "a copy or an atomic on GPU memory".into();
    Stall { peer: None, what, age: Duration::ZERO, detail: obstacle }
}

/// Adds what the waiter left for a survey to find out.
fn complete(pe: &Pe, need: &mut Need, is_detailed: bool) {
    match need {
        Need::Word(word) => {
            word.seen = read(pe, word);
            if is_detailed {
                word.object = object_name(pe, word.address);
            }
        }
        Need::Lock { address, object, .. } if is_detailed => *object = object_name(pe, *address),
        Need::Meeting(meeting) if !is_detailed => meeting.members.clear(),
        _ => {}
    }
}

fn read(pe: &Pe, &Word { address, width, .. }: &Word) -> Option<u64> {
    let width = Some(usize::from(width)).filter(|width| [1, 2, 4, 8].contains(width))?;
    let mut probe = Probe::new(pe, Some(pe.spaces().find_words(address, width, 1).ok()?), width);
    let deadline = Instant::now() + ENGINE_PATIENCE;
    while Instant::now() < deadline {
        if let Some(view) = probe.look() {
            // SAFETY: the view is of a checked word, and a space stays mapped until finalize.
            return Some(unsafe { crate::condition::load(view, width as u8) });
        }
        pe.engine.doze(Duration::from_millis(1));
    }
    None
}

/// The same on every PE, so that their lines can be shared.
pub fn object_name(pe: &Pe, address: usize) -> String {
    let within =
        |offset, whole| if offset == 0 { whole } else { format!("byte {offset} of {whole}") };
    if let Some((offset, block)) = pe.block_at(address) {
        let site = block.site.describe().map_or(String::new(), |site| format!(" allocated {site}"));
        return within(offset, format!("a heap block of {} bytes{site}", block.size));
    }
    match (symbols::variable(address), pe.spaces().find(address, 1)) {
        (Some((name, offset)), _) => within(offset, name),
        (None, Ok(at)) => format!("byte {} of {}", at.place().offset, at.space_name()),
        (None, Err(_)) => "memory that has been freed".into(),
    }
}
