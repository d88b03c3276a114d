//! The CPU quota of this process's control groups, v1 or v2.
//!
//! `available_parallelism` reads the same files. But it rounds to whole cores, hides a quota that
//! exceeds the affinity, and does not say which group it is, so PEs could not divide it.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use symheap_base::cgroup;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub group: cgroup::Id,
    pub cores: f32,
}

/// The quotas of this process's group and of those above it, on the file system at `root`.
pub fn quotas(root: &Path) -> Vec<Quota> {
    cgroup::folders(root, "cpu").iter().filter_map(|group| quota_of(group)).collect()
}

fn quota_of(group: &Path) -> Option<Quota> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let text = read("cpu.max").or_else(|| {
        Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?))
    })?;
    // No limit is `max` in v2, and -1 in v1.
    let mut numbers = text.split_whitespace().map(|number| number.parse::<u64>().ok());
    let cores = numbers.next()?? as f32 / numbers.next()?? as f32;
    Some(Quota { group: cgroup::id(group)?, cores })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores_with(files: &[(&str, &str)]) -> Vec<f32> {
        let root = symheap_simulator::file_tree(files);
        quotas(root.path()).iter().map(|quota| quota.cores).collect()
    }

    #[test]
    fn v2_has_a_quota_at_any_level() {
        let files = [
            ("proc/self/cgroup", "0::/job/step/task\n"),
            ("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n"),
            ("sys/fs/cgroup/job/cpu.max", "400000 100000\n"),
            ("sys/fs/cgroup/job/step/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/job/step/task/cpu.max", "50000 100000\n"),
        ];
        assert_eq!(cores_with(&files), [0.5, 4.0]);
    }

    #[test]
    fn v1_is_found_in_a_containers_part_of_the_tree() {
        let mounts = "35 34 0:31 /pod /cg/set ro - cgroup cgroup rw,cpuset\n\
                      36 34 0:32 /pod /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n";
        let files = [
            ("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/pod/box\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("cg/cpu,cpuacct/cpu.cfs_quota_us", "150000\n"),
            ("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu,cpuacct/box/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu,cpuacct/box/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(cores_with(&files), [1.5]);
        assert_eq!(cores_with(&[]), []);
    }
}
