//! Owns the rails, and is the only module that posts to them or polls them.
//!
//! `post` sends the lanes' work requests and the target's answers, and `serve` handles what has
//! arrived. Only the thread with the engine's lock comes here.

mod post;
mod serve;

use std::collections::VecDeque;
use std::sync::Arc;

use super::buffers::{Buffers, FIRST_RECEIVE};
use super::message::{Sender, TransferId, WINDOW};
use super::origin::Origin;
use super::paths::Paths;
use super::rails::Rails;
use super::staging::Staging;
use super::target::Target;
use crate::descriptor::Place;
use crate::fault::Fault;
use crate::provider::{Event, Provider};
use crate::receives::ReceiveQueue;

/// What a completion's tag stands for.
enum Tag {
    /// A send or a receive, by its buffer's index.
    Buffer(usize),
    /// A read or a write, by its destination, its lane and its work request's index.
    Transfer(TransferId),
}

impl Tag {
    const TRANSFER: u64 = 1 << 32;

    fn encode(self) -> u64 {
        match self {
            Self::Buffer(index) => index as u64,
            Self::Transfer(id) => Self::TRANSFER | u64::from(id.0),
        }
    }

    fn decode(tag: u64) -> Self {
        if tag < Self::TRANSFER {
            Self::Buffer(tag as usize)
        } else {
            Self::Transfer(TransferId(tag as u32))
        }
    }
}

pub struct Network {
    pub rails: Rails,
    /// The origin's buffers. This field follows `rails`, so that they outlive the providers.
    buffers: Arc<Buffers>,
    paths: Arc<Paths>,
    me: u32,
    npes: u32,
    token: u64,
    /// Remote CQ data has no room for the token, so it travels XORed with these bits of the token.
    cq_data_mask: u64,
    target: Target,
    receives: Arc<ReceiveQueue>,
    /// Receive buffers that are not with the provider.
    unposted: Vec<usize>,
    /// The numbers of writes that their targets are yet to be told of, each with its link and the
    /// rail to tell it on.
    notices: VecDeque<(Sender, u64, usize)>,
    staging: Staging,
    /// Whether a peer is likely to be waiting for an acknowledgement of what this pass has
    /// received.
    is_awaited: bool,
    /// Scratch space, kept so that a pass allocates nothing.
    events: Vec<Event>,
    /// Sends, writes and reads that the provider has accepted.
    pub posts: u64,
}

impl Network {
    /// Every later call must be given the same `origin`.
    pub fn new(
        providers: Vec<Box<dyn Provider>>,
        origin: &Origin,
        receives: Arc<ReceiveQueue>,
        token: u64,
    ) -> Result<Self, Fault> {
        let (paths, rails) = (origin.paths.clone(), providers.len());
        let (me, npes, limits) = (paths.me, paths.npes(), paths.limits);
        let mut network = Self {
            cq_data_mask: limits.cq_data_mask,
            rails: Rails::new(providers, origin.buffers.all())?,
            buffers: origin.buffers.clone(),
            paths,
            me,
            npes,
            token,
            target: Target::new(npes),
            receives,
            unposted: (FIRST_RECEIVE..FIRST_RECEIVE + rails * limits.receives).collect(),
            notices: VecDeque::with_capacity(WINDOW as usize),
            staging: Staging::default(),
            is_awaited: false,
            events: Vec::with_capacity(rails * 2 * WINDOW as usize),
            posts: 0,
        };
        network.post_receives()?;
        Ok(network)
    }

    /// Whether there is work that no event will announce. Every pass retries it, because the
    /// completions that could prompt a retry may never come.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.target.has_backlog()
            || !(self.unposted.is_empty() && self.notices.is_empty() && self.staging.is_empty())
    }

    pub fn forget(&mut self, origin: &Origin, is_gone: impl Fn(&Place) -> bool) {
        origin.forget(&is_gone);
        self.rails.forget(is_gone);
    }
}
