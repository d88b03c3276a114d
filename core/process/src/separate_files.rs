//! The memory files for static data and the system space, when `ulimit -f` keeps those out of the
//! node's file. Neighbours pass them over Unix sockets at start-up. There are no teams yet, so the
//! control channel keeps the PEs in step.

use std::os::fd::OwnedFd;

use once_cell::sync::OnceCell;
use symheap_base::{Error, Result};
use symheap_job::{Control, Membership};
use symheap_memory::{Files, SeparateFiles, Share, Sizes, largest_file, new_file};
use symheap_runtime::ShareListener;

/// The file of this PE's static data, if that has its own. Like the data, it outlives a finalize.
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

/// Whether this PE's static data is outside the node's file.
pub fn has_own_statics() -> bool {
    OWN_STATICS.get().is_some()
}

/// Passes files among the PEs of each node.
struct FilePasser<'a> {
    control: &'a Control,
    listener: ShareListener,
    /// The names of the neighbours' listeners.
    neighbours: Vec<u64>,
}

impl FilePasser<'_> {
    /// One round, in which every PE of the job takes part. At most one PE of a node gives a file,
    /// and the others there return it.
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

/// Decides which spaces need files of their own, and passes those. Every PE calls it. `has_statics`
/// is whether any PE `has_own_statics`. Every node decides as the one with the most PEs does, so
/// that all PEs make the same all-gathers.
pub fn exchange(
    Membership { layout, me, .. }: &Membership,
    control: &Control,
    sizes: Sizes,
    has_statics: bool,
) -> Result<SeparateFiles> {
    let mut counts = vec![0; layout.npes() as usize];
    (0..layout.npes()).for_each(|pe| counts[layout.leader(pe) as usize] += 1);
    let (most, node) = (counts.into_iter().max().unwrap_or(1), Vec::from_iter(layout.node(*me)));
    let [statics, system, heap] = sizes.strides();
    let overflows = |bytes: usize| bytes * most > sizes.file;
    let mut separate =
        SeparateFiles { heap: overflows(statics + system + heap), ..SeparateFiles::default() };
    if !overflows(statics + system) {
        return Ok(separate);
    }

    let listener = ShareListener::new()?;
    let names = layout.machine(*me).zip(control.gather_on_machine(&listener.name)?);
    let names = names.filter(|(pe, _)| pe != me && node.contains(pe));
    let neighbours = names.map(|(_, name)| name).collect();
    let passer = FilePasser { control, listener, neighbours };
    for index in (0..most).filter(|_| has_statics) {
        let mine = OWN_STATICS.get().filter(|_| node.get(index) == Some(me));
        separate.statics.extend(passer.pass(mine)?.map(|file| (index, file)));
    }
    let files = separate.system.insert(Files::new(system * node.len(), sizes.file));
    let count = files.count();
    for index in 0..Files::new(system * most, sizes.file).count() {
        let made = files.create(&[index], node[0] == *me && index < count);
        let mine = made.map_err(Error::system("create shared memory"))?.pop();
        let given = passer.pass(mine.as_ref())?;
        files.insert(mine.or(given).map(|file| (index, file)));
    }
    Ok(separate)
}
