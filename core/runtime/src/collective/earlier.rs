//! Finds a mismatch in a broadcast that this PE has left.
//!
//! A broadcast between nodes goes one way, so its root returns without hearing from anyone. If
//! members disagree about it, some member is sent data that it never takes, or a probe. That shows
//! in the team's next collective, at the hang monitor's next tick, or at the end of the job,
//! whichever comes first.

use symheap_base::{Error, Result};
use symheap_proxy::Received;

use super::signature::{Kind, Signature};
use crate::area::MESSAGING_CHANNEL;
use crate::envelope::{Envelope, Purpose};
use crate::transport::Transport;

/// The mismatch that a send shows, if any. `is_over` says that this PE will not be in the send's
/// exchange again, so that nothing but a probe may remain of it.
#[cold]
pub(super) fn mismatch(transport: &Transport, send: &Received, is_over: bool) -> Option<Error> {
    if send.channel == MESSAGING_CHANNEL {
        return None;
    }
    let envelope = Envelope::of(send);
    let past = transport.broadcasts.find(send.channel.into(), envelope.number(), is_over);
    let theirs = Signature::of_envelope(&envelope);
    let [ours, theirs] = match past.map(|past| Signature::of_envelope(&past)) {
        Some(ours) if ours != theirs => ours.contrast(transport.spaces(), theirs),
        _ if is_over && !envelope.is_for(Purpose::Probe) => {
            ["no such call".into(), theirs.to_string()]
        }
        _ => return None,
    };
    Some(Error::EarlierMismatch { ours, pe: send.pe, theirs })
}

/// The oldest broadcast that has been sent to this PE and not taken, in words, with its sender. A
/// PE that has skipped it may be why the others wait, though none waits in it.
pub fn untaken_broadcast(transport: &Transport) -> Option<(String, u32)> {
    transport.engine().receives().find(|send| {
        let envelope = Envelope::of(send);
        let signature = Signature::of_envelope(&envelope);
        let is_untaken = send.channel != MESSAGING_CHANNEL
            && signature.kind() == Kind::Broadcast
            && envelope.is_for(Purpose::Data);
        is_untaken.then(|| (signature.to_string(), send.pe))
    })
}

/// Looks for a mismatch before a `shmem_global_exit` with that status, as the other PEs' hang
/// monitors do meanwhile.
pub fn check_before_global_exit(transport: &Transport, status: i32) -> Result<()> {
    let has_waited = transport.broadcasts.delay_exit(&**transport.job(), status);
    if has_waited { check_earlier_calls(transport, false) } else { Ok(()) }
}

/// Looks for a mismatch in all the sends that are queued. `is_over` says that every PE has made its
/// last collective call, and completed its sends.
pub fn check_earlier_calls(transport: &Transport, is_over: bool) -> Result<()> {
    let found = transport.engine().receives().find(|send| mismatch(transport, send, is_over));
    found.map_or(Ok(()), Err)
}
