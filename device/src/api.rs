//! The three APIs that a program can call: OpenSHMEM, NVSHMEM and Intel SHMEM. Messages are written
//! with OpenSHMEM's names, and are translated here into the program's as they are printed.

use std::env;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use symheap_base::Routine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Nvshmem,
    Intel,
    /// OpenSHMEM's names, and the library's own.
    Symheap,
}

/// A set of APIs. Only messages depend on one, so its orderings are relaxed.
#[derive(Default)]
pub struct ApiSet(AtomicU8);

/// The APIs through which this process has called init or finalize.
static STARTED: ApiSet = ApiSet::new();

/// This routine prints the program's own text, which is never translated.
const PRINT: &str = "ishmemx_print";

/// Our word, NVSHMEM's and Intel SHMEM's.
type Row = [&'static str; 3];

const INIT: Row = ["shmem_init", "nvshmem_init", "ishmem_init"];
const FINALIZE: Row = ["shmem_finalize", "nvshmem_finalize", "ishmem_finalize"];
/// Intel SHMEM has none, and its programs can call ours.
const EXIT: Row = ["shmem_global_exit", "nvshmem_global_exit", "shmem_global_exit"];
const SIZE: Row = ["SHMEM_SYMMETRIC_SIZE", "NVSHMEM_SYMMETRIC_SIZE", "ISHMEM_SYMMETRIC_SIZE"];
const REMEDIES: &[Row] = &[
    INIT,
    EXIT,
    ["shmem_malloc", "nvshmem_malloc", "ishmem_malloc"],
    ["shmem_free", "nvshmem_free", "ishmem_free"],
    ["shmem_team_destroy", "nvshmem_team_destroy", "ishmem_team_destroy"],
    ["shmemx_init_with_allgather", "nvshmemx_init_attr", "ishmemx_init_attr"],
    ["SHMEMX_MALLOC_DEVICE", "nvshmem_malloc", "ishmem_malloc"],
    ["SHMEM_CMP_EQ", "NVSHMEM_CMP_EQ", "ISHMEM_CMP_EQ"],
    ["SHMEM_SIGNAL_SET", "NVSHMEM_SIGNAL_SET", "ISHMEM_SIGNAL_SET"],
    ["SHMEM_SIGNAL_ADD", "NVSHMEM_SIGNAL_ADD", "ISHMEM_SIGNAL_ADD"],
    ["SHMEM_TEAM_INVALID", "NVSHMEM_TEAM_INVALID", "ISHMEM_TEAM_INVALID"],
    ["SHMEM_TEAM_WORLD", "NVSHMEM_TEAM_WORLD", "ISHMEM_TEAM_WORLD"],
    ["SHMEM_THREAD_", "NVSHMEM_THREAD_", "ISHMEM_THREAD_"],
];

impl Api {
    pub const ALL: [Self; 3] = [Self::Nvshmem, Self::Intel, Self::Symheap];

    /// The set that a routine is from.
    pub fn of(routine: Routine) -> Self {
        Self::from_name(routine.text().to_bytes()).unwrap_or(Self::Symheap)
    }

    /// `None` for what is no routine, such as the proxy.
    fn from_name(routine: &[u8]) -> Option<Self> {
        match routine {
            _ if routine.starts_with(b"nvshmem") => Some(Self::Nvshmem),
            _ if routine.starts_with(b"ishmem") => Some(Self::Intel),
            _ if routine.starts_with(b"sh") || routine.starts_with(b"symheap::") => {
                Some(Self::Symheap)
            }
            _ => None,
        }
    }

    /// Notes a call of init or finalize.
    pub fn note_start(self) {
        STARTED.insert(self);
    }

    fn column(self) -> usize {
        match self {
            Self::Symheap => 0,
            Self::Nvshmem => 1,
            Self::Intel => 2,
        }
    }

    /// Replaces whole words only, since a report also names the program's variables.
    fn translate(self, text: &str, rows: &[Row]) -> String {
        let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
        let pieces = text.split_inclusive(is_gap).flat_map(|piece| {
            let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
            [rows.iter().find(|row| row[0] == word).map_or(word, |row| row[self.column()]), gap]
        });
        pieces.collect()
    }
}

impl ApiSet {
    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    pub fn contains(&self, api: Api) -> bool {
        self.0.load(Relaxed) & 1 << api as u8 != 0
    }

    /// Only the first insertion writes, so that threads do not contend for the byte.
    pub fn insert(&self, api: Api) {
        if !self.contains(api) {
            self.0.fetch_or(1 << api as u8, Relaxed);
        }
    }

    fn only(&self) -> Option<Api> {
        Api::ALL.into_iter().find(|api| self.0.load(Relaxed) == 1 << *api as u8)
    }
}

/// A routine's error, with the remedy in the names that the routine is from.
pub(crate) fn in_names_of(routine: &str, error: String) -> String {
    let api = Api::from_name(routine.as_bytes()).or(STARTED.only()).unwrap_or(Api::Symheap);
    if api == Api::Symheap || routine == PRINT {
        return error;
    }
    // The first spelling that is set counts, so raising a later one would not help.
    let is_set = |name: &&str| env::var(name).is_ok_and(|value| !value.trim().is_empty());
    let is_overridden = SIZE[..api.column()].iter().chain(&["SMA_SYMMETRIC_SIZE"]).any(is_set);
    let size: &[Row] = if is_overridden { &[] } else { &[SIZE] };
    api.translate(&error, &[REMEDIES, size].concat())
}

/// Any line that the library prints. If the program starts and finishes by one vendor's names
/// alone, these three words cannot be calls that it made, and so become the vendor's.
pub(crate) fn in_programs_names(line: String) -> String {
    match STARTED.only() {
        Some(api) if !line.contains(PRINT) => api.translate(&line, &[INIT, FINALIZE, EXIT]),
        _ => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_are_translated() {
        let text = "shmem_malloc, (shmem_init); my_shmem_init shmem_init_flag é SHMEM_CMP_EQ";
        assert_eq!(
            Api::Intel.translate(text, REMEDIES),
            "ishmem_malloc, (ishmem_init); my_shmem_init shmem_init_flag é ISHMEM_CMP_EQ"
        );
    }

    #[test]
    fn a_remedy_follows_the_routine() {
        let remedy = |routine| in_names_of(routine, "call shmem_init".into());
        assert_eq!(remedy("nvshmemx_signal_op"), "call nvshmem_init");
        assert_eq!(remedy("ishmem_put"), "call ishmem_init");
        assert_eq!(remedy("shmem_int_put"), "call shmem_init");
        assert_eq!(remedy(PRINT), "call shmem_init");
    }
}
