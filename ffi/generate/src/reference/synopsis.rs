//! What a page declares: the table's families in short form, and the headers' own declarations.

use symheap_generate::family::Family;
use symheap_generate::{sandia, table, types};

use super::source::{Page, identifiers};

/// Declarations that a page can have as subjects, each with the header that a program includes.
pub const HEADERS: &[(&str, &str)] = &[
    ("shmem.h", include_str!("../../templates/shmem.h")),
    ("shmemx.h", include_str!("../../../include/shmemx.h")),
    ("shmemx.h", include_str!("../../templates/sandia.h")),
    // No header declares these unasked: `symheap/unprefixed.h` says why.
    ("mpp/shmem.h", "int my_pe(void);\nint num_pes(void);\nvoid globalexit(int status);"),
];

/// The columns that `man` leaves for code on a terminal of 80.
const WIDTH: usize = 71;

/// Declarations, and the sentences that say what their placeholders stand for.
pub struct Group {
    pub code: String,
    pub legend: String,
}

/// A family, or a declaration in a header.
pub struct Subject {
    /// What a page's heading calls it. A team's and an active set's families may share that.
    pub key: String,
    header: &'static str,
    group: Group,
    /// Each deprecated name, with the name that has replaced it.
    renamed: Vec<[String; 2]>,
    /// Every name by which `man` finds it.
    pub names: Vec<String>,
}

pub struct Synopsis {
    /// The first group starts with the `#include`.
    pub groups: Vec<Group>,
    /// A sentence about the deprecated names, or nothing.
    pub deprecated: String,
    pub names: Vec<String>,
}

