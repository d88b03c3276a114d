//! [`Channel`], through which a member passes data to far members during one exchange.
//!
//! A little data goes as a *send*: it travels with its envelope, and waits in the receiver's queue,
//! so it takes one trip and needs nothing from the receiver first. More is put straight into the
//! receiver's `dest`, once that has said that it is ready, and a notice follows on the same link.
//! No sender waits for an acknowledgement. Every envelope's signature is compared.

use std::cell::{Cell, RefCell};
use std::iter;

use bytemuck::bytes_of;
use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Action, Dest, LaneId, Receipt, ReceiveQueue, Received, Side, Source};

use super::participant::Participant;
use super::signature::Signature;
use super::{earlier, transfer};
use crate::envelope::{Envelope, Purpose};
use crate::local;

/// A send that this member has taken from the queue.
pub struct Message<'a> {
    queue: &'a ReceiveQueue,
    /// It is `None` only in the drop.
    received: Option<Received>,
    /// What follows the envelope. It is host memory that lasts until the drop.
    pub data: Dest,
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        self.received.take().into_iter().for_each(|received| self.queue.recycle(received));
    }
}

pub struct Channel<'a> {
    pub me: Participant<'a>,
    /// The sends that the engine may still be reading the caller's memory for, or for puts before
    /// them.
    borrowing: RefCell<Vec<Receipt>>,
    /// Whether the next send follows puts.
    has_put: Cell<bool>,
}

impl<'a> Channel<'a> {
    /// Lends a channel to `body`, and then waits until the engine has finished with all sources.
    #[inline]
    pub async fn with(
        me: Participant<'a>,
        body: impl AsyncFnOnce(&Channel<'a>) -> SmallResult<()>,
    ) -> SmallResult<()> {
        let channel = Self { me, borrowing: RefCell::default(), has_put: Cell::new(false) };
        let (outcome, engine) = (body(&channel).await, me.waiter.engine());
        for receipt in channel.borrowing.into_inner() {
            me.waiter.until(|| engine.has_released(LaneId::COLLECTIVES, receipt)).await;
        }
        outcome
    }

    /// Sends the `parts`, which have `len` bytes in all. Those on the host are copied at once.
    async fn post(
        &self,
        (rank, purpose): (u32, Purpose),
        len: usize,
        parts: impl Iterator<Item = Source>,
    ) {
        let Participant { waiter, team, .. } = self.me;
        let (engine, member) = (waiter.engine(), team.members[rank as usize]);
        let envelope = self.me.envelope(purpose);
        // SAFETY: the engine has copied a part on the host by the time that it gives a receipt.
        let head = unsafe { Source::of(bytes_of(&envelope)) };
        let (mut following, mut last, mut borrows) = (head.len() + len, None, self.has_put.take());
        for mut part in iter::once(head).chain(parts).filter(|part| !part.is_empty()) {
            following -= part.len();
            borrows |= part.side() == Side::Gpu;
            let send = || engine.send((member.pe, member.area), &mut part, following);
            last = Some(waiter.until_some(send).await);
        }
        // This PE may find its own wait over and go on to long work, while the other still waits.
        waiter.flush();
        if borrows {
            self.borrowing.borrow_mut().extend(last);
        }
    }

    /// Waits for a member's send, and meanwhile checks every other that is not for a later call.
    async fn take(&self, rank: u32, purpose: Purpose) -> SmallResult<Received> {
        let Participant { waiter, team, number, signature } = self.me;
        let (queue, pe, area) = (waiter.engine().receives(), team.pe(rank), team.area());
        let matters = |send: &Received| {
            let envelope = Envelope::of(send);
            let is_awaited = send.pe == pe && envelope.is_for(purpose);
            let is_odd = || {
                envelope.is_for(Purpose::Probe) || Signature::of_envelope(&envelope) != *signature
            };
            usize::from(send.channel) == area
                && (envelope.number() < number
                    || envelope.number() == number && (is_awaited || is_odd()))
        };
        let mut has_probed = false;
        loop {
            let (mut seen, mut had_advanced) = (None, false);
            let look = || {
                had_advanced = waiter.has_advanced();
                let arrivals = Some(queue.arrivals());
                let is_news = std::mem::replace(&mut seen, arrivals) != arrivals;
                let send = is_news.then(|| queue.take(matters)).flatten();
                (send.is_some() || waiter.has_lasted() && !has_probed).then_some(send)
            };
            let Some(send) = waiter.until_about(look, || self.me.need(rank)).await else {
                has_probed = true;
                self.post((rank, Purpose::Probe), 0, iter::empty()).await;
                waiter.set_advanced(had_advanced);
                continue;
            };
            let envelope = Envelope::of(&send);
            let theirs = Signature::of_envelope(&envelope);
            if envelope.number() < number {
                earlier::mismatch(waiter.transport, &send, true).map_or(Ok(()), Err)?;
            } else if theirs != *signature {
                return Err(self.me.mismatch(send.pe, theirs));
            } else if envelope.is_for(purpose) {
                return Ok(send);
            }
            queue.recycle(send);
            waiter.set_advanced(had_advanced);
        }
    }

    /// Sends data of at most `MOST_SENT` bytes.
    #[inline]
    pub async fn send(&self, rank: u32, data: Source) {
        self.send_parts(rank, data.len(), iter::once(data)).await;
    }

    /// Tells a member that the puts which this one has just started to it have landed. It takes the
    /// notice with `receive`.
    pub async fn notify(&self, rank: u32) {
        self.has_put.set(true);
        self.send(rank, Source::EMPTY).await;
    }

    /// As `send`, for data in parts that have `len` bytes in all.
    #[inline]
    pub async fn send_parts(&self, rank: u32, len: usize, parts: impl Iterator<Item = Source>) {
        self.post((rank, Purpose::Data), len, parts).await;
    }

    #[inline]
    pub async fn receive(&self, rank: u32) -> SmallResult<Message<'a>> {
        let mut received = self.take(rank, Purpose::Data).await?;
        // SAFETY: the bytes are on the heap, and the message holds them untouched until its drop.
        let data = unsafe { Dest::of(&mut received.bytes_mut()[size_of::<Envelope>()..]) };
        Ok(Message { queue: self.me.waiter.engine().receives(), received: Some(received), data })
    }

