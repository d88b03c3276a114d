//! Lists the settings for people: for `SHMEM_INFO`, `symheap info` and the manual.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::Serialize;
use symheap_base::vendors;

use super::table::{Row, rows};
use super::values::HIDDEN;
use super::variables::{Lookup, environment, first_set, names_in_environment, with_aliases};

/// A setting, with its value in this process's environment.
#[derive(Serialize)]
pub struct Setting {
    /// Its own names, and then the vendors'.
    pub names: Vec<&'static str>,
    pub value: Option<String>,
    /// What init would say of a bad value.
    pub error: Option<String>,
    pub accepted: &'static str,
    pub default: &'static str,
    pub help: &'static str,
}

/// Every setting, in the table's order.
pub fn present() -> Vec<Setting> {
    let settings = rows().map(|&Row { names, accepted, default, help, is_hidden, check }| {
        let value = first_set(names, &environment)
            .map(|(_, value)| if is_hidden { HIDDEN.into() } else { value });
        let error = check(&environment).err().map(|error| error.to_string());
        Setting { names: with_aliases(names).collect(), value, error, accepted, default, help }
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

/// The GPU vendors' variables that are set, and have no effect here.
pub fn ignored() -> BTreeSet<String> {
    ignored_among(names_in_environment(), &environment)
}

pub(super) fn ignored_among(set: impl Iterator<Item = String>, lookup: Lookup) -> BTreeSet<String> {
    let counts = |name: &str| {
        rows().any(|row| first_set(row.names, lookup).is_some_and(|(first, _)| first == name))
    };
    let prefixes = vendors::get().setting_prefixes;
    let is_a_vendors = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    set.filter(|name| is_a_vendors(name) && !counts(name)).collect()
}

/// The rows of the table in docs/settings.md, in Markdown. A test compares the two.
pub fn manual_table() -> String {
    let rows = rows().map(|Row { names, accepted, default, help, .. }| {
        let names = Vec::from_iter(with_aliases(names)).join("`, `");
        format!("| `{names}` | {accepted} | {default} | {help} |\n")
    });
    rows.collect()
}
