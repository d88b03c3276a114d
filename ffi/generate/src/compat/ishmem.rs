//! Intel SHMEM 1.5: `ishmem.h` and `ishmemx.h`.
//!
//! A typed name is a template whose parameter has a default and is never deduced. So a program
//! instantiates only what it calls, and has no SYCL kernel for an `_on_queue` routine that it does
//! not use. A routine's typed names all call one shared function, and pass their own name for
//! messages.

use super::header::Header;
use crate::types::{self, AMO, BITWISE_AMO, BITWISE_REDUCE, FLOATING_AMO, RMA};

const BITS: &[&str] = &["8", "16", "32", "64", "128"];
const BITS_AND_MEM: &[&str] = &["8", "16", "32", "64", "128", "mem"];

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The routine with no suffix, which the host or one work-item calls.
    Plain,
    WorkGroup,
    OnQueue,
}
use Form::*;

const EVERY_FORM: &[Form] = &[Plain, WorkGroup, OnQueue];

/// A routine in all its forms. `SIZE` in the name marks where a width goes, and `$T` is the type.
#[derive(Clone, Default)]
struct Row {
    returns: &'static str,
    name: String,
    parameters: String,
    forms: &'static [Form],
    types: u32,
    sizes: &'static [&'static str],
    /// Whether the plain form starts with `ishmemx_`, as the other forms always do.
    is_extension: bool,
    /// Whether the routine has two overloads: one that takes a team first, and one for the world.
    is_collective: bool,
}

fn row(
    returns: &'static str,
    name: impl Into<String>,
    parameters: impl Into<String>,
    forms: &'static [Form],
    types: u32,
) -> Row {
    Row {
        returns,
        name: name.into(),
        parameters: parameters.into(),
        forms,
        types,
        ..Row::default()
    }
}

#[rustfmt::skip]
fn transfers() -> Vec<Row> {
    let arrays = |name: String, rest: &str, sizes| Row { sizes, ..row("void", name, format!("$T *dest, const $T *source, {rest}, int pe"), EVERY_FORM, RMA) };
    let signal = |name| Row { is_extension: true, ..row("void", name, "uint64_t *sig_addr, uint64_t signal, int pe", &[Plain], 0) };
    let mut rows = vec![
        row("void", "p", "$T *dest, $T value, int pe", &[Plain], RMA),
        row("$T", "g", "const $T *source, int pe", &[Plain], RMA),
        signal("signal_set"),
        signal("signal_add"),
        row("void", "fence", "", &[Plain, WorkGroup], 0),
        row("void", "quiet", "", EVERY_FORM, 0),
    ];
    for nbi in ["", "_nbi"] {
        rows.extend(["put", "get"].map(|verb| arrays(format!("{verb}SIZE{nbi}"), "size_t nelems", BITS_AND_MEM)));
        rows.push(arrays(format!("putSIZE_signal{nbi}"), "size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op", BITS_AND_MEM));
    }
    for verb in ["put", "get"] {
        rows.push(arrays(format!("i{verb}SIZE"), "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", BITS));
        rows.push(Row { is_extension: true, ..arrays(format!("ib{verb}SIZE"), "ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks", BITS) });
    }
    rows
}

#[rustfmt::skip]
fn atomics() -> Vec<Row> {
    const VALUE: &str = "$T *dest, $T value, int pe";
    let mut fetching = vec![
        ("fetch".to_string(), "const $T *source, int pe", AMO | FLOATING_AMO),
        ("swap".into(), VALUE, AMO | FLOATING_AMO),
        ("compare_swap".into(), "$T *dest, $T cond, $T value, int pe", AMO),
    ];
    let mut rows = vec![row("void", "atomic_set", VALUE, &[Plain], AMO | FLOATING_AMO)];
    for (name, parameters, types) in [
        ("inc", "$T *dest, int pe", AMO), ("add", VALUE, AMO),
        ("and", VALUE, BITWISE_AMO), ("or", VALUE, BITWISE_AMO), ("xor", VALUE, BITWISE_AMO),
    ] {
        rows.push(row("void", format!("atomic_{name}"), parameters, &[Plain], types));
        fetching.push((format!("fetch_{name}"), parameters, types));
    }
    for (name, parameters, types) in fetching {
        rows.push(row("$T", format!("atomic_{name}"), parameters, &[Plain], types));
        rows.push(row("void", format!("atomic_{name}_nbi"), format!("$T *fetch, {parameters}"), &[Plain], types));
    }
    rows
}

