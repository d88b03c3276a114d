//! Reports of made-up jobs.

use serde_json::{Value, json};

use super::*;
use crate::data::{Awaited, Cost, Pair, PeProfile, Profile, Traffic, Words};
use crate::site::{Objects, Site};

const SECOND: u64 = 1_000_000_000;

/// A job of one second. `describe` fills in a PE, and returns its operations on each target.
fn job(npes: u32, site: &str, describe: impl Fn(&mut PeProfile) -> Vec<(u32, u64)>) -> Report {
    let site = Site::Source(site.into());
    let of_pe = |me| {
        let mut pe = PeProfile { pe: me, elapsed: SECOND, ..PeProfile::default() };
        let pair = |(to, operations)| {
            let traffic = Traffic { operations, bytes: 8 * operations };
            Pair { from: me, to, traffic, sites: [site.clone(), site.clone()] }
        };
        let pairs = describe(&mut pe).into_iter().map(pair).collect();
        pe.longest_waiting = pe.waits.iter().map(|(_, time)| time).sum();
        pe.cost.waiting_ns = pe.longest_waiting;
        let cost = Cost { calls: 1, ..Cost::default() };
        Profile::of_pe(npes, pe, vec![(("put".into(), site.clone()), cost)], pairs)
    };
    let mut profile = of_pe(0);
    (1..npes).rev().for_each(|pe| profile.merge(of_pe(pe)));
    Report::new("program".into(), profile, &Objects::default())
}

fn json(report: &Report) -> Value {
    serde_json::from_str(&report.json()).unwrap()
}

#[test]
fn an_even_job_has_no_straggler_and_no_hot_spot() {
    for npes in [1, 2, 5] {
        let report = job(npes, "a.c:1", |pe| {
            pe.waits = vec![(Awaited::Pe(0), SECOND / 2 + u64::from(pe.pe) * 1000)];
            // What a PE does to itself makes it no hotter.
            vec![((pe.pe + 1) % npes, 5000), (0, if pe.pe == 0 { 1 << 30 } else { 0 })]
        });
        assert!(report.straggler.is_none() && report.hot_spot.is_none());
        assert!(report.imbalance < 0.001);
    }
}

#[test]
fn threads_that_are_in_calls_at_once_are_counted() {
    let report = job(2, "a.c:1", |pe| {
        pe.cost.time_ns = 3 * SECOND;
        pe.waits.push((Awaited::Store, 2 * SECOND));
        Vec::new()
    });
    let (_, time) = super::tables::findings(&report).remove(0);
    assert_eq!(time, "On average 3.0 threads of a PE in symheap's calls, and 2.0 waiting");
}

#[test]
fn the_straggler_is_not_the_leader_that_waits_for_it() {
    let report = job(8, "a.c:1", |pe| {
        let awaited = Awaited::Pe(if pe.pe == 0 { 5 } else { 0 });
        pe.waits.extend((pe.pe != 5).then_some((awaited, SECOND * 4 / 5)));
        Vec::new()
    });
    let busy = json!({
        "pe": 5, "busy_ns": SECOND, "others_busy_ns": SECOND / 5
    });
    assert_eq!(json(&report)["straggler"], busy);
    assert!((report.imbalance - 0.7).abs() < 1e-9);
}

#[test]
fn a_wait_for_a_word_is_for_its_only_writer() {
    let words = |first, second| (Some(0), Words::one(first).with(Words::one(second)));
    let report = job(3, "a.c:1", |pe| {
        match pe.pe {
            0 => {
                pe.waits = [(16, 40), (8, 30), (64, 2), (72, 1)]
                    .map(|(at, time)| (Awaited::Word(at), time))
                    .into()
            }
            1 => pe.written = vec![words(0, 16), words(64, 64)],
            _ => pe.written = vec![words(8, 24), (None, Words::one(64))],
        }
        Vec::new()
    });
    let waits = json!([
        {"on": "pe", "pe": 1, "time_ns": 40},
        {"on": "pe", "pe": 2, "time_ns": 30},
        {"on": "store", "pe": null, "time_ns": 3},
    ]);
    assert_eq!(json(&report)["pes"][0]["waits"], waits);
}

#[test]
fn a_large_job_has_a_small_report_that_is_still_exact() {
    let npes = 2001;
    let report = job(npes, "a.c:1", |pe| {
        let mut targets = Vec::from_iter((0..64).map(|step| ((pe.pe + step * 32) % npes, 1)));
        targets.retain(|(to, _)| *to != 1234);
        targets.push((1234, if pe.pe == 77 { 900 } else { 10 }));
        targets
    });
    assert_eq!(report.hot_spot.as_ref().map(|spot| spot.pe), Some(1234));
    assert_eq!(report.pes[1234].received.operations, 1999 * 10 + 900);
    assert_eq!((report.pairs[0].from, report.pairs[0].to), (77, 1234));
    assert_eq!((report.matrix.pes_per_row, report.matrix.bytes.len()), (32, 63));
    assert_eq!(report.sites[0].calls, 2001);
    let page = page(&report);
    assert!(page.contains("PEs 1984-2000 to PEs 1216-1247"));
    assert!(page.len() < 1_200_000 && summary(&report).lines().count() < 60);
}

#[test]
fn names_stay_text() {
    let name = "</td><script>alert('&amp;')</script>\"\\\n\x1b[2J.c:1";
    let mut report = job(2, name, |pe| vec![(1, 5000 * u64::from(pe.pe == 0))]);
    report.program = name.into();
    assert_eq!(json(&report)["sites"][0]["site"], name);
    assert_eq!(json(&report)["hot_spot"]["site"], name);
    let page = page(&report);
    assert!(!page.contains("<script") && !page.contains("'&amp;'"));
    assert!(html_escape::decode_html_entities(&page).matches(name).count() >= 5);
    let summary = summary(&report);
    assert!(summary.contains("\\n\\u{1b}[2J.c:1") && !summary.contains('\x1b'));
}
