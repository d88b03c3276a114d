//! `docs/migration.md` has the generated table of NVSHMEM's routines.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_manuals_table_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/migration.md");
    let (page, table) = (fs::read_to_string(&path).unwrap(), symheap_generate::nvshmem_routines());
    let start = page.find(table.lines().next().unwrap()).expect("the table's heading");
    let old = &page[start..=start + page[start..].find("\n\n").expect("text after the table")];
    if env::var_os("SYMHEAP_REGENERATE").is_some() {
        return fs::write(&path, page.replace(old, &table)).unwrap();
    }
    assert!(old == table, "the table is stale; run this test with SYMHEAP_REGENERATE=1");
}
