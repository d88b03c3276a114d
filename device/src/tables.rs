//! The tables in which one platform's kernels look up spaces, teams and contexts. This is their
//! typed view, and `kernels` decides what they say. `state` has their layouts.

use std::mem::offset_of;
use std::sync::Arc;

use symheap_base::Result;
use symheap_proxy::Side;
use symheap_runtime::collective::Model;
use symheap_runtime::{Call, ContextView, Transport};

use crate::memory::{DeviceArray, Words};
use crate::runtime::Runtime;
use crate::state::*;
use crate::tuning;

/// Stands for the program's call in the report of a hang, while that call changes the tables.
pub fn updating(transport: &Transport) -> Call<'_> {
    Call { transport, routine: c"a call that updates the kernels' tables".into() }
}

pub struct Tables {
    runtime: Arc<dyn Runtime>,
    /// `Gpu` if the platform's GPU holds the heap.
    side: Side,
    pub counters: DeviceArray<KernelCounters>,
    pub teams: DeviceArray<Team>,
    pub contexts: DeviceArray<Context>,
    pub spaces: DeviceArray<SpaceTable>,
    /// A row of `npes` words for each entry of `spaces`.
    pub distances: DeviceArray<u64>,
    /// A row of `npes` for each entry of `teams`. Each word is a `Member`.
    members: DeviceArray<u64>,
}

impl Tables {
    pub fn allocate(runtime: &Arc<dyn Runtime>, side: Side, npes: usize) -> Result<Self> {
        Ok(Self {
            runtime: runtime.clone(),
            side,
            counters: DeviceArray::zeroed(runtime, 1)?,
            teams: DeviceArray::zeroed(runtime, TEAM_COUNT)?,
            contexts: DeviceArray::zeroed(runtime, CONTEXT_COUNT)?,
            spaces: DeviceArray::zeroed(runtime, 1)?,
            distances: DeviceArray::zeroed(runtime, ENTRY_COUNT * npes)?,
            members: DeviceArray::zeroed(runtime, TEAM_COUNT * npes)?,
        })
    }

    /// A driver's copy could queue behind a kernel that waits for the caller. So on the GPU that
    /// holds the heap, the write is a job.
    fn write<T: Words>(
        &self,
        transport: &Transport,
        to: &DeviceArray<T>,
        index: usize,
        values: &[T],
    ) -> Result<()> {
        match self.side {
            Side::Gpu => to.write_by_job(updating(transport), index, values),
            Side::Host => to.write(index, values)?,
        }
        Ok(())
    }

    fn space_entries(&self) -> DeviceArray<Space> {
        self.spaces.field(0, offset_of!(SpaceTable, spaces), ENTRY_COUNT)
    }

    /// Writes a space's distances, one for each PE, and then its entry.
    pub fn set_space(
        &self,
        transport: &Transport,
        index: usize,
        space: Space,
        distances: &[u64],
    ) -> Result<()> {
        self.write(transport, &self.distances, index * distances.len(), distances)?;
        self.write(transport, &self.space_entries(), index, &[space])
    }

    /// Writes `Space::size` alone, which is safe while kernels use the space.
    pub fn set_space_size(&self, transport: &Transport, index: usize, size: u64) -> Result<()> {
        self.write(
            transport,
            &self.space_entries().field(index, offset_of!(Space, size), 1),
            0,
            &[size],
        )
    }

    /// `ends` has the start and the end of each piece.
    pub fn set_pinned(&self, transport: &Transport, ends: &[u64]) -> Result<()> {
        let list = self.spaces.field(0, offset_of!(SpaceTable, pinned), 2 * PIECE_COUNT);
        self.write(transport, &list, 0, ends)
    }

    pub fn set_partial(&self, transport: &Transport) -> Result<()> {
        self.write(
            transport,
            &self.spaces.field(0, offset_of!(SpaceTable, is_partial), 1),
            0,
            &[1u64],
        )
    }

