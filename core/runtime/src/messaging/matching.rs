//! [`Matching`] carries out the schedules of a PE's *requests*, which are its calls under way.
//!
//! A send meets the oldest receive that has its communicator, tag and PE. A collective's tag is its
//! number. A little data travels *whole*, in one message. For more, the sender makes an *offer*, the
//! receiver *grants* it slots, and the sender says when it has *filled* each. Slots go only to a pair
//! that has met, so they always come free again.
//!
//! Nothing here waits. Whichever thread calls `advance` moves every request.

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use symheap_base::{Error, Exchange, Need, Result};
use symheap_proxy::{Dest, Source};

use super::ballot::{BALLOT_BYTES, Ballot};
use super::mail::{MOST_NEAR, Mail, SLOTS};
use super::schedule::{Communicator, Schedule, Task, Transfer};
use crate::transport::Transport;

/// The most data that goes whole to a far PE. Past that, the copies cost more than two trips do.
const MOST_WHOLE: usize = 32 << 10;
/// What a neighbour puts in a slot, so that the slots in use stay in the cache. A far PE fills it.
const NEAR_CHUNK: usize = 128 << 10;
/// The most slots that one receive has at a time: from a neighbour, and from another machine. From
/// another node of this machine it has one, since there is no wire to keep busy, and more data in
/// the sockets would only leave the cache.
const NEAR_WINDOW: usize = 2;
const WIRE_WINDOW: usize = 4;
/// A collective's tag has this added, which no tag of the program's has.
const COLLECTIVE: u64 = 1 << 63;

const _: () = assert!(size_of::<Header>() + BALLOT_BYTES <= MOST_NEAR);

pub type RequestId = u64;

/// Names a transfer, on the PE that has it.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
struct Key {
    request: RequestId,
    index: usize,
}

const WHOLE: u32 = 0;
const OFFER: u32 = 1;
const GRANT: u32 = 2;
const FILLED: u32 = 3;
/// Ends a send that has no grant to come. It has the length that the receiver expected.
const TAKEN: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Header {
    kind: u32,
    slot: u32,
    communicator: u64,
    tag: u64,
    /// The part of the data that the message is about.
    offset: usize,
    len: usize,
    send: Key,
    receive: Key,
}

/// A whole message or an offer.
struct Arrival {
    pe: u32,
    header: Header,
    message: Vec<u8>,
}

/// A receive that has met an offer, and has more to grant.
struct Stream {
    pe: u32,
    /// The next grant, whose `len` is all that remains.
    grant: Header,
    /// The most bytes in a grant, and how many more grants it may have now.
    chunk: usize,
    window: usize,
}

struct Request {
    members: Communicator,
    schedule: Schedule,
    tag: u64,
    ballot: Ballot,
    /// By transfer, for those that have started: the bytes yet to move, or `None` once it is over.
    remaining: Vec<Option<usize>>,
    /// The transfers that have started and are not over, and the items that are in the mail.
    unfinished: usize,
    /// The collective that starts when this one ends.
    successor: Option<RequestId>,
    /// The PE that the latest receive has met.
    source: u32,
    error: Option<Error>,
    /// Whether nobody will ask for the outcome.
    is_abandoned: bool,
}

impl Request {
    /// A collective's data is bounded, since its ballot synchronizes. Any other send lasts until it
    /// is received, so that a sender cannot fill its receiver's memory, and one that nobody takes
    /// is reported.
    fn is_collective(&self) -> bool {
        self.schedule.tag.is_none()
    }

    /// Keeps the first error. The request goes on, so that the other members can finish.
    fn refuse(&mut self, (sender, sent): (u32, usize), (receiver, expected): (u32, usize)) {
        self.error.get_or_insert(Error::MessageSize { sender, sent, receiver, expected });
    }

    fn store(&self, index: usize, offset: usize, data: Source) {
        let part = |room: Dest| room.slice(offset, data.len());
        match (self.schedule.transfers[index].task, &self.schedule.operation) {
            (Task::Receive(room), _) => part(room).copy_from(data),
            (Task::Fold(room), Some(operation)) => operation.apply(part(room), data),
            _ => unreachable!("data for a transfer that receives none"),
        }
    }
}

