//! The job that measures what the cost model assumes, for `model` to compare.

use std::hint::black_box;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use symheap_base::{Costs, Result, Routine, Site};
use symheap_job::Bootstrap;
use symheap_process::{self as process, Options};
use symheap_proxy::Side;
use symheap_runtime::Pe;
use symheap_runtime::collective::barrier_all;

/// What PE 0's line of output starts with.
pub const LABEL: &str = "costs: ";

const LARGE: usize = 1 << 20;
/// A copy of this much stays in the cache, as one of a send does.
const CACHED: usize = 64 << 10;
const SAMPLES: usize = 301;

/// The costs of a job of several nodes.
#[derive(Serialize, Deserialize)]
pub struct JobCosts {
    pub nodes: usize,
    pub pes: usize,
    pub assumed: Costs,
    pub measured: Costs,
}

/// The median time of `timed`, in microseconds. `after` runs between the samples.
fn median(mut timed: impl FnMut() -> Result<()>, after: impl Fn()) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        timed()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
        after();
    }
    times.sort_by(f64::total_cmp);
    Ok(times[SAMPLES / 2])
}

fn measure(pe: &Pe, routine: Routine, block: usize, far: u32) -> Result<Costs> {
    let (call, context) = (pe.call(routine), pe.contexts.default());
    let (peer, quiet) = (context.target(call, far as i32)?, || context.quiet(call));
    let (data, mut copy) = (vec![1; LARGE], vec![0; CACHED]);
    let round_trip = median(|| peer.get_bytes(&mut [0; 8], block), || ())?;
    let large_put = median(|| peer.put_bytes(block, &data).map(|()| quiet()), || ())?;
    let copy_once = || {
        black_box(&mut copy).copy_from_slice(&data[..CACHED]);
        Ok(())
    };
    Ok(Costs {
        latency: round_trip / 2.0,
        overhead: median(|| peer.put_bytes(block, &[0; 8]), quiet)?.min(round_trip / 2.0),
        bandwidth: LARGE as f64 / large_put,
        copy_rate: CACHED as f64 / median(copy_once, || ())?,
        ..pe.transport.costs()
    })
}

fn work(routine: Routine) -> Result<Option<JobCosts>> {
    let options = Options { statics: false, multithreaded: false, implicit_finalize: false };
    let pe = process::init(routine, options, Bootstrap::Launcher)?;
    let at = (pe.call(routine), Site::Source(std::panic::Location::caller()));
    let block = pe.heaps.allocate(at, Side::Host, LARGE as u128, 8, true)?.addr().get();
    let (layout, world) = (pe.transport.layout(), pe.teams.world());
    let far = (0..layout.npes()).find(|other| layout.leader(*other) != 0);
    let measured = far.filter(|_| world.rank() == 0).map(|far| measure(&pe, routine, block, far));
    let (nodes, pes, assumed) = (world.nodes(), world.size() as usize, pe.transport.costs());
    let costs = measured.transpose()?.map(|measured| JobCosts { nodes, pes, assumed, measured });
    barrier_all(pe.call(routine), world)?;
    drop(pe);
    // SAFETY: `pe` was the only reference to the PE, and has been dropped.
    unsafe { process::finalize(routine) }?;
    Ok(costs)
}

/// Is one PE of the job. Returns its output, which is empty unless it is PE 0 of several nodes.
pub fn run() -> String {
    let routine = c"symheap bench".into();
    let costs = work(routine).unwrap_or_else(|error| process::fail(routine, error));
    let line = |costs| format!("{LABEL}{}\n", serde_json::to_string(&costs).expect("plain data"));
    costs.map_or(String::new(), line)
}
