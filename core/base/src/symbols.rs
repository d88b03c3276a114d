//! Turns addresses into names for reports and warnings: a return address into the program's source
//! line, and a data address into its variable.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::Location;
use std::path::Path;

use parking_lot::Mutex;
use symheap_proxy::stack::with_stack;

use crate::binding;

/// How many frames a `Stack` keeps. They reach past the library's own, even in an unoptimised
/// build.
const MOST_FRAMES: usize = 48;
/// Prefixes of the library's function names. They tell its frames from the program's when both are
/// in one executable.
const LIBRARY_NAMES: [&str; 10] = [
    "symheap::",
    "<symheap::",
    "symheap_",
    "<symheap_",
    "pshmem",
    "backtrace::",
    "core::",
    "<core::",
    "std::",
    "<std::",
];
/// The library's headers. Their inline functions are compiled into the program, but are not its
/// code.
const LIBRARY_FILES: [&str; 2] = ["include/shmem", "include/symheap/"];

/// Where the program made a call.
#[derive(Clone, Copy)]
pub enum Site {
    /// A return address.
    Code(usize),
    Source(&'static Location<'static>),
    /// A file and a line in another language.
    Bound(&'static str),
}

impl Site {
    /// The site of a call from C, unless a binding has made it.
    pub fn of_caller(return_address: usize) -> Self {
        // A program has few such lines, so each is kept for good.
        static LINES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let Some(line) = binding::locate() else { return Self::Code(return_address) };
        let mut lines = LINES.lock();
        let line = lines.get(&*line).copied().unwrap_or_else(|| line.leak());
        lines.insert(line);
        Self::Bound(line)
    }

    pub fn describe(self) -> Option<String> {
        match self {
            Self::Code(address) => describe_code(address).flatten(),
            Self::Source(location) => Some(format!("at {}:{}", location.file(), location.line())),
            Self::Bound(line) => Some(format!("at {line}")),
        }
    }
}

/// Where a thread is.
#[derive(Clone)]
pub enum Stack {
    /// Its return addresses, innermost first.
    Frames(Vec<usize>),
    /// A file and a line in another language.
    Bound(String),
}

/// The addresses of the library's code if it is a shared object, and otherwise an empty range. It
/// avoids `dladdr`, which takes the loader's lock, since a hung thread may hold that.
fn own_code() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
        safe fn getauxval(kind: libc::c_ulong) -> libc::c_ulong;
    }
    let code = &raw const __ehdr_start as usize..&raw const _etext as usize;
    let executable = getauxval(libc::AT_PHDR) as usize;
    if code.contains(&executable) { 0..0 } else { code }
}

impl Stack {
    pub fn here() -> Self {
        if let Some(line) = binding::locate() {
            return Self::Bound(line);
        }
        let mut frames = Vec::new();
        let note = |frame: &backtrace::Frame| {
            frames.push(frame.ip() as usize);
            frames.len() < MOST_FRAMES
        };
        with_stack(|| backtrace::trace(note));
        Self::Frames(frames)
    }

    /// Where the program called the library.
    pub fn describe(&self) -> Option<String> {
        let frames = match self {
            Self::Frames(frames) => frames,
            Self::Bound(line) => return Some(format!("at {line}")),
        };
        let own = own_code();
        let first = frames.iter().rposition(|frame| own.contains(frame)).map_or(0, |last| last + 1);
        frames[first..]
            .iter()
            .take(if own.is_empty() { MOST_FRAMES } else { 8 })
            .find_map(|frame| describe_code(*frame))
            .flatten()
    }
}

/// The return address and the stack pointer of the frame that called this thread's frame at
/// `address`.
pub fn frame_above(address: usize) -> Option<(usize, usize)> {
    let (mut is_next, mut found) = (false, None);
    let visit = |frame: &backtrace::Frame| {
        found = is_next.then(|| (frame.ip() as usize, frame.sp() as usize));
        is_next = frame.ip() as usize == address;
        found.is_none()
    };
    with_stack(|| backtrace::trace(visit));
    found
}

/// Looks an address up on a large stack, because reading debug information takes more than a
/// program's thread may have.
fn resolve(address: *mut std::ffi::c_void, visit: impl FnMut(&backtrace::Symbol)) {
    with_stack(|| backtrace::resolve(address, visit));
}

/// A symbol's name in its source. Only a mangled name is demangled: C++'s demangler also takes
/// types, and would turn a C variable `x` into `long long`.
fn name_of(symbol: &backtrace::Symbol) -> Option<String> {
    let name = symbol.name()?;
    Some(match name.as_bytes() {
        [b'_', b'Z' | b'R', ..] => format!("{name:#}"),
        plain => String::from_utf8_lossy(plain).into(),
    })
}

/// Describes a return address by its file and line, or without debug information by its function.
/// Returns `None` if the address is in the library, and `Some(None)` if it has no symbol.
fn describe_code(return_address: usize) -> Option<Option<String>> {
    let (mut found, mut is_within) = (None, false);
    // Inlined functions come innermost first.
    resolve(return_address as *mut _, |symbol| {
        let name = name_of(symbol);
        let file = symbol.filename().map(Path::to_string_lossy);
        let is_ours = name
            .as_ref()
            .is_some_and(|name| LIBRARY_NAMES.iter().any(|start| name.starts_with(start)))
            || file.as_ref().is_some_and(|file| {
                file.starts_with("/rustc/") || LIBRARY_FILES.iter().any(|part| file.contains(part))
            });
        // A static library's routines have no debug information, and may be found by any alias.
        let is_ours = is_ours
            || file.is_none()
                && own_code().is_empty()
                && name.as_ref().is_some_and(|name| name.starts_with("shmem"));
        is_within |= is_ours;
        if found.is_none() && !is_ours {
            let line = file.zip(symbol.lineno()).map(|(file, line)| format!("at {file}:{line}"));
            found = line.or(name.map(|name| format!("in {name}")));
        }
    });
    (found.is_some() || !is_within).then_some(found)
}

/// The name of the variable that holds an address, and the address's offset in it.
pub fn variable(address: usize) -> Option<(String, usize)> {
    let name_at = |address: usize| {
        let mut name = None;
        // `resolve` takes a return address, and so looks one byte back.
        resolve((address + 1) as *mut _, |symbol| name = name_of(symbol));
        name
    };
    let name = name_at(address)?;
    let mut offset = 0;
    for bit in (0..40).rev() {
        let start = address.checked_sub(offset + (1 << bit));
        if start.and_then(name_at).is_some_and(|other| other == name) {
            offset += 1 << bit;
        }
    }
    // GCC appends a number to the name of a function's static variable, as in `flag.0`.
    let plain = name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
    Some((plain.map_or(&*name, |(plain, _)| plain).into(), offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a C++ type's encoding, this name means `unsigned __int128`.
    #[unsafe(export_name = "o")]
    static PLAIN: [u64; 4] = [1, 2, 3, 4];
    #[unsafe(export_name = "_ZN6solver5flagsE")]
    static MANGLED: [u64; 4] = [5, 6, 7, 8];

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no symbol table")]
    fn only_a_mangled_name_is_demangled() {
        assert_eq!(variable(&raw const PLAIN[1] as usize), Some(("o".into(), 8)));
        assert_eq!(variable(&raw const MANGLED[2] as usize), Some(("solver::flags".into(), 16)));
    }
}
