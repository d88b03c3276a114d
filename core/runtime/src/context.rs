//! Contexts: streams of operations that are ordered and completed apart from each other. Each uses
//! one of the engine's lanes, and numbers PEs as its team does.
//!
//! The `try_` methods are the C API's fast path. They do a put, a get or an atomic on a near PE's
//! host memory without entering `rma`.

use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::Result;
use symheap_proxy::{Action, Atomic, Counters, LaneId, MAX_LANES, Side, Tally};

use crate::buffer::{Input, Output};
use crate::call::Call;
use crate::ordering;
use crate::rma::{Mode, Target};
use crate::team::Team;
use crate::transport::Transport;

pub struct Context {
    lane: LaneId,
    team: Arc<Team>,
    /// Whether the team is the world, whose numbers need no translation. It saves a load.
    on_world: bool,
    /// What the lane had completed before this context got it.
    earlier: Tally,
}

/// A context, as kernels use it.
#[derive(Clone, Copy)]
pub struct ContextView {
    /// The area of its team.
    pub team: usize,
    /// The first of its rings.
    pub ring: usize,
}

impl Context {
    fn new(lane: LaneId, team: Arc<Team>, earlier: Tally) -> Self {
        Self { lane, on_world: team.is_world, team, earlier }
    }

    /// Its operations, with those of any context that shares its lane.
    pub(crate) fn counters(&self, transport: &Transport) -> Counters {
        let Counters { issued, completed } = transport.counters(self.lane);
        Counters { issued: issued - self.earlier, completed: completed - self.earlier }
    }

    pub fn team(&self) -> &Arc<Team> {
        &self.team
    }

    pub fn view(&self) -> ContextView {
        ContextView { team: self.team.area(), ring: self.lane.rings().start }
    }

    /// The world's number for the PE that this context calls `pe`.
    #[inline(always)]
    fn translate(&self, transport: &Transport, pe: i32) -> Result<u32> {
        if self.on_world && (pe as u32) < transport.npes() {
            Ok(pe as u32)
        } else {
            self.team.member(pe)
        }
    }

    /// Checks a PE's number, and gives what operates on that PE through this context.
    #[inline(always)]
    pub fn target<'a>(&self, call: Call<'a>, pe: i32) -> Result<Target<'a>> {
        Ok(Target::new(call, self.lane, self.translate(call.transport, pe)?))
    }

    /// Carries out an action on the host, if it needs nothing but a load or a store. A caller that
    /// tries this first spends no registers or stack on the other routes, or on reports. After
    /// `false` nothing has been done and nothing is known: go on to [`Context::target`].
    #[inline(always)]
    fn try_direct(&self, transport: &Transport, address: usize, action: Action, pe: i32) -> bool {
        // A closure here would not be inlined, and the action would then go through memory.
        let Some(target) = transport.spaces().map_quickly(address, action.len(), pe as u32) else {
            return false;
        };
        // An open GPU heap is one of the slow path's reasons. So if none applies, the local buffer
        // is on the host too.
        self.on_world && !transport.slow_path.applies_to(action) && action.try_apply(target)
    }

    /// A put by `try_direct`.
    #[inline(always)]
    pub fn try_put(&self, transport: &Transport, dest: usize, source: Input, pe: i32) -> bool {
        let Some(source) = source.on(Side::Host) else { return false };
        self.try_direct(transport, dest, Action::Put(source), pe)
    }

    /// A get by `try_direct`.
    #[inline(always)]
    pub fn try_get(
        &self,
        transport: &Transport,
        dest: Output,
        source: usize,
        pe: i32,
        mode: Mode,
    ) -> bool {
        let Some(dest) = dest.on(Side::Host) else { return false };
        let is_done = self.try_direct(transport, source, Action::Get(dest), pe);
        mode.end_get();
        is_done
    }

    /// An atomic by `try_direct`, with the arguments of [`Target::atomic`].
    #[inline(always)]
    pub fn try_atomic(
        &self,
        transport: &Transport,
        word: usize,
        atomic: Atomic,
        old: Output,
        pe: i32,
    ) -> bool {
        // With a constant width, the checks of the word's size and alignment fold into one.
        match (old.on(Side::Host), old.len()) {
            (Some(old), 8) => self.try_direct(
                transport,
                word,
                Action::FetchAtomic { atomic, old: old.slice(0, 8) },
                pe,
            ),
            (Some(old), 4) => self.try_direct(
                transport,
                word,
                Action::FetchAtomic { atomic, old: old.slice(0, 4) },
                pe,
            ),
            (None, 8) => self.try_direct(transport, word, Action::Atomic { atomic, width: 8 }, pe),
            (None, 4) => self.try_direct(transport, word, Action::Atomic { atomic, width: 4 }, pe),
            _ => false,
        }
    }

    /// Orders the context's earlier operations before its later ones, toward each PE.
    #[inline]
    pub fn fence(&self, call: Call) {
        ordering::fence(call, self.lane);
    }

    /// Completes the context's operations.
    #[inline]
    pub fn quiet(&self, call: Call) {
        ordering::quiet(call, self.lane);
    }

    /// Completes the context's operations toward some PEs.
    pub fn quiet_pes(&self, call: Call, pes: &[i32]) -> Result<()> {
        for pe in pes {
            ordering::quiet_engine(call, self.lane, Some(self.translate(call.transport, *pe)?));
        }
        ordering::flush_stores();
        Ok(())
    }
}

/// The contexts that use one lane.
#[derive(Clone, Copy, Default)]
struct Users {
    count: u32,
    /// The program's id for the thread to which all of them are private, if there is one.
    thread: Option<u64>,
}

/// A PE's default context, and the lanes that it hands out to the others.
pub struct Contexts {
    default: Context,
    /// By lane. Each context has a lane to itself until they run out.
    users: Mutex<Box<[Users]>>,
}

impl Contexts {
    pub(crate) fn new(world: Arc<Team>) -> Self {
        Self {
            default: Context::new(LaneId::DEFAULT, world, Tally::default()),
            users: Mutex::new(vec![Users::default(); MAX_LANES].into()),
        }
    }

    #[inline(always)]
    pub fn default(&self) -> &Context {
        &self.default
    }

    /// A context that `wants_ring` gets one of its own for its kernels, unless all are taken.
    /// One that is private to a `thread`, and must share a lane, prefers that thread's, so that
    /// threads do not wait for each other's locks and operations.
    pub fn create(
        &self,
        transport: &Transport,
        team: Arc<Team>,
        wants_ring: bool,
        thread: Option<u64>,
    ) -> Context {
        let users = &mut *self.users.lock();
        let with_ring =
            LaneId::PRIVATE.into_iter().find(|lane| wants_ring && users[*lane].count == 0);
        let cost = |Users { count, thread: owner }| {
            (count != 0 && (thread.is_none() || owner != thread), count)
        };
        let least_used = || {
            (usize::from(LaneId::STAGING.0) + 1..MAX_LANES).min_by_key(|lane| cost(users[*lane]))
        };
        let lane = with_ring.or_else(least_used).expect("there are lanes without rings");
        if with_ring.is_some() {
            transport.engine().open_rings(LaneId(lane as u16));
        }
        let Users { count, thread: owner } = users[lane];
        users[lane] =
            Users { count: count + 1, thread: thread.filter(|_| count == 0 || owner == thread) };
        let lane = LaneId(lane as u16);
        Context::new(lane, team, transport.counters(lane).completed)
    }

    /// Completes the context's operations first.
    pub fn destroy(&self, call: Call, context: Context) {
        context.quiet(call);
        self.users.lock()[usize::from(context.lane.0)].count -= 1;
    }
}
