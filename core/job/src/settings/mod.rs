//! The one table of environment variables. `SHMEM_INFO`, `symheap info` and docs/settings.md
//! are made from it.

mod spelling;
mod values;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use symheap_base::{Error, Result, Limits};
use serde::Serialize;
use symheap_proxy::Progress;

pub use self::spelling::misspellings;
pub use self::values::parse_size;
use self::values::{CoreList, HIDDEN, Hidden, OnByDefault, Present, Size, Value};
use crate::network::Allowed;

const WARN_AFTER: Duration = Duration::from_secs(30);
const LINK_TIMEOUT: Duration = Duration::from_secs(180);
/// A shorter silence may be one lost packet.
const SHORTEST_LINK_TIMEOUT: Duration = Duration::from_secs(2);

struct Row {
    /// The first that is set counts.
    names: &'static [&'static str],
    accepted: &'static str,
    default: &'static str,
    help: &'static str,
    is_hidden: bool,
    check: fn(Lookup) -> Result<()>,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into())
}

fn first_set(names: &'static [&'static str], lookup: Lookup) -> Option<(&'static str, String)> {
    names
        .iter()
        .find_map(|name| Some((*name, lookup(name).filter(|value| !value.trim().is_empty())?)))
}

fn read<T: Value>(names: &'static [&'static str], lookup: Lookup) -> Result<T> {
    let Some((name, value)) = first_set(names, lookup) else { return Ok(T::default()) };
    let text = if T::KEEPS_CASE { value.clone() } else { value.to_lowercase() };
    T::parse(text.trim()).ok_or_else(|| Error::Setting {
        name,
        value,
        accepted: T::ACCEPTED.into(),
    })
}

macro_rules! settings {
    ($($field:ident: $type:ty, $names:expr, $default:literal, $help:literal;)+) => {
        #[derive(Clone, Debug, Default)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)+
        }

        impl Settings {
            fn from(lookup: Lookup) -> Result<Self> {
                Ok(Self { $($field: read(&$names, lookup)?,)+ })
            }

            /// With the default for each bad value, which leaves enough to join the job.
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
    symmetric_size: Size, ["SHMEM_SYMMETRIC_SIZE", "SMA_SYMMETRIC_SIZE", "NVSHMEM_SYMMETRIC_SIZE", "ISHMEM_SYMMETRIC_SIZE"], "0",
        "The least that each PE's heap can grow to. Without it, a heap can grow to its PE's share of the machine's memory.";
    version: Present, ["SHMEM_VERSION", "SMA_VERSION", "NVSHMEM_VERSION", "ISHMEM_VERSION"], "unset",
        "PE 0 prints the library's version at start-up.";
    info: Present, ["SHMEM_INFO", "SMA_INFO", "NVSHMEM_INFO", "ISHMEM_INFO"], "unset",
        "PE 0 prints this table at start-up.";
    debug: Present, ["SHMEM_DEBUG", "SMA_DEBUG", "ISHMEM_DEBUG"], "unset",
        "Each PE prints its node, heap, provider, NIC and share of the cores at start-up.";
    pes_per_node: Option<u32>, ["SYMHEAP_PES_PER_NODE"], "unset",
        "Makes each K consecutive PEs a node of their own, so that traffic between them crosses libfabric.";
    provider: Option<String>, ["SYMHEAP_PROVIDER"], "the best that reaches every PE",
        "The libfabric provider (tcp, verbs, efa, cxi, ...). A job of one node uses none.";
    interface: Allowed, ["SYMHEAP_INTERFACE"], "the NIC nearest the PE's GPU or cores",
        "The network interfaces or RDMA devices that libfabric and the control channel may use.";
    progress: Progress, ["SYMHEAP_PROGRESS"], "auto",
        "How the proxy thread waits for work. With auto it polls only on a core that is free.";
    proxy_cores: CoreList, ["SYMHEAP_PROXY_CORES"], "those of its PE",
        "Binds the proxy of a machine's first PE to the first of these cores, and so on, round the list.";
    move_threads: OnByDefault, ["SYMHEAP_MOVE_THREADS"], "1",
        "Lets the library move a waiting thread off a shared core, and the proxy to its PE's core. It never moves a bound thread.";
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
        "The CUDA back end loads this folder's .ptx files in place of the library's own kernels.";
    gpu_mapping: Option<bool>, ["SYMHEAP_GPU_MAPPING"], "1",
        "Lets the CPU store to GPU memory through a mapping (GDRCopy, or Level Zero's), where one can be made.";
    pinned_statics: Option<Size>, ["SYMHEAP_PINNED_STATICS"], "a quarter of the PE's share of memory",
        "The most static data that CUDA and HIP pin for a PE's kernels. They reach the rest, the largest arrays, by ring.";
    master_port: Option<u16>, ["SYMHEAP_MASTER_PORT"], "derived from MASTER_PORT (19500 for 29500)",
        "Where PE 0 listens while a job of several machines starts by torchrun's variables.";
    secret: Hidden, ["SYMHEAP_SECRET"], "the text of ~/.symheap-secret, which is made if need be",
        "Admits the PEs of other machines to a job that starts by torchrun's variables. It is never sent or printed.";
    stats: bool, ["SYMHEAP_STATS"], "0",
        "At finalize each PE prints its operations by route, and the libfabric posts that carried them.";
}

const fn wrapper(names: &'static [&'static str], default: &'static str, help: &'static str) -> Row {
    let accepted = "a command, with any arguments, quoted as in a shell";
    Row { names, accepted, default, help, is_hidden: false, check: |_| Ok(()) }
}

