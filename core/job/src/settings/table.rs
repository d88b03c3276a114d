//! The one table of settings. The fields of `Settings` and every listing are made from it.

use std::path::PathBuf;
use std::time::Duration;

use symheap_base::{Level, Limits, Result};
use symheap_proxy::Progress;

use super::values::{
    BindTo, CoreList, GivenCosts, Hidden, OnByDefault, Output, Present, Size, Value,
};
use super::variables::{Lookup, environment, first_set, read};
use crate::interfaces::Allowed;

const WARN_AFTER: Duration = Duration::from_secs(30);
const LINK_TIMEOUT: Duration = Duration::from_secs(180);
/// The least that the link's timeout can be. A shorter silence may be one lost packet.
const SHORTEST_LINK_TIMEOUT: Duration = Duration::from_secs(2);

/// The description of one setting.
pub struct Row {
    /// Its own names, of which the first that is set counts. Vendors' names come after them.
    pub names: &'static [&'static str],
    pub accepted: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    /// Whether its value must never be shown.
    pub is_hidden: bool,
    /// Fails as init would, if the value is bad.
    pub check: fn(Lookup) -> Result<()>,
}

/// Each row is: a field and its type, the variables' names, the default in words, and the help.
macro_rules! settings {
    ($($field:ident: $type:ty, $names:expr, $default:literal, $help:literal;)+) => {
        #[derive(Clone, Debug, Default)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)+
        }

        impl Settings {
            pub(super) fn read(lookup: Lookup) -> Result<Self> {
                Ok(Self { $($field: read(&$names, lookup)?,)+ })
            }

            /// Reads the settings, with the default for each bad value. That is enough to join the
            /// job, which can then report the error once.
            pub fn usable() -> Self {
                Self { $($field: read(&$names, &environment).unwrap_or_default(),)+ }
            }
        }

        const TABLE: &[Row] = &[
            $(Row {
                names: &$names,
                accepted: <$type>::ACCEPTED,
                default: $default,
                help: $help,
                is_hidden: <$type>::IS_HIDDEN,
                check: |lookup| read::<$type>(&$names, lookup).map(drop),
            },)+
        ];
    };
}

settings! {
    symmetric_size: Size, ["SHMEM_SYMMETRIC_SIZE", "SMA_SYMMETRIC_SIZE"], "0",
        "The least that each PE's heap can grow to. Without it, a heap can grow to its PE's share of the machine's memory.";
    version: Present, ["SHMEM_VERSION", "SMA_VERSION"], "unset",
        "PE 0 prints the library's version at start-up.";
    info: Present, ["SHMEM_INFO", "SMA_INFO"], "unset",
        "PE 0 prints this table at start-up.";
    debug: Present, ["SHMEM_DEBUG", "SMA_DEBUG"], "unset",
        "Each PE prints its node, heap, provider, NIC and share of the cores at start-up.";
    log: Option<Level>, ["SYMHEAP_LOG"], "warn",
        "The most detailed messages that are printed. With info each PE prints the line of SHMEM_DEBUG, and with debug how it finds the other PEs and chooses its NIC.";
    pes_per_node: Option<u32>, ["SYMHEAP_PES_PER_NODE"], "unset",
        "Makes each K consecutive PEs a node of their own, so that traffic between them crosses libfabric.";
    provider: Option<String>, ["SYMHEAP_PROVIDER"], "the best that reaches every PE",
        "The libfabric provider (tcp, verbs, efa, cxi, ...). A job of one node uses none.";
    interface: Allowed, ["SYMHEAP_INTERFACE"], "the NICs nearest the PE's GPU or cores",
        "The network interfaces or RDMA devices that libfabric and the control channel may use.";
    nics: Option<u32>, ["SYMHEAP_NICS"], "those that its neighbours leave free",
        "How many of its nearest NICs each PE uses, up to 32.";
    offload: Option<bool>, ["SYMHEAP_OFFLOAD"], "1 on verbs and cxi, and otherwise 0",
        "Lets puts and signals that set go from NIC to memory, with no thread at the target, if the provider orders writes.";
    costs: GivenCosts, ["SYMHEAP_COSTS"], "typical ones for TCP, or for other providers",
        "The network's costs, from which collectives choose their algorithms. PE 0's count for the job, and symheap bench measures them.";
    progress: Progress, ["SYMHEAP_PROGRESS"], "auto",
        "How the proxy thread waits for work. With auto it polls only on a core that is free.";
    proxy_cores: CoreList, ["SYMHEAP_PROXY_CORES"], "those of its PE",
        "Binds the proxy of a machine's first PE to the first of these cores, and so on, round the list.";
    move_threads: OnByDefault, ["SYMHEAP_MOVE_THREADS"], "1",
        "Lets the library spread PEs that outnumber the cores, and move a waiting thread off a shared core and the proxy to its PE's core. It never moves a bound thread.";
    warn_after: Option<Duration>, ["SYMHEAP_WARN_AFTER"], "30",
        "A wait that has lasted this long, or a transfer stuck as long, is reported, once, and the job goes on.";
    timeout: Option<Duration>, ["SYMHEAP_TIMEOUT"], "never",
        "A wait that has lasted this long, or a transfer stuck as long, is reported, and ends the job.";
    link_timeout: Option<Duration>, ["SYMHEAP_LINK_TIMEOUT"], "3m, or half of SYMHEAP_TIMEOUT if that is less",
        "Another machine that has not answered for this long ends the job. A stopped or busy PE's machine still answers.";
    gpu_reduce_wait: Option<Duration>, ["SYMHEAP_GPU_REDUCE_WAIT"], "1ms",
        "How long a host's reduction of GPU memory waits for its kernel to start before it uses the CPU. With 0 or never it does not wait, and always uses the CPU.";
    gpu_staging: bool, ["SYMHEAP_GPU_STAGING"], "0",
        "Stages GPU memory through the host, even where the provider can reach it (FI_HMEM).";
    gpu_kernels: Option<PathBuf>, ["SYMHEAP_GPU_KERNELS"], "unset",
        "The GPU's back end loads this folder's .ptx files in place of the library's own kernels.";
    gpu_mapping: Option<bool>, ["SYMHEAP_GPU_MAPPING"], "1",
        "Lets the CPU store to GPU memory through a mapping, where one can be made.";
    pinned_statics: Option<Size>, ["SYMHEAP_PINNED_STATICS"], "a quarter of the PE's share of memory",
        "The most static data that is pinned for a PE's kernels, on a GPU that needs it pinned. They reach the rest, the largest arrays, by ring.";
    master_port: Option<u16>, ["SYMHEAP_MASTER_PORT"], "derived from MASTER_PORT (19500 for 29500)",
        "Where PE 0 listens while a job of several machines starts by torchrun's variables.";
    secret: Hidden, ["SYMHEAP_SECRET"], "the text of ~/.symheap-secret, which is made if need be",
        "Admits the PEs of other machines to a job that starts by torchrun's variables. It is never sent or printed.";
    stats: bool, ["SYMHEAP_STATS"], "0",
        "At finalize each PE prints its operations by route, and the libfabric posts that carried them.";
    profile: Output, ["SYMHEAP_PROFILE"], "0",
        "As the job ends, PE 0 prints where its time went, and writes symheap-profile.json and symheap-profile.html. PE 0's value counts.";
    trace: Output, ["SYMHEAP_TRACE"], "0",
        "As the job ends, PE 0 writes a timeline for Perfetto, symheap-trace.json. PE 0's value counts.";
    trace_events: Option<u32>, ["SYMHEAP_TRACE_EVENTS"], "500000 divided among the PEs, from 200 to 100000 each",
        "The most host calls that each PE keeps for a trace, and as many ring entries and sleeps. Later ones are counted and dropped.";
    nvtx: bool, ["SYMHEAP_NVTX"], "0",
        "Makes each host call an NVTX range, under a tool such as Nsight Systems.";
}

