//! `symheap info`. unit-tests/network runs its checks.

use serde_json::{Value, json};

use crate::harness::{command, job, run};

const SYMHEAP: &str = env!("CARGO_BIN_EXE_symheap");

#[test]
fn it_shows_the_version_the_launcher_and_the_settings() {
    let done = run(job(1, r#""$0" info"#).arg(SYMHEAP).env("SYMHEAP_PROVIDER", "verbs")).quiet(0);
    let lines = done.lines();
    assert_eq!(lines[0], concat!("symheap ", env!("CARGO_PKG_VERSION")));
    assert!(lines[2].starts_with("Launcher: oshrun"), "{lines:?}");
    assert!(lines.contains(&"SYMHEAP_PROVIDER = \"verbs\""), "{lines:?}");
}

#[test]
fn json_has_the_providers_and_says_what_is_wrong_with_the_settings() {
    let settings = [
        ("SYMHEAP_INTERFACE", "\"eth*\"\n"),
        ("SYMHEAP_STATS", "perhaps"),
        ("SYMHEAP_PROVIDR", "tcp"),
        ("NVSHMEM_DEBUG", "1"),
    ];
    let done = run(command(SYMHEAP).args(["info", "--json"]).env_clear().envs(settings)).quiet(1);
    let report: Value = serde_json::from_slice(&done.stdout).unwrap();

    let providers = report["libfabric"]["providers"].as_array().unwrap();
    let devices = providers.iter().flat_map(|provider| provider["devices"].as_array().unwrap());
    assert!(devices.into_iter().any(|device| device["addresses"][0] == "127.0.0.1"), "{report}");

    assert_eq!(report["libfabric"]["bundled"], false);
    assert!(report["libfabric"]["path"].as_str().unwrap().contains("/libfabric.so.1"), "{report}");

    let all = report["settings"].as_array().unwrap();
    let bad = Vec::from_iter(all.iter().filter(|setting| setting["error"].is_string()));
    assert_eq!(bad.len(), 2, "{report}");
    for (setting, (name, value)) in bad.into_iter().zip(settings) {
        assert_eq!([&setting["names"][0], &setting["value"]], [name, value]);
        let accepted = setting["accepted"].as_str().unwrap();
        assert!(setting["error"].as_str().unwrap().ends_with(accepted));
    }
    assert!(report["warnings"][0].as_str().unwrap().ends_with("nearest is SYMHEAP_PROVIDER"));
    assert_eq!(report["ignored"], json!(["NVSHMEM_DEBUG"]));
}
