//! The figures as a table, as JSON and as plots.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use super::{FAMILIES, Figure, ISSUERS, plot, size_name};

/// A family's figures from each issuer, by size.
fn series<'a>(figures: &'a [Figure], line: &str) -> [Vec<&'a Figure>; 2] {
    let from = |from| figures.iter().filter(move |each| each.line == line && each.from == from);
    ISSUERS.map(|(issuer, _)| from(issuer).collect())
}

pub fn table(figures: &[Figure]) -> String {
    let mut text = String::new();
    for family in FAMILIES {
        let [host, kernel] = series(figures, family.name);
        let title = format!("{}, in {}", family.title, host[0].unit);
        let _ = writeln!(text, "\n{title:<44}{:>12}{:>12}", host[0].from, kernel[0].from);
        for (host, kernel) in host.iter().zip(kernel) {
            let size = host.bytes.map_or(String::new(), size_name);
            let _ = writeln!(text, "{size:>44}{:>12.3}{:>12.3}", host.value, kernel.value);
        }
    }
    text
}

pub fn write(folder: &Path, figures: &[Figure]) -> io::Result<()> {
    let all = serde_json::json!({ "version": env!("CARGO_PKG_VERSION"), "figures": figures });
    fs::write(folder.join("figures.json"), format!("{all:#}\n"))?;
    FAMILIES.iter().filter(|family| family.largest > 0).try_for_each(|family| {
        let picture = plot::draw(family.title, &series(figures, family.name));
        fs::write(folder.join(family.name).with_extension("svg"), picture)
    })
}
