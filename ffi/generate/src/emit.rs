//! Turns families into C and C++ text.

use std::collections::HashSet;

use crate::family::{Family, Function};

/// `__extension__` keeps `-pedantic` quiet about complex types in C++, and `long long` in C89.
fn head(function: &Function, name: &str) -> String {
    let Function { returns, parameters, .. } = function;
    let unusual = parameters.contains("_Complex") || parameters.contains("long long");
    format!("{}{returns}{name}({parameters})", if unusual { "__extension__ " } else { "" })
}

pub fn prototype(function: &Function, prefix: &str) -> String {
    format!("{};\n", head(function, &format!("{prefix}{}", function.name)))
}

/// The profiling name is the real function, and the plain name a weak alias that a tool can replace.
/// Its parentheses keep a generic macro of the same name from expanding.
pub fn definition(function: &Function) -> String {
    let Function { name, body, .. } = function;
    let (real, alias) = (head(function, &format!("p{name}")), head(function, &format!("({name})")));
    let unused = "__attribute__((unused))";
    let body =
        body.replacen("const shmem_ctx_t ctx", &format!("{unused} const shmem_ctx_t ctx"), 1);
    format!(
        "{real}\n{{ {unused} const routine_t routine = \"{name}\"; {body} }}\n{alias} __attribute__((weak, alias(\"p{name}\")));\n"
    )
}

/// The functions that a generic name chooses among: one for each type that C can tell apart.
fn choices(family: &Family) -> Vec<(&'static str, Function)> {
    let mut seen = HashSet::new();
    let typed = family
        .functions()
        .into_iter()
        .filter_map(|function| Some((function.underlying?, function)));
    typed
        .filter(|(underlying, function)| {
            family.has_generic && seen.insert((*underlying, function.takes_context))
        })
        .collect()
}

/// C++ overloads. `taken` holds the names and parameters of the C functions, which need none.
pub fn overloads(family: &Family, taken: &HashSet<(String, String)>) -> String {
    let name = family.generic_name();
    let needed = choices(family)
        .into_iter()
        .filter(|(_, function)| !taken.contains(&(name.clone(), function.parameters.clone())));
    let overloads = needed.map(|(_, function)| {
        let arguments = function
            .parameters
            .split(", ")
            .filter_map(|parameter| parameter.rsplit([' ', '*']).next());
        let head = head(&function, &name);
        let (extension, head) = head
            .strip_prefix("__extension__ ")
            .map_or(("", &*head), |rest| ("__extension__ ", rest));
        format!(
            "{extension}inline {head} {{ return {}({}); }}\n",
            function.name,
            Vec::from_iter(arguments).join(", ")
        )
    });
    overloads.collect()
}

/// A C11 macro. It looks at its first argument, or at its second if the first is a handle.
pub fn generic(family: &Family) -> String {
    let (choices, (after_team, is_const)) = (choices(family), family.selector());
    if choices.is_empty() {
        return String::new();
    }
    let qualifiers: &[&str] = if is_const { &["", "const "] } else { &[""] };
    let associations = |with_context| -> String {
        let chosen = choices.iter().filter(|(_, function)| function.takes_context == with_context);
        let each = chosen.flat_map(|(underlying, function)| {
            qualifiers.iter().map(move |qualifier| {
                format!("        {qualifier}{underlying} *: {}, \\\n", function.name)
            })
        });
        each.collect()
    };
    let select = |argument, associations: String| {
        format!(
            "_Generic(SYMHEAP_{argument}_(__VA_ARGS__, 0), \\\n{associations}        default: symheap_type_not_supported)"
        )
    };
    let on_context = match associations(true) {
        none if none.is_empty() => none,
        some => format!("        shmem_ctx_t: {}, \\\n", select("SECOND", some)),
    };
    let selection =
        select(if after_team { "SECOND" } else { "FIRST" }, on_context + &associations(false));
    format!("#define {}(...) \\\n    {selection}(__VA_ARGS__)\n", family.generic_name())
}
