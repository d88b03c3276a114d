//! What an endpoint keeps for each post until its completion.

use std::ffi::c_void;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::domain::Registration;
use crate::buffer::Source;
use crate::provider::Region;

/// What is kept for an unfinished post. Its completion points back to it.
#[repr(C)]
#[derive(Default)]
pub struct Context {
    /// The provider's own, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: fi_context2,
    pub tag: u64,
    /// The libfabric call and the peer, for the message if the work fails.
    pub what: (&'static str, Option<u32>),
    /// The transfer's local buffer, where the provider needs that registered.
    pub registration: Option<Rc<Registration>>,
    /// What `fi_writemsg` points to. `FI_ASYNC_IOV` does not ask for this, but it costs nothing.
    vectors: (iovec, fi_rma_iov, *mut c_void),
}

impl Context {
    /// Describes a write to `fi_writemsg`.
    ///
    /// # Safety
    /// The context is the post's own, and the provider does not have it yet.
    pub unsafe fn message(
        context: *mut Self,
        (local, descriptor): (Source, *mut c_void),
        (peer, Region { address, key }): (fi_addr_t, Region),
    ) -> fi_msg_rma {
        let near = iovec { iov_base: local.address().cast_mut().cast(), iov_len: local.len() };
        // SAFETY: nothing else uses the context.
        let vectors = unsafe { &mut (*context).vectors };
        *vectors = (near, fi_rma_iov { addr: address, len: local.len(), key }, descriptor);
        fi_msg_rma {
            msg_iov: &raw const vectors.0,
            desc: &raw mut vectors.2,
            iov_count: 1,
            addr: peer,
            rma_iov: &raw const vectors.1,
            rma_iov_count: 1,
            context: context.cast(),
            data: 0,
        }
    }
}

pub struct Contexts {
    /// Never resized, since the provider holds pointers into it.
    pub all: Vec<Context>,
    /// The indices of those that no post has.
    pub spare: Vec<usize>,
}

impl Contexts {
    /// Frees the context that a completion points to, and returns it.
    pub fn recycle(&mut self, context: *mut c_void) -> Option<&Context> {
        let index = context.addr().checked_sub(self.all.as_ptr().addr())? / size_of::<Context>();
        let context = self.all.get_mut(index)?;
        context.registration = None;
        self.spare.push(index);
        Some(context)
    }
}
