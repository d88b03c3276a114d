//! The types of settings, and the forms that each accepts.

use std::path::PathBuf;
use std::time::Duration;

use nix::sched::CpuSet;
use symheap_base::{Costs, Level};
use symheap_proxy::Progress;

use crate::interfaces::Allowed;

/// Shown in place of a secret.
pub const HIDDEN: &str = "(hidden)";

/// A type of setting.
pub trait Value: Sized + Default {
    /// The forms that it takes, in words, for errors and listings.
    const ACCEPTED: &str;
    const KEEPS_CASE: bool = false;
    const IS_HIDDEN: bool = false;
    /// `text` is trimmed and not empty, and in lower case unless `KEEPS_CASE`.
    fn parse(text: &str) -> Option<Self>;
}

impl Value for Option<bool> {
    const ACCEPTED: &str = bool::ACCEPTED;
    fn parse(text: &str) -> Option<Self> {
        bool::parse(text).map(Some)
    }
}

impl Value for bool {
    const ACCEPTED: &str = "1 or 0 (or on/off, yes/no, true/false)";
    fn parse(text: &str) -> Option<Self> {
        match text {
            "1" | "on" | "yes" | "true" => Some(true),
            "0" | "off" | "no" | "false" => Some(false),
            _ => None,
        }
    }
}

/// A switch that is on unless it is set to off.
#[derive(Clone, Copy, Debug)]
pub struct OnByDefault(pub bool);

impl Default for OnByDefault {
    fn default() -> Self {
        Self(true)
    }
}

impl Value for OnByDefault {
    const ACCEPTED: &str = bool::ACCEPTED;
    fn parse(text: &str) -> Option<Self> {
        bool::parse(text).map(Self)
    }
}

impl Value for Progress {
    const ACCEPTED: &str = "auto, poll or sleep";
    fn parse(text: &str) -> Option<Self> {
        match text {
            "auto" => Some(Self::Auto),
            "poll" => Some(Self::Poll),
            "sleep" => Some(Self::Sleep),
            _ => None,
        }
    }
}

impl Value for Option<Level> {
    const ACCEPTED: &str = "error, warn, info or debug";
    fn parse(text: &str) -> Option<Self> {
        Some(Some(match text {
            "error" => Level::Error,
            "warn" | "warning" => Level::Warn,
            "info" => Level::Info,
            "debug" => Level::Debug,
            _ => return None,
        }))
    }
}

/// The costs that the user has given, in the units of `Costs` and the order of its fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct GivenCosts([Option<f64>; 5]);

impl GivenCosts {
    /// These costs, and the `usual` ones for those that were left out.
    pub fn or(self, usual: Costs) -> Costs {
        let [latency, overhead, bandwidth, copy_rate, cores] = self.0;
        let latency = latency.unwrap_or(usual.latency);
        Costs {
            latency,
            overhead: overhead.unwrap_or(usual.overhead).min(latency),
            bandwidth: bandwidth.unwrap_or(usual.bandwidth),
            copy_rate: copy_rate.unwrap_or(usual.copy_rate),
            cores: cores.or(usual.cores),
        }
    }
}

impl Value for GivenCosts {
    const ACCEPTED: &str = "any of latency=US, overhead=US, bandwidth=GB/S, copy=GB/S and cores=N, \
                            each from 0.001 to 1e6, with commas (latency=1.5,bandwidth=25)";
    fn parse(text: &str) -> Option<Self> {
        const NAMES: [(&str, &str, f64); 5] = [
            ("latency", "us", 1.0),
            ("overhead", "us", 1.0),
            ("bandwidth", "gb/s", 1e3),
            ("copy", "gb/s", 1e3),
            ("cores", "cores", 1.0),
        ];
        let mut costs = Self::default();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, value) = item.split_once('=')?;
            let index = NAMES.iter().position(|(known, ..)| *known == name.trim())?;
            let (_, unit, scale) = NAMES[index];
            let value: f64 = value.trim().trim_end_matches(unit).trim().parse().ok()?;
            costs.0[index] = Some((1e-3..=1e6).contains(&value).then_some(value * scale)?);
        }
        Some(costs)
    }
}

/// Cores in the order given, written as for `taskset -c`.
#[derive(Clone, Debug, Default)]
pub struct CoreList(pub Vec<usize>);

impl Value for CoreList {
    const ACCEPTED: &str = "cores and ranges, as for taskset -c (3, 8-11, 0-30:2)";
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse().ok().filter(|core| *core < CpuSet::count());
        let mut cores = Vec::new();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?;
            cores.extend(range.step_by(number(stride).filter(|stride| *stride > 0)?));
        }
        (!cores.is_empty()).then_some(Self(cores))
    }
}

/// A list of cores, as a setting or sysfs would give it.
pub fn parse_cores(text: &str) -> Option<Vec<usize>> {
    CoreList::parse(text).map(|list| list.0)
}

