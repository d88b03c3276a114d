//! The values of `-np`, `--bind-to`, `--map-by` and `--rank-by`, in Open MPI's and Hydra's words.

use std::str::FromStr;

use symheap_job::settings::BindTo;

/// The most PEs on this machine. None has this many cores, and it keeps a mistyped count from
/// becoming a fork bomb.
pub const MAX_LOCAL_PES: usize = 4096;
/// The most PEs of a job that another launcher starts.
pub const MAX_PES: usize = 1_000_000;

/// A number of PEs, slots or cores.
pub fn count(text: &str) -> Option<usize> {
    text.trim().parse().ok().filter(|count| (1..=MAX_PES).contains(count))
}

pub fn count_option(text: &str) -> Result<usize, String> {
    count(text).ok_or_else(|| {
        format!("give a number from 1 to {MAX_LOCAL_PES}, or to {MAX_PES} for several machines")
    })
}

/// A kind of part of a machine. Smaller ones come first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Thread,
    Core,
    L3Cache,
    NumaNode,
    Package,
    Machine,
}

impl Level {
    /// The part that a binding names.
    pub fn of(to: BindTo) -> Option<Self> {
        match to {
            BindTo::Share | BindTo::None => None,
            BindTo::HwThread => Some(Self::Thread),
            BindTo::Core => Some(Self::Core),
            BindTo::L3Cache => Some(Self::L3Cache),
            BindTo::Numa => Some(Self::NumaNode),
            BindTo::Package => Some(Self::Package),
        }
    }

    /// The word that Hydra and every Open MPI take.
    pub fn name(self) -> &'static str {
        match self {
            Self::Thread => "hwthread",
            Self::Core => "core",
            Self::L3Cache => "l3cache",
            Self::NumaNode => "numa",
            Self::Package => "socket",
            Self::Machine => "node",
        }
    }
}

/// The value of `--bind-to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bind {
    pub to: BindTo,
    /// Hydra's `core:N`.
    pub width: Option<usize>,
    pub may_overload: bool,
    pub if_supported: bool,
}

impl FromStr for Bind {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let mut words = text.split([':', ',']).map(str::trim);
        let to = match words.next().unwrap_or_default() {
            "machine" => BindTo::None,
            "rr" => BindTo::HwThread,
            "l1cache" | "l2cache" => BindTo::Core,
            word => word.parse()?,
        };
        let mut bind = Self { to, width: None, may_overload: false, if_supported: false };
        for word in words {
            match (word, count(word)) {
                ("overload-allowed" | "overload", _) => bind.may_overload = true,
                ("if-supported", _) => bind.if_supported = true,
                ("no-overload", _) | (_, Some(1)) => {}
                (_, Some(width)) if matches!(to, BindTo::Core | BindTo::HwThread) => {
                    bind.width = Some(width);
                }
                _ => {
                    return Err(format!(
                        "{word:?} is unknown; give overload-allowed, if-supported, or a number of \
                         cores or hwthreads"
                    ));
                }
            }
        }
        Ok(bind)
    }
}

/// What PEs take turns at, for `--map-by` and `--rank-by`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unit {
    /// They take no turns: each machine is filled before the next.
    #[default]
    Slot,
    Part(Level),
}

impl FromStr for Unit {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_lowercase().as_str() {
            "" | "slot" | "fill" => Self::Slot,
            "node" | "machine" => Self::Part(Level::Machine),
            "l1cache" | "l2cache" => Self::Part(Level::Core),
            word => Self::Part(word.parse().ok().and_then(Level::of).ok_or_else(|| {
                format!(
                    "{word:?} is unknown; give slot, node, hwthread, core, l3cache, numa or \
                     package (or socket)"
                )
            })?),
        })
    }
}

/// The value of `--map-by`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Map {
    pub unit: Unit,
    /// The N of `ppr:N:UNIT`: that many consecutive PEs go to each unit.
    pub each: Option<usize>,
    /// The N of `PE=N`: the cores that each PE gets.
    pub width: Option<usize>,
    /// Whether the PEs are spread over all the machines, whatever the unit.
    pub spans: bool,
    pub counts_threads: bool,
    pub oversubscribe: bool,
    pub nooversubscribe: bool,
}

impl FromStr for Map {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let mut words = text.split([':', ',']).map(str::trim).peekable();
        let mut map = Self::default();
        if words.next_if_eq(&"ppr").is_some() {
            map.each = Some(count_option(words.next().unwrap_or_default())?);
        }
        map.unit = words.next().unwrap_or_default().parse()?;
        if map.each.is_some() && map.unit == Unit::Slot {
            return Err("name what holds that many PEs, as in ppr:2:node".into());
        }
        for word in words {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(width)) => map.width = Some(count_option(width)?),
                ("oversubscribe", _) => map.oversubscribe = true,
                ("span", _) => map.spans = true,
                ("hwtcpus", _) => map.counts_threads = true,
                ("nooversubscribe", _) => map.nooversubscribe = true,
                ("corecpus", _) => {}
                _ => {
                    return Err(format!(
                        "{word:?} is unknown; give PE=N, SPAN, OVERSUBSCRIBE or HWTCPUS"
                    ));
                }
            }
        }
        Ok(map)
    }
}
