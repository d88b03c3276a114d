//! Tells libfabric how many peers to size its queues for.
//!
//! fi_rxm(7): a completion queue that overruns leaves the endpoint unusable, and verbs cannot tell.
//! rxm sizes that queue by `FI_UNIVERSE_SIZE` alone, not by the address vector or by our own queue,
//! and libfabric reads the variable once, at its first call.

use std::ffi::{CString, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{env, fs, ptr};

const VARIABLE: &str = "FI_UNIVERSE_SIZE";
/// libfabric's default, since release 1.11 at the latest, though its manual says 256.
const USUAL_PEERS: u32 = 1024;

unsafe extern "C" {
    safe static environ: AtomicPtr<*mut c_char>;
}

/// Adds a variable to the environment. `setenv` could free the list while another thread's `getenv`
/// is reading it, so this puts a longer copy in its place, and frees neither.
fn add_to_environment(entry: CString) {
    let entry = entry.into_raw();
    let extended = |old: *mut *mut c_char| {
        // SAFETY: the list ends with a null, where this stops. Only a `setenv` could free it
        // meanwhile, which no program may call while a library reads its settings.
        let at = |index| (!old.is_null()).then(|| unsafe { *old.add(index) });
        let entries = (0..).map_while(at).take_while(|entry| !entry.is_null());
        Some(Vec::from_iter(entries.chain([entry, ptr::null_mut()])).leak().as_mut_ptr())
    };
    // The release lets a thread that loads `environ` read the new list, and pairs with the acquire
    // of another call of this function.
    let _ = environ.fetch_update(AcqRel, Acquire, extended);
}

/// Sets the variable for a large job, and must come before we load libfabric. Returns whether that
/// may be too late, as it is once an MPI has used libfabric.
pub fn announce(npes: u32) -> bool {
    if npes <= USUAL_PEERS || env::var_os(VARIABLE).is_some() {
        return false;
    }
    add_to_environment(CString::new(format!("{VARIABLE}={npes}")).expect("it has no NUL"));
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).contains("/libfabric.so")
}

/// The warning for a job whose `announce` may have come too late, if its provider needs one.
pub fn overrun_warning(provider: &str, npes: u32) -> Option<String> {
    (provider == "verbs;ofi_rxm").then(|| {
        format!(
            "warning: libfabric was loaded before this call, so {provider} may have room for only \
             {USUAL_PEERS} peers; set {VARIABLE}={npes}"
        )
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use symheap_proxy::libfabric::Catalog;

    use super::*;

    /// Runs `job` in a process of its own, since libfabric starts only once. Returns its log.
    fn log_of_job(variables: &[(&str, &str)]) -> String {
        let name = "network::universe::tests::job";
        let output = Command::new(env::current_exe().unwrap())
            .args([name, "--exact", "--ignored", "--nocapture"])
            .env_remove(VARIABLE)
            .envs([("FI_LOG_LEVEL", "info"), ("FI_PROVIDER", "tcp")])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{log}");
        log
    }

    #[test]
    #[ignore = "the other tests run it"]
    fn job() {
        let Ok(npes) = env::var("TEST_PES") else { return };
        let load = || drop(Catalog::load().unwrap());
        env::var_os("TEST_LOADED").inspect(|_| load());
        eprintln!("late: {}", announce(npes.parse().unwrap()));
        load();
    }

    #[test]
    fn libfabric_reads_a_large_jobs_size() {
        let log = log_of_job(&[("TEST_PES", "5000")]);
        assert!(log.contains("universe_size=5000") && log.contains("late: false"), "{log}");
    }

    #[test]
    fn the_users_value_and_a_small_job_are_left_alone() {
        assert!(log_of_job(&[("TEST_PES", "5000"), (VARIABLE, "7")]).contains("universe_size=7"));
        assert!(log_of_job(&[("TEST_PES", "1024")]).contains("universe_size=<not set>"));
    }

    #[test]
    fn a_job_on_verbs_is_told_if_libfabric_came_first() {
        assert!(log_of_job(&[("TEST_PES", "5000"), ("TEST_LOADED", "1")]).contains("late: true"));
        assert!(overrun_warning("verbs;ofi_rxm", 5000).unwrap().ends_with("FI_UNIVERSE_SIZE=5000"));
        assert_eq!(overrun_warning("efa", 5000), None);
    }
}