    /// Receives a send, and copies it to the `parts`, on either side.
    pub async fn receive_into(
        &self,
        rank: u32,
        parts: impl IntoIterator<Item = Dest>,
    ) -> SmallResult<()> {
        let (message, mut start) = (self.receive(rank).await?, 0);
        for part in parts {
            local::copy(self.me.waiter, part, message.data.source().slice(start, part.len())).await;
            start += part.len();
        }
        Ok(())
    }

    fn is_eager(&self, len: usize) -> bool {
        len <= self.me.model().eager_limit()
    }

    /// Says that this member is ready for an array of `len` bytes from another. It comes before
    /// `receive_array`, and before any wait that the other's `send_array` could be behind.
    pub async fn expect_array(&self, rank: u32, len: usize) {
        if !self.is_eager(len) {
            self.post((rank, Purpose::Ready), 0, iter::empty()).await;
        }
    }

    /// Passes parts of an array to a member: each is where it goes there, and its source here.
    pub async fn send_array(
        &self,
        rank: u32,
        parts: impl Iterator<Item = (Symmetric<'a>, Source)> + Clone,
    ) -> SmallResult<()> {
        let len = parts.clone().map(|(_, source)| source.len()).sum();
        if self.is_eager(len) {
            self.send_parts(rank, len, parts.map(|(_, source)| source)).await;
            return Ok(());
        }
        self.me.waiter.engine().receives().recycle(self.take(rank, Purpose::Ready).await?);
        self.put_array(rank, parts).await;
        Ok(())
    }

    /// As `send_array`, to a member that is known to be ready. It takes the notice with `receive`.
    pub async fn put_array(&self, rank: u32, parts: impl Iterator<Item = (Symmetric<'a>, Source)>) {
        let Participant { waiter, team, .. } = self.me;
        for (there, source) in parts {
            transfer::start(waiter, team.pe(rank), there, Action::Put(source)).await;
        }
        self.notify(rank).await;
    }

    /// Waits until this PE's copies of the `parts` hold what a member has given to `send_array`.
    pub async fn receive_array(
        &self,
        rank: u32,
        parts: impl Iterator<Item = Symmetric<'a>> + Clone,
    ) -> SmallResult<()> {
        let is_eager = self.is_eager(parts.clone().map(Symmetric::len).sum());
        self.receive_into(rank, parts.filter(|_| is_eager).map(|part| part.local().dest())).await
    }
}
