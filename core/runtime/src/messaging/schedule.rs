//! Turns each call into a *schedule*: a list of transfers in *steps*. The transfers of a step start
//! together and in order, once those of the step before have finished.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use symheap_base::{Error, Result};
use symheap_proxy::{Dest, Source};

use super::ballot::{MOST_RIDING, Signature};
use crate::collective::Operation;

/// A large reduction or broadcast goes a block at a time. A reduction's block is then still in the
/// cache when it is passed on, and a broadcast's overlap down the tree.
const BLOCK_BYTES: usize = 4 << 20;

/// Some PEs, in any order. A member's *rank* is its place in the list.
#[derive(Clone)]
pub struct Communicator {
    pub(super) id: u64,
    pub(super) pes: Arc<[u32]>,
    rank: usize,
}

impl Communicator {
    /// Members must give the same list and `name`, and no other communicator may have both. Nothing
    /// is exchanged.
    pub fn new(me: u32, npes: u32, pes: &[u32], name: &[u8]) -> Result<Self> {
        if let Some(&pe) = pes.iter().find(|pe| **pe >= npes) {
            return Err(Error::NoSuchPe { pe: pe.into(), npes });
        }
        let rank = pes.iter().position(|pe| *pe == me);
        let rank = rank.ok_or(Error::NoSuchPe { pe: me.into(), npes: pes.len() as u32 })?;
        let mut hasher = DefaultHasher::new();
        (pes, name).hash(&mut hasher);
        Ok(Self { id: hasher.finish(), pes: pes.into(), rank })
    }

    fn member(&self, rank: i64) -> Result<u32> {
        let pe = self.pes.get(rank as usize);
        pe.copied().ok_or(Error::NoSuchPe { pe: rank, npes: self.pes.len() as u32 })
    }
}

/// What the program called, for members to compare and for reports.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub name: &'a [u8],
    /// Such as the type of the elements.
    pub detail: &'a [u8],
    /// A size and a rank on which all members must agree, if there are any.
    pub bytes: Option<usize>,
    pub root: Option<i64>,
}

/// How a call's data moves. All buffers are on the host, and PEs are given by rank.
#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    /// Replaces each member's array with the combination of all.
    Reduce(Dest, Operation),
    /// Copies the array of the label's root to the others'.
    Broadcast(Dest),
    /// Each member sends and receives at most one array for each rank, itself included. With an
    /// operation it has one of each for every rank, and what it receives is combined. What it
    /// sends may overlap what it receives.
    Exchange {
        sends: &'a [(i64, Source)],
        receives: &'a [(i64, Dest)],
        operation: Option<Operation>,
    },
    Send {
        to: i64,
        tag: u32,
        data: Source,
    },
    /// `from` is `None` for any member.
    Receive {
        from: Option<i64>,
        tag: u32,
        room: Dest,
    },
}

#[derive(Clone, Copy)]
pub enum Task {
    /// Sends this member's ballot as it stands.
    Tell,
    /// Receives a ballot, and merges it with this member's.
    Hear,
    /// Receives the finished ballot.
    Adopt,
    /// Ends the call if the ballot shows a mismatch, and otherwise copies its value out.
    Conclude(Dest),
    Send(Source),
    Receive(Dest),
    /// Receives an array, and combines it into this one.
    Fold(Dest),
    Copy(Dest, Source),
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub task: Task,
    /// The other PE. It is `None` for a receive from any.
    pub pe: Option<u32>,
    pub starts_step: bool,
}

pub struct Schedule {
    pub signature: Signature,
    /// The program's tag, for a send or a receive. A collective has none.
    pub tag: Option<u32>,
    pub operation: Option<Operation>,
    /// What rides in the ballot.
    pub value: Dest,
    pub transfers: Vec<Transfer>,
    _copies: Vec<Copied>,
}

/// An array that the call would overwrite, and the copy that is sent in its place.
type Copied = (Source, Vec<u8>);

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.signature.fmt(out)?;
        self.tag.map_or(Ok(()), |tag| write!(out, " with tag {tag}"))
    }
}

struct Builder<'a> {
    members: &'a Communicator,
    transfers: Vec<Transfer>,
    copies: Vec<Copied>,
}

