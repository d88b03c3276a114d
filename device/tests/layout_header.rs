//! Keeps `layout.hpp` equal to the Rust definitions. `SYMHEAP_REGENERATE=1` rewrites it.

use std::path::Path;
use std::{env, fs};

use cbindgen::{Builder, Config, DocumentationStyle, Language};

const SOURCES: [&str; 7] = [
    "../proxy/src/descriptor.rs",
    "../proxy/src/ring/layout.rs",
    "../proxy/src/gpu/inbox.rs",
    "src/state.rs",
    "src/routine.rs",
    "src/fault.rs",
    "src/reducer/layout.rs",
];
const ROOTS: [&str; 11] = [
    "Op",
    "Amo",
    "Local",
    "State",
    "Service",
    "Routine",
    "Fault",
    "FoldKind",
    "FoldControl",
    "FoldScratch",
    "FoldLaunch",
];
const BANNER: &str = "\
// The memory that kernels share with the library. Generated from the Rust definitions by
// `SYMHEAP_REGENERATE=1 cargo test -p symheap-device --test layout_header`; do not edit.";

fn generate(root: &Path) -> String {
    let mut config = Config {
        language: Language::Cxx,
        header: Some(BANNER.into()),
        pragma_once: true,
        no_includes: true,
        sys_includes: vec!["stddef.h".into(), "stdint.h".into()],
        namespaces: Some(vec!["symheap".into(), "detail".into()]),
        usize_is_size_t: true,
        documentation_style: DocumentationStyle::C99,
        ..Config::default()
    };
    config.export.include = ROOTS.map(String::from).into();
    // The headers choose the atomic access at each use, so the words themselves are plain.
    for (atomic, plain) in
        [("AtomicU8", "uint8_t"), ("AtomicU32", "uint32_t"), ("AtomicU64", "uint64_t")]
    {
        config.export.rename.insert(atomic.into(), plain.into());
    }

    let builder = Builder::new().with_config(config);
    let builder = SOURCES.iter().fold(builder, |builder, path| builder.with_src(root.join(path)));
    let mut header = Vec::new();
    builder.generate().expect("the sources parse").write(&mut header);
    String::from_utf8(header).expect("the header is text")
}

#[test]
fn the_checked_in_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let path = root.join("include/symheap/device/layout.hpp");
    let header = generate(root);
    if env::var_os("SYMHEAP_REGENERATE").is_some() {
        fs::write(&path, &header).expect("the header is writable");
    }
    assert!(
        fs::read_to_string(&path).expect("the header exists") == header,
        "{} is stale: raise ABI_VERSION if the layout changed, and rerun with SYMHEAP_REGENERATE=1",
        path.display()
    );
}
