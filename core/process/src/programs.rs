//! A job of several executables. Their variables have nothing in common, so to each PE those that run
//! another are outsiders of its static data and its constants.

use serde::{Deserialize, Serialize};

use super::executable::Executable;
use super::{STATICS, Spaces, Symmetric};
use crate::error::{Error, Result};
use crate::job::Control;

/// What a PE tells the others of its executable: the build id, which may be empty. `None` if its
/// static data is not symmetric.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Program(Option<Vec<u8>>);

impl Program {
    pub fn of_this_pe(has_statics: bool) -> Self {
        Self(has_statics.then(|| Executable::find().build_id()))
    }

    /// Whether the two are known to be alike with no look at their contents.
    fn vouches_for(&self, other: &Self) -> bool {
        self == other && self.0.as_ref().is_none_or(|id| !id.is_empty())
    }
}

/// By PE: whether it runs another executable than `me`. Empty if none does. All PEs call it, and they
/// compare contents only if the build ids leave a doubt.
fn strangers<'a>(
    control: &Control,
    me: u32,
    programs: impl Iterator<Item = &'a Program>,
) -> Result<Box<[bool]>> {
    let programs = Vec::from_iter(programs);
    let mine = programs[me as usize];
    if programs.len() == 1 || programs.iter().all(|theirs| mine.vouches_for(theirs)) {
        return Ok(Box::default());
    }
    let digest = mine.0.as_ref().map(|_| Executable::find().digest());
    let digests = control.all_gather(&digest)?;
    let differs = |(program, theirs)| !mine.vouches_for(program) && theirs != digest;
    let strangers = Box::from_iter(programs.into_iter().zip(digests).map(differs));
    Ok(if strangers.contains(&true) { strangers } else { Box::default() })
}

impl Spaces {
    /// Keeps this PE from the static data of those that run another executable. It is collective.
    pub(crate) fn apart_from_other_programs<'a>(
        mut self,
        control: &Control,
        me: u32,
        programs: impl Iterator<Item = &'a Program>,
    ) -> Result<Self> {
        let strangers = strangers(control, me, programs)?;
        for space in [&mut self.spaces[usize::from(STATICS)], &mut self.constants] {
            let copies = space.copies.iter_mut().zip(&strangers);
            copies.filter(|(_, is_stranger)| **is_stranger).for_each(|(copy, _)| *copy = 0);
            space.outsiders = strangers.clone();
        }
        // SAFETY: as in `map`. The table's earlier pointer ended with the borrow above.
        unsafe { self.table.enter(&self.spaces[usize::from(STATICS)]) };
        Ok(self)
    }

    pub fn is_same_program(&self, pe: u32) -> bool {
        self.constants.has_member(pe)
    }

    /// For a call that involves all of `pes`, whichever it happens to reach: refuses an address in
    /// static data unless they run one executable.
    #[inline(always)]
    pub fn require_one_program(
        &self,
        addresses: impl IntoIterator<Item = usize>,
        pes: impl Iterator<Item = u32>,
    ) -> Result<()> {
        #[cold]
        fn check(
            spaces: &Spaces,
            mut addresses: impl Iterator<Item = usize>,
            mut pes: impl Iterator<Item = u32>,
        ) -> Result<()> {
            let address = addresses.find(|at| spaces.constants.offset_of(*at, 1).is_some());
            match address.and_then(|at| Some((at, pes.find(|pe| !spaces.is_same_program(*pe))?))) {
                Some((address, pe)) => Err(Error::OtherProgram { pe, address }),
                None => Ok(()),
            }
        }
        if self.constants.outsiders.is_empty() {
            return Ok(());
        }
        check(self, addresses.into_iter(), pes)
    }
}

impl Symmetric<'_> {
    /// The error for a PE that has no copy.
    #[cold]
    pub(super) fn missing_on(self, pe: u32) -> Error {
        let address = self.local() as usize;
        if self.space.name == super::statics::NAME {
            Error::OtherProgram { pe, address }
        } else {
            Error::Outsider { pe, address }
        }
    }
}