fn padded(text: &[u8]) -> [u8; 32] {
    let (mut room, len) = ([0; 32], text.len().min(32));
    room[..len].copy_from_slice(&text[..len]);
    room
}

fn blocks(array: Dest) -> impl Iterator<Item = Dest> {
    let starts = (0..array.len()).step_by(BLOCK_BYTES);
    starts.map(move |start| array.slice(start, BLOCK_BYTES.min(array.len() - start)))
}

impl Schedule {
    pub fn new(members: &Communicator, label: Label, pattern: Pattern) -> Result<Self> {
        let root = label.root.map(|root| members.member(root)).transpose()?;
        let signature = Signature {
            name: padded(label.name),
            detail: padded(label.detail),
            bytes: label.bytes.map_or(u64::MAX, |bytes| bytes as u64),
            root: root.map_or(u64::MAX, u64::from),
        };
        let mut builder =
            Builder { members, transfers: Vec::with_capacity(16), copies: Vec::new() };
        let (mut tag, mut operation, mut value) = (None, None, Dest::EMPTY);
        match pattern {
            Pattern::Reduce(array, with) if array.len() <= MOST_RIDING => {
                (operation, value) = (Some(with), array);
                builder.ballot(value);
            }
            Pattern::Reduce(array, with) => {
                operation = Some(with);
                builder.ballot(value);
                blocks(array).for_each(|block| builder.reduce(block, 1));
            }
            Pattern::Broadcast(array) => {
                let root = label.root.unwrap_or(0) as usize;
                builder.ballot(value);
                blocks(array).for_each(|block| builder.broadcast(block, root));
            }
            Pattern::Exchange { sends, receives, operation: with } => {
                operation = with;
                builder.ballot(value);
                builder.exchange(sends, receives, with.is_some())?;
            }
            Pattern::Send { to, tag: given, data } => {
                let pe = Some(members.member(to)?);
                builder.transfers.push(Transfer { task: Task::Send(data), pe, starts_step: true });
                tag = Some(given);
            }
            Pattern::Receive { from, tag: given, room } => {
                let (task, pe) = (Task::Receive(room), from.map(|from| members.member(from)));
                builder.transfers.push(Transfer { task, pe: pe.transpose()?, starts_step: true });
                tag = Some(given);
            }
        }
        Ok(Self {
            signature,
            tag,
            operation,
            value,
            transfers: builder.transfers,
            _copies: builder.copies,
        })
    }
}

/// The part of `len` bytes that falls to one of `owners`. Parts are whole cache lines, and so whole
/// elements.
fn part(len: usize, owners: usize, owner: usize) -> Range<usize> {
    let each = len.div_ceil(owners).next_multiple_of(64);
    (owner * each).min(len)..((owner + 1) * each).min(len)
}

fn span(array: Source) -> Range<usize> {
    array.address().addr()..array.address().addr() + array.len()
}

