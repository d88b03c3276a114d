//! Turns the table's families into text: C prototypes and definitions, C11 generic macros, and
//! C++ overloads.

use std::collections::HashSet;

use crate::family::{Family, Function};

const UNUSED: &str = "__attribute__((unused))";

/// `__extension__` keeps `-pedantic` quiet about complex types in C++, and `long long` in C89.
fn head(function: &Function, name: &str) -> String {
    let Function { returns, parameters, .. } = function;
    let unusual = parameters.contains("_Complex") || parameters.contains("long long");
    format!("{}{returns}{name}({parameters})", if unusual { "__extension__ " } else { "" })
}

pub fn prototype(function: &Function, prefix: &str) -> String {
    format!("{};\n", head(function, &format!("{prefix}{}", function.name)))
}

/// Declares a function so that the program can still define its name: see `SYMHEAP_YIELDS_` in
/// `templates/shmem.h`.
pub fn yielding_prototype(function: &Function) -> String {
    let Function { returns, name, parameters, .. } = function;
    let names = parameters.split(", ").filter(|each| *each != "void").map(name_of);
    let (returns, arguments) = (returns.trim_end(), Vec::from_iter(names).join(", "));
    format!(
        "#ifndef {name}\nSYMHEAP_YIELDS_({returns}, {name}, ({parameters}), ({arguments}))\n#endif\n"
    )
}

/// The name in a parameter's declaration.
fn name_of(parameter: &str) -> &str {
    parameter.rsplit([' ', '*']).next().unwrap_or(parameter)
}

pub fn body(function: &Function) -> String {
    function.body.replacen("const shmem_ctx_t ctx", &format!("{UNUSED} const shmem_ctx_t ctx"), 1)
}

/// Defines the function under its `pshmem` name. The plain name is a weak alias, which a profiling
/// tool can replace. The parentheses around the alias keep a generic macro of that name from
/// expanding.
pub fn definition(function: &Function) -> String {
    let (name, body) = (&function.name, body(function));
    let (real, alias) = (head(function, &format!("p{name}")), head(function, &format!("({name})")));
    format!(
        "{real}\n{{ {UNUSED} const Routine routine = \"{name}\"; {body} }}\n{alias} __attribute__((weak, alias(\"p{name}\")));\n"
    )
}

/// Defines an extension, which has no `pshmem` name. It is weak, to yield to the program's.
pub fn weak_definition(function: &Function) -> String {
    let (name, body) = (&function.name, body(function));
    let head = head(function, &format!("({name})"));
    format!(
        "{head} __attribute__((weak));\n{head}\n{{ {UNUSED} const Routine routine = \"{name}\"; {body} }}\n"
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

/// A family's C++ overloads. `taken` holds the name and the parameters of every C function, which
/// no overload may repeat.
pub fn overloads(family: &Family, taken: &HashSet<(String, String)>) -> String {
    let name = family.generic_name();
    let needed = choices(family)
        .into_iter()
        .filter(|(_, function)| !taken.contains(&(name.clone(), function.parameters.clone())));
    let exact = needed.map(|(_, function)| forward(&function, &name, ""));
    let generic = choices(family).into_iter().flat_map(|(_, function)| lenient(&function, &name));
    // `shmem_wait_until` is both a plain function and a generic name, which has its own overloads.
    let typed =
        family.functions().into_iter().filter(|function| function.name != "shmem_wait_until");
    exact
        .chain(generic)
        .chain(typed.flat_map(|function| lenient(&function, &function.name)))
        .collect()
}

/// An overload for what C++ programs pass in practice: `std::complex` for C's complex types, and
/// the `volatile` flags and locks of OpenSHMEM 1.3.
fn lenient(function: &Function, name: &str) -> Option<String> {
    let parameters = &function.parameters;
    let first = parameters.split(", ").next()?;
    let changed = if first.ends_with("*ivar") || first.ends_with("*lock") {
        format!("volatile {parameters}")
    } else {
        parameters
            .replace("float _Complex", "symheap_complex<float>")
            .replace("double _Complex", "symheap_complex<double>")
    };
    (changed != *parameters).then(|| forward(function, name, &changed))
}

/// An inline function that calls `function`, with its parameters or with `changed` ones.
fn forward(function: &Function, name: &str, changed: &str) -> String {
    let Function { returns, parameters, .. } = function;
    let declared = if changed.is_empty() { parameters } else { changed };
    let arguments = parameters.split(", ").zip(declared.split(", ")).map(|(wanted, given)| {
        let (kind, name) = wanted.split_at(wanted.rfind([' ', '*']).map_or(0, |at| at + 1));
        match given {
            _ if given == wanted => name.to_string(),
            _ if given.starts_with("volatile") => format!("const_cast<{kind}>({name})"),
            _ => format!("reinterpret_cast<{kind}>({name})"),
        }
    });
    let arguments = Vec::from_iter(arguments).join(", ");
    // A template spares every program <complex>, which everyday macros such as `real` would break.
    if declared.contains("symheap_complex") {
        let first = parameters.split(", ").find(|parameter| parameter.ends_with("*dest"));
        let element = first.unwrap_or_default().trim_end_matches("*dest");
        return format!(
            "__extension__ template <template <class> class symheap_complex> inline {returns}{name}({declared}) \
             {{ (void)sizeof(char[sizeof *dest == sizeof({element}) ? 1 : -1]); return {}({arguments}); }}\n",
            function.name
        );
    }
    format!(
        "__extension__ inline {returns}{name}({declared}) {{ return {}({arguments}); }}\n",
        function.name
    )
}

/// A family's C11 generic macro. It selects by the type of its first argument, or of its second if
/// the first is a team or a context.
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