pub struct Matching {
    mail: Mail,
    requests: BTreeMap<RequestId, Request>,
    last_request: RequestId,
    /// By communicator: how many collectives it has had, and the latest.
    collectives: HashMap<u64, (u64, RequestId)>,
    /// The receives and the arrivals that have not met, oldest first.
    posted: VecDeque<Key>,
    unexpected: VecDeque<Arrival>,
    streams: Vec<Stream>,
    /// The last is the one most recently used.
    free_slots: Vec<u32>,
    /// How each request has ended, until `finish` takes that.
    outcomes: BTreeMap<RequestId, Result<u32>>,
    /// A count that grows whenever any request moves.
    pub moves: u64,
}

impl Matching {
    pub fn new(mail: Mail) -> Self {
        let (requests, collectives, posted, unexpected, streams, outcomes) = Default::default();
        Self {
            mail,
            requests,
            last_request: 0,
            collectives,
            posted,
            unexpected,
            streams,
            free_slots: (0..SLOTS as u32).rev().collect(),
            outcomes,
            moves: 0,
        }
    }

    /// A communicator's collectives run one after another, in the order of these calls.
    pub fn start(
        &mut self,
        transport: &Transport,
        members: Communicator,
        schedule: Schedule,
    ) -> RequestId {
        self.last_request += 1;
        let id = self.last_request;
        let (tag, predecessor) = schedule.tag.map(|tag| (tag.into(), 0)).unwrap_or_else(|| {
            let (count, latest) = self.collectives.entry(members.id).or_default();
            *count += 1;
            (COLLECTIVE + *count, std::mem::replace(latest, id))
        });
        let request = Request {
            remaining: Vec::with_capacity(schedule.transfers.len()),
            members,
            schedule,
            tag,
            ballot: Ballot::default(),
            unfinished: 0,
            successor: None,
            source: transport.me(),
            error: None,
            is_abandoned: false,
        };
        self.requests.insert(id, request);
        match self.requests.get_mut(&predecessor) {
            Some(predecessor) => predecessor.successor = Some(id),
            None => self.resume(transport, id),
        }
        id
    }

    pub fn is_over(&self, id: RequestId) -> bool {
        !self.requests.contains_key(&id)
    }

    /// The requests that are over, and whose outcomes have not been taken.
    pub fn ended(&self) -> impl Iterator<Item = RequestId> {
        self.outcomes.keys().copied()
    }

    /// How a request has ended: the PE that it last received from, or its error. It says so once.
    ///
    /// One that is not over has timed out. A receive that has met no send is then withdrawn. Any
    /// other goes on using its memory, since other PEs count on it.
    pub fn finish(&mut self, id: RequestId) -> Option<Result<u32>> {
        let Some(request) = self.requests.get(&id) else {
            return self.outcomes.remove(&id);
        };
        let (is_collective, what) = (request.is_collective(), request.schedule.to_string());
        let awaited = self.awaited(id).1.map_or("any PE".into(), |pe| format!("PE {pe}"));
        self.request(id).is_abandoned = true;
        if !is_collective && let Some(at) = self.posted.iter().position(|key| key.request == id) {
            self.posted.remove(at);
            self.requests.remove(&id);
        }
        Some(Err(Error::TimedOut { what, awaited }))
    }

    /// The request that holds up one which is not over, and the PE that it waits for. That request
    /// is the same one, or an earlier collective.
    fn awaited(&self, id: RequestId) -> (&Request, Option<u32>) {
        let mut request = &self.requests[&id];
        if request.is_collective() {
            let is_peer =
                |other: &&Request| other.is_collective() && other.members.id == request.members.id;
            request = self.requests.values().find(is_peer).unwrap_or(request);
        }
        let index = request.remaining.iter().position(Option::is_some);
        (request, request.schedule.transfers[index.unwrap_or(request.remaining.len() - 1)].pe)
    }

    /// Describes a wait for a request. `is_timed` says that it will soon time out.
    pub fn need(&self, id: RequestId, is_timed: bool) -> Need {
        if self.is_over(id) {
            return Need::Transfers;
        }
        let (Request { members, schedule, tag, .. }, pe) = self.awaited(id);
        let what = schedule.to_string();
        let (None, Some(awaited), false) = (schedule.tag, pe, is_timed) else {
            return Need::Peer { what, pe, is_timed };
        };
        Need::Exchange(Exchange {
            team: members.id,
            number: tag - COLLECTIVE,
            is_world: false,
            is_finalize: false,
            what,
            members: members.pes.to_vec(),
            awaited,
        })
    }

    /// Deals with what has left, and with at most one message. So the engine, which the caller
    /// drives between these calls, keeps the network busy while chunks are copied.
    pub fn advance(&mut self, transport: &Transport) {
        self.mail.advance(transport);
        if let Some((pe, message)) = self.mail.receive(transport) {
            self.moves += 1;
            self.deliver(transport, pe, message);
        }
        self.grant(transport);
        while let Some(id) = self.mail.released() {
            self.moves += 1;
            self.request(id).unfinished -= 1;
            self.resume(transport, id);
        }
    }

