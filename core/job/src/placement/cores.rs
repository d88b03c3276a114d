//! A PE's cores and CPU quotas, and the share of the machine that they leave it beside the other
//! PEs.

use nix::sched::CpuSet;
use serde::{Deserialize, Serialize};
use symheap_base::{Error, Result};

use super::affinity::{allowed_cores, unbound_cores};
use super::quota::{Quota, quotas};
use crate::settings::Settings;

/// Sorted cores as inclusive ranges, which keeps what PEs exchange small.
fn ranges(cores: &[usize]) -> Vec<(usize, usize)> {
    cores.chunk_by(|low, high| low + 1 == *high).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// Sorted cores as `taskset -c` takes them.
pub fn core_list(cores: &[usize]) -> String {
    let ranges = ranges(cores).into_iter().map(|(first, last)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    });
    Vec::from_iter(ranges).join(",")
}

/// What a PE tells the others of its cores.
#[derive(Default, Serialize, Deserialize)]
pub struct Cores {
    /// The cores that it may run on, as `ranges`.
    allowed: Vec<(usize, usize)>,
    /// How many cores an unbound thread has.
    pub(super) unbound: usize,
    quotas: Vec<Quota>,
    /// The core that `SYMHEAP_PROXY_CORES` binds its proxy to.
    pub(super) proxy: Option<usize>,
}

impl Cores {
    /// `index` is this PE's position among those of its machine.
    pub fn of_this_pe(settings: &Settings, index: usize) -> Result<Self> {
        let (named, unbound) = (&settings.proxy_cores.0, unbound_cores()?);
        let proxy = index.checked_rem(named.len()).map(|at| named[at]);
        if let Some(core) = proxy.filter(|core| !unbound.contains(core)) {
            return Err(Error::Argument(format!(
                "SYMHEAP_PROXY_CORES names core {core}, which this process cannot use; choose among {}",
                core_list(&unbound)
            )));
        }
        let (allowed, quotas) = (ranges(&allowed_cores()), quotas("/".as_ref()));
        Ok(Self { allowed, unbound: unbound.len(), quotas, proxy })
    }

    /// Each core that the PE or its proxy may run on, once.
    fn all(&self) -> impl Iterator<Item = usize> {
        let allowed = || self.allowed.iter().flat_map(|(first, last)| *first..=*last);
        allowed().chain(self.proxy.filter(|proxy| !allowed().any(|core| core == *proxy)))
    }

    /// Whether the user or the launcher has bound the PE or its proxy to some cores.
    pub(super) fn is_bound(&self) -> bool {
        self.proxy.is_some() || self.all().count() < self.unbound
    }

    /// The PE's share of the machine, in cores. Each core and each quota is divided evenly among
    /// the PEs that can use it. A core that is named for proxies is divided among those alone,
    /// unless it is all that some PE has.
    pub(super) fn share(&self, machine: &[&Self]) -> f32 {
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
