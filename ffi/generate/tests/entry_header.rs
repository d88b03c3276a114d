//! Keeps `ffi/src/entry.h` equal to the Rust entry points. `SYMHEAP_REGENERATE=1` rewrites it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use cbindgen::{Bindings, Builder, Config, Language, RenameRule, Style};

/// The files outside `ffi/src/` that define a type in an entry point's signature. If one is missing
/// here, the header uses the type without defining it, and the C layer does not compile.
const TYPE_SOURCES: &[&str] = &[
    "core/base/src/routine.rs",
    "core/job/src/bootstrap/rendezvous/id.rs",
    "core/runtime/src/buffer.rs",
    "core/runtime/src/collective/active_set.rs",
    "core/runtime/src/collective/operation.rs",
    "core/runtime/src/rma.rs",
    "core/runtime/src/trigger.rs",
    "proxy/src/descriptor.rs",
    "proxy/src/fabric/tally.rs",
];
/// The constants that those signatures use.
const CONSTANTS: &[&str] = &["ID_BYTES"];
/// Types that cbindgen cannot translate, each with one of the same layout that it can.
const SAME_LAYOUT: &[(&str, &str)] = &[
    ("AtomicI32", "i32"),
    ("ThinCStr<'static>", "*const std::ffi::c_char"),
    ("Option<Combine>", "Combine"),
];

const BANNER: &str = "\
/*
 * The Rust entry points that the C API calls. Generated from their definitions by
 * `SYMHEAP_REGENERATE=1 cargo test -p symheap-generate --test entry_header`; do not edit.
 */";

/// The headers for kernels, streams and bindings declare their functions themselves.
fn is_entry_point(name: &str) -> bool {
    name.starts_with("symheap_")
        && !name.starts_with("symheap_device_")
        && !name.starts_with("symheap_binding_")
}

/// The expansions of a file's macros that define entry points, since cbindgen expands macros only
/// with a nightly compiler. Such a macro has one rule, and each call of it is one line.
fn expansions(source: &str) -> String {
    let mut expanded = String::new();
    for definition in source.split("\nmacro_rules! ").skip(1) {
        let (name, rule) = definition.split_once(" {").expect("a macro");
        let (pattern, rest) = rule.split_once("=> {").expect("a rule");
        let body = rest.split_once("\n    };").map_or("", |(body, _)| body);
        if !body.contains("no_mangle") {
            continue;
        }
        let parameters = pattern.split('$').skip(1).filter_map(|each| each.split(':').next());
        let calls = source.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix("!("));
        for call in calls {
            let arguments = parameters.clone().zip(call.trim_end_matches(");").split(", "));
            expanded += &arguments.fold(body.to_owned(), |body, (parameter, argument)| {
                body.replace(&format!("${parameter}"), argument)
            });
        }
    }
    expanded
}

/// The files for cbindgen to read: copies of `ffi/src/` and then of the `TYPE_SOURCES`, in a
/// form that it can translate. Of two types with one name, it takes the first.
fn sources(top: &Path) -> Vec<PathBuf> {
    let folder = fs::read_dir(top.join("ffi/src")).expect("the folder exists");
    let mut files = Vec::from_iter(folder.map(|entry| entry.expect("it is readable").path()));
    // cbindgen would follow lib.rs's `mod` lines, and read every other file twice.
    files.retain(|file| file.extension() == Some("rs".as_ref()) && !file.ends_with("lib.rs"));
    files.sort();

    let copy = |(number, file): (usize, PathBuf)| {
        let text = fs::read_to_string(&file).expect("the source is readable");
        let text = format!("{text}{}", expansions(&text));
        let text = SAME_LAYOUT.iter().fold(text, |text, (from, to)| text.replace(from, to));
        let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("entry_{number}.rs"));
        fs::write(&copy, text).expect("the target folder is writable");
        copy
    };
    let sources = files.into_iter().chain(TYPE_SOURCES.iter().map(|path| top.join(path)));
    sources.enumerate().map(copy).collect()
}

fn parse(sources: &[PathBuf], config: &Config) -> Bindings {
    let builder = Builder::new().with_config(config.clone());
    sources.iter().fold(builder, Builder::with_src).generate().expect("the sources parse")
}

fn generate(top: &Path) -> String {
    let mut config = Config {
        language: Language::C,
        style: Style::Type,
        header: Some(BANNER.into()),
        pragma_once: true,
        no_includes: true,
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into(),
        // Hidden functions are called directly, and not through the PLT.
        after_includes: Some("\n#pragma GCC visibility push(hidden)".into()),
        trailer: Some("#pragma GCC visibility pop".into()),
        // The replacement of `uint8_t` below would spoil an alignment of the parameters.
        line_length: usize::MAX,
        usize_is_size_t: true,
        // A reworded comment must not make the header stale.
        documentation: false,
        ..Config::default()
    };
    config.enumeration.rename_variants = RenameRule::QualifiedScreamingSnakeCase;
    config.function.no_return = Some("__attribute__((noreturn))".into());

    // cbindgen writes every function and constant that it is not told to exclude, so a first pass
    // collects their names.
    let sources = sources(top);
    let all = parse(&sources, &config);
    let functions = all.functions.iter().map(|each| each.path.name());
    let constants = all.constants.iter().map(|each| each.path.name());
    let unwanted = functions.chain(constants);
    let unwanted = unwanted.filter(|name| !is_entry_point(name) && !CONSTANTS.contains(name));
    config.export.exclude.extend(unwanted.map(String::from));

    let mut header = Vec::new();
    parse(&sources, &config).write(&mut header);
    // Where Rust points at bytes, C passes a pointer to any type.
    String::from_utf8(header)
        .expect("the header is text")
        .replace("uint8_t *", "void *")
        .replace("uint8_t*", "void*")
}

#[test]
fn the_checked_in_header_is_current() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let path = top.join("ffi/src/entry.h");
    let header = generate(&top);
    if env::var_os("SYMHEAP_REGENERATE").is_some() {
        fs::write(&path, &header).expect("the header is writable");
    }
    assert!(
        fs::read_to_string(&path).expect("the header exists") == header,
        "ffi/src/entry.h is stale; rerun with SYMHEAP_REGENERATE=1"
    );
}