#[rustfmt::skip]
fn waits() -> Vec<Row> {
    let mut rows = vec![
        row("uint64_t", "signal_fetch", "const uint64_t *sig_addr", &[Plain], 0),
        row("uint64_t", "signal_wait_until", "uint64_t *sig_addr, int cmp, uint64_t cmp_value", EVERY_FORM, 0),
    ];
    for (verb, returns, forms) in [("wait_until", "void", EVERY_FORM), ("test", "int", &[Plain, WorkGroup])] {
        rows.push(row(returns, verb, "$T *ivar, int cmp, $T cmp_value", forms, AMO));
        for (vector, value) in [("", "$T cmp_value"), ("_vector", "const $T *cmp_values")] {
            for (returns, which, indices) in [(returns, "all", ""), ("size_t", "any", ""), ("size_t", "some", "size_t *indices, ")] {
                let parameters = format!("$T *ivars, size_t nelems, {indices}const int *status, int cmp, {value}");
                rows.push(row(returns, format!("{verb}_{which}{vector}"), parameters, forms, AMO));
            }
        }
    }
    rows
}

#[rustfmt::skip]
fn collectives() -> Vec<Row> {
    let collective = |name: String, rest: &str, forms, types| Row {
        is_collective: true, ..row("int", name, format!("$T *dest, const $T *source, size_t nelems{rest}"), forms, types)
    };
    let mut rows = Vec::from(["barrier_all", "sync_all"].map(|name| row("void", name, "", EVERY_FORM, 0)));
    for (name, rest) in [("broadcast", ", int PE_root"), ("collect", ""), ("fcollect", ""), ("alltoall", "")] {
        rows.push(Row { sizes: &["mem"], ..collective(format!("{name}SIZE"), rest, EVERY_FORM, RMA) });
    }
    rows.extend(["and", "or", "xor"].map(|name| collective(format!("{name}_reduce"), "", EVERY_FORM, BITWISE_REDUCE)));
    rows.extend(["max", "min", "sum", "prod"].map(|name| collective(format!("{name}_reduce"), "", EVERY_FORM, RMA)));
    rows.extend(["sum_inscan", "sum_exscan"].map(|name| collective(name.into(), "", &[Plain, OnQueue], RMA)));
    rows
}

/// The items that are not empty, with commas between.
fn list(items: &[&str]) -> String {
    Vec::from_iter(items.iter().copied().filter(|item| !item.is_empty())).join(", ")
}

/// The parameters' names. With `cast`, pointers to `void` become pointers to `T`.
fn arguments(parameters: &str, cast: bool) -> String {
    let each = parameters.split(", ").map(|parameter| {
        let parameter = parameter.trim_end_matches(" = {}");
        let (kind, name) =
            parameter.split_at(parameter.rfind([' ', '*', '&']).map_or(0, |at| at + 1));
        match cast && kind.contains("$T") {
            true => format!("static_cast<{}>({name})", kind.replace("$T", "T")),
            false => name.to_string(),
        }
    });
    Vec::from_iter(each).join(", ")
}

/// One form of a row, with a team or without.
struct Overload<'a> {
    row: &'a Row,
    form: Form,
    has_team: bool,
}

