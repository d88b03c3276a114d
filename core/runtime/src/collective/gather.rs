//! Collect, fcollect and alltoall: each member puts its pieces where they belong, between two
//! meetings.

use symheap_proxy::Action;

use super::exchange::Payload;
use super::{Group, Kind, Signature};
use crate::context::SYSTEM_LANE;
use crate::error::{Error, SmallResult, bytes};
use crate::rma::non_null;
use crate::space::Symmetric;
use crate::strided::Strided;
use crate::wait::Call;

impl Call<'_> {
    /// # Safety
    /// `source` is valid for `len` bytes, and `dest` is checked for as many.
    async unsafe fn put_to_all(
        &self,
        group: Group<'_>,
        dest: Symmetric<'_>,
        source: *const u8,
        len: usize,
    ) {
        for rank in group.in_turn() {
            // SAFETY: passed on from the caller, who settles before returning.
            unsafe { self.start(SYSTEM_LANE, group.pe(rank), dest, len, Action::Put { source }) }
                .await;
        }
    }

    /// Concatenates pieces of one size.
    ///
    /// # Safety
    /// `source` is valid for `len` bytes.
    pub async unsafe fn fcollect(
        &self,
        group: Group<'_>,
        (dest, source, len): (usize, *const u8, usize),
    ) -> SmallResult<()> {
        let signature = Signature::new(Kind::Fcollect, len);
        if len == 0 {
            return self.meet_empty(group, signature).await;
        }
        let total = bytes(group.team.size() as usize, len)?;
        let (dest, offset) =
            (self.pe.spaces().find(dest, total)?, group.team.rank() as usize * len);
        non_null(source, "source")?;
        if group.has_slot_for(total) {
            let mut mine = Payload::with(0, &[]);
            // SAFETY: passed on from the caller, and the piece lies within the payload.
            unsafe { self.copy(mine.as_mut_ptr().add(offset), source, len) }.await;
            // SAFETY: `dest` is checked for the total.
            return unsafe {
                self.merge(group.team, &signature, mine.as_ptr(), dest.local(), total)
            }
            .await;
        }
        let signature = signature.with_dest(dest);
        self.meet_group(group, signature).await?;
        // SAFETY: passed on from the caller, and the piece lies within the total.
        unsafe { self.put_to_all(group, dest.plus(offset), source, len) }.await;
        self.settle(group, signature).await
    }

    /// Concatenates pieces of any sizes, and returns their total.
    ///
    /// # Safety
    /// `source` is valid for `len` bytes.
    pub async unsafe fn collect(
        &self,
        group: Group<'_>,
        (dest, source, len): (usize, *const u8, usize),
        room: usize,
    ) -> SmallResult<usize> {
        let signature = Signature::of_collect(self.pe.spaces().find(dest, 1).ok());
        let sizes = self.gather_words(group, signature, len as u64).await?;
        let sum = |sizes: &[u64]| {
            sizes.iter().fold(0usize, |sum, size| sum.saturating_add(*size as usize))
        };
        let total = sum(&sizes);
        if total > room {
            let space = "the destination";
            return Err(Error::PastTheEnd { address: dest, len: total, space, room }.into());
        }
        if total > 0 {
            let dest =
                self.pe.spaces().find(dest, total)?.plus(sum(&sizes[..group.team.rank() as usize]));
            if len > 0 {
                non_null(source, "source")?;
            }
            // SAFETY: passed on from the caller, and the piece lies within the total.
            unsafe { self.put_to_all(group, dest, source, len) }.await;
        }
        self.settle(group, signature).await.map(|()| total)
    }

    /// Member `i`'s `j`th piece becomes member `j`'s `i`th. `shape` is that of one piece.
    ///
    /// # Safety
    /// `source` is valid for a piece for each member.
    pub async unsafe fn alltoall(
        &self,
        group: Group<'_>,
        dest: usize,
        source: *const u8,
        shape: Strided,
    ) -> SmallResult<()> {
        let signature = Signature::of_alltoall(bytes(shape.count, shape.block)?, shape);
        let whole = Strided { count: bytes(shape.count, group.team.size() as usize)?, ..shape };
        let Some(dest) = whole.check(|at, len| self.pe.spaces().find(at, len), dest, source)?
        else {
            return self.meet_empty(group, signature).await;
        };
        let signature = signature.with_dest(dest);
        self.meet_group(group, signature).await?;
        let dest = dest.plus(shape.symmetric_offset(group.team.rank() as usize * shape.count));
        for rank in group.in_turn() {
            let source = source.wrapping_add(shape.local_offset(rank as usize * shape.count));
            for (dest, source, len) in shape.blocks(dest, source.cast_mut()) {
                // SAFETY: the whole shape is checked, and the caller vouches for the source.
                unsafe {
                    self.start(SYSTEM_LANE, group.pe(rank), dest, len, Action::Put { source })
                }
                .await;
            }
        }
        self.settle(group, signature).await
    }
}
