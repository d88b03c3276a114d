//! Keeps the patches in `simulator/faults` in step with the sources that they plant faults in.
//! `scripts/planted.sh` shows that the simulation catches each, but takes too long for CI.

use std::fs;
use std::path::Path;

#[test]
fn every_planted_fault_still_applies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let patches: Vec<_> = fs::read_dir(root.join("proxy/simulator/faults")).unwrap().collect();
    assert!(!patches.is_empty());
    for path in patches.into_iter().map(|entry| entry.unwrap().path()) {
        let patch = fs::read_to_string(&path).unwrap();
        let (_, diff) = patch.split_once("\n+++ b/").expect("a patch changes one file");
        let (file, hunks) = diff.split_once("\n@@").expect("a patch has a hunk");
        let source = fs::read_to_string(root.join(file)).unwrap();
        for hunk in hunks.split("\n@@") {
            let old_lines = hunk.lines().skip(1).filter(|line| !line.starts_with('+'));
            let old = Vec::from_iter(old_lines.map(|line| line.get(1..).unwrap_or(""))).join("\n");
            let matches = source.matches(&format!("\n{old}\n")).count();
            assert_eq!(matches, 1, "update {}: {file} must have, once:\n{old}", path.display());
        }
    }
}