/// Breaks a prototype between parameters.
fn wrap(prototype: &str) -> String {
    let mut lines = vec![String::new()];
    for part in prototype.split_inclusive(", ").flat_map(|part| part.split_inclusive(",] ")) {
        let last = lines.last_mut().expect("there is a line");
        if last.is_empty() || last.len() + part.trim_end().len() <= WIDTH {
            *last += part;
        } else {
            lines.push(format!("        {part}"));
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Joins the items as a sentence does, with `last` before the last.
fn list(items: impl Iterator<Item = String>, last: &str) -> String {
    let items = Vec::from_iter(items);
    match items.split_last() {
        Some((end, rest)) if !rest.is_empty() => format!("{} {last} {end}", rest.join(", ")),
        _ => items.concat(),
    }
}

fn legend(family: &Family) -> String {
    let types = types::members(family.types).map(|types::Type { name, c, .. }| {
        if name == c { format!("`{c}`") } else { format!("`{c}` ({name})") }
    });
    let sizes = family.sizes.iter().filter(|_| family.sizes.len() > 1).map(|size| size.to_string());
    let choices = [("TYPE (TYPENAME)", list(types, "or")), ("SIZE", list(sizes, "or"))];
    let used = choices.iter().filter(|(_, choices)| !choices.is_empty());
    Vec::from_iter(used.map(|(placeholder, choices)| format!("{placeholder} is {choices}.")))
        .join(" ")
}

/// The name and the element type of the family's generic, typed, sized and plain forms.
fn forms(family: &Family) -> impl Iterator<Item = (String, &'static str)> {
    let (name, is_typed, is_sized) =
        (family.parts().1, family.types != 0, !family.sizes.is_empty());
    let size = if let [only] = family.sizes { only } else { "SIZE" };
    [
        (family.has_generic, family.generic_name(), "TYPE"),
        (is_typed, name.replace("TYPE", "TYPENAME").replace("SIZE", ""), "TYPE"),
        (is_sized, name.replace("TYPE_", "").replace("SIZE", size), "void"),
        (!is_typed && !is_sized, name.into(), ""),
    ]
    .into_iter()
    .filter_map(|(exists, name, element)| exists.then_some((name, element)))
}

fn prototypes(family: &Family) -> String {
    let (returns, _, parameters) = family.parts();
    let returns = returns.replace("__attribute__((__noreturn__))", "_Noreturn");
    let (infix, parameters) = match parameters {
        _ if !family.has_context => ("_", parameters.into()),
        "void" => ("_[ctx_]", "[shmem_ctx_t ctx]".into()),
        _ => ("_[ctx_]", format!("[shmem_ctx_t ctx,] {parameters}")),
    };
    let prototype = |(index, (name, element)): (usize, (String, &str))| {
        let is_generic = family.has_generic && index == 0;
        let name = if is_generic { name } else { name.replacen('_', infix, 1) };
        wrap(&format!("{returns}{name}({parameters});").replace("$T", element))
    };
    forms(family).enumerate().map(prototype).collect()
}

fn of_family(header: &'static str, family: Family) -> Subject {
    let all = Vec::from_iter(family.clone().with_deprecated());
    let renamed = all[1..].iter().flat_map(|old| forms(old).zip(forms(&family)));
    let functions = || all.iter().flat_map(Family::functions).map(|function| function.name);
    let profiled = functions().filter(|_| header == "shmem.h").map(|name| format!("p{name}"));
    let generics = all.iter().filter(|each| each.has_generic).map(Family::generic_name);
    Subject {
        key: family.generic_name(),
        header,
        group: Group { code: prototypes(&family), legend: legend(&family) },
        renamed: renamed.map(|((old, _), (new, _))| [old, new]).collect(),
        names: functions().chain(profiled).chain(generics).collect(),
    }
}

/// The header's functions and types. Each starts a line with a word, and ends one with `;`.
fn of_header((header, text): (&'static str, &'static str)) -> Vec<Subject> {
    let mut lines = text.lines().map(|line| line.split("/*").next().unwrap_or(line).trim_end());
    let starts = |line: &&str| {
        line.starts_with(char::is_lowercase)
            && !["extern", "static", "inline"].iter().any(|word| line.starts_with(word))
    };
    let mut subjects = Vec::new();
    while let Some(first) = lines.find(starts) {
        let mut parts = vec![first];
        let is_struct = first.ends_with('{');
        let is_last = |line: &str| line.ends_with(';') && (!is_struct || line.starts_with('}'));
        while !is_last(parts[parts.len() - 1]) {
            parts.push(lines.next().expect("a declaration ends"));
        }
        let code = match is_struct {
            true => parts.join("\n") + "\n",
            false => wrap(&Vec::from_iter(parts.iter().map(|part| part.trim())).join(" ")),
        };
        // The name comes just before the parameters, and otherwise last.
        let named = code.replacen("(*", "", 1);
        let key = identifiers(named.split('(').next().unwrap_or(&named)).last().expect("a name");
        let (group, names) = (Group { code, legend: String::new() }, vec![key.into()]);
        subjects.push(Subject { key: key.into(), header, group, renamed: Vec::new(), names });
    }
    subjects
}

/// Everything that a page can describe.
pub fn subjects() -> Vec<Subject> {
    let standard = table::current_families().chain(table::families().filter(|each| each.yields));
    let standard = standard.map(|family| of_family("shmem.h", family));
    let sandias = sandia::families().map(|family| of_family("shmemx.h", family));
    standard.chain(sandias).chain(HEADERS.iter().copied().flat_map(of_header)).collect()
}

impl Synopsis {
    pub fn of(page: &Page, subjects: &[Subject]) -> Self {
        let find = |key: &&str| {
            let found = Vec::from_iter(subjects.iter().filter(|subject| subject.key == *key));
            assert!(!found.is_empty(), "the reference has text for {key}, which is not in the API");
            found
        };
        let own = Vec::from_iter(page.subjects.iter().flat_map(find));

        let mut groups: Vec<Group> = Vec::new();
        for Subject { group: Group { code, legend }, .. } in &own {
            match groups.iter_mut().find(|group| group.legend == *legend) {
                // Blank lines part the families that have several forms.
                Some(group) if legend.is_empty() => group.code += code,
                Some(group) => group.code += &format!("\n{code}"),
                None => groups.push(Group { code: code.clone(), legend: legend.clone() }),
            }
        }
        groups[0].code.insert_str(0, &format!("#include <{}>\n\n", own[0].header));

        let renamed = own.iter().flat_map(|subject| &subject.renamed);
        let mut deprecated = list(renamed.map(|[old, new]| format!("`{old}` for `{new}`")), "and");
        if !deprecated.is_empty() {
            deprecated = format!("Older names: {deprecated}.");
        }

        let names = own.iter().flat_map(|subject| subject.names.iter().chain([&subject.key]));
        let mut names = Vec::from_iter(names.cloned());
        names.sort();
        names.dedup();
        Self { groups, deprecated, names }
    }

    pub fn has_brackets(&self) -> bool {
        self.groups.iter().any(|group| group.code.contains("[ctx_]"))
    }
}
