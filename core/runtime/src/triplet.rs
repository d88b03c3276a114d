//! A team split's `start`, `stride` and `size`, which the specification calls a *triplet*: whether
//! they fit the parent team, and which of them make a row and a column of a 2-D split.

/// The ranks `start`, `start + stride` and so on of a parent team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triplet {
    pub start: i32,
    pub stride: i32,
    pub size: i32,
}

impl Triplet {
    pub(crate) fn ranks(self) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |index| (self.start + index * self.stride) as usize)
    }

    pub(crate) fn fits(self, parent_size: u32) -> bool {
        let last = i64::from(self.start) + (i64::from(self.size) - 1) * i64::from(self.stride);
        let in_parent = |rank| (0..parent_size.into()).contains(&rank);
        self.size > 0
            && (self.stride != 0 || self.size == 1)
            && in_parent(self.start.into())
            && in_parent(last)
    }

    /// The row and the column of `rank`, when a team is laid out in rows of `width`.
    pub(crate) fn row_and_column(rank: i32, size: i32, width: i32) -> (Self, Self) {
        let width = width.min(size);
        let (x, first) = (rank % width, rank / width * width);
        let row = Self { start: first, stride: 1, size: width.min(size - first) };
        (row, Self { start: x, stride: width, size: (size - x + width - 1) / width })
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
