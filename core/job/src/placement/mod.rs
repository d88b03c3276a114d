//! The cores that a PE really has, and where its threads run.

mod moves;
mod quota;

use std::fmt;

use symheap_base::{Error, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use symheap_proxy::{Progress, ProxyOptions, spawn_without_signals};

use self::quota::{Quota, quotas};
use crate::settings::Settings;

const THIS_THREAD: Pid = Pid::from_raw(0);

fn members(cores: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|core| cores.is_set(*core) == Ok(true))
}

/// The cores that this thread may run on.
pub fn allowed_cores() -> Vec<usize> {
    members(&sched_getaffinity(THIS_THREAD).unwrap_or_default()).collect()
}

/// The cores of a thread that nobody has bound: those that are online and in the process's cpuset.
/// A thread of our own asks for every core, and sees which it gets.
fn unbound_cores() -> Result<Vec<usize>> {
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

/// Sorted cores as inclusive ranges, which keeps what PEs exchange small.
fn ranges(cores: &[usize]) -> Vec<(usize, usize)> {
    cores.chunk_by(|low, high| low + 1 == *high).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// What a PE tells the others of its cores.
#[derive(Default, Serialize, Deserialize)]
pub struct Cores {
    allowed: Vec<(usize, usize)>,
    unbound: usize,
    quotas: Vec<Quota>,
    /// The one that its proxy is bound to.
    proxy: Option<usize>,
}

impl Cores {
    /// `index` is the PE's among those of its machine.
    pub fn of_this_pe(settings: &Settings, index: usize) -> Result<Self> {
        let (named, unbound) = (&settings.proxy_cores.0, unbound_cores()?);
        let proxy = index.checked_rem(named.len()).map(|at| named[at]);
        if let Some(core) = proxy.filter(|core| !unbound.contains(core)) {
            let usable = ranges(&unbound).into_iter().map(|(first, last)| {
                if first == last { first.to_string() } else { format!("{first}-{last}") }
            });
            return Err(Error::Argument(format!(
                "SYMHEAP_PROXY_CORES names core {core}, which this process cannot use; choose among {}",
                Vec::from_iter(usable).join(",")
            )));
        }
        let (allowed, quotas) = (ranges(&allowed_cores()), quotas("/".as_ref()));
        Ok(Self { allowed, unbound: unbound.len(), quotas, proxy })
    }

    /// Each core that one of its threads may run on, once.
    fn all(&self) -> impl Iterator<Item = usize> {
        let allowed = || self.allowed.iter().flat_map(|(first, last)| *first..=*last);
        allowed().chain(self.proxy.filter(|proxy| !allowed().any(|core| core == *proxy)))
    }

    /// Its share of the machine. Each core and each quota is divided evenly among the PEs that can
    /// use it. A core that is named for proxies is divided among those alone, unless it is all that
    /// some PE has.
    fn share(&self, machine: &[&Self]) -> f32 {
        let is_named = |core| machine.iter().any(|pe| pe.proxy == Some(core));
        let named = Vec::from_iter((0..CpuSet::count()).map(is_named));
        let used_by = |pe: &Self| {
            let has_others = pe.all().any(|core| !named[core]);
            let is_used = |core: &usize| !has_others || !named[*core] || pe.proxy == Some(*core);
            Vec::from_iter(pe.all().filter(is_used))
        };
        let mut users = vec![0u32; CpuSet::count()];
        machine.iter().flat_map(|pe| used_by(pe)).for_each(|core| users[core] += 1);
        let of_cores: f64 = used_by(self).iter().map(|core| 1.0 / f64::from(users[*core])).sum();
        let of_quotas = self.quotas.iter().map(|quota| {
            quota.cores / machine.iter().filter(|pe| pe.quotas.contains(quota)).count() as f32
        });
        of_quotas.fold(of_cores as f32, f32::min)
    }
}

#[derive(Clone, Copy)]
pub struct Placement {
    pub proxy: ProxyOptions,
    /// How many cores an unbound thread has. `None` if no thread may be moved.
    unbound_cores: Option<usize>,
}

impl Default for Placement {
    fn default() -> Self {
        let proxy =
            ProxyOptions { progress: Progress::Auto, cores: 1.0, core: None, may_move: false };
        Self { proxy, unbound_cores: None }
    }
}

impl Placement {
    /// For the PE that is at `index` among those of its machine.
    pub fn new(settings: &Settings, machine: &[&Cores], index: usize) -> Self {
        let own = machine[index];
        let (progress, cores) = (settings.progress, own.share(machine));
        let is_bound = own.proxy.is_some() || own.all().count() < own.unbound;
        let may_move = settings.move_threads.0 && !is_bound;
        Self {
            proxy: ProxyOptions { progress, cores, core: own.proxy, may_move },
            unbound_cores: settings.move_threads.0.then_some(own.unbound),
        }
    }

    /// Whether the PE has less than a core.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.proxy.cores < 1.0
    }

    /// Whether the proxy must poll on a core that the program may want.
    pub fn polls_on_shared_core(&self) -> bool {
        self.proxy.progress == Progress::Poll && self.proxy.cores < 2.0
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2} cores", self.proxy.cores)?;
        self.proxy.core.map_or(Ok(()), |core| write!(formatter, ", proxy on core {core}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(first: usize, last: usize) -> Cores {
        Cores { allowed: vec![(first, last)], ..Default::default() }
    }

    fn shares<const PES: usize>(machine: [Cores; PES]) -> [f32; PES] {
        machine.each_ref().map(|pe| pe.share(&machine.each_ref()))
    }

    #[test]
    fn a_core_is_divided_among_the_pes_that_may_use_it() {
        assert_eq!(shares([on(0, 7), on(0, 7)]), [4.0; 2]);
        assert_eq!(shares([on(0, 0), on(1, 1)]), [1.0; 2]);
        assert_eq!(shares([on(0, 0), on(0, 1), on(2, 5)]), [0.5, 1.5, 4.0]);
        assert_eq!(shares([(); 8].map(|()| on(0, 1))), [0.25; 8]);
        // Sevenths must add up to a whole core, or these PEs would count as crowded.
        assert_eq!(shares([(); 7].map(|()| on(0, 6))), [1.0; 7]);
    }

    #[test]
    fn a_quota_is_divided_among_the_pes_of_its_group() {
        let within = |groups: &[(u64, f32)]| {
            let quotas = groups.iter().map(|&(inode, cores)| Quota { group: (0, inode), cores });
            Cores { quotas: quotas.collect(), ..on(0, 63) }
        };
        let machine = [within(&[(1, 0.5), (2, 6.0)]), within(&[(2, 6.0)]), within(&[(3, 99.0)])];
        assert_eq!(shares(machine), [0.5, 3.0, 64.0 / 3.0]);
    }

    #[test]
    fn a_named_core_counts_for_its_proxies() {
        let with = |proxy, pe| Cores { proxy: Some(proxy), ..pe };
        assert_eq!(shares([with(2, on(0, 0)), with(3, on(1, 1))]), [2.0; 2]);
        assert_eq!(shares([with(2, on(0, 0)), with(2, on(1, 1))]), [1.5; 2]);
        assert_eq!(shares([with(2, on(0, 3)), with(3, on(0, 3))]), [2.0; 2]);
        assert_eq!(shares([with(1, on(0, 0)), with(0, on(1, 1))]), [1.0; 2]);
    }
}
