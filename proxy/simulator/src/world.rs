//! The simulated network's state, and how transfers move through it.
//!
//! A transfer goes through *stages*. Each waits a random time in some PE's schedule, and then until
//! that PE reads its completion queue, unless its NIC does the stage alone. Time is counted in
//! *ticks*, which the test gives.
//!
//! A *port* is one open fabric, which stands for a NIC. Here `pe` is a port's index, and only
//! `Port::owner` says whose it is.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::ops::Range;
use std::slice;

use symheap_libfabric_sys::*;

use crate::memory::{Local, Memory, Remote, mask};
use crate::profile::{Conditions, Gpus, Profile, Wait};
use crate::seeds::Random;

/// Ticks with no post accepted and no stage run, after which a job is taken to hang.
const SILENCE: usize = 20_000;
/// Ticks after which a job is taken to hang, however busy it is.
const LIFETIME: usize = 5_000_000;

thread_local! {
    pub static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub fn with<T>(action: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| action(world.as_mut().expect("this thread has no network")))
}

/// What `fi_getname` gives that port.
pub fn address_of(pe: u32) -> [u8; 4] {
    pe.to_ne_bytes()
}

/// The kinds of libfabric object, in the order that they can be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Class {
    Fabric,
    Domain,
    Addresses,
    Queue,
    Endpoint,
    Registration,
}

/// What a port has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sends: usize,
    pub writes: usize,
    pub reads: usize,
    pub refusals: usize,
    /// The bytes of the sends, writes and reads.
    pub bytes: usize,
    pub registrations: usize,
    /// Messages that arrived with no receive posted for them.
    pub unexpected: usize,
}

/// A transfer that was made to fail.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub from: usize,
    pub to: usize,
    /// An injected message has no context, so its failure does not say which message it was.
    pub was_injected: bool,
}

/// What anyone who can reach an endpoint can deliver there, without a key.
#[derive(Debug)]
pub enum Stray {
    Message(Vec<u8>),
    /// The remote CQ data of an empty write.
    CqData(u64),
}

pub enum Transmit {
    Inject(Vec<u8>),
    Send,
    /// It has remote CQ data, or else completes only once it is delivered.
    Write(Remote, Option<u64>),
    Read(Remote),
}

/// A post that will complete.
pub struct Post {
    pe: usize,
    local: Local,
    context: *mut c_void,
    /// The byte that fills the provider's part of the context, to show whether the caller touches
    /// that.
    scribble: u8,
}

/// A transfer's place among the writes from its port to its target.
#[derive(Clone, Copy)]
struct Turn {
    from: usize,
    writes_before: usize,
}

/// What follows once all of a write has landed.
enum Landed {
    Notify(u64),
    Complete(Post),
    Nothing,
}

enum Stage {
    /// A transfer leaves for that PE, and its local buffer is read.
    Depart(usize, Transmit, Option<Post>, Option<Turn>),
    /// A message arrives. It brings its send, if that completes only when a receive takes it.
    Arrive(Vec<u8>, Option<Post>, Option<Turn>),
    /// A write, or the rest of one, reaches its target's memory.
    Land(Remote, Vec<u8>, Landed, Option<Turn>),
    /// A read reaches its target's memory.
    Fetch(Remote, Post, Option<Turn>),
    /// A read's data comes back.
    Return(Vec<u8>, Post),
    /// A completion enters the queue.
    Complete(Completion),
}

struct Completion {
    post: Option<Post>,
    entry: fi_cq_err_entry,
}

/// One NIC's objects, and its part of the network.
#[derive(Default)]
pub struct Port {
    /// The PE that opened it.
    pub owner: usize,
    /// The orders that it was opened with.
    pub order: u64,
    pub queue_size: usize,
    /// By peer: the ordered writes that have been posted to it, and that have landed from it.
    writes: BTreeMap<usize, (usize, usize)>,
    /// The objects that the PE has open.
    pub open: Vec<Class>,
    /// The objects that the endpoint is bound to, and `Class::Endpoint` once it is enabled.
    pub bound: Vec<Class>,
    pub has_hmem: bool,
    pub forbids_cuda: bool,
    /// The PE that each `fi_addr_t` stands for.
    pub peers: Vec<u32>,
    pub memory: Memory,
    /// Whether the next key that the caller picks turns out to be in use.
    pub key_is_taken: bool,
    pub counts: Counts,
    /// By peer: the tick at which its connection is up.
    connections: BTreeMap<usize, usize>,
    transmits: usize,
    receives: VecDeque<Post>,
    unexpected: VecDeque<(Vec<u8>, Option<Post>)>,
    /// The stages to come, by tick and then in a random order.
    schedule: BTreeMap<(usize, u64), Stage>,
    queue: VecDeque<Completion>,
}

