//! Draws a family's figures against the message size, as SVG with logarithmic axes.

use std::ops::RangeInclusive;

use super::figures::{Figure, size_name};

/// The frame's edges, in a picture of 640 by 360.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 616.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 324.0;
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];

/// The smallest range of whole exponents that contains all the logarithms: the extent of an axis.
fn cover(logarithms: impl Iterator<Item = f64> + Clone) -> RangeInclusive<i32> {
    let low = logarithms.clone().fold(f64::MAX, f64::min).floor() as i32;
    low..=(logarithms.fold(f64::MIN, f64::max).ceil() as i32).max(low + 1)
}

fn place(axis: &RangeInclusive<i32>, logarithm: f64, (from, to): (f64, f64)) -> f64 {
    let share = (logarithm - f64::from(*axis.start())) / f64::from(axis.end() - axis.start());
    (from + share * (to - from)).round()
}

fn label(x: f64, y: f64, anchor: &str, colour: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
}

/// Returns the SVG, with a curve for each series. Every series must have a figure.
pub fn draw(title: &str, series: &[Vec<&Figure>]) -> String {
    let point = |each: &&Figure| ((each.bytes.unwrap_or(1) as f64).log2(), each.value.log10());
    let points = series.iter().flatten().map(point);
    let (sizes, values) = (cover(points.clone().map(|at| at.0)), cover(points.map(|at| at.1)));
    let x = |logarithm| place(&sizes, logarithm, (LEFT, RIGHT));
    let y = |logarithm| place(&values, logarithm, (BOTTOM, TOP));

    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="13">"#.to_owned(),
        r#"<rect width="640" height="360" fill="white"/>"#.to_owned(),
        label(LEFT, TOP - 16.0, "start", "black", &format!("{title}, in {}", series[0][0].unit)),
    ];
    for power in sizes.clone().step_by(sizes.clone().count().div_ceil(9)) {
        let x = x(power.into());
        parts.push(format!(r##"<path d="M{x} {TOP}V{BOTTOM}" stroke="#ddd"/>"##));
        parts.push(label(x, BOTTOM + 20.0, "middle", "black", &size_name(1 << power)));
    }
    for power in values.clone() {
        let (y, decimals) = (y(power.into()), (-power).max(0) as usize);
        parts.push(format!(r##"<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>"##));
        let value = format!("{:.decimals$}", 10f64.powi(power));
        parts.push(label(LEFT - 8.0, y + 4.0, "end", "black", &value));
    }
    for ((figures, colour), end) in series.iter().zip(COLOURS).zip([RIGHT - 64.0, RIGHT]) {
        let places = Vec::from_iter(figures.iter().map(point).map(|at| (x(at.0), y(at.1))));
        let points = Vec::from_iter(places.iter().map(|(x, y)| format!("{x},{y}"))).join(" ");
        parts.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        ));
        for (x, y) in places {
            parts.push(format!(r#"<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>"#));
        }
        parts.push(label(end, TOP - 16.0, "end", colour, figures[0].from));
    }
    parts.join("\n") + "\n</svg>\n"
}
