//! Counts the messages and bytes of a `job`'s start and finalize, at any size.
//!
//! `real` runs start-up itself, with threads for PEs and sockets between them, so it stays small.
//! `model` makes the same messages on one thread, with start-up's own code for what they hold. Both
//! use a `launcher` that counts. The two must agree, and the model's counts must grow slowly
//! enough.
//!
//! Left out are the connections' handshakes, two for each PE, and the gather of the NICs'
//! addresses.

mod job;
mod launcher;
mod model;
mod real;

use symheap_simulator::is_thorough;

use job::{Shape, Traffic};

#[test]
fn the_model_counts_what_real_start_up_sends() {
    // Beyond 33 nodes the tree has another level, and joining takes another round.
    for (npes, per_machine) in [(1, 1), (5, 5), (11, 4), (72, 2)] {
        for shape in Shape::variants(npes, per_machine) {
            let (real, model) = (real::run(shape), model::run(shape));
            // Tokens and ports are random, and so are their lengths.
            let agree = |real: Traffic, model: Traffic| {
                real.messages == model.messages
                    && real.bytes.abs_diff(model.bytes) <= 8 + real.bytes / 50
            };
            let is_close =
                agree(real.launcher, model.launcher) && agree(real.sockets, model.sockets);
            assert!(is_close, "{shape:?}: {real:?}, but in the model {model:?}");
        }
    }
}

#[test]
fn start_up_grows_no_faster_than_n_log_n() {
    const SMALLEST: u32 = 512;
    let sizes: &[u32] = if is_thorough() { &[1024, 4096, 16_384] } else { &[2048] };
    for small in [1, 8].into_iter().flat_map(|per_machine| Shape::variants(SMALLEST, per_machine)) {
        let cost = |npes: u32| {
            let shape = Shape { npes, ..small };
            let counts = model::run(shape);
            println!("{shape:?}: {counts:?}");
            let all = [counts.launcher, counts.sockets].map(|it| [it.messages, it.bytes]).concat();
            Vec::from_iter(all.iter().map(|count| *count as f64 / f64::from(npes * npes.ilog2())))
        };
        let allowed = cost(SMALLEST);
        for npes in sizes {
            let cost = cost(*npes);
            let fits = cost.iter().zip(&allowed).all(|(cost, allowed)| cost <= allowed);
            assert!(fits, "over n log n, {npes} PEs cost {cost:?}, and {small:?} {allowed:?}");
        }
    }
}