pub struct World {
    pub profile: Profile,
    pub conditions: Conditions,
    pub random: Random,
    pub ports: Vec<Port>,
    pub posts_until_failure: Option<usize>,
    pub failure: Option<Failure>,
    /// The owner of the next ports. With `None` each has its own.
    pub opener: Option<usize>,
    /// Memory that cannot be registered.
    pub read_only: Vec<Range<usize>>,
    /// The most bytes that a port can have registered.
    pub pin_limit: usize,
    /// The stages that NICs run alone, each with its port. They are ordered as a port's own are.
    rdma: BTreeMap<(usize, u64), (usize, Stage)>,
    /// The first rule that a PE broke. A panic could not unwind through the C interface.
    violation: Option<String>,
    now: usize,
    last_active: usize,
}

impl World {
    pub fn new(profile: Profile, conditions: Conditions, random: Random) -> Self {
        let (ports, posts_until_failure, failure, violation, now, last_active) = Default::default();
        Self {
            profile,
            conditions,
            random,
            ports,
            posts_until_failure,
            failure,
            opener: None,
            read_only: Vec::new(),
            pin_limit: usize::MAX,
            rdma: BTreeMap::new(),
            violation,
            now,
            last_active,
        }
    }

    /// Notes the rule as broken unless it `holds`, for `check` to report.
    pub fn require(&mut self, pe: usize, holds: bool, rule: &str) -> Result<(), i32> {
        if !holds {
            self.violation.get_or_insert_with(|| format!("PE {pe} broke a rule: {rule}"));
        }
        holds.then_some(()).ok_or(libc::EINVAL)
    }

    pub fn check(&self) {
        if let Some(violation) = &self.violation {
            panic!("{violation}, on {:?}", self.profile);
        }
    }

    pub fn tick(&mut self) {
        self.check();
        self.now += 1;
        let is_alive = self.now < LIFETIME.min(self.last_active + SILENCE);
        assert!(is_alive, "the job hangs, on {:?} in {:?}", self.profile, self.conditions);
        while let Some(next) = self.rdma.first_entry()
            && next.key().0 <= self.now
        {
            let (pe, stage) = next.remove();
            self.run(pe, stage);
        }
    }

    /// The indices of a PE's ports. PEs open theirs in order.
    pub fn ports_of(&self, pe: usize) -> Range<usize> {
        let first = |pe| self.ports.partition_point(|port| port.owner < pe);
        first(pe)..first(pe + 1)
    }

    pub fn reaches_gpu(&self, pe: usize) -> bool {
        let Port { has_hmem, owner, .. } = self.ports[pe];
        has_hmem && (self.profile.gpus == Gpus::Everywhere || owner.is_multiple_of(2))
    }

    pub fn would_wake(&self, pe: usize) -> bool {
        self.profile.wait != Wait::Silent && self.is_readable(pe)
    }

    pub fn is_readable(&self, pe: usize) -> bool {
        let Port { schedule, queue, .. } = &self.ports[pe];
        !queue.is_empty() || schedule.first_key_value().is_some_and(|(key, _)| key.0 <= self.now)
    }

    pub fn is_idle(&self) -> bool {
        self.rdma.is_empty()
            && self.ports.iter().all(|port| {
                port.schedule.is_empty() && port.queue.is_empty() && port.unexpected.is_empty()
            })
    }

    pub fn deliver_stray(&mut self, pe: usize, stray: Stray) {
        match stray {
            Stray::Message(bytes) => self.plan(pe, Stage::Arrive(bytes, None, None)),
            Stray::CqData(data) => self.notify(pe, data),
        }
    }

    fn plan(&mut self, pe: usize, stage: Stage) {
        let longest = self.conditions.delay * if self.random.one_in(16) { 8 } else { 1 };
        // Nothing crosses within a tick, so in ideal conditions ticks count crossings of the
        // network.
        let crosses = !matches!(stage, Stage::Depart(..) | Stage::Complete(_));
        let due = self.now + usize::from(crosses) + self.random.below(longest + 1);
        let when = (due, self.random.word());
        if self.profile.has_rdma && matches!(stage, Stage::Land(..) | Stage::Fetch(..)) {
            self.rdma.insert(when, (pe, stage));
        } else {
            self.ports[pe].schedule.insert(when, stage);
        }
    }