    fn request(&mut self, id: RequestId) -> &mut Request {
        self.requests.get_mut(&id).expect("a request outlives its transfers")
    }

    /// Starts a request's next steps for as long as nothing is unfinished. At its end, it does the
    /// same for its successor.
    fn resume(&mut self, transport: &Transport, mut id: RequestId) {
        loop {
            let request = self.request(id);
            let index = request.remaining.len();
            let next = request.schedule.transfers.get(index).copied();
            if request.unfinished != 0 && next.is_none_or(|next| next.starts_step) {
                return;
            }
            if let Some(transfer) = next {
                self.begin(transport, Key { request: id, index }, transfer);
                continue;
            }
            let request = self.requests.remove(&id).expect("it has just been found");
            if !request.is_abandoned {
                self.outcomes.insert(id, request.error.map_or(Ok(request.source), Err));
            }
            let Some(successor) = request.successor else { return };
            id = successor;
        }
    }

    fn begin(&mut self, transport: &Transport, key: Key, Transfer { task, pe, .. }: Transfer) {
        let (me, is_near) = (transport.me(), pe.is_some_and(|pe| self.mail.is_near(pe)));
        let request = self.request(key.request);
        let Schedule { signature, value, .. } = request.schedule;
        if key.index == 0 && request.is_collective() {
            request.ballot = Ballot::new(me, signature, value.source());
        }
        request.remaining.push(None);
        let data = match task {
            // SAFETY: a ballot goes whole, and so is copied before it can change.
            Task::Tell => unsafe { Source::of(request.ballot.bytes()) },
            Task::Send(data) => data,
            Task::Hear | Task::Adopt => return self.post_receive(transport, key, 0),
            Task::Receive(room) | Task::Fold(room) => {
                return self.post_receive(transport, key, room.len());
            }
            Task::Conclude(value) => {
                request.error = request.ballot.conclude(signature, value).err();
                if request.error.is_some() {
                    request.schedule.transfers.truncate(key.index + 1);
                }
                return;
            }
            Task::Copy(room, data) => {
                if room.address().cast_const() != data.address() && room.len() == data.len() {
                    // The other members need not wait for the copy.
                    transport.engine().flush();
                    room.copy_from(data);
                } else if room.len() != data.len() {
                    request.refuse((me, data.len()), (me, room.len()));
                }
                return;
            }
        };
        let most = if is_near { MOST_NEAR - size_of::<Header>() } else { MOST_WHOLE };
        let is_whole = data.len() <= most;
        if !is_whole || !request.is_collective() {
            request.remaining[key.index] = Some(data.len());
            request.unfinished += 1;
        }
        let header = Header {
            kind: if is_whole { WHOLE } else { OFFER },
            communicator: request.members.id,
            tag: request.tag,
            len: data.len(),
            send: key,
            ..Header::default()
        };
        let (pe, data) =
            (pe.expect("a send has a PE"), if is_whole { data } else { Source::EMPTY });
        self.send(transport, key.request, pe, header, data);
    }

    fn send(
        &mut self,
        transport: &Transport,
        id: RequestId,
        pe: u32,
        header: Header,
        data: Source,
    ) {
        let mut message = vec![0; size_of::<Header>() + data.len()];
        let (head, room) = message.split_at_mut(size_of::<Header>());
        head.copy_from_slice(bytes_of(&header));
        data.read(room);
        self.request(id).unfinished += 1;
        self.mail.send(transport, id, pe, message);
    }

    /// Counts bytes of a transfer as moved, or with `None` all of them.
    fn count(&mut self, key: Key, bytes: Option<usize>) {
        let request = self.request(key.request);
        let remaining = &mut request.remaining[key.index];
        *remaining = remaining.zip(bytes).map(|(all, bytes)| all - bytes).filter(|rest| *rest != 0);
        request.unfinished -= usize::from(remaining.is_none());
    }

    fn is_match(&self, receive: Key, Arrival { pe, header, .. }: &Arrival) -> bool {
        let Request { members, tag, schedule, .. } = &self.requests[&receive.request];
        (members.id, *tag) == (header.communicator, header.tag)
            && schedule.transfers[receive.index].pe.is_none_or(|wanted| wanted == *pe)
    }

