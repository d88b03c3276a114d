//! The memory files behind a space's copies on a node.
//!
//! `ulimit -f` bounds a memory file like any other. So the bytes are spread over as many files as
//! that takes, each made when it is first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::fstat;
use nix::unistd::{Whence, ftruncate, lseek};
use symheap_base::Room;

use crate::mapping::PAGE;

/// The most bytes that this process may put in a file, less the one that `reserve` adds.
pub fn largest_file() -> usize {
    let limit = getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft);
    (limit.min(isize::MAX as u64) as usize).saturating_sub(1) / PAGE * PAGE
}

/// Grows the node's file to hold `len` bytes. Neighbours race to do so, so it never truncates.
pub(crate) fn reserve(file: &OwnedFd, len: usize) -> nix::Result<()> {
    // Past the limit the kernel would kill the process, and say nothing.
    if len as u64 >= getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(nix::Error::EFBIG);
    }
    loop {
        // On older kernels any signal interrupts this call, even with `SA_RESTART`.
        match fallocate(file, FallocateFlags::empty(), len as i64, 1) {
            Err(nix::Error::EINTR) => {}
            result => return result,
        }
    }
}

/// Creates a memory file of `len` bytes, all of them a hole.
pub fn new_file(len: usize) -> nix::Result<OwnedFd> {
    // Past the limit the kernel would kill the process, and say nothing.
    if len > largest_file() {
        return Err(nix::Error::EFBIG);
    }
    let file = memfd_create("symheap-space", MFdFlags::MFD_CLOEXEC)?;
    ftruncate(&file, len as i64).map(|()| file)
}

/// The part of a range that is in one file.
pub struct Part<'a> {
    /// Its offsets among all the bytes of the `Files`.
    pub bytes: Range<usize>,
    pub file: &'a OwnedFd,
    /// Where it starts in its file.
    pub offset: usize,
}

/// `len` bytes that are spread over files, of which file `i` holds those from `i * span` on.
pub struct Files {
    span: usize,
    len: usize,
    /// Where the bytes start in their files, which is 0 unless they are in the node's.
    start: usize,
    open: BTreeMap<usize, Arc<OwnedFd>>,
    room: Room,
}

impl Files {
    /// Plans the files for `len` bytes. None of them exists yet.
    pub fn new(len: usize, largest_file: usize) -> Self {
        Self {
            span: largest_file.clamp(PAGE, len),
            len,
            start: 0,
            open: BTreeMap::new(),
            room: Room::default(),
        }
    }

    /// Uses a part of the node's file instead of files of its own.
    pub fn within(file: &Arc<OwnedFd>, bytes: Range<usize>) -> Self {
        let (start, len) = (bytes.start, bytes.len());
        Self { span: len, len, start, open: [(0, file.clone())].into(), room: Room::default() }
    }

    pub fn count(&self) -> usize {
        self.len.div_ceil(self.span)
    }

    fn indices(&self, bytes: &Range<usize>) -> Range<usize> {
        if bytes.is_empty() { 0..0 } else { bytes.start / self.span..bytes.end.div_ceil(self.span) }
    }

    /// The files that some ranges need and that are not open, in order.
    pub fn missing(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<usize> {
        let needed = BTreeSet::from_iter(ranges.into_iter().flat_map(|range| self.indices(&range)));
        needed.into_iter().filter(|index| !self.open.contains_key(index)).collect()
    }

    /// Makes room for some of the files under the limit on open files. The node's first PE also
    /// creates and returns them.
    pub fn create(&mut self, indices: &[usize], is_first: bool) -> io::Result<Vec<OwnedFd>> {
        if !indices.is_empty() {
            self.room.widen(self.open.len(), indices.len())?;
        }
        let create = |index: &usize| new_file(self.span.min(self.len - index * self.span));
        Ok(indices.iter().filter(|_| is_first).map(create).collect::<nix::Result<_>>()?)
    }

    /// Takes open files, each with its index.
    pub fn insert(&mut self, files: impl IntoIterator<Item = (usize, OwnedFd)>) {
        self.open.extend(files.into_iter().map(|(index, file)| (index, Arc::new(file))));
    }

    /// The parts of a range that are in open files.
    pub fn parts(&self, bytes: Range<usize>) -> impl Iterator<Item = Part<'_>> {
        self.open.range(self.indices(&bytes)).map(move |(index, file)| {
            let first = index * self.span;
            let bytes = bytes.start.max(first)..bytes.end.min(first + self.span);
            Part { offset: self.start + bytes.start - first, bytes, file }
        })
    }

    /// The first byte of a range that is not in a hole. If the kernel cannot tell, nothing is a
    /// hole.
    pub fn first_data(&self, bytes: Range<usize>) -> Option<usize> {
        self.parts(bytes).find_map(|Part { bytes, file, offset }| {
            let skipped = match lseek(file, offset as i64, Whence::SeekData) {
                Err(nix::Error::ENXIO) => return None,
                found => found.map_or(0, |data| data as usize - offset),
            };
            (skipped < bytes.len()).then_some(bytes.start + skipped)
        })
    }

    /// The memory and swap that the files hold. For the node's file that includes the other
    /// spaces'.
    pub fn committed(&self) -> usize {
        let blocks = self.open.values().filter_map(|file| fstat(&**file).ok());
        blocks.map(|status| status.st_blocks as usize * 512).sum()
    }

    /// Whether they are part of the node's file.
    pub fn is_shared(&self) -> bool {
        self.start != 0
    }

    /// Makes a range a hole, even where it is locked in memory.
    pub fn punch(&self, bytes: Range<usize>) -> nix::Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        self.parts(bytes).try_for_each(|Part { bytes, file, offset }| {
            fallocate(file, punch, offset as i64, bytes.len() as i64)
        })
    }
}
