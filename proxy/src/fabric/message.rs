//! The wire format. A message is a header and then records; a record is a descriptor and then
//! its payload, padded to 8 bytes. All PEs of a job have the same byte order.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use crate::descriptor::{Descriptor, Op};

/// The largest message on most providers. It matches the eager limit of libfabric's rxm layer.
pub const MESSAGE_BYTES: usize = 16 << 10;
/// The largest on a provider that has no such limit: 64 KiB of data, and room for its headers.
pub const LONG_MESSAGE_BYTES: usize = (64 << 10) + 256;
/// The most data in a record of a put or a get. Larger ones use RMA.
pub const MAX_PACKED: usize = MESSAGE_BYTES - size_of::<Header>() - size_of::<Descriptor>();

// A `TransferId` has 32 bits for a PE, a lane and the low bits of a number, which sets these
// limits.
const NUMBER_BITS: u32 = 5;
const LANE_BITS: u32 = 9;
/// The most work requests that a link has unfinished.
pub const WINDOW: u64 = 1 << NUMBER_BITS;
pub const MAX_LANES: usize = 1 << LANE_BITS;
pub const MAX_PES: u32 = 1 << (32 - LANE_BITS - NUMBER_BITS);

/// The most NICs that a PE uses. With more, a link's window could not keep them all busy.
pub const MAX_RAILS: usize = WINDOW as usize;

/// A flag in `Header::lane`: the origin is likely to be waiting for this message's acknowledgement.
pub const PROMPT_ACK: u16 = 1 << 15;

/// Names an incoming link, by the PE and the lane that send on it.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub pe: u32,
    pub lane: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Header {
    /// The job's secret. A message without it is dropped unread.
    pub token: u64,
    pub origin: u32,
    /// The origin's lane for requests, and the receiver's own lane for replies. It may have
    /// `PROMPT_ACK` added.
    pub lane: u16,
    /// The receiver's lane that `acknowledged` applies to.
    pub acknowledged_lane: u16,
    /// The message's number on its link, from 1. A message with 0 carries replies, in no order.
    pub number: u64,
    /// The sender has applied the receiver's messages and writes up to this number.
    pub acknowledged: u64,
}

/// Names an RMA transfer in 32 bits: the PE at the link's other end, the lane, and the transfer's
/// place in the link's window. A write carries one to its target as remote CQ data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransferId(pub u32);

impl TransferId {
    pub fn new(pe: u32, lane: u16, number: u64) -> Self {
        Self((pe << LANE_BITS | u32::from(lane)) << NUMBER_BITS | (number % WINDOW) as u32)
    }

    pub fn pe(self) -> u32 {
        self.0 >> (LANE_BITS + NUMBER_BITS)
    }

    pub fn lane(self) -> u16 {
        ((self.0 >> NUMBER_BITS) % MAX_LANES as u32) as u16
    }

    /// The whole number, which lies in the window that starts at `expected`.
    pub fn number(self, expected: u64) -> u64 {
        expected + u64::from(self.0).wrapping_sub(expected) % WINDOW
    }
}

/// The payload of a fetching atomic. That of a plain atomic is just the operand, and that of a get
/// or an `Op::Locate` just the request's number.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fetch {
    pub operand: u64,
    pub comparand: u64,
    /// The origin's number for the request, which comes back as the reply's offset.
    pub request: u64,
}

/// The room that a record takes in a message.
#[inline]
pub const fn record_bytes(payload: usize) -> usize {
    size_of::<Descriptor>() + payload.next_multiple_of(8)
}

pub fn split_header(message: &[u8]) -> Option<(Header, &[u8])> {
    let (header, records) = message.split_at_checked(size_of::<Header>())?;
    Some((pod_read_unaligned(header), records))
}

pub struct Record<'a> {
    pub op: Op,
    pub descriptor: Descriptor,
    pub payload: &'a [u8],
}

/// The first record and the bytes after it, or `None` if it is malformed.
#[inline]
pub fn split_record(records: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (descriptor, rest) = records.split_at_checked(size_of::<Descriptor>())?;
    let descriptor: Descriptor = pod_read_unaligned(descriptor);
    let op = Op::from_byte(descriptor.op)?;
    let len = descriptor.len as usize;
    let payload = match op {
        Op::Send => len,
        _ if len > MAX_PACKED => return None,
        Op::Put | Op::Reply => len,
        Op::Get | Op::Atomic | Op::Locate => size_of::<u64>(),
        Op::FetchAtomic => size_of::<Fetch>(),
        Op::Fence | Op::HostCall | Op::GetSignal => return None,
    };
    let (padded, rest) = rest.split_at_checked(payload.next_multiple_of(8))?;
    Some((Record { op, descriptor, payload: &padded[..payload] }, rest))
}