    /// Whether the writes that a transfer must follow have landed.
    fn is_due(&mut self, pe: usize, turn: Option<Turn>) -> bool {
        turn.is_none_or(|Turn { from, writes_before }| {
            self.ports[pe].writes.entry(from).or_default().1 >= writes_before
        })
    }

    fn end_turn(&mut self, pe: usize, turn: Option<Turn>) {
        if let Some(Turn { from, .. }) = turn {
            self.ports[pe].writes.entry(from).or_default().1 += 1;
        }
    }

    /// The part of a post's context that the modes give to the provider.
    fn scratch<'a>(&self, context: *mut c_void) -> &'a mut [u8] {
        let len = match self.profile.mode {
            mode if mode & FI_CONTEXT2 != 0 => size_of::<fi_context2>(),
            mode if mode & FI_CONTEXT != 0 => size_of::<fi_context2>() / 2,
            _ => return &mut [],
        };
        // SAFETY: the caller accepted the mode, so it lends this much until the completion.
        unsafe { slice::from_raw_parts_mut(context.cast(), len) }
    }

    fn check_local(&mut self, pe: usize, local: &Local) -> Result<(), i32> {
        let admits = self.ports[pe].memory.admits(&self.profile, local);
        self.require(pe, admits, "a buffer lacks its descriptor (FI_MR_LOCAL, FI_MR_HMEM)")
    }

    /// Checks a post and takes its context, unless it is refused. An injection lends no buffer or
    /// context.
    fn accept(
        &mut self,
        pe: usize,
        is_full: bool,
        lent: Option<(Local, *mut c_void)>,
    ) -> Result<Option<Post>, i32> {
        self.require(pe, self.ports[pe].bound.contains(&Class::Endpoint), "post before fi_enable")?;
        if let Some((local, _)) = &lent {
            self.check_local(pe, local)?;
        }
        if is_full || self.random.below(100) < self.conditions.refusals {
            self.ports[pe].counts.refusals += 1;
            return Err(libc::EAGAIN);
        }
        self.last_active = self.now;
        Ok(lent.map(|(local, context)| {
            let scribble = self.random.word() as u8;
            self.scratch(context).fill(scribble);
            Post { pe, local, context, scribble }
        }))
    }

    pub fn receive(&mut self, pe: usize, lent: (Local, *mut c_void)) -> Result<(), i32> {
        let is_full = self.ports[pe].receives.len() == self.profile.queue_size;
        let post = self.accept(pe, is_full, Some(lent))?;
        self.ports[pe].receives.extend(post);
        self.pair_up(pe);
        Ok(())
    }

    pub fn transmit(
        &mut self,
        (pe, peer): (usize, fi_addr_t),
        transmit: Transmit,
        lent: Option<(Local, *mut c_void)>,
    ) -> Result<(), i32> {
        let profile = self.profile;
        self.require(pe, peer < self.ports[pe].peers.len() as u64, "an unknown fi_addr_t")?;
        let len = lent.as_ref().map_or(0, |(local, _)| local.range.len());
        self.require(pe, len <= profile.max_msg_size, "a transfer exceeds max_msg_size")?;
        match transmit {
            Transmit::Inject(ref bytes) => {
                self.require(pe, bytes.len() <= profile.inject_size, "more than inject_size")?;
            }
            Transmit::Write(_, Some(_)) if !profile.has_writedata => return Err(libc::ENOSYS),
            Transmit::Write(_, Some(data)) => {
                let fits = profile.cq_data_size > 0 && data & !mask(profile.cq_data_size) == 0;
                self.require(pe, fits, "more than cq_data_size")?;
            }
            Transmit::Send | Transmit::Read(_) | Transmit::Write(_, None) => {}
        }
        let port = &mut self.ports[pe];
        let to = port.peers[peer as usize] as usize;
        let up = || self.now + 1 + self.random.below(8);
        let is_connecting =
            profile.connects && self.now < *port.connections.entry(to).or_insert_with(up);
        let is_full = is_connecting || port.transmits == profile.queue_size;
        let post = self.accept(pe, is_full, lent)?;

        let order = self.ports[pe].order & self.ports.get(to).map_or(0, |port| port.order);
        let Port { counts, transmits, writes, .. } = &mut self.ports[pe];
        let (needed, count) = match transmit {
            Transmit::Write(..) => (FI_ORDER_RMA_WAW, 1),
            Transmit::Inject(_) | Transmit::Send => (FI_ORDER_SAW.into(), 0),
            Transmit::Read(_) if profile.completes_early => (FI_ORDER_RMA_WAW, 0),
            Transmit::Read(_) => (0, 0),
        };
        let turn = (order & needed != 0).then(|| {
            let (posted, _) = writes.entry(to).or_default();
            *posted += count;
            Turn { from: pe, writes_before: *posted - count }
        });
        *transmits += 1;
        counts.bytes += len;
        *match transmit {
            Transmit::Inject(_) | Transmit::Send => &mut counts.sends,
            Transmit::Write(..) => &mut counts.writes,
            Transmit::Read(_) => &mut counts.reads,
        } += 1;
        self.plan(pe, Stage::Depart(to, transmit, post, turn));
        Ok(())
    }