/// A setting of the compiler wrappers'.
const fn wrapper(names: &'static [&'static str], default: &'static str, help: &'static str) -> Row {
    let accepted = "a command, with any arguments, quoted as in a shell";
    Row { names, accepted, default, help, is_hidden: false, check: |_| Ok(()) }
}

const BIND_TO: Row = Row {
    names: &["SYMHEAP_BIND_TO"],
    accepted: BindTo::ACCEPTED,
    default: "share",
    help: "What oshrun binds each PE to, unless --bind-to says. A share is an equal part of the cores, if there are enough.",
    is_hidden: false,
    check: |lookup| read::<BindTo>(BIND_TO.names, lookup).map(drop),
};

/// oshrun's setting. The library does not read it.
pub fn bind_to() -> Result<BindTo> {
    read(BIND_TO.names, &environment)
}

const LAUNCHER: Row = Row {
    names: &["SYMHEAP_LAUNCHER", "OSHRUN_LAUNCHER"],
    accepted: "srun, Hydra's mpiexec, prterun or Open MPI's mpirun, with any options",
    default: "the first on PATH that suits the job",
    help: "The launcher to which oshrun hands a job for other machines.",
    is_hidden: false,
    check: |_| Ok(()),
};

/// The name and the value of the variable that chooses oshrun's launcher.
pub fn launcher() -> Option<(&'static str, String)> {
    first_set(LAUNCHER.names, &environment)
}

/// The library's settings, and then those that oshrun and the wrappers read for themselves.
pub fn rows() -> impl Iterator<Item = &'static Row> {
    const PROGRAMS: &[Row] = &[
        BIND_TO,
        LAUNCHER,
        wrapper(&["SYMHEAP_CC"], "cc", "The compiler that oshcc runs."),
        wrapper(&["SYMHEAP_CXX"], "c++", "The compiler that oshc++ runs."),
        wrapper(&["SYMHEAP_FC"], "gfortran", "The compiler that oshfort runs."),
    ];
    TABLE.iter().chain(PROGRAMS)
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Self::read(&environment)
    }

    /// The most detailed level of message to deliver. `SHMEM_DEBUG` makes it at least `Info`.
    pub fn log_level(&self) -> Level {
        let level = self.log.unwrap_or(Level::Warn);
        if self.debug.0 { level.max(Level::Info) } else { level }
    }

    /// The limits on waits. A setting of 0 lifts its limit.
    pub fn limits(&self) -> Limits {
        let [warn_after, timeout] = [self.warn_after.or(Some(WARN_AFTER)), self.timeout]
            .map(|limit| limit.filter(|limit| !limit.is_zero()));
        Limits { warn_after, timeout, outage: self.chosen_link_timeout() }
    }

    fn chosen_link_timeout(&self) -> Option<Duration> {
        self.link_timeout.map(|limit| if limit.is_zero() { Duration::MAX } else { limit })
    }

    /// How long another machine may be silent before its link counts as lost.
    pub fn link_timeout(&self) -> Duration {
        let limit = match self.chosen_link_timeout() {
            Some(limit) => limit,
            // At most half of SYMHEAP_TIMEOUT, so that a lost link is reported before any wait that
            // it holds up.
            None => self.limits().timeout.map_or(LINK_TIMEOUT, |limit| LINK_TIMEOUT.min(limit / 2)),
        };
        limit.max(SHORTEST_LINK_TIMEOUT)
    }
}
