//! For the tests in which a stranger is another user of the machine.

use std::io::Write;

pub const NOBODY: u32 = 65_534;

/// Only root can. Otherwise this says that the test is skipped, or in CI fails it.
pub fn can_change_user() -> bool {
    // SAFETY: it has no conditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    if !is_root {
        let advice = "a test of other users needs root";
        assert!(std::env::var_os("CI").is_none_or(|value| value != "true"), "{advice}");
        #[expect(clippy::explicit_write, reason = "the harness would hide an `eprintln`")]
        writeln!(std::io::stderr(), "skipped: {advice}").unwrap();
    }
    is_root
}
