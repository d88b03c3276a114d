//! Chooses which pieces of the program's static data to pin, when it is too large to pin whole.
//!
//! Kernels wait on small variables and load from them, which needs pinned memory. Large arrays are
//! mostly sent and fetched, which the proxy can do for them. So the largest variables in the
//! executable's symbol table are left out.

use std::cmp::Reverse;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::slice;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

use crate::mmap::Mmap;

/// The addresses of the executable's variables. A stripped executable has few or none.
pub fn variables() -> Vec<Range<usize>> {
    let Ok(file) = File::open("/proc/self/exe") else { return Vec::new() };
    let len = file.metadata().map_or(0, |file| file.len() as usize);
    let Ok(mapping) = Mmap::read_only(file.as_fd(), len) else { return Vec::new() };
    // SAFETY: the mapping outlives the slice, and a running executable cannot be written.
    let contents = unsafe { slice::from_raw_parts(mapping.start().as_ptr(), len) };
    ElfFile64::<NativeEndian>::parse(contents).map_or(Vec::new(), |elf| {
        // SAFETY: `getauxval` has no conditions.
        let bias = unsafe { libc::getauxval(libc::AT_ENTRY) }.wrapping_sub(elf.entry());
        let data = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data);
        let starts = data.map(|symbol| (symbol.address().wrapping_add(bias), symbol.size()));
        starts.map(|(start, size)| start as usize..start.saturating_add(size) as usize).collect()
    })
}

/// Cuts the largest variables out of `data`, which is whole pages, until at most `limit` bytes are
/// left. Returns what is left, in at most `most` pieces.
pub fn pieces(
    data: Range<usize>,
    variables: Vec<Range<usize>>,
    (limit, most): (usize, usize),
    page: usize,
) -> Vec<Range<usize>> {
    let inner_pages = |bytes: Range<usize>| {
        bytes.start.max(data.start).next_multiple_of(page)..bytes.end.min(data.end) / page * page
    };
    let mut holes = Vec::from_iter(variables.into_iter().map(inner_pages));
    holes.sort_by_key(|hole| Reverse(hole.len()));
    let fits = |pieces: &[Range<usize>]| pieces.iter().map(Range::len).sum::<usize>() <= limit;
    let mut pieces = vec![data.clone()];
    for hole in holes.iter().take_while(|hole| !hole.is_empty()) {
        if fits(&pieces) || pieces.len() == most {
            break;
        }
        let around = |piece: &Range<usize>| {
            [piece.start..piece.end.min(hole.start), piece.start.max(hole.end)..piece.end]
        };
        pieces = pieces.iter().flat_map(around).filter(|piece| !piece.is_empty()).collect();
    }
    if !fits(&pieces) {
        // Without enough symbols, take the two ends. Initialized variables come first, and if there
        // is one large array, the other small ones follow it.
        let end = limit / 8 / page * page;
        pieces = vec![data.start..data.start + end, data.end - end..data.end];
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_variables_are_left_out_until_the_rest_fits() {
        // The first two are one variable by two names, and the last is no part of the data.
        let variables = || vec![1005..1995, 1005..1995, 2000..2008, 2008..2500, 5000..9000];
        let choose = |limit, most| pieces(1000..3000, variables(), (limit, most), 10);
        assert_eq!(choose(1020, 8), [1000..1010, 1990..3000]);
        assert_eq!(choose(1019, 8), [1000..1010, 1990..2010, 2500..3000]);
        assert_eq!(choose(1019, 2), [1000..1120, 2880..3000]);
        assert_eq!(choose(160, 8), [1000..1020, 2980..3000]);
    }

    #[test]
    fn a_variable_of_this_executable_is_found_where_it_was_loaded() {
        static mut ARRAY: [u8; 12345] = [0; _];
        let start = &raw const ARRAY as usize;
        assert!(variables().contains(&(start..start + 12345)));
    }
}
