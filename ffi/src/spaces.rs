//! The `shmemx_space_` routines: creating a space on a team, allocating in it, and destroying it.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use symheap_base::{Error, Result, Routine, Site};
use symheap_device::handles::no_such_handle;
use symheap_proxy::Side;
use symheap_runtime::Created;

use crate::current::{warn_once, with_pe};
use crate::handles::{Handle, Handles, INVALID};
use crate::teams::{team, unless_invalid};

/// `SHMEMX_SPACE_HOST` and `SHMEMX_SPACE_DEVICE`.
const ON_HOST: c_int = 0;
const ON_DEVICE: c_int = 1;

static SPACES: Handles<Arc<Created>> = Handles::new();

pub fn forget_all() {
    SPACES.remove_if(|_| true);
}

fn space(handle: Handle) -> Result<&'static Arc<Created>> {
    SPACES.get(handle).ok_or_else(|| no_such_handle("space", "SHMEMX_SPACE_INVALID", handle))
}

/// Returns `SHMEMX_SPACE_INVALID` on failure. Every member gets a refusal, and one says why.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_space_create(
    routine: Routine,
    parent: Handle,
    bytes: usize,
    kind: c_int,
) -> Handle {
    unless_invalid(routine, parent, INVALID, |pe| {
        let parent = team(pe, parent)?;
        let side = match kind {
            ON_HOST => Ok(Side::Host),
            ON_DEVICE if parent.size() < pe.transport.npes() && pe.platforms.iter().next().is_none() => Err(Error::Device(
                "no GPU is attached, and that takes every PE; call symheap::attach first, or allocate with SHMEMX_MALLOC_DEVICE".into(),
            )),
            ON_DEVICE => symheap_device::kernels_heap(pe, routine),
            _ => return Err(Error::Argument(format!("{kind} is not a kind of space; use SHMEMX_SPACE_HOST or SHMEMX_SPACE_DEVICE"))),
        };
        let created = match side {
            Err(refused @ Error::Refused { .. }) => Err(refused),
            side => pe.created.create(pe.call(routine), parent, bytes, side),
        };
        match created {
            Ok(created) => Ok(SPACES.insert(|| created).expect("more spaces than handles")),
            Err(
                error @ (Error::Refused { .. }
                | Error::TooManySpaces { .. }
                | Error::TooManyTeams { .. }),
            ) => warn_once(pe, routine, parent.rank(), error).map(|()| INVALID),
            Err(error) => Err(error),
        }
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_space_allocate(
    routine: Routine,
    caller: usize,
    handle: Handle,
    size: usize,
) -> *mut u8 {
    with_pe(routine, |pe| {
        let space = space(handle)?;
        match (size > 0)
            .then(|| {
                pe.created.allocate(
                    (pe.call(routine), Site::of_caller(caller)),
                    space,
                    size,
                    1,
                    false,
                )
            })
            .transpose()
        {
            Err(error @ (Error::SpaceFull { .. } | Error::Refused { .. })) => {
                if space.team.rank() == 0 {
                    pe.call(routine).warn(&error);
                }
                Ok(null_mut())
            }
            block => Ok(block?.map_or(null_mut(), |block| block.as_ptr())),
        }
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_space_free(routine: Routine, handle: Handle, block: usize) {
    if block != 0 {
        // SAFETY: the caller has finished with the block.
        with_pe(routine, |pe| unsafe { pe.created.free(pe.call(routine), space(handle)?, block) });
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_space_destroy(routine: Routine, handle: Handle) {
    unless_invalid(routine, handle, (), |pe| {
        // SAFETY: the caller has finished with the space.
        unsafe { pe.created.destroy(pe.call(routine), space(handle)?) }?;
        SPACES.remove(handle);
        Ok(())
    });
}
