//! The summary that PE 0 prints.

use super::analysis::Report;
use super::tables::{Table, findings, tables, title};

const ROWS: usize = 10;

/// Escapes the characters in a name that a terminal would act on.
fn printable(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escaped).collect()
}

fn lines(Table { title, headings, numbers, mut rows }: Table) -> Vec<String> {
    rows.insert(0, headings.iter().map(ToString::to_string).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match column {
        _ if column < numbers => format!("  {text:>0$}", width(column)),
        _ if column + 1 < headings.len() => format!("  {text:0$}", width(column)),
        _ => format!("  {text}"),
    };
    let rows = rows.iter().map(|row| row.iter().enumerate().map(cell).collect());
    [String::new(), title].into_iter().chain(rows).collect()
}

pub fn summary(report: &Report) -> String {
    let mut all = vec![format!("symheap profile: {}", title(report))];
    all.extend(findings(report).iter().map(|(label, text)| format!("  {label:9}  {text}")));
    all.extend(tables(report, ROWS).into_iter().flat_map(lines));
    all.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}
