//! What an init calls: `join` the first time, and `confirm` to check that a later init's bootstrap
//! leads to the same job.

use std::io;
use std::os::fd::AsRawFd;

use symheap_base::{Error, Layout, Result, make_room};

use super::tree;
use crate::bootstrap::{self, Bootstrap};
use crate::membership::Membership;
use crate::random::random;
use crate::settings::Settings;
use crate::socket::machine_name;
use crate::status;

/// Opens /dev/null as any of descriptors 0 to 2 that is closed. A memory file or a socket of ours
/// would otherwise take that number, and receive the program's output.
fn fill_standard_descriptors() -> io::Result<()> {
    loop {
        let null = nix::fcntl::open(
            "/dev/null",
            nix::fcntl::OFlag::O_RDWR,
            nix::sys::stat::Mode::empty(),
        )?;
        if null.as_raw_fd() > 2 {
            return Ok(());
        }
        std::mem::forget(null);
    }
}

/// Joins the job, or makes one of this process alone if there is no launcher.
pub fn join(how: Bootstrap, settings: &Settings, static_bytes: usize) -> Result<Membership> {
    make_room(1);
    fill_standard_descriptors().map_err(Error::system("open /dev/null"))?;
    let joined = match bootstrap::open(how, settings)? {
        Some(channel) => tree::connect(channel, machine_name(), settings, static_bytes)?,
        None => tree::root(Layout::new(&[()], None), random()?, static_bytes)?,
    };
    Ok(Membership {
        status: status::listen(joined.token, joined.me, joined.layout.npes()),
        ..joined
    })
}

/// For a later init: checks that its bootstrap leads to the job that this process is already in.
pub fn confirm(how: Bootstrap, settings: &Settings, membership: &Membership) -> Result<()> {
    let Membership { me, layout, token, .. } = membership;
    let Some(mut channel) = bootstrap::open(how, settings)? else { return Ok(()) };
    let mut check = || {
        let ((pe, npes), job) = (channel.place(), token.to_string());
        let is_same = (pe, npes) == (*me, layout.npes())
            && channel.gather(&job)?.iter().all(|theirs| *theirs == job);
        is_same.then_some(()).ok_or_else(|| {
            Error::Argument(format!(
                "this process is PE {me} of {} until it exits, and cannot become PE {pe} of \
                 another {npes}; give every init the same processes, in the same order",
                layout.npes()
            ))
        })
    };
    let outcome = check();
    channel.finish(outcome)
}