impl Overload<'_> {
    fn is_extension(&self) -> bool {
        self.row.is_extension || self.form != Plain
    }

    /// `of_type` is empty, or a type's name and an underscore.
    fn name(&self, of_type: &str, size: &str) -> String {
        let suffix = match self.form {
            Plain => "",
            WorkGroup => "_work_group",
            OnQueue => "_on_queue",
        };
        let library = if self.is_extension() { "ishmemx" } else { "ishmem" };
        format!("{library}_{of_type}{}{suffix}", self.row.name.replace("SIZE", size))
    }

    fn parameters(&self) -> String {
        let Row { returns, parameters, .. } = self.row;
        let queue = "const sycl::queue &q, const std::vector<sycl::event> &deps = {}";
        let last = match self.form {
            Plain => String::new(),
            WorkGroup => "const Group &group".into(),
            OnQueue if *returns == "void" => queue.into(),
            OnQueue => format!("{returns} *ret, {queue}"),
        };
        list(&[if self.has_team { "ishmem_team_t team" } else { "" }, parameters, &last])
    }

    /// The expression that calls symheap's own API. `size` is empty for the typed routines.
    fn call(&self, size: &str) -> String {
        let Row { returns, name, parameters, is_collective, .. } = self.row;
        let team = match (self.has_team, is_collective) {
            (true, _) => "SYMHEAP_ISHMEM::team(routine, team)".into(),
            (false, true) => "SHMEM_TEAM_WORLD".into(),
            (false, false) => String::new(),
        };
        let (ours, standard) = (name.replace("SIZE", ""), name.replace("SIZE", size));
        let typed = list(&[&team, &arguments(parameters, !size.is_empty())]);
        let queued = |how: &str, before: &str, after: &str| {
            format!(
                "SYMHEAP_ISHMEM::{how}(routine, {before}q, deps, [&](auto calls) {{ return calls.{ours}({}); }})",
                list(&[&typed, after])
            )
        };
        let in_kernel = |group| {
            let call = format!("symheap::{ours}({})", list(&[&typed, group]));
            let condition = match name.split_once("_any") {
                None => return call,
                Some((_, "")) => format!("symheap::detail::condition_of({typed})"),
                Some(_) => format!("symheap::detail::vector_condition_of({typed})"),
            };
            format!("SYMHEAP_ISHMEM::choose_round_robin({})", list(&[&call, &condition, group]))
        };
        match self.form {
            Plain => format!(
                "SYMHEAP_KERNEL_OR_HOST({}, named::{standard}({}))",
                in_kernel(""),
                list(&["routine", &team, &arguments(parameters, false)])
            ),
            WorkGroup => in_kernel("group"),
            OnQueue if *is_collective => queued("enqueue_collective", "ret, ", ""),
            OnQueue if name.contains("wait_until") => {
                let words = typed.split_inclusive(", ").next().unwrap_or_default();
                queued("enqueue_wait", words, if *returns == "void" { "" } else { "ret" })
            }
            OnQueue => queued("enqueue", "", ""),
        }
    }

    fn definitions(&self) -> String {
        let parameters = self.parameters();
        let returns = if self.form == OnQueue { "sycl::event" } else { self.row.returns };
        let group = if self.form == WorkGroup { "class Group" } else { "" };
        let define = |template: &[&str], name: &str, parameters: &str, c: &str, call: String| {
            let head = match list(template) {
                none if none.is_empty() => "inline".into(),
                some => format!("template <{some}>"),
            };
            format!("{head} {returns} {name}({parameters}) {{ return {call}; }}\n").replace("$T", c)
        };
        let shared = |template: &[&str], size: &str, c: &str| {
            let parameters = list(&["[[maybe_unused]] const char *routine", &parameters]);
            let name = format!("as_{}", self.name("", size));
            let function = define(template, &name, &parameters, c, self.call(size));
            format!("namespace SYMHEAP_ISHMEM {{ {function}}}\n")
        };
        let public = |template: &[&str], of_type: &str, size: &str, c: &str| {
            let element = if self.row.types == 0 && self.form != OnQueue { "" } else { "<T>" };
            let arguments = list(&["__func__", &arguments(&parameters, false)]);
            let call = format!("SYMHEAP_ISHMEM::as_{}{element}({arguments})", self.name("", size));
            define(template, &self.name(of_type, size), &parameters, c, call)
        };
        let element = match (self.row.types, self.form) {
            (0, OnQueue) => "class T = void",
            (0, _) => "",
            _ => "class T",
        };
        let mut text = shared(&[element, group], "", "T") + &public(&[element, group], "", "", "T");
        // Kernels have no long double.
        for member in types::members(self.row.types).filter(|member| member.c != "long double") {
            let element = format!("class T = {}", member.c);
            text += &public(&[group, &element], &format!("{}_", member.name), "", member.c);
        }
        for size in self.row.sizes {
            let width = size.parse().map_or(1, |bits: usize| bits / 8);
            let element = format!("class T = SYMHEAP_ISHMEM::Element<{width}>");
            text += &shared(&["class T", group], size, "void");
            text += &public(&[group, &element], "", size, "void");
        }
        text
    }
}

pub fn headers() -> Vec<Header> {
    let (mut standard, mut extensions) = (String::new(), String::new());
    for row in &[transfers(), atomics(), waits(), collectives()].concat() {
        let teams: &[bool] = if row.is_collective { &[true, false] } else { &[false] };
        for &form in row.forms {
            for &has_team in teams {
                let overload = Overload { row, form, has_team };
                let text = if overload.is_extension() { &mut extensions } else { &mut standard };
                *text += &overload.definitions();
            }
        }
    }
    [
        ("ishmem.h", include_str!("../../templates/ishmem.h"), standard),
        ("ishmemx.h", include_str!("../../templates/ishmemx.h"), extensions),
    ]
    .map(|(name, template, text)| {
        let text = text.replace("SYMHEAP_ISHMEM", "symheap::detail::ishmem");
        (name, template.replace("@DEFINITIONS@", &text))
    })
    .into()
}
