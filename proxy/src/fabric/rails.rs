//! A PE's rails: the provider of each NIC, the segments that are registered there, and its traffic.
//!
//! Memory that cannot be registered is no fault, since messages can carry it. The user is told
//! once, because that is slower.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::buffer::{Dest, Mapped, Side};
use crate::descriptor::Place;
use crate::gpu::Gpu;
use crate::memory::Memory;
use crate::pinning::untouched_bytes;
use crate::provider::{
    Accelerator, Event, NoGpuRma, Posted, Provider, ProviderError, Region, Result, Work,
};
use crate::segment::{SEGMENT_BYTES, segment_of};

/// The most untouched memory that is pinned only so that small puts can be offloaded. A heap may be
/// far larger than the machine, if it is used sparsely.
const MOST_COMMITTED: usize = 64 << 20;

/// The segment that starts at `place`, if there is one.
fn segment_at(memory: &dyn Memory, place: Place) -> Option<Mapped> {
    let mapping = memory.mapping(place).filter(|_| place == segment_of(place))?;
    Some(mapping.slice(0, mapping.len().min(SEGMENT_BYTES as usize)))
}

/// What a NIC has accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    /// Writes that the target's engine must learn of.
    pub writes: u64,
    /// Writes that need no thread at the target.
    pub offloaded: u64,
    pub reads: u64,
    pub bytes: u64,
}

impl Traffic {
    pub fn posts(&self) -> u64 {
        self.messages + self.writes + self.offloaded + self.reads
    }
}

struct Rail {
    provider: Box<dyn Provider>,
    /// Each with its length, which is 0 if it could not be registered.
    segments: HashMap<Place, (Region, usize)>,
    traffic: Traffic,
}

#[derive(Default)]
pub struct Rails {
    all: Vec<Rail>,
    /// Gathers the providers' file descriptors, if there are several.
    epoll: Option<Epoll>,
    /// What each segment has taken of `MOST_COMMITTED`.
    committed: HashMap<Place, usize>,
    has_warned: bool,
    /// What the user is yet to be told.
    pub warning: Option<String>,
}