/// What oshrun binds each PE to. All but `Share` are Open MPI's words.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BindTo {
    /// An equal part of the cores, or nothing if they are too few.
    #[default]
    Share,
    None,
    HwThread,
    Core,
    L3Cache,
    Numa,
    Package,
}

impl Value for BindTo {
    const ACCEPTED: &str = "share, none, hwthread, core, l3cache, numa or package (or socket)";
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "share" => Self::Share,
            "none" => Self::None,
            "hwthread" => Self::HwThread,
            "core" => Self::Core,
            "l3cache" => Self::L3Cache,
            "numa" => Self::Numa,
            "package" | "socket" => Self::Package,
            _ => return None,
        })
    }
}

impl std::str::FromStr for BindTo {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(&text.trim().to_lowercase()).ok_or_else(|| format!("give {}", Self::ACCEPTED))
    }
}

impl std::fmt::Display for BindTo {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Value for Option<u32> {
    const ACCEPTED: &str = "a whole number, from 1 to 4294967295";
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|count| *count > 0).map(Some)
    }
}

impl Value for Option<u16> {
    const ACCEPTED: &str = "a port, from 1 to 65535";
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|port| *port > 0).map(Some)
    }
}

impl Value for Option<String> {
    const ACCEPTED: &str = "a name";
    fn parse(text: &str) -> Option<Self> {
        Some(Some(text.into()))
    }
}

impl Value for Option<PathBuf> {
    const ACCEPTED: &str = "a folder that exists";
    const KEEPS_CASE: bool = true;
    fn parse(text: &str) -> Option<Self> {
        Some(PathBuf::from(text)).filter(|path| path.is_dir()).map(Some)
    }
}

/// Whether to write some results, and under what name.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Output {
    #[default]
    Off,
    On,
    Named(PathBuf),
}

impl Value for Output {
    const ACCEPTED: &str = "1 or 0, or the name of a file or a folder";
    const KEEPS_CASE: bool = true;
    fn parse(text: &str) -> Option<Self> {
        Some(match bool::parse(&text.to_lowercase()) {
            Some(true) => Self::On,
            Some(false) => Self::Off,
            None => Self::Named(text.into()),
        })
    }
}

/// Text that is never printed.
#[derive(Clone, Default)]
pub struct Hidden(pub Option<String>);

impl std::fmt::Debug for Hidden {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(HIDDEN)
    }
}

impl Value for Hidden {
    const ACCEPTED: &str = "16 or more random characters, whose case matters";
    const KEEPS_CASE: bool = true;
    const IS_HIDDEN: bool = true;
    fn parse(text: &str) -> Option<Self> {
        Some(Self(Some(text.into())))
    }
}

/// A variable that the specification switches on with any value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Present(pub bool);

impl Value for Present {
    const ACCEPTED: &str = "any value";
    fn parse(_: &str) -> Option<Self> {
        Some(Self(true))
    }
}

/// Bytes, written as the specification says: whatever follows the multiplier is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size(pub usize);

impl Value for Size {
    const ACCEPTED: &str = "bytes, with K, M, G or T if you like (512M, 1.5G), up to 64T";
    fn parse(text: &str) -> Option<Self> {
        const MULTIPLIERS: [char; 4] = ['k', 'm', 'g', 't'];
        let (number, rest) = text.split_at(text.find(MULTIPLIERS).unwrap_or(text.len()));
        let power =
            MULTIPLIERS.iter().position(|unit| rest.starts_with(*unit)).map_or(0, |at| at + 1);
        let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
        (0.0..=(64u64 << 40) as f64).contains(&bytes).then_some(Self(bytes.ceil() as usize))
    }
}

impl Value for Option<Size> {
    const ACCEPTED: &str = Size::ACCEPTED;
    fn parse(text: &str) -> Option<Self> {
        Size::parse(text).map(Some)
    }
}

/// A size, as a setting would give it.
pub fn parse_size(text: &str) -> Option<usize> {
    Size::parse(&text.trim().to_lowercase()).map(|size| size.0)
}

/// A time limit. Zero means no limit.
impl Value for Option<Duration> {
    const ACCEPTED: &str = "seconds, or a time with ms, s, m or h (90, 1.5m), or 0 or never";
    fn parse(text: &str) -> Option<Self> {
        if ["never", "off", "none"].contains(&text) {
            return Some(Some(Duration::ZERO));
        }
        let (number, unit) = text.split_at(text.find(['s', 'm', 'h']).unwrap_or(text.len()));
        let scale = match unit {
            "ms" => 0.001,
            "" | "s" | "sec" | "seconds" => 1.0,
            "m" | "min" | "minutes" => 60.0,
            "h" | "hours" => 3600.0,
            _ => return None,
        };
        let seconds = number.trim().parse::<f64>().ok()? * scale;
        (0.0..=1e9).contains(&seconds).then(|| Some(Duration::from_secs_f64(seconds)))
    }
}

impl Value for Allowed {
    const ACCEPTED: &str = "names or IPv4 subnets, with commas between (ib0, mlx5_1, 10.1.0.0/16)";
    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }
}