    fn post_receive(&mut self, transport: &Transport, key: Key, len: usize) {
        let request = self.request(key.request);
        request.remaining[key.index] = Some(len);
        request.unfinished += 1;
        let found = self.unexpected.iter().position(|arrival| self.is_match(key, arrival));
        match found.and_then(|at| self.unexpected.remove(at)) {
            Some(arrival) => self.meet(transport, key, arrival),
            None => self.posted.push_back(key),
        }
    }

    fn meet(&mut self, transport: &Transport, key: Key, Arrival { pe, header, message }: Arrival) {
        let (request, bytes) = (self.request(key.request), &message[size_of::<Header>()..]);
        let expected = request.remaining[key.index].unwrap_or(0);
        request.source = pe;
        request.schedule.transfers[key.index].pe = Some(pe);
        match request.schedule.transfers[key.index].task {
            Task::Hear => {
                let operation = request.schedule.operation.as_ref();
                request.ballot.merge(bytes, pe < transport.me(), operation);
            }
            Task::Adopt => request.ballot.replace(bytes),
            _ if header.len != expected => {
                request.refuse((pe, header.len), (transport.me(), expected));
            }
            _ if header.kind == OFFER => {
                let grant = Header { kind: GRANT, receive: key, ..header };
                let (chunk, window) = if self.mail.is_near(pe) {
                    (NEAR_CHUNK.min(self.mail.slot_bytes), NEAR_WINDOW)
                } else if transport.layout().share_machine(pe, transport.me()) {
                    (self.mail.slot_bytes, 1)
                } else {
                    (self.mail.slot_bytes, WIRE_WINDOW)
                };
                self.streams.push(Stream { pe, grant, chunk, window });
                return self.grant(transport);
            }
            // SAFETY: the message outlives the call.
            _ => request.store(key.index, 0, unsafe { Source::of(bytes) }),
        }
        if header.kind == OFFER || !request.is_collective() {
            let taken = Header { kind: TAKEN, len: expected, ..header };
            self.send(transport, key.request, pe, taken, Source::EMPTY);
        }
        self.count(key, None);
    }

    /// Gives free slots to the oldest streams that have room in their windows.
    fn grant(&mut self, transport: &Transport) {
        while let Some(at) = self.streams.iter().position(|stream| stream.window != 0)
            && let Some(slot) = self.free_slots.pop()
        {
            let Stream { pe, grant: next, chunk, window } = &mut self.streams[at];
            let (pe, grant) = (*pe, Header { slot, len: next.len.min(*chunk), ..*next });
            (next.offset, next.len) = (next.offset + grant.len, next.len - grant.len);
            *window -= 1;
            if next.len == 0 {
                self.streams.remove(at);
            }
            self.send(transport, grant.receive.request, pe, grant, Source::EMPTY);
        }
    }

    fn deliver(&mut self, transport: &Transport, pe: u32, message: Vec<u8>) {
        let header: Header = pod_read_unaligned(&message[..size_of::<Header>()]);
        let Header { send, receive, slot, offset, len, .. } = header;
        let source = |request: &Request| match request.schedule.transfers[send.index].task {
            Task::Send(data) => data,
            _ => unreachable!("an answer to a transfer that sends nothing"),
        };
        let moved = match header.kind {
            GRANT => {
                let request = self.request(send.request);
                let data = source(request).slice(offset, len);
                request.unfinished += 1;
                self.mail.put(transport, send.request, pe, slot as usize, data);
                let filled = Header { kind: FILLED, ..header };
                self.send(transport, send.request, pe, filled, Source::EMPTY);
                self.count(send, Some(len));
                send
            }
            FILLED => {
                let data = self.mail.slot(transport, slot as usize, len).local().source();
                self.request(receive.request).store(receive.index, offset, data);
                self.free_slots.push(slot);
                let mut streams = self.streams.iter_mut();
                if let Some(stream) = streams.find(|stream| stream.grant.receive == receive) {
                    stream.window += 1;
                }
                self.count(receive, Some(len));
                receive
            }
            TAKEN => {
                let request = self.request(send.request);
                if source(request).len() != len {
                    request.refuse((transport.me(), source(request).len()), (pe, len));
                }
                self.count(send, None);
                send
            }
            _ => {
                let arrival = Arrival { pe, header, message };
                let found = self.posted.iter().position(|key| self.is_match(*key, &arrival));
                let Some(key) = found.and_then(|at| self.posted.remove(at)) else {
                    return self.unexpected.push_back(arrival);
                };
                self.meet(transport, key, arrival);
                key
            }
        };
        self.resume(transport, moved.request);
    }
}
