//! Another user's process cannot obtain a heap. Each test starts this same executable as a job.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs};

use nix::unistd::{Uid, setuid};
use symheap_simulator::{NOBODY, can_change_user};

/// Runs this test on two PEs, and returns all that they print.
fn launch(user: u32) -> String {
    let output = Command::new("timeout")
        .args(["-k", "5", "60", env!("CARGO_BIN_EXE_oshrun"), "-np", "2"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env("OTHER_USER", user.to_string())
        .env_remove("SYMHEAP_PES_PER_NODE")
        .output()
        .unwrap();
    assert_ne!(output.status.code(), Some(124), "the job hangs");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// In a PE, returns the user to try. In the test's own process, runs the job as its owner and as
/// another user, and checks what it prints.
fn other_user(for_owner: &str, for_stranger: &str) -> Option<u32> {
    if let Ok(user) = env::var("OTHER_USER") {
        return user.parse().ok();
    }
    if can_change_user() {
        for (user, expected) in [(0, for_owner), (NOBODY, for_stranger)] {
            let output = launch(user);
            assert!(output.contains(expected), "as user {user}: {output}");
        }
    }
    None
}

/// This process's descriptors of symheap's memory, as paths in `/proc`.
fn heaps() -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{}/fd", process::id())).unwrap();
    let is_heap = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:symheap"))
    };
    links.map(|link| link.unwrap().path()).filter(is_heap).collect()
}

/// The other user's process has the launcher's socket, and so the job's token and its leader's address.
#[test]
fn a_stranger_in_a_pes_place_is_not_given_the_heap() {
    let Some(user) = other_user("joined: true, heap: true", "joined: false, heap: false") else {
        return;
    };
    let is_stranger = env::var("PMI_RANK").unwrap() == "1";
    if is_stranger {
        setuid(Uid::from_raw(user)).unwrap();
    }
    let shmem = symheap::init();
    if is_stranger {
        println!("joined: {}, heap: {}", shmem.is_ok(), !heaps().is_empty());
    }
    shmem.unwrap().finalize().unwrap();
}

#[test]
fn a_stranger_cannot_open_a_running_pes_heap() {
    let Some(user) = other_user("bytes read: 1", "bytes read: 0") else { return };
    let shmem = symheap::init().unwrap();
    let mut head = Command::new("head");
    head.args(["-c", "1"]).args(heaps().first()).uid(user).gid(user).current_dir("/");
    println!("bytes read: {}", head.output().unwrap().stdout.len());
    shmem.finalize().unwrap();
}
