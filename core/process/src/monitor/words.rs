//! The words that waits and triggers watch: what each holds, and what the program calls it.

use std::time::{Duration, Instant};

use symheap_proxy::trigger::Awaited;

use crate::x::{Need, Polled, Word};
use super::symbols;
use crate::condition::Compare;
use crate::gpu::Probe;
use crate::pe::Pe;
use crate::trigger::MOST_NAMED;

const ENGINE_PATIENCE: Duration = Duration::from_millis(100);

/// Returns whether every trigger that was due has been issued.
pub fn settle_triggers(pe: &Pe) -> bool {
    let (triggers, deadline) = (pe.engine.triggers(), Instant::now() + ENGINE_PATIENCE);
    let asked = triggers.ask();
    while !triggers.has_settled(asked) && Instant::now() < deadline {
        pe.engine.doze(Duration::from_millis(1));
    }
    triggers.has_settled(asked)
}

pub fn armed(pe: &Pe) -> Vec<Word> {
    let describe = |Awaited { address, threshold, triggers }| {
        let (compare, object) = (Compare::GreaterOrEqual as i32, object_name(pe, address));
        let word = Word {
            address,
            width: 8,
            compare,
            wanted: threshold,
            others: triggers - 1,
            object,
            ..Word::default()
        };
        Word { seen: read(pe, &word), ..word }
    };
    pe.engine.triggers().awaited(MOST_NAMED, |_| true).into_iter().map(describe).collect()
}

pub fn seen(need: &Need) -> Option<u64> {
    if let Need::Word(word) = need { word.seen } else { None }
}

/// Adds what the waiter left for a survey to find out.
pub fn complete(pe: &Pe, need: &mut Need, is_detailed: bool) {
    match need {
        Need::Word(word) => {
            word.seen = read(pe, word);
            if is_detailed {
                word.object = object_name(pe, word.address);
            }
        }
        Need::Lock { address, object, .. } | Need::Change(Polled { address, object, .. })
            if is_detailed =>
        {
            *object = object_name(pe, *address)
        }
        Need::Exchange(exchange) if !is_detailed => exchange.members.clear(),
        _ => {}
    }
}

fn read(pe: &Pe, &Word { address, width, .. }: &Word) -> Option<u64> {
    let width = Some(usize::from(width)).filter(|width| [1, 2, 4, 8].contains(width))?;
    // The wait may be over. A space's end takes this lock between hiding it and unmapping it.
    let _blocks = pe.blocks.try_lock_for(ENGINE_PATIENCE)?;
    let mut probe = Probe::new(pe, Some(pe.spaces().find_words(address, width, 1).ok()?), width);
    let deadline = Instant::now() + ENGINE_PATIENCE;
    while Instant::now() < deadline {
        if let Some(view) = probe.look() {
            // SAFETY: the view is of a checked word, which that lock keeps mapped.
            return Some(unsafe { crate::condition::load(view, width as u8) });
        }
        pe.engine.doze(Duration::from_millis(1));
    }
    None
}

/// The same on every PE, so that their lines can be shared.
pub fn object_name(pe: &Pe, address: usize) -> String {
    let within =
        |offset, whole| if offset == 0 { whole } else { format!("byte {offset} of {whole}") };
    if let Some((offset, block)) = pe.block_at(address) {
        let site = block.site.describe().map_or(String::new(), |site| format!(" allocated {site}"));
        return within(offset, format!("a heap block of {} bytes{site}", block.size));
    }
    match (symbols::variable(address), pe.spaces().find(address, 1)) {
        (Some((name, offset)), _) => within(offset, name),
        (None, Ok(at)) => format!("byte {} of {}", at.place().offset, at.space_name()),
        (None, Err(_)) => "memory that has been freed".into(),
    }
}
