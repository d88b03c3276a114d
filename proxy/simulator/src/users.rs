//! Helps the tests in which a process of another user tries to join a job.

use std::io::Write;

/// The user ID of `nobody`.
pub const NOBODY: u32 = 65_534;

/// Whether this process is root, and so can become another user. If not, this says that the test is
/// skipped, or in CI fails it.
pub fn can_change_user() -> bool {
    // SAFETY: `geteuid` has no conditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    if !is_root {
        let advice = "a test of other users needs root";
        assert!(std::env::var_os("CI").is_none_or(|value| value != "true"), "{advice}");
        #[expect(clippy::explicit_write, reason = "the harness would hide an `eprintln`")]
        writeln!(std::io::stderr(), "skipped: {advice}").unwrap();
    }
    is_root
}
