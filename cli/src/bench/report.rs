//! Presents the figures of `symheap bench`: as a table for the terminal, and as JSON and plots in
//! files.

use std::fmt::Write;
use std::{fs, io};

use super::figures::{FAMILIES, Figure, ISSUERS, PATTERNS, Pattern, size_name, three_digits};
use super::plot;
use crate::args::Bench;

/// A family's figures from each issuer, by size.
fn series<'a>(figures: &'a [Figure], line: &str) -> [Vec<&'a Figure>; 2] {
    let from = |from| figures.iter().filter(move |each| each.line == line && each.from == from);
    ISSUERS.map(|(issuer, _)| from(issuer).collect())
}

pub fn table(figures: &[Figure]) -> String {
    let mut text = String::from("\nThe kernel is a host thread that makes a kernel's calls.\n");
    for family in FAMILIES {
        let [host, kernel] = series(figures, family.name);
        let title = format!("{}, in {}", family.title, host[0].unit);
        let _ = writeln!(text, "\n{title:<44}{:>12}{:>12}", host[0].from, kernel[0].from);
        for (host, kernel) in host.iter().zip(kernel) {
            let size = host.bytes.map_or(String::new(), size_name);
            let [host, kernel] = [host, kernel].map(|figure| three_digits(figure.value));
            let _ = writeln!(text, "{size:>44}{host:>12}{kernel:>12}");
        }
    }
    for Pattern { title, from, lines, .. } in PATTERNS {
        let _ = writeln!(text, "\n{title}, in us");
        for each in figures.iter().filter(|each| each.from == from && lines.contains(&each.line)) {
            let _ = writeln!(text, "{:>44}{:>12}", each.line, three_digits(each.value));
        }
    }
    text
}

pub fn write(bench: &Bench, figures: &[Figure], model: serde_json::Value) -> io::Result<()> {
    let folder = &bench.output;
    let launcher = Vec::from_iter(bench.launcher.iter().map(|word| word.to_string_lossy()));
    let setting = |name| std::env::var(name).ok();
    let all = serde_json::json!({
        "version": env!("CARGO_PKG_VERSION"),
        "pes": launcher.is_empty().then_some(bench.pes),
        "launcher": launcher,
        "pes_per_node": setting("SYMHEAP_PES_PER_NODE"),
        "provider": setting("SYMHEAP_PROVIDER"),
        "seconds": bench.seconds,
        "figures": figures,
        "model": model,
    });
    fs::write(folder.join("figures.json"), format!("{all:#}\n"))?;
    FAMILIES.iter().filter(|family| family.largest > 0).try_for_each(|family| {
        let picture = plot::draw(family.title, &series(figures, family.name));
        fs::write(folder.join(family.name).with_extension("svg"), picture)
    })
}
