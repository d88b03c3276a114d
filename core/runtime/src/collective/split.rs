//! Making and destroying teams.

use std::sync::atomic::Ordering::Relaxed;

use super::{Kind, Signature};
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::{MAX_TEAMS, Member, Team, areas_end};

/// What a PE with no area to spare tells the others.
const NO_AREA: u64 = u64::MAX;

/// The ranks `start`, `start + stride` and so on of a parent team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triplet {
    pub start: i32,
    pub stride: i32,
    pub size: i32,
}

impl Triplet {
    fn ranks(self) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |index| (self.start + index * self.stride) as usize)
    }

    fn fits(self, parent_size: u32) -> bool {
        let last = i64::from(self.start) + (i64::from(self.size) - 1) * i64::from(self.stride);
        let in_parent = |rank| (0..parent_size.into()).contains(&rank);
        self.size > 0
            && (self.stride != 0 || self.size == 1)
            && in_parent(self.start.into())
            && in_parent(last)
    }

    /// The row and the column of `rank`, when a team is laid out in rows of `width`.
    fn row_and_column(rank: i32, size: i32, width: i32) -> (Self, Self) {
        let width = width.min(size);
        let (x, first) = (rank % width, rank / width * width);
        let row = Self { start: first, stride: 1, size: width.min(size - first) };
        (row, Self { start: x, stride: width, size: (size - x + width - 1) / width })
    }
}

impl Pe {
    /// Collective over the parent, whose members may each name a different new team.
    fn split(
        &self,
        routine: Routine,
        parent: &Team,
        signature: Signature,
        triplet: Triplet,
        contexts: i32,
    ) -> Result<Option<Team>> {
        let joins = triplet.ranks().any(|rank| rank == parent.rank() as usize);
        let area = joins.then(|| self.areas.lock().spare.pop()).flatten();
        self.spaces().map_system(area.map_or(0, |(area, _)| areas_end(area)))?;
        let offer = area
            .map_or(if joins { NO_AREA } else { 0 }, |(area, step)| step << 16 | u64::from(area));
        let offers = self.block_on(routine, async |call| {
            call.gather_words(parent.into(), signature, offer).await
        })?;
        if let Some(rank) = offers.iter().position(|offer| *offer == NO_AREA) {
            self.areas.lock().spare.extend(area);
            return Err(Error::TooManyTeams { pe: parent.members[rank].pe, limit: MAX_TEAMS });
        }
        let last = offers.iter().map(|offer| *offer as u16).max();
        self.spaces().map_system(last.map_or(0, areas_end))?;
        Ok(joins.then(|| {
            let members = triplet
                .ranks()
                .map(|rank| Member { pe: parent.members[rank].pe, area: offers[rank] as u16 });
            let step = triplet.ranks().map(|rank| offers[rank] >> 16).max().unwrap_or(0);
            Team::new(&self.layout, self.me(), members.collect(), step, contexts)
        }))
    }

    /// The members still meet, or one whose arguments are good would pair with a later call.
    fn refuse_split(&self, routine: Routine, parent: &Team, arguments: String) -> Error {
        let signature = Signature::of_refused_split();
        let met = self.block_on(routine, async |call| call.meet(parent, signature).await);
        met.err().map_or(Error::Split { arguments, size: parent.size() }, Error::from)
    }

    /// The new team, on its members. `Error::Split` and `Error::TooManyTeams` come on every PE.
    pub fn split_strided(
        &self,
        routine: Routine,
        parent: &Team,
        triplet: Triplet,
        contexts: i32,
    ) -> Result<Option<Team>> {
        if !triplet.fits(parent.size()) {
            let Triplet { start, stride, size } = triplet;
            let arguments = format!("start {start}, stride {stride} and size {size}");
            return Err(self.refuse_split(routine, parent, arguments));
        }
        self.split(routine, parent, Signature::of_split(triplet), triplet, contexts)
    }

    /// This PE's row and column, when the parent is laid out in rows of `width`.
    pub fn split_2d(
        &self,
        routine: Routine,
        parent: &Team,
        width: i32,
        contexts: [i32; 2],
    ) -> Result<[Team; 2]> {
        if width < 1 {
            return Err(self.refuse_split(routine, parent, format!("rows of {width}")));
        }
        let (row, column) =
            Triplet::row_and_column(parent.rank() as i32, parent.size() as i32, width);
        let signature = Signature::of_split_in_rows(width);
        let split = |triplet, contexts| -> Result<Team> {
            let team = self.split(routine, parent, signature, triplet, contexts)?;
            Ok(team.expect("a PE is in its own row and column"))
        };
        let row = split(row, contexts[0])?;
        let column = split(column, contexts[1]).inspect_err(|_| self.release_area(&row))?;
        Ok([row, column])
    }

    pub(crate) fn release_area(&self, team: &Team) {
        self.areas
            .lock()
            .spare
            .push((team.members[team.rank() as usize].area, team.step.load(Relaxed)));
    }

    /// Collective over a team that a split made, which must not be used again.
    pub fn destroy_team(&self, routine: Routine, team: &Team) -> Result<()> {
        self.block_on(routine, async |call| {
            call.meet(team, Signature::new(Kind::Destroy, 0)).await
        })?;
        self.release_area(team);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_columns_match_a_grid() {
        for (size, width) in
            (1..40).flat_map(|size| (1..45).chain([i32::MAX]).map(move |width| (size, width)))
        {
            for rank in 0..size {
                let (row, column) = Triplet::row_and_column(rank, size, width);
                let sharing = |same: &dyn Fn(i32) -> bool| {
                    Vec::from_iter(
                        (0..size).filter(|other| same(*other)).map(|other| other as usize),
                    )
                };
                assert_eq!(
                    Vec::from_iter(row.ranks()),
                    sharing(&|other| other / width == rank / width)
                );
                assert_eq!(
                    Vec::from_iter(column.ranks()),
                    sharing(&|other| other % width == rank % width)
                );
            }
        }
    }

    #[test]
    fn a_triplet_fits_when_its_ranks_are_distinct_members() {
        let numbers = || (-9..10).chain([i32::MIN, i32::MAX]);
        for (start, stride) in
            numbers().flat_map(|start| numbers().map(move |stride| (start, stride)))
        {
            for size in -1..10 {
                let ranks =
                    (0..size).map(|index| i64::from(start) + i64::from(index) * i64::from(stride));
                let members: std::collections::BTreeSet<_> =
                    ranks.filter(|rank| (0..7).contains(rank)).collect();
                assert_eq!(
                    Triplet { start, stride, size }.fits(7),
                    size > 0 && members.len() == size as usize
                );
            }
        }
    }
}