    pub fn set_extent(&self, transport: &Transport, index: usize, extent: u64) -> Result<()> {
        let extents = self.spaces.field(0, offset_of!(SpaceTable, extents), INDEX_COUNT);
        self.write(transport, &extents, index, &[extent])
    }

    pub fn set_directory(
        &self,
        transport: &Transport,
        first_slot: usize,
        words: &[u64],
    ) -> Result<()> {
        let directory = self.spaces.field(0, offset_of!(SpaceTable, directory), DIRECTORY_SLOTS);
        self.write(transport, &directory, first_slot, words)
    }

    /// Writes a team's members, and then its entry.
    pub fn set_team(
        &self,
        transport: &Transport,
        handle: usize,
        team: &symheap_runtime::Team,
    ) -> Result<()> {
        let index = team_index(handle);
        let row = index * transport.npes() as usize;
        let as_word = |(pe, area): (u32, u16)| bytemuck::cast::<_, u64>([pe, area.into()]);
        self.write(transport, &self.members, row, &Vec::from_iter(team.members().map(as_word)))?;
        let entry = Team {
            handle: handle as u64,
            members: self.members.as_ptr().wrapping_add(row).cast::<Member>(),
            size: team.size(),
            rank: team.rank(),
            nodes: team.nodes() as u32,
            area: index as u32,
            tuning: tuning::choose(
                Model::of(transport, team),
                team.members().map(|(_, area)| area),
                team.members().all(|(pe, _)| transport.spaces().is_same_program(pe)),
            ),
        };
        self.write(transport, &self.teams, index, &[entry])
    }

    /// Withdraws a team's entry, and zeroes its area and notices for the next team that gets them.
    pub fn remove_team(&self, transport: &Transport, handle: usize) -> Result<()> {
        let index = team_index(handle);
        self.write(transport, &self.teams.field(index, offset_of!(Team, handle), 1), 0, &[0u64])?;
        if index < SCRATCH_COUNT {
            let notices = [0; 2 * NOTICE_COUNT];
            self.write_areas(transport, SCRATCH_OFFSET + index * SCRATCH_BYTES, &notices)?;
        }
        self.write_areas(transport, index * AREA_BYTES, &[0; AREA_BYTES / 8])
    }

    fn write_areas(&self, transport: &Transport, offset: usize, words: &[u64]) -> Result<()> {
        let areas = transport.spaces().kernel_areas(self.side);
        assert!(offset + size_of_val(words) <= areas.size, "a team's area is not mapped");
        let start = areas.base + offset;
        // SAFETY: the areas are mapped while the PE lives, and only this side's kernels use them.
        let area = unsafe { DeviceArray::from_raw_parts(&self.runtime, start, words.len()) };
        self.write(transport, &area, 0, words)
    }

    /// Writes a context's entry, or with `None` withdraws it.
    pub fn set_context(
        &self,
        transport: &Transport,
        handle: usize,
        view: Option<ContextView>,
    ) -> Result<()> {
        let context = view.map_or(Context { handle: 0, team: 0, ring: 0 }, |view| Context {
            handle: handle as u64,
            team: view.team as u32,
            ring: view.ring as u32,
        });
        self.write(transport, &self.contexts, handle % CONTEXT_COUNT, &[context])
    }

    /// Reads `KernelCounters::direct`.
    pub fn direct_operations(&self, transport: &Transport) -> u64 {
        let counter = self.counters.field::<u64>(0, offset_of!(KernelCounters, direct), 1);
        match self.side {
            Side::Gpu => {
                counter.read_by_job(Call { transport, routine: c"shmemx_stats".into() }, 0)
            }
            // A device that fails here has failed for good, and `Runtime::drain` reports it.
            Side::Host => counter.read(0).unwrap_or(0),
        }
    }
}

fn team_index(handle: usize) -> usize {
    (handle - 1) % TEAM_COUNT
}