impl Builder<'_> {
    /// The array as it is now, even if it overlaps one that will be `written`.
    fn preserve(&mut self, array: Source, written: &[Range<usize>]) -> Source {
        let Range { start, end } = span(array);
        if !written.iter().any(|other| start.max(other.start) < end.min(other.end)) {
            return array;
        }
        if self.copies.last().is_none_or(|(original, _)| span(*original) != (start..end)) {
            let mut copy = vec![0; array.len()];
            array.read(&mut copy);
            self.copies.push((array, copy));
        }
        // SAFETY: the schedule keeps the copy, unchanged, for as long as its transfers.
        unsafe { Source::of(&self.copies[self.copies.len() - 1].1) }
    }

    /// Adds a step. Each task comes with the other member's rank.
    fn step(&mut self, tasks: impl IntoIterator<Item = (Task, usize)>) {
        self.transfers.extend(tasks.into_iter().enumerate().map(|(index, (task, rank))| {
            Transfer { task, pe: Some(self.members.pes[rank]), starts_step: index == 0 }
        }));
    }

    /// Recursive doubling. Each rank past a power of two leaves that to a *mate*.
    fn ballot(&mut self, value: Dest) {
        let (rank, size) = (self.members.rank, self.members.pes.len());
        let doubling = 1 << size.ilog2();
        let mate = Some(rank ^ doubling).filter(|mate| *mate < size);
        if rank >= doubling {
            self.step([(Task::Tell, rank - doubling), (Task::Adopt, rank - doubling)]);
        } else {
            self.step(mate.map(|mate| (Task::Hear, mate)));
            for partner in (0..size.ilog2()).map(|round| rank ^ (1 << round)) {
                self.step([(Task::Tell, partner), (Task::Hear, partner)]);
            }
            self.step(mate.map(|mate| (Task::Tell, mate)));
        }
        self.step([(Task::Conclude(value), rank)]);
    }

    /// Reduces an array among the ranks that are a multiple of `stride` apart.
    ///
    /// Those split into sets whose size is their number's least factor. Each member of a set combines
    /// one part for it, reduces that with the other sets, and hands it back. So a member sends the
    /// array less than twice, most of it to the closest ranks, and one PE computes each element.
    fn reduce(&mut self, array: Dest, stride: usize) {
        let (rank, count) = (self.members.rank, self.members.pes.len() / stride);
        let Some(size) = (2..=count).find(|factor| count % factor == 0) else { return };
        let own = rank / stride % size;
        let member = |distance: usize| {
            let index = (own + distance) % size;
            let part = part(array.len(), size, index);
            (array.slice(part.start, part.len()), rank - own * stride + index * stride)
        };
        let (ours, _) = member(0);
        for distance in 1..size {
            let ((theirs, to), (_, from)) = (member(distance), member(size - distance));
            self.step([(Task::Send(theirs.source()), to), (Task::Fold(ours), from)]);
        }
        self.reduce(ours, stride * size);
        self.step((1..size).flat_map(|distance| {
            let ((_, to), (theirs, from)) = (member(distance), member(size - distance));
            [(Task::Send(ours.source()), to), (Task::Receive(theirs), from)]
        }));
    }

    /// Down a binomial tree, whose places count from the root.
    fn broadcast(&mut self, array: Dest, root: usize) {
        let size = self.members.pes.len();
        let place = (self.members.rank + size - root) % size;
        let rank = |place: usize| (place + root) % size;
        if place != 0 {
            self.step([(Task::Receive(array), rank(place & (place - 1)))]);
        }
        let levels = place.trailing_zeros().min(size.next_power_of_two().ilog2());
        let children = (0..levels).rev().map(|level| place + (1 << level));
        let children = children.filter(|child| *child < size);
        self.step(children.map(|child| (Task::Send(array.source()), rank(child))));
    }

    /// Members start with the next rank, so that they do not all visit the same one first. Arrays
    /// that are combined come one after another, so that sums always round alike.
    fn exchange(
        &mut self,
        sends: &[(i64, Source)],
        receives: &[(i64, Dest)],
        combines: bool,
    ) -> Result<()> {
        let (rank, size) = (self.members.rank, self.members.pes.len());
        let (mut sources, mut dests) = (vec![None; size], vec![None; size]);
        // A member's own part that is in place already is not written.
        let own = sends.iter().find(|(to, _)| *to == rank as i64).map(|(_, own)| span(*own));
        let mut written = Vec::with_capacity(receives.len());
        for &(from, dest) in receives {
            self.members.member(from).map(|_| dests[from as usize] = Some(dest))?;
            if from != rank as i64 || own != Some(span(dest.source())) {
                written.push(span(dest.source()));
            }
        }
        for &(to, source) in sends {
            self.members.member(to)?;
            sources[to as usize] = Some(self.preserve(source, &written));
        }
        let own = dests[rank].zip(sources[rank]).map(|(dest, source)| Task::Copy(dest, source));
        let own = own.map(|task| (task, rank));
        let receive = if combines { Task::Fold } else { Task::Receive };
        let pairs = (1..size).map(|distance| {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            let send = sources[to].map(|source| (Task::Send(source), to));
            send.into_iter().chain(dests[from].map(|dest| (receive(dest), from)))
        });
        if combines {
            self.step(own);
            pairs.for_each(|pair| self.step(pair));
        } else {
            self.step(pairs.flatten().chain(own));
        }
        Ok(())
    }
}
