//! What `symheap bench` measures, and the result of one measurement.
//!
//! A *line* is one measurement, such as `get_8B`: the benchmark programs take its name as an
//! argument, and print one line of output for it. A *figure* is a line's result, and a *family* is
//! the lines that differ only in size.

use serde::Serialize;

/// Lines that differ only in size.
pub struct Family {
    /// The benchmark programs' name for the family.
    pub name: &'static str,
    pub title: &'static str,
    /// The largest size worth measuring, or 0 if it moves no data.
    pub largest: usize,
}

pub const FAMILIES: [Family; 9] = [
    Family { name: "put_quiet", title: "Latency of a put and a quiet", largest: 16 << 10 },
    Family { name: "get", title: "Latency of a get", largest: 16 << 10 },
    Family { name: "fetch_add", title: "Latency of a fetch-add", largest: 0 },
    Family { name: "put_rate", title: "Rate of puts, 256 to a quiet", largest: 4 << 10 },
    Family { name: "put_bw", title: "Bandwidth of a put and a quiet", largest: usize::MAX },
    Family { name: "get_bw", title: "Bandwidth of a get", largest: usize::MAX },
    Family { name: "barrier_all", title: "A barrier", largest: 0 },
    Family { name: "sum_reduce", title: "A sum over all PEs", largest: usize::MAX },
    Family { name: "bcast_barrier", title: "A broadcast and a barrier", largest: usize::MAX },
];

/// Who issues a family's operations, and the benchmark program that measures that.
pub const ISSUERS: [(&str, &str); 2] = [("host", "shmem_bench"), ("kernel", "kernel_bench")];

/// A job whose lines are not swept over sizes.
pub struct Pattern {
    pub title: &'static str,
    pub from: &'static str,
    /// The program, and any options.
    pub command: &'static [&'static str],
    pub lines: &'static [&'static str],
}

pub const PATTERNS: [Pattern; 4] = [
    Pattern {
        title: "A host between compute phases",
        from: "host",
        command: &["phases_bench"],
        lines: &["hot_get", "get_from_a_computing_pe", "last_put_before_computing"],
    },
    Pattern {
        title: "The same, each PE bound to one core",
        from: "bound host",
        command: &["phases_bench", "bound"],
        lines: &["hot_get", "get_from_a_computing_pe"],
    },
    Pattern {
        title: "A kernel between compute phases",
        from: "kernel",
        command: &["phases_bench"],
        lines: &["hot_kernel_get", "kernel_get_after_a_phase"],
    },
    Pattern {
        title: "Patterns from programs",
        from: "host",
        command: &["patterns_bench"],
        lines: &[
            "poll_pingpong",
            "bcast_512B",
            "bcast_4KiB",
            "bcast_16KiB",
            "bcast_64KiB",
            "fcollect_512B",
            "fcollect_4KiB",
            "fcollect_16KiB",
            "fcollect_64KiB",
        ],
    },
];

/// The result of one line.
#[derive(Serialize)]
pub struct Figure {
    pub line: &'static str,
    pub from: &'static str,
    pub bytes: Option<usize>,
    pub value: f64,
    pub unit: String,
}

/// A size that is a power of two, as it is spelled in a line's name.
pub fn size_name(bytes: usize) -> String {
    let power = (bytes.ilog2() / 10).min(2);
    format!("{}{}", bytes >> (10 * power), ["B", "KiB", "MiB"][power as usize])
}

pub fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}
