//! Finds the variables that look like settings but are none, and suggests the nearest real name.

use super::table::rows;
use super::variables::{Lookup, environment, names_in_environment};

const PREFIX: &str = "SYMHEAP_";
/// A variable that the compiler wrappers set for each other.
const INTERNAL: &str = "SYMHEAP_INSIDE_WRAPPER";

/// A name without its prefix. Names are compared by this, so that `SYMHEAP_DEBUG` is nearest to
/// `SHMEM_DEBUG`.
fn stem(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, stem)| stem)
}

/// Whether `short` is `long` with some letters left out, after the first.
fn abbreviates(short: &str, long: &str) -> bool {
    let mut letters = long.chars();
    short.chars().next() == long.chars().next()
        && short.chars().all(|wanted| letters.any(|letter| letter == wanted))
}

fn nearest(name: &str) -> &'static str {
    // The first measure favours a common start, and the second few changes.
    let measures = [strsim::jaro_winkler, strsim::normalized_levenshtein];
    let likeness = |known: &str| -> f64 {
        let (name, known) = (stem(name), stem(known));
        let bonus = if abbreviates(name, known) { 0.5 } else { 0.0 };
        bonus + measures.iter().map(|measure| measure(name, known)).sum::<f64>()
    };
    let known = rows().map(|row| row.names[0]);
    known.max_by(|one, other| likeness(one).total_cmp(&likeness(other))).expect("a row")
}

fn misspellings_among(set: impl Iterator<Item = String>, lookup: Lookup) -> Vec<String> {
    let is_known = |name: &str| name == INTERNAL || rows().any(|row| row.names.contains(&name));
    // Module files and build scripts keep folders in variables such as SYMHEAP_ROOT.
    let is_meant = |value: String| !value.trim().is_empty() && !value.starts_with('/');
    let mut names = Vec::from_iter(set.filter(|name| {
        name.to_uppercase().starts_with(PREFIX)
            && !is_known(name)
            && lookup(name).is_some_and(is_meant)
    }));
    names.sort();
    let warn = |name: &String| {
        let (name, nearest) = (name.escape_debug(), nearest(&name.to_uppercase()));
        format!("{name} is not a setting, and is ignored; the nearest is {nearest}")
    };
    names.iter().map(warn).collect()
}

/// A warning for each such variable in the environment.
pub fn misspellings() -> Vec<String> {
    misspellings_among(names_in_environment(), &environment)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(name: &str, value: &str) -> Vec<String> {
        misspellings_among([name.into()].into_iter(), &|_| Some(value.into()))
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest() {
        for (name, meant) in [
            ("SYMHEAP_TIMOUT", "SYMHEAP_TIMEOUT"),
            ("SYMHEAP_PROVIDERS", "SYMHEAP_PROVIDER"),
            ("SYMHEAP_IFACE", "SYMHEAP_INTERFACE"),
            ("SYMHEAP_PE_PER_NODE", "SYMHEAP_PES_PER_NODE"),
            ("SYMHEAP_WARN", "SYMHEAP_WARN_AFTER"),
            ("SYMHEAP_DEBUG", "SHMEM_DEBUG"),
            ("SYMHEAP_SYMMETRIC_SIZE", "SHMEM_SYMMETRIC_SIZE"),
            ("symheap_stats", "SYMHEAP_STATS"),
        ] {
            let warning =
                format!("{name} is not a setting, and is ignored; the nearest is {meant}");
            assert_eq!(warnings(name, "1"), [warning]);
        }
    }

    #[test]
    fn settings_folders_and_strangers_get_no_warning() {
        let quiet =
            [("SYMHEAP_CC", "gcc"), ("SYMHEAP_ROOT", "/opt"), ("SYMHEAP_X", ""), ("TZ", "1")];
        for (name, value) in quiet {
            assert!(warnings(name, value).is_empty(), "{name}");
        }
    }
}
