//! Settings, read from made-up environments.

use std::time::Duration;

use symheap_base::vendors::{self, Vendors};
use symheap_base::{Costs, Level, Limits, Result};
use symheap_proxy::Progress;

use super::listing::{ignored_among, manual_table};
use super::table::Settings;
use super::values::Size;

fn with(pairs: &[(&str, &str)]) -> Result<Settings> {
    Settings::read(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
}

#[test]
fn costs_replace_only_those_that_they_name() {
    let costs = |text| with(&[("SYMHEAP_COSTS", text)]).map(|found| found.costs.or(Costs::TCP));
    let expected = Costs { latency: 1.5, overhead: 1.5, bandwidth: 25e3, ..Costs::TCP };
    assert_eq!(costs(" Latency = 1.5 us, BANDWIDTH=25GB/s,").unwrap(), expected);
    assert_eq!(costs("cores=4").unwrap(), Costs { cores: Some(4.0), ..Costs::TCP });
    for text in ["5", "latency", "latency=0", "copy=-1", "speed=3", "overhead=nan", "latency=2ms"] {
        let message = costs(text).unwrap_err().to_string();
        assert!(message.contains("latency=US"), "{message}");
    }
}

#[test]
fn sizes_are_read_as_the_specification_says() {
    let cases = [("20m", 20 << 20), ("3.1M", 3250586), (".5m", 1 << 19), ("20kk", 20 << 10)];
    for (text, bytes) in cases.into_iter().chain([(" 1 GiB ", 1 << 30), ("0", 0), ("1e3", 1000)]) {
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
    let cases = [("", Some(30.0)), ("0.5", Some(0.5)), (" 2 M", Some(120.0)), ("5s", Some(5.0))];
    for (text, seconds) in cases.into_iter().chain([("0", None), ("Never", None)]) {
        let Limits { warn_after, timeout, .. } = limits(text).unwrap();
        assert_eq!((warn_after, timeout), (seconds.map(Duration::from_secs_f64), None), "{text}");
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
    vendors::install(Box::leak(Box::new(Vendors {
        setting_aliases: &[
            ("SHMEM_SYMMETRIC_SIZE", "ONE_SIZE"),
            ("SHMEM_SYMMETRIC_SIZE", "TWO_SIZE"),
        ],
        setting_prefixes: &["ONE_", "TWO_"],
        ..*vendors::get()
    })));
    let set = ["ONE_SIZE", "TWO_SIZE", "ONE_DEBUG", "HOME"];
    let lookup = |name: &str| set.contains(&name).then(|| "2k".into());
    assert_eq!(Settings::read(&lookup).unwrap().symmetric_size, Size(2048));
    let listed = Vec::from_iter(ignored_among(set.into_iter().map(String::from), &lookup));
    assert_eq!(listed, ["ONE_DEBUG", "TWO_SIZE"]);

    let ours_first = with(&[("ONE_SIZE", "bad"), ("SMA_SYMMETRIC_SIZE", "1k")]);
    assert_eq!(ours_first.unwrap().symmetric_size, Size(1024));
    let row = "| `SHMEM_SYMMETRIC_SIZE`, `SMA_SYMMETRIC_SIZE`, `ONE_SIZE`, `TWO_SIZE` | bytes";
    assert!(manual_table().starts_with(row));
}

#[test]
fn the_log_level_is_warn_unless_set_and_at_least_info_with_shmem_debug() {
    let level = |log, debug| {
        with(&[("SYMHEAP_LOG", log), ("SHMEM_DEBUG", debug)]).map(|found| found.log_level())
    };
    for (log, alone, with_debug) in [
        ("", Level::Warn, Level::Info),
        ("ERROR", Level::Error, Level::Info),
        ("warn", Level::Warn, Level::Info),
        (" Warning ", Level::Warn, Level::Info),
        ("info", Level::Info, Level::Info),
        ("Debug", Level::Debug, Level::Debug),
    ] {
        assert_eq!([level(log, "").unwrap(), level(log, "1").unwrap()], [alone, with_debug]);
    }
    for log in ["trace", "off", "1"] {
        let message = level(log, "").unwrap_err().to_string();
        assert!(message.ends_with("set it to error, warn, info or debug"), "{message}");
    }
}

#[test]
fn case_spaces_and_empty_values_are_forgiven() {
    let pairs =
        [("SYMHEAP_PROVIDER", " TCP\r"), ("SYMHEAP_STATS", "Yes "), ("SYMHEAP_PES_PER_NODE", " ")];
    let settings = with(&pairs).unwrap();
    assert_eq!(
        (settings.provider.as_deref(), settings.stats, settings.pes_per_node),
        (Some("tcp"), true, None)
    );
    assert!(with(&[("SYMHEAP_PES_PER_NODE", "0")]).is_err());
}