impl Rails {
    pub fn new(providers: Vec<Box<dyn Provider>>, buffers: Dest) -> Result<Self> {
        let rail = |mut provider: Box<dyn Provider>| {
            provider.use_buffers(buffers)?;
            Ok(Rail { provider, segments: HashMap::new(), traffic: Traffic::default() })
        };
        Ok(Self { all: providers.into_iter().map(rail).collect::<Result<_>>()?, ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn traffic(&self) -> impl Iterator<Item = (&str, Traffic)> {
        self.all.iter().map(|rail| (rail.provider.nic(), rail.traffic))
    }

    #[inline]
    pub fn traffic_mut(&mut self, rail: usize) -> &mut Traffic {
        &mut self.all[rail].traffic
    }

    /// Fails, with the reason, unless RMA works on this GPU's memory through every NIC.
    pub fn use_gpu(
        &mut self,
        gpu: Accelerator,
        sample: Mapped,
    ) -> std::result::Result<(), NoGpuRma> {
        self.all.iter_mut().try_for_each(|rail| rail.provider.use_gpu(gpu, sample))
    }

    #[inline]
    pub fn post(&mut self, rail: usize, work: Work, tag: u64) -> Result<Posted> {
        self.all[rail].provider.post(work, tag).map_err(|error| self.blame(rail, error))
    }

    #[inline]
    pub fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        (0..self.len()).try_for_each(|rail| {
            self.all[rail].provider.poll(events).map_err(|error| self.blame(rail, error))
        })
    }

    /// Names the NIC in an error, if there is more than one.
    #[cold]
    fn blame(&self, rail: usize, mut error: ProviderError) -> ProviderError {
        if self.len() > 1 {
            error.reason += &format!(", on {}", self.all[rail].provider.nic());
        }
        error
    }

    /// Whether arrivals on every rail make a file descriptor readable.
    pub fn has_events(&self) -> bool {
        self.all.iter().all(|rail| rail.provider.wait_fd().is_some())
    }

    /// One file descriptor for all rails, if they `has_events`. It lasts as long as they do.
    pub fn wait_fd(&mut self) -> nix::Result<Option<RawFd>> {
        let fds: Option<Vec<_>> = self.all.iter().map(|rail| rail.provider.wait_fd()).collect();
        let Some(fds @ [_, _, ..]) = fds.as_deref() else {
            return Ok(fds.and_then(|fds| fds.first().copied()));
        };
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for fd in fds {
            // SAFETY: its provider keeps the descriptor open.
            let fd = unsafe { BorrowedFd::borrow_raw(*fd) };
            epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Some(self.epoll.get_or_insert(epoll).0.as_raw_fd()))
    }

    /// Arms `wait_fd`. False means that work is waiting already.
    pub fn may_sleep(&mut self) -> Result<bool> {
        self.all.iter_mut().try_fold(true, |may, rail| Ok(may && rail.provider.may_sleep()?))
    }

    /// Registers the segment that starts at `place` with a NIC, once, for peers' transfers and for
    /// this PE's own. Returns how much of it RMA reaches, or `None` if there is no such segment.
    pub fn register(
        &mut self,
        rail: usize,
        (memory, gpu): (&dyn Memory, &Gpu),
        place: Place,
    ) -> Option<(Region, usize)> {
        let Rail { provider, segments, .. } = &mut self.all[rail];
        if let Some(region) = segments.get(&place) {
            return Some(*region);
        }
        let segment = segment_at(memory, place)?;
        let region = match segment.side() {
            Side::Gpu if !gpu.has_rma() => return Some(Default::default()),
            Side::Gpu => gpu.in_driver(|| provider.expose(segment)),
            Side::Host => provider.expose(segment),
        };
        let region = region.map(|region| (region, segment.len())).unwrap_or_else(|error| {
            self.note_unregistered(rail, segment.side(), &error);
            Default::default()
        });
        self.all[rail].segments.insert(place, region);
        Some(region)
    }

    /// Whether to register a segment of the host's for the sake of small puts. `None` if there is no
    /// such segment.
    pub fn can_afford(&mut self, memory: &dyn Memory, place: Place) -> Option<bool> {
        if self.is_registered(place) {
            return Some(true);
        }
        let cost = untouched_bytes(segment_at(memory, place)?);
        let fits = self.committed.values().sum::<usize>() + cost <= MOST_COMMITTED;
        self.committed.extend((fits && cost != 0).then_some((place, cost)));
        Some(fits)
    }

    #[cold]
    pub fn note_unregistered(&mut self, rail: usize, side: Side, error: &ProviderError) {
        // The host's memory is then read-only, and there is nothing for the user to mend.
        if side == Side::Host && matches!(error.code, libc::EFAULT | libc::EACCES) {
            return;
        }
        let (kind, remedy) = match side {
            Side::Host => ("host", "raise the limit on locked memory (ulimit -l)"),
            Side::Gpu => ("GPU", "check the GPU's BAR1 size, and that the memory is not managed"),
        };
        if !std::mem::replace(&mut self.has_warned, true) {
            self.warning = Some(format!(
                "{} cannot register some {kind} memory ({}), so transfers of it are staged \
                 through messages, which is slower; {remedy}",
                self.all[rail].provider.nic(),
                error.reason
            ));
        }
    }

    pub fn is_registered(&self, segment: Place) -> bool {
        self.all.iter().any(|rail| rail.segments.get(&segment).is_some_and(|(_, len)| *len != 0))
    }

    /// Closes the segments that are gone to RMA.
    pub fn forget(&mut self, is_gone: impl Fn(&Place) -> bool) {
        self.committed.retain(|place, _| !is_gone(place));
        for Rail { provider, segments, .. } in &mut self.all {
            let gone = segments.extract_if(|place, _| is_gone(place)).map(|(_, region)| region);
            gone.filter(|(_, len)| *len != 0).for_each(|(region, _)| provider.withdraw(region));
        }
    }
}
