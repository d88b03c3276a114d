//! [`Mail`]: short messages and puts between two PEs, which arrive in order and never block.
//!
//! Each PE has a block of the heap. It starts with the *slots* into which others put large data,
//! and then has an *inbox* for each PE of its node: a ring of cells, each stamped with its message's
//! number. A far PE's messages are the engine's sends. What finds no room waits in a backlog.

use std::collections::{BTreeMap, VecDeque};

use symheap_base::Layout;
use symheap_memory::Symmetric;
use symheap_proxy::{Action, LaneId, Mapped, Receipt, Request, Source};

use crate::area::MESSAGING_CHANNEL;
use crate::transport::Transport;

pub const SLOTS: usize = 16;
const SLOT_BYTES: usize = 512 << 10;

/// An inbox starts with the count of the messages that its owner has taken, alone in its line.
const CELLS_OFFSET: usize = 128;
const CELLS: u64 = 8;
/// A cell has a stamp, a length, and the message.
const CELL_BYTES: usize = 4096 + 512;
const MESSAGE: usize = 16;
const INBOX_BYTES: usize = CELLS_OFFSET + CELLS as usize * CELL_BYTES;
/// The longest message to a near PE.
pub const MOST_NEAR: usize = CELL_BYTES - MESSAGE;

fn inboxes_bytes(layout: &Layout) -> usize {
    let mut sizes = vec![0; layout.npes() as usize];
    (0..layout.npes()).for_each(|pe| sizes[layout.leader(pe) as usize] += 1);
    sizes.into_iter().max().unwrap_or(1) * INBOX_BYTES
}

/// The best size for the block, which is the same on every PE. A smaller one has smaller slots.
pub fn block_bytes(layout: &Layout) -> usize {
    SLOTS * SLOT_BYTES + inboxes_bytes(layout)
}

enum Item {
    /// A message, and how much of it has gone.
    Message(Vec<u8>, usize),
    Put(Request),
}

struct Neighbour {
    pe: u32,
    /// Its inbox for this PE, and this PE's for it.
    outbox: Mapped,
    inbox: Mapped,
    sent: u64,
    /// The count of `sent` up to which its inbox is known to have room.
    room: u64,
    taken: u64,
}

fn cell(inbox: Mapped, number: u64) -> Mapped {
    inbox.slice(CELLS_OFFSET + (number % CELLS) as usize * CELL_BYTES, CELL_BYTES)
}

/// An acquire, which pairs with the release in `store`.
fn load(range: Mapped, offset: usize) -> u64 {
    range.slice(offset, 8).word().expect("the block is aligned").load()
}

fn store(range: Mapped, offset: usize, value: u64) {
    range.slice(offset, 8).word().expect("the block is aligned").store(value);
}

impl Neighbour {
    fn try_send(&mut self, message: &[u8]) -> bool {
        if self.sent == self.room {
            self.room = load(self.outbox, 0) + CELLS;
        }
        if self.sent == self.room {
            return false;
        }
        let cell = cell(self.outbox, self.sent);
        cell.dest().slice(MESSAGE, message.len()).write(message);
        self.sent += 1;
        store(cell, 8, message.len() as u64);
        store(cell, 0, self.sent);
        true
    }

    fn take(&mut self) -> Option<Vec<u8>> {
        let cell = cell(self.inbox, self.taken);
        if load(cell, 0) != self.taken + 1 {
            return None;
        }
        let mut message = vec![0; load(cell, 8) as usize];
        cell.source().slice(MESSAGE, message.len()).read(&mut message);
        self.taken += 1;
        store(self.inbox, 0, self.taken);
        Some(message)
    }
}

/// Each item has an *owner*, which is a number of the caller's. `released` gives that back once the
/// item needs neither the caller's memory nor any more calls.
pub struct Mail {
    /// The block's address and size.
    block: (usize, usize),
    pub slot_bytes: usize,
    /// In the order of their numbers. This PE is among them.
    neighbours: Vec<Neighbour>,
    backlog: BTreeMap<u32, VecDeque<(u64, Item)>>,
    /// The puts whose source the engine may still be reading.
    lent: Vec<(u64, Receipt)>,
    released: Vec<u64>,
}

