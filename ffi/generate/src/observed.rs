//! Lets a profile observe the C API, at no cost to a job that has none.
//!
//! The C functions call each entry point through a pointer, which takes no more instructions than a
//! direct call. A profile points those at functions that record the call and then make it.

const ENTRY_POINTS: &str = include_str!("../../src/entry.h");

/// Entry points that take a routine's name, but only answer a query, start the PE or fail.
#[rustfmt::skip]
const UNOBSERVED: &[&str] = &[
    "context_team", "counters", "enter", "get_id", "init", "init_with_all_gather", "init_with_id",
    "is_symmetric", "my_pe", "n_pes", "null", "overflow", "pointer", "served", "stats",
    "team_facts", "team_translate",
];

/// What this PE gives to a collective, in the entry point's parameters. The runtime counts the
/// bytes of other calls as it moves them.
fn bytes(name: &str) -> &'static str {
    match name {
        "broadcast" | "collect" | "fcollect" | "reduce" => "source.len",
        "alltoall" => "shape.width * shape.count * size_of_members(routine, members)",
        "scan" => "len",
        _ => "0",
    }
}

/// The pointers, the functions that record, and `observe`, which connects them.
pub fn definitions() -> String {
    let (mut functions, mut switches, mut macros) = (String::new(), String::new(), String::new());
    for line in ENTRY_POINTS.lines().filter(|line| line.contains("(Routine routine")) {
        let (returns, rest) = line.split_once("symheap_").expect("an entry point");
        let (name, parameters) = rest.split_once('(').expect("a prototype");
        if UNOBSERVED.contains(&name) {
            continue;
        }
        let parameters = parameters.trim_end_matches(");");
        let names = parameters.split(", ").filter_map(|each| each.rsplit([' ', '*']).next());
        let (arguments, bytes) = (Vec::from_iter(names).join(", "), bytes(name));
        let result = if returns == "void " { "" } else { "return " };
        // `via_` loads the pointer after the arguments, so no register is saved to hold it.
        functions += &format!(
            "static __typeof__(symheap_{name}) *call_{name} = symheap_{name};\n\
             static {returns}observed_{name}({parameters})\n\
             {{ OBSERVE({bytes}); {result}symheap_{name}({arguments}); }}\n\
             __attribute__((always_inline)) static inline {returns}via_{name}({parameters})\n\
             {{ {result}call_{name}({arguments}); }}\n"
        );
        switches += &format!("    call_{name} = observed_{name};\n");
        macros += &format!("#define symheap_{name} via_{name}\n");
    }
    format!("{functions}\nstatic void observe(void)\n{{\n{switches}}}\n\n{macros}")
}
