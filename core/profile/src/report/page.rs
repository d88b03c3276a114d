//! The HTML page. It has no script and fetches nothing, and its size is bounded whatever the job's.

use html_escape::encode_safe as escape;

use super::analysis::{Report, share};
use super::tables::{Table, findings, size, tables, title};

const ROWS: usize = 100;
/// A heat map's side and the margin for its labels, in the picture's own units.
const SIDE: f64 = 448.0;
const MARGIN: f64 = 64.0;
/// The most labels along a side.
const LABELS: usize = 8;
/// The opacity of the least traffic, which must still differ from none.
const FAINTEST: f64 = 0.08;

fn table(Table { title, headings, numbers, rows }: &Table) -> String {
    let cell = |tag, column: usize, text: &str| {
        let class = if column < *numbers { " class=number" } else { "" };
        format!("<{tag}{class}>{}</{tag}>", escape(text))
    };
    let mut html = format!("<h2>{}</h2>\n<div class=table><table>\n<tr>", escape(title));
    html.extend(headings.iter().enumerate().map(|(column, text)| cell("th", column, text)));
    for row in rows {
        html += "</tr>\n<tr>";
        html.extend(row.iter().enumerate().map(|(column, text)| cell("td", column, text)));
    }
    html + "</tr>\n</table></div>\n"
}

fn heat_map(report: &Report, name: &str, rows: &[Vec<u64>], show: fn(u64) -> String) -> String {
    let (group, step) = (report.matrix.pes_per_row, SIDE / rows.len() as f64);
    let pes = |index: usize| match (index * group, ((index + 1) * group).min(report.n_pes) - 1) {
        (first, last) if first == last => format!("PE {first}"),
        (first, last) => format!("PEs {first}-{last}"),
    };
    let most = rows.iter().flatten().copied().max().unwrap_or(0);
    let (whole, middle) = (SIDE + MARGIN + 8.0, MARGIN + SIDE / 2.0);
    let mut html = format!(
        "<figure><figcaption><b>{name}</b> &nbsp; 0<span class=scale></span>{}</figcaption>\n\
         <svg viewBox='0 0 {whole} {whole}' role=img aria-label='{name} from PE to PE'>\n\
         <rect class='ground' x='{MARGIN}' y='{MARGIN}' width='{SIDE}' height='{SIDE}'/>\n\
         <text x='{middle}' y='32' text-anchor='middle'>target PE</text>\n\
         <text transform='translate(14 {middle}) rotate(-90)' text-anchor='middle'>\
         issuing PE</text>\n",
        show(most)
    );
    for index in (0..rows.len()).step_by(rows.len().div_ceil(LABELS).max(1)) {
        let (at, edge, pe) = (MARGIN + (index as f64 + 0.5) * step, MARGIN - 6.0, index * group);
        html += &format!(
            "<text x='{at:.1}' y='{edge}' text-anchor='middle'>{pe}</text>\
             <text x='{edge}' y='{at:.1}' dy='5' text-anchor='end'>{pe}</text>\n"
        );
    }
    html += "<g class='cells'>\n";
    for (from, row) in rows.iter().enumerate() {
        for (to, amount) in row.iter().enumerate().filter(|(_, amount)| **amount != 0) {
            let [x, y] = [to, from].map(|index| MARGIN + index as f64 * step);
            let opacity = FAINTEST + (1.0 - FAINTEST) * share(*amount, most);
            let (from, to, amount) = (pes(from), pes(to), show(*amount));
            html += &format!(
                "<rect x='{x:.2}' y='{y:.2}' width='{step:.2}' height='{step:.2}' \
                 fill-opacity='{opacity:.2}'><title>{from} to {to}: {amount}</title></rect>\n"
            );
        }
    }
    html + "</g></svg></figure>\n"
}

pub fn page(report: &Report) -> String {
    let (title, style) = (title(report), include_str!("page.css"));
    let title = escape(&title);
    let mut html = format!(
        "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>symheap profile: {title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n<dl>\n"
    );
    for (label, text) in findings(report) {
        html += &format!("<dt>{label}</dt><dd>{}</dd>\n", escape(&text));
    }
    html += "</dl>\n<h2>Traffic</h2>\n<p>Puts, gets and atomics, from the host and through \
             kernels' rings. Collectives are left out. Point at a cell for its value.</p>\n\
             <div class=maps>\n";
    html += &heat_map(report, "Operations", &report.matrix.operations, |count| count.to_string());
    html += &heat_map(report, "Bytes", &report.matrix.bytes, size);
    html += "</div>\n";
    html.extend(tables(report, ROWS).iter().map(table));
    html + "</html>\n"
}
