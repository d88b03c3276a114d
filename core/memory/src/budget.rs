//! Whether the memory limits of a PE's control groups leave room for its blocks.
//!
//! A block takes memory only as it is touched, and a group that then has none kills a process. So
//! an allocation is refused unless all that the group's PEs have allocated could still be touched.

use std::fs;
use std::path::{Path, PathBuf};

use symheap_base::{Error, Result, cgroup};

/// Page tables take 8 bytes for each page of 4 KiB, and the page cache's index about as much.
const OVERHEAD_SHARE: usize = 256;

/// The names of the files in one version of control groups.
struct Names {
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`: what the kernel can take back without swapping.
    caches: &'static [&'static str],
}

const V1: Names = Names {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    caches: &["total_active_file", "total_inactive_file"],
};
const V2: Names = Names {
    limit: "memory.max",
    usage: "memory.current",
    caches: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// The number in one of a group's files. `None` if the file is missing, or says `max`.
fn number(folder: &Path, file: &str) -> Option<usize> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

/// A control group whose limit is less than the machine's memory.
struct Group {
    id: cgroup::Id,
    folder: PathBuf,
    names: &'static Names,
    /// How many of the job's PEs are in the group.
    pes: usize,
}

impl Group {
    /// The bytes of the group's usage that the kernel can take back without swapping.
    fn caches(&self) -> usize {
        let stat = fs::read_to_string(self.folder.join("memory.stat")).unwrap_or_default();
        let fields = stat.lines().filter_map(|line| line.split_once(' '));
        let caches = fields.filter(|(name, _)| self.names.caches.contains(name));
        caches.filter_map(|(_, bytes)| bytes.parse::<usize>().ok()).sum()
    }
}

/// What one space may come to need.
pub struct Demand {
    /// How many PEs of the job have a copy.
    pub members: usize,
    /// The bytes in each copy.
    pub bytes: usize,
}

/// The memory limits that apply to this PE.
#[derive(Default)]
pub struct Budget {
    groups: Vec<Group>,
    /// The folders of all this process's groups, since any of them may limit swap.
    folders: Vec<PathBuf>,
    /// `SHMEM_SYMMETRIC_SIZE`. While a PE has allocated no more than that, only one copy must fit
    /// under a limit: the user has vouched that the PEs do not all touch their whole heaps.
    wanted: usize,
}

impl Budget {
    /// Finds the limits. `root` is the file system's root, and `machine` the bytes of memory and
    /// swap.
    pub fn new(root: &Path, machine: usize, wanted: usize) -> Self {
        let folders = cgroup::folders(root, "memory");
        let limited = |folder: &PathBuf| {
            let limits =
                |names: &&Names| number(folder, names.limit).is_some_and(|at| at < machine);
            let names = [&V2, &V1].into_iter().find(limits)?;
            Some(Group { id: cgroup::id(folder)?, folder: folder.clone(), names, pes: 1 })
        };
        Self { groups: folders.iter().filter_map(limited).collect(), folders, wanted }
    }

    /// The groups that limit this PE, for `share_among` on the others.
    pub fn groups(&self) -> Vec<cgroup::Id> {
        self.groups.iter().map(|group| group.id).collect()
    }

    /// Counts the PEs under each limit. `machine` has the `groups` of each of the machine's PEs.
    pub fn share_among(&mut self, machine: &[&[cgroup::Id]]) {
        for group in &mut self.groups {
            group.pes = machine.iter().filter(|groups| groups.contains(&group.id)).count();
        }
    }

    pub fn has_limit(&self) -> bool {
        !self.groups.is_empty()
    }

    /// This PE's share of the tightest limit.
    pub fn share(&self) -> Option<usize> {
        let share = |group: &Group| Some(number(&group.folder, group.names.limit)? / group.pes);
        self.groups.iter().filter_map(share).min()
    }

    /// Adds to `room` in memory as much of `free_swap` as the groups may use.
    fn with_swap(&self, room: usize, caches: usize, free_swap: usize) -> usize {
        let limit = |folder: &PathBuf| {
            let left = |limit, usage, freed| {
                let usage = number(folder, usage)?.saturating_sub(freed);
                Some(number(folder, limit)?.saturating_sub(usage))
            };
            // v2 limits swap alone, and v1 the sum.
            left("memory.swap.max", "memory.swap.current", 0)
                .map(|swap| swap.saturating_add(room))
                .or_else(|| {
                    left("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", caches)
                })
        };
        self.folders.iter().filter_map(limit).fold(room + free_swap, usize::min)
    }

    /// Checks the spaces after an allocation of `asked` bytes, and returns how much more each PE
    /// could allocate. `untouched` is the part of `allocated` that has no memory yet, and is only
    /// measured near a limit.
    pub fn check(
        &self,
        asked: usize,
        allocated: &[Demand],
        untouched: impl Fn() -> Vec<Demand>,
        free_swap: usize,
    ) -> Result<usize> {
        let is_sparse = allocated.iter().map(|space| space.bytes).sum::<usize>() <= self.wanted;
        let spare = |group: &Group| -> Result<usize> {
            let Group { folder, names, pes, .. } = group;
            let Some(limit) = number(folder, names.limit) else { return Ok(usize::MAX) };
            let usage = number(folder, names.usage).unwrap_or(0);
            let total = |spaces: &[Demand]| {
                let copies = |space: &Demand| if is_sparse { 1 } else { space.members.min(*pes) };
                let bytes: usize = spaces.iter().map(|space| space.bytes * copies(space)).sum();
                bytes + bytes / OVERHEAD_SHARE
            };
            let spare =
                limit.checked_sub(usage + total(allocated)).map(Ok).unwrap_or_else(|| {
                    let (caches, needed) = (group.caches(), total(&untouched()));
                    let room = limit.saturating_sub(usage.saturating_sub(caches));
                    let room = self.with_swap(room, caches, free_swap);
                    room.checked_sub(needed).ok_or_else(|| {
                        let file = folder.join(names.limit).display().to_string();
                        Error::MemoryLimit { asked, needed, pes: *pes, room, limit, file }
                    })
                })?;
            Ok(spare / pes)
        };
        self.groups.iter().try_fold(usize::MAX, |least, group| Ok(least.min(spare(group)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_TREE: [(&str, &str); 7] = [
        ("proc/self/cgroup", "0::/job/task\n"),
        ("proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 none rw\n"),
        ("cg/job/memory.max", "1000\n"),
        ("cg/job/memory.current", "400\n"),
        (
            "cg/job/memory.stat",
            "anon 100\nfile 300\nshmem 100\ninactive_file 150\nactive_file 50\n",
        ),
        ("cg/job/task/memory.max", "max\n"),
        ("cg/job/task/memory.current", "10\n"),
    ];

    /// The most that each of four PEs in the same groups may leave untouched.
    fn most(files: &[(&str, &str)], wanted: usize, free_swap: usize) -> Option<usize> {
        let root = symheap_simulator::file_tree(files);
        let mut budget = Budget::new(root.path(), 1 << 20, wanted);
        let groups = budget.groups();
        budget.share_among(&[&groups, &groups, &[], &groups, &groups]);
        let demand = |bytes| vec![Demand { members: 5, bytes }];
        let fails = |bytes| budget.check(1, &demand(bytes), || demand(bytes), free_swap).is_err();
        (0..1000).find(|bytes| fails(bytes + 1))
    }

    #[test]
    fn an_ancestors_limit_is_shared_and_only_caches_are_taken_back() {
        assert_eq!(most(&V2_TREE, 0, 0), Some(199));
        assert_eq!(most(&V2_TREE[..2], 0, 0), None);
    }

    #[test]
    fn the_setting_lets_one_pe_count_on_all_of_a_limit() {
        assert_eq!(most(&V2_TREE, 500, 0), Some(500));
        assert_eq!(most(&V2_TREE, 900, 0), Some(797));
    }

    #[test]
    fn swap_counts_as_far_as_every_group_allows() {
        let swap =
            [("cg/job/task/memory.swap.max", "300"), ("cg/job/task/memory.swap.current", "99")];
        assert_eq!(most(&V2_TREE, 0, 404), Some(300));
        assert_eq!(most(&[&V2_TREE[..], &swap].concat(), 0, 404), Some(249));
    }

    #[test]
    fn v1_limits_memory_and_swap_together() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/pod/box\n0::/\n"),
            ("proc/self/mountinfo", "36 34 0:32 /pod /cg ro - cgroup cgroup rw,memory\n"),
            ("cg/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/box/memory.limit_in_bytes", "500\n"),
            ("cg/box/memory.usage_in_bytes", "400\n"),
            ("cg/box/memory.stat", "inactive_file 7\ntotal_inactive_file 100\ntotal_shmem 50\n"),
            ("cg/box/memory.memsw.limit_in_bytes", "550\n"),
            ("cg/box/memory.memsw.usage_in_bytes", "410\n"),
        ];
        assert_eq!([0, 999].map(|swap| most(&files, 0, swap)), [Some(50), Some(60)]);
    }
}