/// The library's settings, and then those that the compiler wrappers read for themselves.
fn rows() -> impl Iterator<Item = &'static Row> {
    const WRAPPERS: &[Row] = &[
        wrapper(&["SYMHEAP_CC"], "cc", "The compiler that oshcc runs."),
        wrapper(&["SYMHEAP_CXX"], "c++", "The compiler that oshc++ runs."),
    ];
    TABLE.iter().chain(WRAPPERS)
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Self::from(&environment)
    }

    pub fn limits(&self) -> Limits {
        let [warn_after, timeout] = [self.warn_after.or(Some(WARN_AFTER)), self.timeout]
            .map(|limit| limit.filter(|limit| !limit.is_zero()));
        Limits { warn_after, timeout, outage: self.chosen_link_timeout() }
    }

    fn chosen_link_timeout(&self) -> Option<Duration> {
        self.link_timeout.map(|limit| if limit.is_zero() { Duration::MAX } else { limit })
    }

    pub fn link_timeout(&self) -> Duration {
        let limit = match self.chosen_link_timeout() {
            Some(limit) => limit,
            // So that the link is named before any wait that it holds up.
            None => self.limits().timeout.map_or(LINK_TIMEOUT, |limit| LINK_TIMEOUT.min(limit / 2)),
        };
        limit.max(SHORTEST_LINK_TIMEOUT)
    }
}

/// A setting as it stands.
#[derive(Serialize)]
pub struct Setting {
    pub names: &'static [&'static str],
    pub value: Option<String>,
    /// What init would say of a bad value.
    pub error: Option<String>,
    pub accepted: &'static str,
    pub default: &'static str,
    pub help: &'static str,
}

pub fn present() -> Vec<Setting> {
    let settings = rows().map(|&Row { names, accepted, default, help, is_hidden, check }| {
        let value = first_set(names, &environment)
            .map(|(_, value)| if is_hidden { HIDDEN.into() } else { value });
        let error = check(&environment).err().map(|error| error.to_string());
        Setting { names, value, error, accepted, default, help }
    });
    settings.collect()
}

/// Every setting with its help and its present value, for a terminal.
pub fn describe() -> String {
    let mut text = String::new();
    for Setting { names, value, accepted, default, help, .. } in present() {
        let now = value.map_or(String::new(), |value| format!(" = {value:?}"));
        let _ = writeln!(
            text,
            "{}{now}\n    {help}\n    Takes {accepted}. Default: {default}.",
            names.join(", ")
        );
    }
    for name in ignored() {
        let _ = writeln!(text, "{name} is set, and ignored.");
    }
    text
}

fn names_in_environment() -> impl Iterator<Item = String> {
    std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned())
}

/// The other libraries' variables that are set, and have no effect here.
pub fn ignored() -> BTreeSet<String> {
    ignored_among(names_in_environment(), &environment)
}

