//! What the C API and kernels both know of C handles: the predefined ones, and the errors for one
//! that is not live.

use std::fmt::Display;

use symheap_base::Error;

/// `SHMEM_TEAM_WORLD` and `SHMEM_TEAM_SHARED`.
pub const TEAM_WORLD: usize = 1;
pub const TEAM_SHARED: usize = 2;

/// `invalid` is the name of the handle 0.
#[cold]
pub fn no_such_handle(kind: &str, invalid: &str, handle: usize) -> Error {
    match handle {
        0 => Error::Argument(format!("the {kind} is {invalid}; test for that before the call")),
        _ => not_live(kind, format_args!("{handle:#x}")),
    }
}

/// For the number by which NVSHMEM's and Intel SHMEM's calls name a team.
#[cold]
pub fn no_such_team(number: i32) -> Error {
    not_live("team", number)
}

fn not_live(kind: &str, name: impl Display) -> Error {
    Error::Argument(format!(
        "{kind} {name} has been destroyed, or was never created; use a live {kind}"
    ))
}
