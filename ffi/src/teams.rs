//! Teams and contexts: their handles, creation, destruction and queries. Kernels use the same
//! handles, so each creation and destruction is announced to the platforms.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Result, Routine};
use symheap_device::handles::{TEAM_SHARED, TEAM_WORLD, no_such_handle, no_such_team};
use symheap_runtime::{Change, Context, Pe, Team, Triplet};

use crate::current::{warn_once, with_pe};
use crate::handles::{CAPACITY, Handle, Handles, INVALID};

const CONTEXT_DEFAULT: Handle = 1;

static TEAMS: Handles<Arc<Team>> = Handles::new();
/// The created contexts, each with the handle of its team.
static CONTEXTS: Handles<(Context, Handle)> = Handles::new();

/// `shmemx_gettid_t`.
type ThreadId = Option<extern "C" fn() -> u64>;
/// The program's function that tells its threads apart, which may be user-level ones.
static THREAD_ID: Mutex<ThreadId> = Mutex::new(None);

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_set_thread_ids(function: ThreadId) {
    *THREAD_ID.lock() = function;
}

pub fn forget_all() {
    CONTEXTS.remove_if(|_| true);
    TEAMS.remove_if(|_| true);
}

#[inline]
pub fn team(pe: &Pe, handle: Handle) -> Result<&Arc<Team>> {
    match handle {
        TEAM_WORLD => Ok(pe.teams.world()),
        TEAM_SHARED => Ok(pe.teams.shared()),
        _ => TEAMS.get(handle).ok_or_else(|| no_such_handle("team", "SHMEM_TEAM_INVALID", handle)),
    }
}

#[cold]
fn created(handle: Handle) -> Result<&'static (Context, Handle)> {
    CONTEXTS.get(handle).ok_or_else(|| no_such_handle("context", "SHMEM_CTX_INVALID", handle))
}

#[inline(always)]
pub fn live_context(pe: &Pe, handle: Handle) -> Option<&Context> {
    if handle == CONTEXT_DEFAULT {
        Some(pe.contexts.default())
    } else {
        Some(&CONTEXTS.get(handle)?.0)
    }
}

#[inline(always)]
pub fn context(pe: &Pe, handle: Handle) -> Result<&Context> {
    live_context(pe, handle).map_or_else(|| Ok(&created(handle)?.0), Ok)
}

/// For routines that the specification lets do nothing, or fail, on an `_INVALID` handle.
#[inline(always)]
pub fn unless_invalid<T>(
    routine: Routine,
    handle: Handle,
    otherwise: T,
    call: impl FnOnce(&Pe) -> Result<T>,
) -> T {
    with_pe(routine, |pe| if handle == INVALID { Ok(otherwise) } else { call(pe) })
}

