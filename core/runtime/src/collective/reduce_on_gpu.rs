//! A member's piece of a reduction or a scan of GPU memory, combined by a kernel.
//!
//! The kernel reads and writes the neighbours' GPU memory where it lies. Other arrays, on far
//! members or on the host, pass through the `GpuReducer`'s staging buffer, which is host memory
//! that the kernel can reach, a block at a time.

use std::ops::Range;

use parking_lot::Mutex;
use symheap_base::Result;
use symheap_memory::Symmetric;
use symheap_proxy::{Dest, Side};

use super::gpu_reducer::{Fold, Folded, GpuReducer};
use super::operation::Arithmetic;
use super::work::{Plan, Work};

/// Staged blocks start as far into a line as the source does, so that the kernel can use vectors.
const LINE: usize = 64;

/// Where the kernel finds one member's array.
#[derive(Clone, Copy)]
enum Location {
    Mapped(Dest),
    /// The index of a block of the staging memory.
    Staged(usize),
}

/// A member's rank, its source, and its destination if it gets a result.
type Member = (u32, Location, Option<Location>);

/// The contributors, and how many staged blocks they need.
fn locate(&Work { source, dest, group, plan, .. }: &Work) -> (Vec<Member>, usize) {
    let mapped = |array: Symmetric, rank| {
        let array = array.mapped(group.team.pe(rank)).filter(|array| array.side() == Side::Gpu)?;
        Some(Location::Mapped(array.dest()))
    };
    // A reduction's staged results are all the same, and share block 0.
    let mut blocks = 1;
    let mut place = |array, rank| {
        mapped(array, rank).unwrap_or_else(|| {
            blocks += 1;
            Location::Staged(blocks - 1)
        })
    };
    let members = match plan {
        Plan::Reduce { contributors, receivers } => {
            Vec::from_iter(contributors.iter().map(|&rank| {
                let dest = || mapped(dest, rank).unwrap_or(Location::Staged(0));
                (rank, place(source, rank), receivers.binary_search(&rank).is_ok().then(dest))
            }))
        }
        Plan::Scan(_) => (0..group.size())
            .map(|rank| (rank, place(source, rank), Some(place(dest, rank))))
            .collect(),
    };
    (members, blocks)
}

/// `None` unless the source is in GPU memory, and a kernel can do the operation on the arrays.
#[inline]
pub fn arithmetic(work: &Work) -> Option<Arithmetic> {
    let addresses = work.source.address() | work.dest.address();
    work.operation.arithmetic().filter(|arithmetic| {
        work.source.side() == Side::Gpu && addresses.is_multiple_of(arithmetic.width.into())
    })
}

/// Combines the piece until it is done or a kernel fails to start in time, and returns where it
/// stopped.
#[expect(clippy::await_holding_lock, reason = "others only try the lock, as they poll")]
pub async fn combine(
    work: &Work<'_>,
    reducer: &Mutex<Option<Box<dyn GpuReducer>>>,
    arithmetic: Arithmetic,
    piece: Range<usize>,
) -> Result<usize> {
    let (members, blocks) = locate(work);
    // This wait cannot deadlock: another team's thread never holds the lock through an exchange, so
    // it needs nothing of this thread.
    let mut held = work.waiter.until_some(|| reducer.try_lock()).await;
    let Some(reducer) = held.as_mut().filter(|reducer| reducer.is_ready(members.len())) else {
        return Ok(piece.start);
    };
    let prefix = if let Plan::Scan(prefix) = work.plan { Some(prefix) } else { None };
    // Each member starts after itself, so that they do not all visit the same one first.
    let (lower, higher) =
        members.split_at(members.partition_point(|member| member.0 <= work.group.team.rank()));
    let staggered = || higher.iter().chain(lower);
    let stride = reducer.staging().len() / blocks / LINE * LINE;
    let staging = reducer.staging().skip(work.source.address() % LINE);
    let is_staged = |(_, source, dest): &Member| {
        matches!(source, Location::Staged(_)) || matches!(dest, Some(Location::Staged(_)))
    };
    let block = if members.iter().any(is_staged) { stride - LINE } else { piece.len() };
    let mut addresses = Vec::with_capacity(members.len());
    let mut done = piece.start;
    while done < piece.end {
        let len = block.min(piece.end - done);
        let memory = move |location| match location {
            Location::Mapped(array) => array.slice(done, len),
            Location::Staged(index) => staging.slice(index * stride, len),
        };
        for &(rank, source, _) in staggered() {
            if let Location::Staged(_) = source {
                work.get(rank, done, memory(source)).await;
            }
        }
        // This also frees the results' blocks, which the previous round's puts may be reading.
        work.drain().await;
        let address = |location| memory(location).address() as usize;
        addresses.clear();
        addresses.extend(
            members.iter().map(|&(_, source, dest)| (address(source), dest.map_or(0, address))),
        );
        // SAFETY: the arrays are checked and aligned, and only this PE touches its piece.
        unsafe { reducer.start(&Fold { arithmetic, prefix, members: &addresses, len }) };
        if work.waiter.until_some(|| reducer.poll()).await? == Folded::Cancelled {
            break;
        }
        for &(rank, _, dest) in staggered() {
            if let Some(result @ Location::Staged(_)) = dest {
                work.put(rank, done, memory(result).source()).await;
            }
        }
        done += len;
    }
    work.drain().await;
    Ok(done)
}
