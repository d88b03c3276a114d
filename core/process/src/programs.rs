//! Finds the PEs that run another executable than this one does. Their variables have nothing in
//! common with ours, so they have no copy of this PE's static data or its constants.

use serde::{Deserialize, Serialize};
use symheap_base::Result;
use symheap_job::Control;
use symheap_memory::executable::Executable;

/// What a PE tells the others of its executable: the build id, which may be empty. `None` if its
/// static data is not symmetric.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Program(Option<Vec<u8>>);

impl Program {
    pub fn of_this_pe(has_statics: bool) -> Self {
        Self(has_statics.then(|| Executable::find().build_id()))
    }

    /// Whether the two are known to be the same executable, without comparing their contents.
    fn is_known_equal(&self, other: &Self) -> bool {
        self == other && self.0.as_ref().is_none_or(|id| !id.is_empty())
    }
}

/// By PE: whether it runs another executable than `me`. Empty if none does. All PEs call it, and
/// they compare contents only if the build ids leave a doubt.
pub fn other_programs<'a>(
    control: &Control,
    me: u32,
    programs: impl Iterator<Item = &'a Program>,
) -> Result<Box<[bool]>> {
    let programs = Vec::from_iter(programs);
    let mine = programs[me as usize];
    if programs.len() == 1 || programs.iter().all(|theirs| mine.is_known_equal(theirs)) {
        return Ok(Box::default());
    }
    let digest = mine.0.as_ref().map(|_| Executable::find().digest());
    let digests = control.all_gather(&digest)?;
    let differs = |(program, theirs)| !mine.is_known_equal(program) && theirs != digest;
    let others = Box::from_iter(programs.into_iter().zip(digests).map(differs));
    Ok(if others.contains(&true) { others } else { Box::default() })
}
