//! Asks Linux which cores a thread may run on.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use symheap_base::{Error, Result};
use symheap_proxy::spawn_without_signals;

pub const THIS_THREAD: Pid = Pid::from_raw(0);

/// The cores in a set.
pub fn members(cores: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|core| cores.is_set(*core) == Ok(true))
}

/// The cores that this thread may run on.
pub fn allowed_cores() -> Vec<usize> {
    members(&sched_getaffinity(THIS_THREAD).unwrap_or_default()).collect()
}

/// The cores of a thread that nobody has bound: those that are online and in the process's cpuset.
/// A thread of our own asks for every core, and sees which it gets.
pub fn unbound_cores() -> Result<Vec<usize>> {
    let (answer, cores) = std::sync::mpsc::channel();
    let ask = move || {
        let mut all = CpuSet::new();
        let asked = (0..CpuSet::count()).try_for_each(|core| all.set(core));
        // A sandbox may refuse, and then no thread can move anyway.
        let _ = asked.and_then(|()| sched_setaffinity(THIS_THREAD, &all));
        let _ = answer.send(allowed_cores());
    };
    let _ = spawn_without_signals("symheap-cores", ask)
        .map_err(Error::system("start a thread"))?
        .join();
    Ok(cores.recv().unwrap_or_default())
}