/// What the queries return. Each field is -1 for `SHMEM_TEAM_INVALID`.
#[repr(C)]
struct Facts {
    rank: c_int,
    size: c_int,
    num_contexts: c_int,
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_team_facts(routine: Routine, handle: Handle) -> Facts {
    unless_invalid(routine, handle, Facts { rank: -1, size: -1, num_contexts: -1 }, |pe| {
        let team = team(pe, handle)?;
        Ok(Facts {
            rank: team.rank() as c_int,
            size: team.size() as c_int,
            num_contexts: team.num_contexts,
        })
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_team_translate(
    routine: Routine,
    from: Handle,
    rank: c_int,
    to: Handle,
) -> c_int {
    unless_invalid(routine, from.min(to), -1, |pe| {
        let (from, to) = (team(pe, from)?, team(pe, to)?);
        Ok(from
            .member(rank)
            .ok()
            .and_then(|member| to.rank_of(member))
            .map_or(-1, |rank| rank as c_int))
    })
}

/// Gives a new team its handle, and tells kernels. The handle's index is the team's area plus one,
/// so a kernel finds the area from the handle alone.
fn register(pe: &Pe, team: Team) -> Result<Handle> {
    let team = Arc::new(team);
    let handle = TEAMS.insert_at(team.area() + 1, team.clone()).expect("more areas than handles");
    pe.platforms.announce(&pe.transport, Change::Team(handle, Some(team))).map(|()| handle)
}

/// Gives the vendors' predefined teams their handles, unless an earlier init has.
pub fn register_vendors(pe: &Pe) -> Result<()> {
    pe.teams
        .predefine_node_teams(&pe.transport)?
        .into_iter()
        .try_for_each(|team| register(pe, team).map(drop))
}

/// The handle of the team that a vendor's API calls `number`. That number is the team's area, or -1
/// for no team.
pub fn by_number(number: c_int) -> Result<Handle> {
    match number {
        -1 => Some(INVALID),
        0 => Some(TEAM_WORLD),
        1 => Some(TEAM_SHARED),
        _ => usize::try_from(number).ok().and_then(|area| TEAMS.at(area + 1)),
    }
    .ok_or_else(|| no_such_team(number))
}

fn destroy_context(pe: &Pe, routine: Routine, handle: Handle, context: Context) -> Result<()> {
    pe.contexts.destroy(pe.call(routine), context);
    pe.platforms.announce(&pe.transport, Change::Context(handle, None))
}

/// Runs a split and returns its status.
fn split(routine: Routine, parent: Handle, run: impl FnOnce(&Pe, &Team) -> Result<()>) -> c_int {
    unless_invalid(routine, parent, 1, |pe| {
        let parent = team(pe, parent)?;
        match run(pe, parent) {
            Err(error @ (Error::Split { .. } | Error::TooManyTeams { .. })) => {
                warn_once(pe, routine, parent.rank(), error).map(|()| 1)
            }
            other => other.map(|()| 0),
        }
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_split_strided(
    routine: Routine,
    parent: Handle,
    start: c_int,
    stride: c_int,
    size: c_int,
    contexts: c_int,
    new: &mut Handle,
) -> c_int {
    *new = INVALID;
    split(routine, parent, |pe, parent| {
        *new = pe
            .teams
            .split_strided(pe.call(routine), parent, Triplet { start, stride, size }, contexts)?
            .map_or(Ok(INVALID), |team| register(pe, team))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_split_2d(
    routine: Routine,
    parent: Handle,
    width: c_int,
    row_contexts: c_int,
    row: &mut Handle,
    column_contexts: c_int,
    column: &mut Handle,
) -> c_int {
    (*row, *column) = (INVALID, INVALID);
    split(routine, parent, |pe, parent| {
        let [across, down] =
            pe.teams.split_2d(pe.call(routine), parent, width, [row_contexts, column_contexts])?;
        (*row, *column) = (register(pe, across)?, register(pe, down)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_team_destroy(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        if pe.teams.is_node_team(team(pe, handle)?) {
            return Err(Error::PredefinedTeam);
        }
        let team = TEAMS.remove(handle).ok_or(Error::PredefinedTeam)?;
        for (own, (context, _)) in CONTEXTS.remove_if(|(_, team)| *team == handle) {
            destroy_context(pe, routine, own, context)?;
        }
        // Kernels must forget the team before its area can go to another.
        pe.platforms.announce(&pe.transport, Change::Team(handle, None))?;
        pe.teams.destroy(pe.call(routine), &team)
    });
}

/// Returns `SHMEM_CTX_INVALID` on failure. A context gets a lane of its own, and a private one its
/// own ring too, until those run out. Later contexts share.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_context_create(
    routine: Routine,
    handle: Handle,
    is_private: bool,
) -> Handle {
    unless_invalid(routine, handle, INVALID, |pe| {
        let team = team(pe, handle)?.clone();
        let thread_id = *THREAD_ID.lock();
        let thread = thread_id.filter(|_| is_private).map(|function| function());
        let Some(new) = CONTEXTS
            .insert(|| (pe.contexts.create(&pe.transport, team, is_private, thread), handle))
        else {
            let limit = format!("{CAPACITY} contexts exist, which is the limit; destroy some");
            pe.call(routine).warn(limit);
            return Ok(INVALID);
        };
        pe.platforms
            .announce(&pe.transport, Change::Context(new, Some(created(new)?.0.view())))
            .map(|()| new)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_context_destroy(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        context(pe, handle)?;
        let (context, _) = CONTEXTS.remove(handle).ok_or_else(|| {
            Error::Argument(
                "SHMEM_CTX_DEFAULT cannot be destroyed; destroy only what was created".into(),
            )
        })?;
        destroy_context(pe, routine, handle, context)
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_context_team(routine: Routine, handle: Handle) -> Handle {
    unless_invalid(routine, handle, INVALID, |_| {
        Ok(if handle == CONTEXT_DEFAULT { TEAM_WORLD } else { created(handle)?.1 })
    })
}
