//! The replies that a lane waits for. A request carries a number, which its reply repeats.

use super::keys::Keys;
use super::link::Link;
use crate::buffer::Dest;
use crate::descriptor::Place;

/// The most replies that a lane waits for at once.
const MAX_AWAITED: usize = 4096;

/// What a reply brings.
pub enum Content {
    /// A get's data or an atomic's old value, which goes there.
    Data(Dest),
    /// The `Keys` of that segment, for so many rails.
    Keys(Place, usize),
    /// As `Keys`, for a segment that has since been withdrawn.
    Stale(usize),
}

impl Content {
    pub fn len(&self) -> usize {
        match self {
            Self::Data(dest) => dest.len(),
            Self::Keys(_, rails) | Self::Stale(rails) => Keys::bytes(*rails),
        }
    }
}

pub struct Reply {
    pe: u32,
    /// The work request that asked for it.
    pub index: u64,
    pub content: Content,
}

pub struct Awaited {
    /// By number.
    replies: Vec<Option<Reply>>,
    spare_numbers: Vec<usize>,
}

impl Awaited {
    pub fn new() -> Self {
        let (replies, spare_numbers) =
            (Vec::with_capacity(MAX_AWAITED), Vec::with_capacity(MAX_AWAITED));
        Self { replies, spare_numbers }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.spare_numbers.is_empty() && self.replies.len() == MAX_AWAITED
    }

    /// Makes a work request on the link to `pe` wait for a reply, and writes that reply's number to
    /// `word` in its message.
    #[inline]
    pub fn add(&mut self, (pe, link, index): (u32, &mut Link, u64), content: Content, word: Dest) {
        let number = self.spare_numbers.pop().unwrap_or_else(|| {
            self.replies.push(None);
            self.replies.len() - 1
        });
        word.write(&(number as u64).to_ne_bytes());
        link.expect_reply(index);
        self.replies[number] = Some(Reply { pe, index, content });
    }

    /// Has the keys that are on their way dropped, if their segments are gone. A free does not wait
    /// for every context.
    pub fn forget(&mut self, is_gone: impl Fn(&Place) -> bool) {
        for Reply { content, .. } in self.replies.iter_mut().flatten() {
            match *content {
                Content::Keys(segment, rails) if is_gone(&segment) => {
                    *content = Content::Stale(rails)
                }
                _ => {}
            }
        }
    }

    /// Takes the reply of that number, if it is awaited from `pe` and has that length.
    #[inline]
    pub fn take(&mut self, pe: u32, number: usize, len: usize) -> Option<Reply> {
        let fits = |reply: &mut Reply| reply.pe == pe && reply.content.len() == len;
        let reply = self.replies.get_mut(number)?.take_if(fits)?;
        self.spare_numbers.push(number);
        Some(reply)
    }
}
