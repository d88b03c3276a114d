//! Reads one setting from the environment, under any of its names.

use symheap_base::{Error, Result, vendors};

use super::values::Value;

/// Gives a variable's value. It is `environment`, except in tests.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into())
}

pub fn names_in_environment() -> impl Iterator<Item = String> {
    std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned())
}

/// A setting's own names and then the vendors' names for it, which is their order of precedence.
pub fn with_aliases(names: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    let aliases = vendors::get().setting_aliases.iter().filter(|(ours, _)| names.contains(ours));
    names.iter().copied().chain(aliases.map(|(_, alias)| *alias))
}

/// The name and the value of the variable that decides a setting. A blank value counts as unset.
pub fn first_set(names: &'static [&'static str], lookup: Lookup) -> Option<(&'static str, String)> {
    with_aliases(names)
        .find_map(|name| Some((name, lookup(name).filter(|value| !value.trim().is_empty())?)))
}

/// A setting's value, or its type's default if it is unset.
pub fn read<T: Value>(names: &'static [&'static str], lookup: Lookup) -> Result<T> {
    let Some((name, value)) = first_set(names, lookup) else { return Ok(T::default()) };
    let text = if T::KEEPS_CASE { value.clone() } else { value.to_lowercase() };
    T::parse(text.trim()).ok_or_else(|| Error::Setting {
        name,
        value,
        accepted: T::ACCEPTED.into(),
    })
}