    /// Schedules a completion. libfabric defines `len` only for a receive, so other posts get
    /// rubbish.
    fn complete(&mut self, post: Post, len: Option<usize>, err: i32) {
        let access = post.local.access;
        let kind = if access & (FI_SEND | FI_RECV) == 0 { FI_RMA } else { FI_MSG };
        let entry = fi_cq_err_entry {
            op_context: post.context,
            flags: (access | kind).into(),
            len: len.unwrap_or(usize::MAX),
            data: u64::MAX,
            err,
            ..Default::default()
        };
        self.plan(post.pe, Stage::Complete(Completion { post: Some(post), entry }));
    }

    fn notify(&mut self, pe: usize, data: u64) {
        let flags = (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).into();
        let data = data & mask(self.profile.cq_data_size);
        let entry = fi_cq_err_entry { flags, data, ..Default::default() };
        self.plan(pe, Stage::Complete(Completion { post: None, entry }));
    }

    /// Gives messages that have arrived to receives that are posted.
    fn pair_up(&mut self, pe: usize) {
        while !self.ports[pe].receives.is_empty()
            && let Some((mut bytes, send)) = self.ports[pe].unexpected.pop_front()
            && let Some(receive) = self.ports[pe].receives.pop_front()
        {
            let room = receive.local.range.clone();
            let err = if bytes.len() > room.len() { FI_ETRUNC as i32 } else { 0 };
            bytes.truncate(room.len());
            let len = bytes.len();
            // SAFETY: the buffer is posted, and now long enough.
            unsafe { self.ports[pe].memory.store(room.start, bytes) };
            self.complete(receive, Some(len), err);
            send.into_iter().for_each(|send| self.complete(send, None, 0));
        }
    }

    fn depart(
        &mut self,
        (from, to): (usize, usize),
        transmit: Transmit,
        post: Option<Post>,
        turn: Option<Turn>,
    ) {
        self.ports[from].transmits -= usize::from(post.is_none());
        let fails = self.posts_until_failure == Some(0);
        self.posts_until_failure = self.posts_until_failure.and_then(|count| count.checked_sub(1));
        if fails {
            let [from, to] = [from, to].map(|port| self.ports[port].owner);
            self.failure = Some(Failure { from, to, was_injected: post.is_none() });
        }
        let post = match (post, &transmit) {
            (Some(post), _) if fails => return self.complete(post, None, libc::ECONNRESET),
            (Some(post), _) => post,
            (None, Transmit::Inject(bytes)) if !fails => {
                return self.plan(to, Stage::Arrive(bytes.clone(), None, turn));
            }
            (None, _) => {
                let entry = fi_cq_err_entry { err: libc::ECONNRESET, ..Default::default() };
                return self.plan(from, Stage::Complete(Completion { post: None, entry }));
            }
        };
        let (start, len) = (post.local.range.start, post.local.range.len());
        // SAFETY: the buffer is lent until its completion.
        let load = || unsafe { Memory::load(start, len) };
        let find = |at| self.ports[to].memory.find(&self.profile, at, len, FI_REMOTE_WRITE);
        match transmit {
            Transmit::Read(remote) => return self.plan(to, Stage::Fetch(remote, post, turn)),
            Transmit::Write(remote, _) if find(remote).is_none() => {
                return self.complete(post, None, libc::EACCES);
            }
            Transmit::Write(remote, Some(data)) => {
                self.plan(to, Stage::Land(remote, load(), Landed::Notify(data), turn));
            }
            Transmit::Write(remote, None) if self.profile.completes_early => {
                self.plan(to, Stage::Land(remote, load(), Landed::Nothing, turn));
            }
            Transmit::Write(remote, None) => {
                return self.plan(to, Stage::Land(remote, load(), Landed::Complete(post), turn));
            }
            _ if self.profile.rendezvous => {
                return self.plan(to, Stage::Arrive(load(), Some(post), turn));
            }
            _ => self.plan(to, Stage::Arrive(load(), None, turn)),
        }
        // The completion says only that the buffer has been read.
        self.complete(post, None, 0);
    }

