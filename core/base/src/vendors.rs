//! What `core/` needs to know of GPU vendors' libraries. It names none itself: `device/` fills in
//! this table before the first init.

use std::sync::OnceLock;

pub struct Vendors {
    /// Pairs of one of our environment variables and a vendor's name for it. Our name takes
    /// precedence, and then the vendors' in this order.
    pub setting_aliases: &'static [(&'static str, &'static str)],
    /// How the vendors' variables start, so that those which have no effect can be listed.
    pub setting_prefixes: &'static [&'static str],
    /// The file names of the GPU drivers, separated by spaces. A star matches any ending.
    pub driver_libraries: &'static str,
    /// The PCI address of the GPU that the calling thread has chosen, if it has.
    pub current_gpu: fn() -> Option<String>,
    /// Rewrites a routine's error in the names of the API that the routine belongs to.
    pub translate_error: fn(routine: &str, error: String) -> String,
    /// Rewrites any printed line in the names of the API that the program uses.
    pub translate_line: fn(String) -> String,
}

static NONE: Vendors = Vendors {
    setting_aliases: &[],
    setting_prefixes: &[],
    driver_libraries: "",
    current_gpu: || None,
    translate_error: |_, error| error,
    translate_line: |line| line,
};

static INSTALLED: OnceLock<&Vendors> = OnceLock::new();

/// Sets the table for this process. Only the first call has an effect.
pub fn install(vendors: &'static Vendors) {
    let _ = INSTALLED.set(vendors);
}

pub fn get() -> &'static Vendors {
    INSTALLED.get().copied().unwrap_or(&NONE)
}
