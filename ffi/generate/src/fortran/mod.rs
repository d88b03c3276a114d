//! The Fortran API of OpenSHMEM 1.4: its include files, and the C functions that Fortran calls.
//!
//! `routines` names the C function whose body each routine shares. This module gives that body
//! Fortran's calling convention: arguments by reference, and a name that ends in an underscore.

mod includes;
mod routines;

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use routines::Routine;
pub use routines::counterparts;

/// Adds the Fortran API to a folder that `crate::write` has filled.
pub fn write(folder: &Path) -> io::Result<()> {
    let include = folder.join("include");
    fs::create_dir_all(include.join("mpp"))?;
    for (name, text) in includes::files(&fs::read_to_string(include.join("shmem.h"))?) {
        fs::write(include.join(name), text)?;
    }
    // The functions share a file with C's, so that a profile observes them too.
    let mut api = fs::File::options().append(true).open(folder.join("api.c"))?;
    let definitions = String::from_iter(routines::all().iter().map(definition));
    write!(api, "\n{}\n{definitions}", include_str!("helpers.h"))
}

/// How a C parameter arrives from Fortran, and the declaration that gives the body what it expects.
fn adapt(parameter: &str) -> (String, String) {
    let by_reference = |passed, name| {
        (format!("const {passed} *{name}_"), format!("const {parameter} = *{name}_; "))
    };
    match parameter.rsplit_once(' ') {
        Some((_, "*pSync")) => ("int *pSync_".into(), format!("{parameter} = aligned(pSync_); ")),
        // The compiler passes a string's length by value, after the other arguments.
        None | Some((_, "string_length")) => (parameter.into(), String::new()),
        Some(_) if parameter.contains('*') => (parameter.into(), String::new()),
        Some(("size_t" | "ptrdiff_t", name)) => by_reference("int", name),
        Some((passed, name)) => by_reference(passed, name),
    }
}

/// As in C, the plain name is a weak alias, which a program or a profiling tool can replace.
fn definition(Routine { name, returns, parameters, body }: &Routine) -> String {
    let (parameters, locals): (Vec<_>, String) = parameters.split(", ").map(adapt).unzip();
    let parameters = parameters.join(", ");
    format!(
        "{returns}p{name}_({parameters})\n\
         {{ const Routine routine = \"{name}\"; {locals}{body} }}\n\
         {returns}{name}_({parameters}) __attribute__((weak, alias(\"p{name}_\")));\n"
    )
}