    fn run(&mut self, pe: usize, stage: Stage) {
        if let Stage::Arrive(.., turn) | Stage::Land(.., turn) | Stage::Fetch(.., turn) = stage
            && !self.is_due(pe, turn)
        {
            return self.plan(pe, stage);
        }
        self.last_active = self.now;
        let port = &mut self.ports[pe];
        match stage {
            Stage::Depart(to, transmit, post, turn) => self.depart((pe, to), transmit, post, turn),
            Stage::Arrive(bytes, send, _) => {
                port.counts.unexpected += usize::from(port.receives.is_empty());
                port.unexpected.push_back((bytes, send));
                self.pair_up(pe);
            }
            Stage::Land(remote, mut bytes, landed, turn) => {
                let start = port.memory.find(&self.profile, remote, bytes.len(), FI_REMOTE_WRITE);
                let Some(start) = start else { return self.end_turn(pe, turn) };
                // The end of a write may land before its beginning, but a word lands whole.
                let is_split = bytes.len() > size_of::<u64>() && self.random.one_in(2);
                let rest = if is_split { bytes.len() / 2 } else { 0 };
                // SAFETY: the range is registered.
                unsafe { port.memory.store(start + rest, bytes.split_off(rest)) };
                if is_split {
                    return self.plan(pe, Stage::Land(remote, bytes, landed, turn));
                }
                self.end_turn(pe, turn);
                match landed {
                    Landed::Notify(data) => self.notify(pe, data),
                    Landed::Complete(post) => self.complete(post, None, 0),
                    Landed::Nothing => {}
                }
            }
            Stage::Fetch(remote, post, _) => {
                let len = post.local.range.len();
                let Some(start) = port.memory.find(&self.profile, remote, len, FI_REMOTE_READ)
                else {
                    return self.complete(post, None, libc::EACCES);
                };
                // SAFETY: the range is registered.
                self.plan(post.pe, Stage::Return(unsafe { Memory::load(start, len) }, post));
            }
            Stage::Return(bytes, post) => {
                // SAFETY: the buffer is lent until its completion.
                unsafe { port.memory.store(post.local.range.start, bytes) };
                self.complete(post, None, 0);
            }
            Stage::Complete(completion) => {
                port.queue.push_back(completion);
                let fits = !self.profile.overruns || port.queue.len() <= port.queue_size;
                _ = self.require(pe, fits, "the completion queue overruns");
            }
        }
    }

    /// Runs the stages that are due.
    pub fn progress(&mut self, pe: usize) {
        while let Some(next) = self.ports[pe].schedule.first_entry()
            && next.key().0 <= self.now
        {
            let stage = next.remove();
            self.run(pe, stage);
        }
    }

    /// The queue's next entry, if it is a failure or a success as `failed` says.
    pub fn take(&mut self, pe: usize, failed: bool) -> Result<fi_cq_err_entry, i32> {
        let port = &mut self.ports[pe];
        if (port.queue.front().ok_or(libc::EAGAIN)?.entry.err != 0) != failed {
            return Err(if failed { libc::EAGAIN } else { FI_EAVAIL as i32 });
        }
        let Completion { post, entry } = port.queue.pop_front().ok_or(libc::EAGAIN)?;
        if let Some(Post { local, context, scribble, .. }) = post {
            port.transmits -= usize::from(local.access != FI_RECV);
            self.check_local(pe, &local)?;
            let is_intact = self.scratch(context).iter().all(|byte| *byte == scribble);
            self.require(pe, is_intact, "a context changed while it was posted (FI_CONTEXT)")?;
        }
        Ok(entry)
    }
}
