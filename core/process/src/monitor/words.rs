//! The symmetric words that waits and triggers are waiting on: what each holds, and what the
//! program calls it.

use std::time::{Duration, Instant};

use symheap_base::{Compare, Need, Polled, Word};
use symheap_proxy::Engine;
use symheap_proxy::trigger::ArmedCounter;
use symheap_runtime::trigger::MOST_NAMED;
use symheap_runtime::{Blocks, Transport, peek_word};

/// How long a snapshot waits for the engine, which may be the very thing that is stuck.
const ENGINE_TIMEOUT: Duration = Duration::from_millis(100);

/// Has the engine issue every trigger that is due, and returns whether it did so in time.
pub fn issue_due_triggers(engine: &Engine) -> bool {
    let (triggers, deadline) = (engine.triggers(), Instant::now() + ENGINE_TIMEOUT);
    let sweep = triggers.request_sweep();
    while !triggers.has_swept(sweep) && Instant::now() < deadline {
        engine.sleep(Duration::from_millis(1));
    }
    triggers.has_swept(sweep)
}

/// The first counters that have triggers armed, each as a wait for its lowest threshold.
pub fn armed_counters(transport: &Transport, blocks: &Blocks) -> Vec<Word> {
    let describe = |ArmedCounter { address, threshold, triggers }| {
        let word = Word {
            address,
            width: 8,
            compare: Compare::GreaterOrEqual as i32,
            wanted: threshold,
            others: triggers - 1,
            object: blocks.name(transport.spaces(), address),
            ..Word::default()
        };
        Word { seen: peek_word(transport, blocks, &word, ENGINE_TIMEOUT), ..word }
    };
    let counters = transport.engine().triggers().armed_counters(MOST_NAMED, |_| true);
    counters.into_iter().map(describe).collect()
}

/// The value in the word that a wait is for, once `add_details` has read it.
pub fn seen(need: &Need) -> Option<u64> {
    if let Need::Word(word) = need { word.seen } else { None }
}

/// Adds what a waiter leaves out of its description: the word's value and, for a detailed snapshot,
/// its name. For a brief snapshot it also drops a collective's list of members.
pub fn add_details(transport: &Transport, blocks: &Blocks, need: &mut Need, is_detailed: bool) {
    let name = |address| blocks.name(transport.spaces(), address);
    match need {
        Need::Word(word) => {
            word.seen = peek_word(transport, blocks, word, ENGINE_TIMEOUT);
            if is_detailed {
                word.object = name(word.address);
            }
        }
        Need::Lock { address, object, .. } | Need::Change(Polled { address, object, .. })
            if is_detailed =>
        {
            *object = name(*address)
        }
        Need::Exchange(exchange) if !is_detailed => exchange.members.clear(),
        _ => {}
    }
}
