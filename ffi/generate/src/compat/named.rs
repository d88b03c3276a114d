//! `symheap_named.hpp`: the host's routines again, each with a routine's name as a first argument.
//!
//! The vendors' headers call these, so that a message names the routine that the program wrote.
//! That costs nothing, since the standard routine would pass its own name just the same.

use std::collections::HashSet;

use super::header::Header;
use crate::emit;
use crate::family::Function;
use crate::table;

/// A routine whose prototype contains one of these is left out: the vendors' headers do not call
/// it.
#[rustfmt::skip]
const UNUSED: &[&str] = &[
    "ctx", "pSync", "_Complex", "_lock", "init(", "init_thread", "start_pes", "finalize", "exit",
    "pcontrol", "info_", "_wait(", "alltoalls", "realloc", "free", "hints", "pe_quiet",
];

/// The functions to offer, each with its C++ name. That name has no type, since it is overloaded.
fn functions() -> Vec<(String, Function)> {
    let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
    for family in table::current_families() {
        for function in family.functions() {
            let prototype = format!("{}({})", function.name, function.parameters);
            let name = function.underlying.map_or(function.name.clone(), |_| family.generic_name());
            let is_used = !UNUSED.iter().any(|part| prototype.contains(part));
            // The plain `shmem_wait_until` would repeat the typed family's overload for `long`.
            let is_repeat = function.name == "shmem_wait_until";
            if is_used && !is_repeat && seen.insert((name.clone(), function.underlying)) {
                chosen.push((name.replacen("shmem_", "", 1), function));
            }
        }
    }
    chosen
}

fn symbol(function: &Function) -> String {
    function.name.replacen("shmem_", "symheap_device_named_", 1)
}

fn parameters(function: &Function) -> String {
    format!("const char *routine, {}", function.parameters).trim_end_matches(", void").into()
}

pub fn header() -> Header {
    let (mut prototypes, mut overloads) = (String::new(), String::new());
    for (name, function) in functions() {
        let (returns, symbol, parameters) =
            (&function.returns, symbol(&function), parameters(&function));
        let names = parameters.split(", ").filter_map(|each| each.rsplit([' ', '*']).next());
        let arguments = Vec::from_iter(names).join(", ");
        prototypes += &format!("{returns}{symbol}({parameters});\n");
        overloads += &format!(
            "[[gnu::always_inline]] inline {returns}{name}({parameters}) {{ return {symbol}({arguments}); }}\n"
        );
    }
    let template = include_str!("../../templates/symheap_named.hpp");
    let text = template.replace("@PROTOTYPES@", &prototypes).replace("@OVERLOADS@", &overloads);
    ("symheap_named.hpp", text)
}

/// The definitions of the `wanted` functions, for `api.c`.
pub fn definitions(wanted: impl Fn(&str) -> bool) -> String {
    let functions = functions().into_iter().map(|(_, function)| (symbol(&function), function));
    let define = |(symbol, function): (String, Function)| {
        let (parameters, body) = (parameters(&function), emit::body(&function));
        format!("{}{symbol}({parameters})\n{{ {body} }}\n", function.returns)
    };
    functions.filter(|(symbol, _)| wanted(symbol)).map(define).collect()
}
