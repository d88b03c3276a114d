//! Writes a command so that a shell runs it as it is.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub fn join(words: &[OsString]) -> OsString {
    let quote = |word: &OsString| {
        // shlex quotes any word with an equals sign, but an option is never an assignment.
        let is_option = word.as_bytes().starts_with(b"--");
        let pieces = word.as_bytes().splitn(2, |byte| is_option && *byte == b'=');
        let quote = |piece| shlex::bytes::try_quote(piece).expect("arguments hold no NUL");
        Vec::from_iter(pieces.map(quote)).join(&b'=')
    };
    OsString::from_vec(Vec::from_iter(words.iter().map(quote)).join(&b' '))
}