fn ignored_among(set: impl Iterator<Item = String>, lookup: Lookup) -> BTreeSet<String> {
    let counts = |name: &str| {
        TABLE.iter().any(|row| first_set(row.names, lookup).is_some_and(|(first, _)| first == name))
    };
    set.filter(|name| {
        (name.starts_with("NVSHMEM_") || name.starts_with("ISHMEM_")) && !counts(name)
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(pairs: &[(&str, &str)]) -> Result<Settings> {
        Settings::from(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let cases = [("20m", 20 << 20), ("3.1M", 3250586), (".5m", 1 << 19), ("20kk", 20 << 10)];
        for (text, bytes) in
            cases.into_iter().chain([(" 1 GiB ", 1 << 30), ("0", 0), ("1e3", 1000)])
        {
            let settings = with(&[("SHMEM_SYMMETRIC_SIZE", text)]).unwrap();
            assert_eq!(settings.symmetric_size, Size(bytes), "{text}");
        }
        for text in ["-1", "m", "lots", "12x", "1,5G", "nan", "inf", "65T"] {
            let message = with(&[("SMA_SYMMETRIC_SIZE", text)]).unwrap_err().to_string();
            assert!(message.starts_with(&format!("SMA_SYMMETRIC_SIZE={text:?}")), "{message}");
        }
    }

    #[test]
    fn time_limits_take_units_and_can_be_lifted() {
        let limits = |text| with(&[("SYMHEAP_WARN_AFTER", text)]).map(|settings| settings.limits());
        let cases =
            [("", Some(30.0)), ("0.5", Some(0.5)), (" 2 M", Some(120.0)), ("5s", Some(5.0))];
        for (text, seconds) in cases.into_iter().chain([("0", None), ("Never", None)]) {
            let Limits { warn_after, timeout, .. } = limits(text).unwrap();
            assert_eq!(
                (warn_after, timeout),
                (seconds.map(Duration::from_secs_f64), None),
                "{text}"
            );
        }
        for text in ["-1", "soon", "5 sols", "1,5", "nan", "inf", "1e30"] {
            assert!(limits(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_silent_link_has_minutes_unless_a_setting_says_otherwise() {
        let seconds = |link, timeout| {
            let settings = with(&[("SYMHEAP_LINK_TIMEOUT", link), ("SYMHEAP_TIMEOUT", timeout)]);
            settings.unwrap().link_timeout().as_secs()
        };
        assert_eq!([seconds("", ""), seconds("", "24h"), seconds("", "1m")], [180, 180, 30]);
        assert_eq!([seconds("1h", "1m"), seconds("1ms", ""), seconds("never", "")], [3600, 2, !0]);
    }

    #[test]
    fn cores_are_read_as_taskset_reads_them() {
        let cores = |text| with(&[("SYMHEAP_PROXY_CORES", text)]).map(|found| found.proxy_cores.0);
        assert_eq!(cores("3").unwrap(), [3]);
        assert_eq!(cores(" 7, 2 - 4,\r").unwrap(), [7, 2, 3, 4]);
        assert_eq!(cores("1-8:3").unwrap(), [1, 4, 7]);
        assert_eq!(cores("").unwrap(), []);
        for text in ["-1", "4-2", "0x3", "1 2", "1-", "0-8:0", ",", "all", "1.5", "0-99999999999"] {
            assert!(cores(text).is_err(), "{text}");
        }
    }

    #[test]
    fn progress_is_automatic_and_threads_may_move_unless_set() {
        let read = |progress, moves| {
            with(&[("SYMHEAP_PROGRESS", progress), ("SYMHEAP_MOVE_THREADS", moves)])
                .map(|settings| (settings.progress, settings.move_threads.0))
        };
        assert_eq!(read("", "").unwrap(), (Progress::Auto, true));
        assert_eq!(read(" Poll", "NO ").unwrap(), (Progress::Poll, false));
        assert_eq!(read("SLEEP\n", "1").unwrap(), (Progress::Sleep, true));
        assert!(read("1", "").is_err() && read("", "rarely").is_err());
    }

    #[test]
    fn the_shmem_spelling_wins() {
        let settings = with(&[("SMA_SYMMETRIC_SIZE", "bad"), ("SHMEM_SYMMETRIC_SIZE", "1k")]);
        assert_eq!(settings.unwrap().symmetric_size, Size(1024));
    }

    #[test]
    fn a_vendors_variable_counts_or_is_listed() {
        let set = ["NVSHMEM_SYMMETRIC_SIZE", "ISHMEM_SYMMETRIC_SIZE", "NVSHMEM_DEBUG", "HOME"];
        let lookup = |name: &str| set.contains(&name).then(|| "2k".into());
        assert_eq!(Settings::from(&lookup).unwrap().symmetric_size, Size(2048));
        let listed = Vec::from_iter(ignored_among(set.into_iter().map(String::from), &lookup));
        assert_eq!(listed, ["ISHMEM_SYMMETRIC_SIZE", "NVSHMEM_DEBUG"]);
    }

    #[test]
    fn case_spaces_and_empty_values_are_forgiven() {
        let pairs = [
            ("SYMHEAP_PROVIDER", " TCP\r"),
            ("SYMHEAP_STATS", "Yes "),
            ("SYMHEAP_PES_PER_NODE", " "),
        ];
        let settings = with(&pairs).unwrap();
        assert_eq!(
            (settings.provider.as_deref(), settings.stats, settings.pes_per_node),
            (Some("tcp"), true, None)
        );
        assert!(with(&[("SYMHEAP_PES_PER_NODE", "0")]).is_err());
    }

    #[test]
    fn the_manual_has_every_row() {
        let manual = include_str!("../../../../docs/settings.md");
        let rows = rows().map(|Row { names, accepted, default, help, .. }| {
            format!("| `{}` | {accepted} | {default} | {help} |\n", names.join("`, `"))
        });
        let table: String = rows.collect();
        assert!(manual.contains(&table), "put this in docs/settings.md:\n{table}");
    }
}
