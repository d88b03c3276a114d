//! Sets the variables that a provider needs for this job, unless the user has set them.
//!
//! libfabric reads most of them once, at its first call, and has no other way to take them. They
//! hold for the whole process, so a provider's are set only where it could be used.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{env, fs, ptr};

use symheap_proxy::libfabric::core_name;

use super::topology::has_cxi_device;

const UNIVERSE: &str = "FI_UNIVERSE_SIZE";
const SHARES: &str = "FI_OFI_RXM_USE_SRX";
/// libfabric's default, since release 1.11 at the latest, though its manual says 256.
const USUAL_PEERS: u32 = 1024;

/// A variable with its value.
type Variable = (&'static str, String);

/// rxm has one completion queue with room for every peer's send queue and, unless they are shared,
/// receives. If that overruns, the endpoint is lost, and if it is too large, the device refuses it.
fn for_verbs(npes: u32) -> Vec<Variable> {
    let mut variables = vec![(UNIVERSE, npes.max(64).to_string())];
    // Unless they are shared, each peer gets all these receives of 16 KiB for itself. rxm pins them
    // 1,024 at a time, and by default would share 4,096.
    if env::var(SHARES).map_or(true, |value| value == "1") {
        variables.extend([(SHARES, "1".into()), ("FI_OFI_RXM_MSG_RX_SIZE", "1000".into())]);
    }
    // The send queues are then most of what a peer costs. This one still holds a link's window.
    variables.extend((npes > 128).then(|| ("FI_OFI_RXM_MSG_TX_SIZE", "32".into())));
    variables
}

fn for_cxi() -> Vec<Variable> {
    let variables = [
        // A segment's key must die when it is withdrawn, and never match a later segment.
        ("FI_CXI_PROV_KEY_CACHE", "0"),
        ("FI_CXI_OPTIMIZED_MRS", "0"),
        // Mapping GPU memory for the CPU can fail its registration, and we never need it.
        ("FI_CXI_DISABLE_HMEM_DEV_REGISTER", "1"),
        // In hardware alone, a flood of unexpected messages is dropped and sent again.
        ("FI_CXI_RX_MATCH_MODE", "hybrid"),
    ];
    variables.map(|(name, value)| (name, value.into())).into()
}

/// The variables for a provider that is given without its layers.
fn variables(provider: &str, npes: u32) -> Vec<Variable> {
    match provider {
        "verbs" => for_verbs(npes),
        "cxi" => for_cxi(),
        // It connects within a post, and aborts after 10 s if the peer is stopped.
        "psm3" => vec![("FI_PSM3_CONN_TIMEOUT", "86400".into())],
        _ => Vec::from_iter((npes > USUAL_PEERS).then(|| (UNIVERSE, npes.to_string()))),
    }
}

/// Whether libfabric has been told to learn from Linux when memory is unmapped.
pub fn has_kernel_monitor() -> bool {
    // libfabric compares the name exactly.
    env::var("FI_MR_CACHE_MONITOR").is_ok_and(|name| name == "userfaultfd" || name == "kdreg2")
}

/// Whether a variable is libfabric's, a provider's, or a launcher's for the network.
pub fn is_providers_variable(name: &str) -> bool {
    ["FI_", "PSM2_", "PSM3_", "CXI_", "SLINGSHOT_"].iter().any(|start| name.starts_with(start))
}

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

pub struct Tuning {
    npes: u32,
    /// The variables that were set after something else, such as an MPI, had loaded libfabric.
    late: Vec<&'static str>,
}

impl Tuning {
    /// Sets the variables, and must come before we load libfabric. `root` is the file system's.
    pub fn apply(npes: u32, root: &Path, could_use: impl Fn(&str) -> bool) -> Self {
        let has_cxi = has_cxi_device(root);
        let providers = ["verbs", "cxi", "psm3"].into_iter();
        let providers = providers.filter(|name| could_use(name) && (has_cxi || *name != "cxi"));
        let mut late = Vec::new();
        for (name, value) in providers.chain(["any"]).flat_map(|name| variables(name, npes)) {
            if env::var_os(name).is_none() {
                add_to_environment(CString::new(format!("{name}={value}")).expect("it has no NUL"));
                late.push(name);
            }
        }
        let maps = if late.is_empty() { None } else { fs::read("/proc/self/maps").ok() };
        if !String::from_utf8_lossy(&maps.unwrap_or_default()).contains("/libfabric.so") {
            late.clear();
        }
        Self { npes, late }
    }

    /// The warning for a job whose provider may have missed variables that it needs.
    pub fn warning(&self, provider: &str) -> Option<String> {
        // verbs works without them up to libfabric's usual size, and so do the others.
        let is_large = self.npes > USUAL_PEERS;
        let missed = variables(core_name(provider), self.npes).into_iter();
        let missed = missed.filter(|(name, _)| self.late.contains(name));
        let missed =
            Vec::from_iter(missed.map(|(name, value)| format!("{name}={value}"))).join(" ");
        (is_large && !missed.is_empty() && matches!(core_name(provider), "verbs" | "cxi")).then(|| {
            format!(
                "warning: libfabric was loaded before this call, so {provider} may not be sized \
                 for {} PEs; set {missed}",
                self.npes
            )
        })
    }
}

/// What else to try if a provider does not open. It follows the error.
pub fn advice(provider: &str) -> &'static str {
    match core_name(provider) {
        "verbs" => {
            "; a device with short queues needs a smaller FI_UNIVERSE_SIZE or FI_OFI_RXM_MSG_TX_SIZE"
        }
        "cxi" if env::var_os("SLINGSHOT_VNIS").is_none() => {
            "; the launcher has set no SLINGSHOT_VNIS: on one machine, give srun --network=single_node_vni, \
             or PALS's mpiexec --single-node-vni"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use symheap_proxy::libfabric::Catalog;

    use super::*;

    /// Runs `job` in a process of its own, since libfabric starts only once. Returns its log.
    fn log_of_job(variables: &[(&str, &str)]) -> String {
        let name = "network::tuning::tests::job";
        let output = Command::new(env::current_exe().unwrap())
            .args([name, "--exact", "--ignored", "--nocapture"])
            .env_remove(UNIVERSE)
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
        let provider = env::var("TEST_PROVIDER").unwrap_or_default();
        let root = symheap_simulator::file_tree(&[("dev/cxi0", "")]);
        let tuning = Tuning::apply(npes.parse().unwrap(), root.path(), |name| name == provider);
        eprintln!("warns: {:?}", tuning.warning(&provider));
        eprintln!("{:?}", Vec::from_iter(env::vars().filter(|(name, _)| name.starts_with("FI_"))));
        load();
    }

    #[test]
    fn libfabric_reads_a_large_jobs_size() {
        let log = log_of_job(&[("TEST_PES", "5000")]);
        assert!(log.contains("universe_size=5000") && log.contains("warns: None"), "{log}");
    }

    #[test]
    fn the_users_value_and_a_small_job_are_left_alone() {
        assert!(log_of_job(&[("TEST_PES", "5000"), (UNIVERSE, "7")]).contains("universe_size=7"));
        assert!(log_of_job(&[("TEST_PES", "1024")]).contains("universe_size=<not set>"));
    }

    #[test]
    fn a_job_on_verbs_is_told_if_libfabric_came_first() {
        let log = log_of_job(&[("TEST_PES", "5000"), ("TEST_LOADED", "1"), VERBS]);
        assert!(log.contains("5000 PEs; set FI_UNIVERSE_SIZE=5000 FI_OFI_RXM_USE_SRX=1"), "{log}");
    }

    const VERBS: (&str, &str) = ("TEST_PROVIDER", "verbs");

    #[test]
    fn rxm_reads_what_is_set_for_verbs() {
        let log = log_of_job(&[("TEST_PES", "4096"), VERBS, ("FI_PROVIDER", "tcp,ofi_rxm")]);
        for read in ["universe_size=4096", "use_srx=1", "msg_rx_size=1000", "msg_tx_size=32"] {
            assert!(log.contains(read), "{read} is not in {log}");
        }
        assert!(!log_of_job(&[("TEST_PES", "2"), VERBS, (SHARES, "0")]).contains("MSG_RX_SIZE\""));
    }

    #[test]
    fn cxi_gets_the_variables_that_the_user_has_not_set() {
        let own = ("FI_CXI_OPTIMIZED_MRS", "1");
        let log = log_of_job(&[("TEST_PES", "2"), ("TEST_PROVIDER", "cxi"), own]);
        assert!(log.contains(r#"("FI_CXI_PROV_KEY_CACHE", "0")"#) && !log.contains("USE_SRX\""));
        assert!(log.contains(&format!("{own:?}")) && !log.contains(r#"OPTIMIZED_MRS", "0""#));
    }
}
