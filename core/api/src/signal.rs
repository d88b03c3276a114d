//! The update of a word that announces a transfer.

use symheap_runtime::Signal as RawSignal;

use crate::location::Location;
use crate::sym::Sym;

/// What a put or a get does to its signal word, once its data has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Stores the value.
    Set(u64),
    /// Adds the value.
    Add(u64),
}

impl Signal {
    #[inline(always)]
    pub(crate) fn on(self, word: &Sym<u64, impl Location>) -> RawSignal {
        let (op, value) = match self {
            Self::Set(value) => (RawSignal::SET, value),
            Self::Add(value) => (RawSignal::ADD, value),
        };
        RawSignal { address: word.address(), value, op }
    }
}
