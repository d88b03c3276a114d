//! Sets the cost model of collectives beside what has been measured.

use std::fmt::Write;

use serde::Serialize;
use symheap_base::Costs;
use symheap_job::settings::parse_size;
use symheap_runtime::collective::Model;

use super::costs::JobCosts;
use super::figures::{Figure, size_name, three_digits};

/// One figure, and what the model says of it. Times are in microseconds.
#[derive(Serialize)]
pub struct Prediction {
    line: &'static str,
    bytes: Option<usize>,
    algorithm: String,
    predicted: f64,
    measured: f64,
}

/// The model's choice and time for each of the host's collectives, under the costs that it assumed.
pub fn predictions(costs: &JobCosts, figures: &[Figure]) -> Vec<Prediction> {
    let model = Model { costs: costs.assumed, nodes: costs.nodes, members: costs.pes };
    let predict = |&Figure { line, bytes, value: measured, .. }: &Figure| {
        let ((algorithm, time), barrier) = match line {
            "barrier_all" => (model.exchange(), 0.0),
            "sum_reduce" => (model.reduce(bytes?, false), 0.0),
            "bcast_barrier" => (model.broadcast(bytes?), model.exchange().1),
            // These lines have their size in their name, and it is that of one PE's piece.
            _ => {
                let piece = parse_size(line.strip_prefix("fcollect_")?.strip_suffix('B')?)?;
                (model.concatenate(piece * costs.pes), model.exchange().1)
            }
        };
        let algorithm = format!("{algorithm:?}").to_lowercase().replace("halves", " halves");
        Some(Prediction { line, bytes, algorithm, predicted: time + barrier, measured })
    };
    figures.iter().filter(|figure| figure.from == "host").filter_map(predict).collect()
}

/// The costs as `SYMHEAP_COSTS` takes them.
fn setting(Costs { latency, overhead, bandwidth, copy_rate, .. }: Costs) -> String {
    let [latency, overhead, bandwidth, copy] =
        [latency, overhead, bandwidth / 1e3, copy_rate / 1e3].map(three_digits);
    format!("SYMHEAP_COSTS=latency={latency},overhead={overhead},bandwidth={bandwidth},copy={copy}")
}

pub fn table(costs: &JobCosts, predictions: &[Prediction]) -> String {
    let [assumed, measured] = [costs.assumed, costs.measured].map(setting);
    let title = format!("The cost model for {} nodes, in us", costs.nodes);
    let mut text =
        format!("\n{title:<44}{:>16}{:>12}{:>12}\n", "algorithm", "predicted", "measured");
    for Prediction { line, bytes, algorithm, predicted, measured } in predictions {
        let name = bytes.map_or(line.to_string(), |bytes| format!("{line}_{}", size_name(bytes)));
        let [predicted, measured] = [*predicted, *measured].map(three_digits);
        let _ = writeln!(text, "{name:>44}{algorithm:>16}{predicted:>12}{measured:>12}");
    }
    text + &format!("\nThe model assumed  {assumed}\nFor this network:  {measured}\n")
}
