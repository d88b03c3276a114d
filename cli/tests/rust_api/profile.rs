//! A profile of a Rust program.

use serde_json::{Value, json};
use symheap::{Reduction, Result, Signal};

use crate::{NPES, as_job_with, is_pe};

const FIRST_LINE: u32 = line!() + 5;

fn program() -> Result<()> {
    let shmem = symheap::init()?;
    let (cells, next) = (shmem.alloc::<u64>(4)?, (shmem.my_pe() + 1) % NPES);
    shmem.pe(next)?.write(&cells[0], 1);
    shmem.pe(next)?.put(&cells[1..], &[1, 2, 3])?;
    shmem.pe(next)?.fetch_add(&cells[0], 1);
    shmem.nonblocking(|scope| scope.put(&cells[..2], &[1, 2], next))?;
    shmem.barrier()?;
    shmem.world().reduce(&cells, &cells, Reduction::Sum)?;
    shmem.pe(next)?.put_signal(&cells[..2], &[1, 2], &cells[3], Signal::Set(1))?;
    shmem.fence();
    shmem.finalize()
}

#[test]
fn each_call_has_its_line_and_its_bytes() {
    if is_pe() {
        return program().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    for layout in [NPES, 1] {
        as_job_with(&[layout], &[("SYMHEAP_PROFILE", folder.path().to_str().unwrap())], program);
        let text = std::fs::read(folder.path().join("symheap-profile.json")).unwrap();
        let profile: Value = serde_json::from_slice(&text).unwrap();
        let sites = profile["sites"].as_array().unwrap();
        for (line, routine, bytes) in [
            (0, "put", 8),
            (1, "put", 24),
            (2, "atomic", 8),
            (3, "put", 16),
            (3, "quiet", 0),
            (4, "barrier", 0),
            (5, "reduce", 32),
            (6, "put_signal", 24),
            (7, "fence", 0),
        ] {
            let site = format!("{}:{}", file!(), FIRST_LINE + line);
            let row = sites.iter().find(|row| row["site"] == site && row["routine"] == routine);
            let row = row.unwrap_or_else(|| panic!("no {routine} at {site}: {sites:#?}"));
            assert_eq!(json!([row["calls"], row["bytes"]]), json!([NPES, NPES * bytes]), "{site}");
        }
    }
}
