//! The files for static data and the library's space, when `ulimit -f` keeps those out of the
//! node's file. They are passed at start-up, when only the control channel can make PEs wait.

use std::os::fd::OwnedFd;

use once_cell::sync::OnceCell;
use symheap_base::{Error, Result};
use symheap_job::{Control, Membership};
use symheap_memory::{Files, Share, Sizes, Spill, largest_file, new_file};
use symheap_runtime::ShareListener;

/// It is the process's, as the static data is.
static OWN_STATICS: OnceCell<OwnedFd> = OnceCell::new();

/// The file for this PE's static data, and the offset there.
pub fn place_for_statics(membership: &'static Membership) -> Result<(&'static OwnedFd, usize)> {
    let Membership { layout, me, memory, static_bytes: bytes, .. } = membership;
    let index = layout.node(*me).take_while(|pe| pe != me).count();
    match largest_file() {
        limit if bytes * layout.node(*me).count() <= limit => Ok((memory, index * bytes)),
        limit if *bytes > limit => Err(Error::StaticsTooLarge { bytes: *bytes }),
        _ => OWN_STATICS
            .get_or_try_init(|| new_file(*bytes))
            .map(|file| (file, 0))
            .map_err(Error::system("share the program's static data")),
    }
}

pub fn has_own_statics() -> bool {
    OWN_STATICS.get().is_some()
}

/// One PE's end of the rounds, in each of which one PE of a node may give the others a file.
struct Rounds<'a> {
    control: &'a Control,
    listener: ShareListener,
    neighbours: Vec<u64>,
}

impl Rounds<'_> {
    fn pass(&self, mine: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
        if let Some(file) = mine {
            let share = Share {
                bytes: Vec::new(),
                fd: Some(file.try_clone().map_err(Error::system("pass memory to a neighbour"))?),
            };
            self.listener.send(self.neighbours.iter().copied(), &share)?;
        }
        self.control.all_gather(&())?;
        let given =
            self.listener.receive()?.into_iter().find(|(from, _)| self.neighbours.contains(from));
        // Nobody sends the next file while a neighbour is still reading.
        self.control.all_gather(&())?;
        Ok(given.and_then(|(_, share)| share.fd))
    }
}

/// Collective. `has_statics` is whether any PE `has_own_statics`. Every node decides as the
/// fullest does, so that all PEs make the same all-gathers.
pub fn pass_spilled_files(
    Membership { layout, me, .. }: &Membership,
    control: &Control,
    sizes: Sizes,
    has_statics: bool,
) -> Result<Spill> {
    let mut counts = vec![0; layout.npes() as usize];
    (0..layout.npes()).for_each(|pe| counts[layout.leader(pe) as usize] += 1);
    let (most, node) = (counts.into_iter().max().unwrap_or(1), Vec::from_iter(layout.node(*me)));
    let [statics, system, heap] = sizes.strides();
    let spills = |bytes: usize| bytes * most > sizes.file;
    let mut spill = Spill { heap: spills(statics + system + heap), ..Spill::default() };
    if !spills(statics + system) {
        return Ok(spill);
    }

    let listener = ShareListener::new()?;
    let names = control.all_gather(&listener.name)?;
    let neighbours = node.iter().filter(|pe| *pe != me).map(|pe| names[*pe as usize]).collect();
    let rounds = Rounds { control, listener, neighbours };
    for index in (0..most).filter(|_| has_statics) {
        let mine = OWN_STATICS.get().filter(|_| node.get(index) == Some(me));
        spill.statics.extend(rounds.pass(mine)?.map(|file| (index, file)));
    }
    let files = spill.system.insert(Files::new(system * node.len(), sizes.file));
    let count = files.count();
    for index in 0..Files::new(system * most, sizes.file).count() {
        let made = files.create(&[index], node[0] == *me && index < count);
        let mine = made.map_err(Error::system("create shared memory"))?.pop();
        let given = rounds.pass(mine.as_ref())?;
        files.insert(mine.or(given).map(|file| (index, file)));
    }
    Ok(spill)
}
