//! A member's share of a reduction or a scan of GPU memory, done by a kernel.
//!
//! The kernel reads and writes the neighbours' GPU memory where it lies. Other arrays, on far
//! members or on the host, pass through the reducer's staging memory, a block at a time.

use std::ops::Range;

use symheap_proxy::{Action, Side};

use super::Arithmetic;
use super::reduce::{Plan, Work};
use crate::error::Result;
use crate::gpu::{Fold, Folded};
use crate::space::Symmetric;

/// Staged blocks start as far into a line as the source does, so that the kernel can use vectors.
const LINE: usize = 64;

/// Where the kernel finds one member's array.
#[derive(Clone, Copy)]
enum Spot {
    Mapped(usize),
    /// The index of a block of the staging memory.
    Staged(usize),
}

/// A member, its source, and its destination if it gets a result.
type Member = (u32, Spot, Option<Spot>);

impl Work<'_> {
    /// The givers, and how many staged blocks they need.
    fn locate(&self, source: Symmetric, plan: Plan) -> (Vec<Member>, usize) {
        let mapped = |array: Symmetric, rank| {
            let at = array.mapped(self.group.pe(rank)).filter(|at| at.side == Side::Gpu)?;
            Some(Spot::Mapped(at.address as usize))
        };
        // A reduction's staged results are all the same, and share block 0.
        let mut blocks = 1;
        let mut spot = |array, rank| {
            mapped(array, rank).unwrap_or_else(|| {
                blocks += 1;
                Spot::Staged(blocks - 1)
            })
        };
        let members = match plan {
            Plan::Reduce { givers, takers } => Vec::from_iter(givers.iter().map(|&rank| {
                let dest = || mapped(self.dest, rank).unwrap_or(Spot::Staged(0));
                (rank, spot(source, rank), takers.binary_search(&rank).is_ok().then(dest))
            })),
            Plan::Scan(_) => (0..self.group.team.size())
                .map(|rank| (rank, spot(source, rank), Some(spot(self.dest, rank))))
                .collect(),
        };
        (members, blocks)
    }

    /// `None` unless the source is in GPU memory, and a kernel can do the operation on the arrays.
    #[inline]
    pub(super) fn arithmetic_for_gpu(&self, source: Symmetric) -> Option<Arithmetic> {
        let addresses = source.local() as usize | self.dest.local() as usize;
        self.operation.arithmetic().filter(|arithmetic| {
            source.side() == Side::Gpu && addresses.is_multiple_of(arithmetic.width.into())
        })
    }

    /// Does as much of the piece as the GPU will, and returns where it stopped.
    #[expect(clippy::await_holding_lock, reason = "others only try the lock, as they poll")]
    pub(super) async fn on_gpu(
        &self,
        array: Symmetric<'_>,
        plan: Plan<'_>,
        arithmetic: Arithmetic,
        piece: Range<usize>,
    ) -> Result<usize> {
        let (members, blocks) = self.locate(array, plan);
        // Another team's thread holds it only between two meetings, so it needs nothing of this one.
        let mut held = self.call.until_some(|| self.call.pe.reducer.try_lock()).await;
        let Some(reducer) = held.as_mut().filter(|reducer| reducer.is_ready(members.len())) else {
            return Ok(piece.start);
        };
        let prefix = if let Plan::Scan(prefix) = plan { Some(prefix) } else { None };
        // Members that visit all others start apart.
        let (lower, higher) =
            members.split_at(members.partition_point(|member| member.0 <= self.group.team.rank()));
        let in_turn = || higher.iter().chain(lower);
        let staging = reducer.staging();
        let stride = staging.len() / blocks / LINE * LINE;
        let is_staged = |(_, source, dest): &Member| {
            matches!(source, Spot::Staged(_)) || matches!(dest, Some(Spot::Staged(_)))
        };
        let block = if members.iter().any(is_staged) { stride - LINE } else { piece.len() };
        let first_block = staging.addr().get() + array.local() as usize % LINE;
        let mut addresses = Vec::with_capacity(members.len());
        let mut done = piece.start;
        while done < piece.end {
            let len = block.min(piece.end - done);
            let address = move |spot| match spot {
                Spot::Mapped(array) => array + done,
                Spot::Staged(index) => first_block + index * stride,
            };
            for &(rank, source, _) in in_turn() {
                if let Spot::Staged(_) = source {
                    let get = Action::Get { dest: address(source) as *mut u8 };
                    // SAFETY: the block is within the array, and the staging is held past the drain.
                    unsafe { self.start(rank, array.plus(done), len, get) }.await;
                }
            }
            // This also frees the results' blocks, which the previous round's puts may be reading.
            self.drain().await;
            addresses.clear();
            addresses.extend(
                members.iter().map(|&(_, source, dest)| (address(source), dest.map_or(0, address))),
            );
            let fold = Fold { arithmetic, prefix, members: &addresses, len };
            // SAFETY: the arrays are checked and aligned, and only this PE touches its piece.
            unsafe { reducer.start(&fold) };
            if self.call.until_some(|| reducer.poll()).await? == Folded::Cancelled {
                break;
            }
            for &(rank, _, dest) in in_turn() {
                if let Some(spot @ Spot::Staged(_)) = dest {
                    let put = Action::Put { source: address(spot) as *const u8 };
                    // SAFETY: as for the gets.
                    unsafe { self.start(rank, self.dest.plus(done), len, put) }.await;
                }
            }
            done += len;
        }
        self.drain().await;
        Ok(done)
    }
}