impl Mail {
    /// `block` starts as zeros, and outlives this.
    pub fn new(transport: &Transport, block: Symmetric) -> Self {
        let pes = Vec::from_iter(transport.layout().node(transport.me()));
        let slot_bytes = (block.len() - inboxes_bytes(transport.layout())) / SLOTS / 128 * 128;
        let inbox = |owner, sender| {
            let offset = SLOTS * slot_bytes + pes.partition_point(|pe| *pe < sender) * INBOX_BYTES;
            block.slice(offset, INBOX_BYTES).on_host(owner).expect("a neighbour's heap is mapped")
        };
        let neighbour = |&pe: &u32| {
            let (outbox, inbox) = (inbox(pe, transport.me()), inbox(transport.me(), pe));
            Neighbour { pe, outbox, inbox, sent: 0, room: 0, taken: 0 }
        };
        let (backlog, lent, released) = Default::default();
        let neighbours = pes.iter().map(neighbour).collect();
        Self {
            block: (block.address(), block.len()),
            slot_bytes,
            neighbours,
            backlog,
            lent,
            released,
        }
    }

    fn neighbour(&self, pe: u32) -> Option<usize> {
        self.neighbours.binary_search_by_key(&pe, |neighbour| neighbour.pe).ok()
    }

    pub fn is_near(&self, pe: u32) -> bool {
        self.neighbour(pe).is_some()
    }

    /// The first `len` bytes of a slot.
    pub fn slot<'a>(&self, transport: &'a Transport, slot: usize, len: usize) -> Symmetric<'a> {
        let block = transport.spaces().find(self.block.0, self.block.1);
        block.expect("the block outlives its mail").slice(slot * self.slot_bytes, len)
    }

    pub fn send(&mut self, transport: &Transport, owner: u64, pe: u32, message: Vec<u8>) {
        self.post(transport, owner, pe, Item::Message(message, 0));
    }

    /// Puts host memory into a PE's slot. It has landed when the next message to that PE arrives.
    pub fn put(&mut self, transport: &Transport, owner: u64, pe: u32, slot: usize, data: Source) {
        let slot = self.slot(transport, slot, data.len());
        match slot.on_host(pe) {
            Some(near) => {
                near.dest().copy_from(data);
                self.released.push(owner);
            }
            None => {
                let request = Request::new(slot.place(), Action::Put(data));
                self.post(transport, owner, pe, Item::Put(request));
            }
        }
    }

    fn post(&mut self, transport: &Transport, owner: u64, pe: u32, mut item: Item) {
        if self.backlog.contains_key(&pe) || !self.try_post(transport, owner, pe, &mut item) {
            self.backlog.entry(pe).or_default().push_back((owner, item));
        }
    }

    /// Returns false, and leaves the rest in `item`, if there is no room for all of it.
    fn try_post(&mut self, transport: &Transport, owner: u64, pe: u32, item: &mut Item) -> bool {
        let engine = transport.engine();
        let has_gone = match (item, self.neighbour(pe)) {
            (Item::Put(request), _) => {
                let receipt = engine.submit(LaneId::COLLECTIVES, pe, request, true);
                self.lent.extend(receipt.map(|receipt| (owner, receipt)));
                return receipt.is_some();
            }
            (Item::Message(message, _), Some(near)) => self.neighbours[near].try_send(message),
            (Item::Message(message, gone), None) => {
                // SAFETY: the engine copies what it takes before it returns.
                let mut rest = unsafe { Source::of(&message[*gone..]) };
                let receipt = engine.send((pe, MESSAGING_CHANNEL), &mut rest, 0);
                *gone = message.len() - rest.len();
                receipt.is_some()
            }
        };
        self.released.extend(has_gone.then_some(owner));
        has_gone
    }

    /// Posts what there is now room for, and notes the puts that the engine has finished with.
    pub fn advance(&mut self, transport: &Transport) {
        if !self.backlog.is_empty() {
            let mut backlog = std::mem::take(&mut self.backlog);
            backlog.retain(|pe, items| {
                while let Some((owner, item)) = items.front_mut()
                    && self.try_post(transport, *owner, *pe, item)
                {
                    items.pop_front();
                }
                !items.is_empty()
            });
            self.backlog = backlog;
        }
        let is_over = |(_, receipt): &mut (u64, Receipt)| {
            transport.engine().has_released(LaneId::COLLECTIVES, *receipt)
        };
        self.released.extend(self.lent.extract_if(.., is_over).map(|(owner, _)| owner));
    }

    /// The owner of an item that has gone.
    pub fn released(&mut self) -> Option<u64> {
        self.released.pop()
    }

    /// A message that has arrived, with its sender.
    pub fn receive(&mut self, transport: &Transport) -> Option<(u32, Vec<u8>)> {
        let near = self.neighbours.iter_mut().find_map(|near| Some((near.pe, near.take()?)));
        near.or_else(|| {
            let queue = transport.engine().receives();
            let send = queue.take(|send| send.channel == MESSAGING_CHANNEL)?;
            let message = (send.pe, send.bytes().to_vec());
            queue.recycle(send);
            Some(message)
        })
    }
}
