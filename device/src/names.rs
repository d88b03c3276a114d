//! Spells the name of a kernel's routine for a message, as the program would have written it.
//!
//! A kernel reports only a number, which is the same for symheap's, NVSHMEM's and Intel SHMEM's
//! name, and whether or not the call was queued on a stream. So the host notes which of those APIs
//! the program has used, and a message gives every name that the call can have had.

use bytemuck::Contiguous;

use crate::api::{Api, ApiSet};
use crate::routine::Routine;

/// The APIs through which the program has attached kernels.
static ATTACHED: ApiSet = ApiSet::new();
/// For each routine, the APIs through which the program has queued it on a stream.
static QUEUED: [ApiSet; ROUTINES] = [const { ApiSet::new() }; ROUTINES];
const ROUTINES: usize = Routine::MAX_VALUE as usize + 1;

pub fn note_attach(caller: symheap_base::Routine) {
    ATTACHED.insert(Api::of(caller));
}

pub fn note_queued(routine: u8, api: Api) {
    QUEUED.get(usize::from(routine)).inspect(|apis| apis.insert(api));
}

fn spelling(api: Api, routine: Routine, is_queued: bool) -> String {
    use Routine::*;
    let ours = routine.to_string();
    let name = ours.trim_start_matches("symheap::");
    let (library, name, is_extension, suffix) = match (api, routine) {
        (Api::Symheap, _) => return ours,
        (Api::Nvshmem, SignalSet | SignalAdd) => ("nvshmem", "signal_op", true, "_on_stream"),
        (Api::Nvshmem, _) => ("nvshmem", name, false, "_on_stream"),
        (Api::Intel, Sync) => ("ishmem", "team_sync", false, "_on_queue"),
        (Api::Intel, SignalSet | SignalAdd | Ibput | Ibget) => ("ishmem", name, true, "_on_queue"),
        (Api::Intel, _) => ("ishmem", name, false, "_on_queue"),
    };
    let x = if is_extension || is_queued { "x" } else { "" };
    format!("{library}{x}_{name}{}", if is_queued { suffix } else { "" })
}

/// The name of a routine whose number a kernel has written, and which may therefore be no routine.
pub(crate) fn of_number(routine: u64) -> String {
    let routine = u8::try_from(routine).ok().and_then(Routine::from_integer);
    routine.map_or("a kernel".into(), of)
}

fn of(routine: Routine) -> String {
    let mut names = Vec::new();
    for api in Api::ALL {
        let used = [(true, &QUEUED[routine as usize]), (false, &ATTACHED)];
        let used = used.into_iter().filter(|(_, apis)| apis.contains(api));
        names.extend(used.map(|(is_queued, _)| spelling(api, routine, is_queued)));
    }
    names.dedup();
    if names.is_empty() { routine.to_string() } else { names.join(" or ") }
}
