//! Reads from sysfs which core, L3 cache, NUMA node and package hold each CPU. Where sysfs does not
//! say, each CPU is a core of its own, and all share the rest.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use symheap_job::settings::parse_cores;

use super::shares::Cpu;

/// Maps each CPU to the first of its group. `list` gives the file that lists a CPU's group, which
/// is read only once for each group.
fn groups(numbers: &[usize], list: impl Fn(usize) -> Option<PathBuf>) -> HashMap<usize, usize> {
    let mut firsts = HashMap::new();
    for &number in numbers {
        if !firsts.contains_key(&number)
            && let Some(group) =
                list(number).and_then(|file| parse_cores(&fs::read_to_string(file).ok()?))
        {
            firsts.extend(group.iter().map(|member| (*member, group[0])));
        }
    }
    firsts
}

/// Describes the CPUs with these numbers.
pub fn cpus(sysfs: &Path, numbers: &[usize]) -> Vec<Cpu> {
    let folder = |number| sysfs.join(format!("devices/system/cpu/cpu{number}"));
    let siblings = |file| groups(numbers, |number| Some(folder(number).join(file)));
    // These are the older names of `core_cpus_list` and `package_cpus_list`, which Linux keeps.
    let cores = siblings("topology/thread_siblings_list");
    let packages = siblings("topology/core_siblings_list");
    let caches = siblings("cache/index3/shared_cpu_list");
    let nodes = groups(numbers, |number| {
        let mut entries = fs::read_dir(folder(number)).ok()?.flatten();
        let node = entries.find(|entry| entry.file_name().to_string_lossy().starts_with("node"));
        Some(node?.path().join("cpulist"))
    });
    let describe = |&number| Cpu {
        package: packages.get(&number).copied().unwrap_or(0),
        numa_node: nodes.get(&number).copied().unwrap_or(0),
        l3_cache: caches.get(&number).copied().unwrap_or(0),
        core: cores.get(&number).copied().unwrap_or(number),
        number,
    };
    numbers.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_is_named_after_its_first_cpu() {
        let sysfs = symheap_simulator::file_tree(&[
            ("devices/system/cpu/cpu3/topology/thread_siblings_list", "3,11\n"),
            ("devices/system/cpu/cpu3/topology/core_siblings_list", "0-3,8-11\n"),
            ("devices/system/cpu/cpu3/node1/cpulist", "2-3,10-11\n"),
            ("devices/system/cpu/cpu13/topology/thread_siblings_list", "5,13\n"),
            ("devices/system/cpu/cpu13/topology/core_siblings_list", "4-7,12-15\n"),
            ("devices/system/cpu/cpu13/node2/cpulist", "4-5,12-13\n"),
        ]);
        let found = cpus(sysfs.path(), &[3, 11, 13, 20]);
        let found = Vec::from_iter(found.iter().map(|cpu| (cpu.package, cpu.numa_node, cpu.core)));
        assert_eq!(found, [(0, 2, 3), (0, 2, 3), (4, 4, 5), (0, 0, 20)]);
    }
}
