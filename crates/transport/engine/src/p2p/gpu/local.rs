//! Finding where a buffer is, and copying between buffers of this process.

use crate::engine::Engine;
use crate::error::Result;
use crate::memory::Buffer;
use crate::naming::RequestId;
use crate::p2p::state::gpu::Then;
use crate::p2p::state::request::Phase;
use rankwire_datatype::Datatype;
use rankwire_gpu::{Gpus, WorkToken};

impl Engine {
    /// `Buffer::new`, located.
    ///
    /// # Safety
    /// As for `Buffer::new`.
    #[inline(always)]
    pub unsafe fn buffer(&mut self, address: usize, count: u64, datatype: &Datatype) -> Buffer {
        // SAFETY: the contracts are the same, and the place is put right before the buffer is used.
        let mut buffer = unsafe { Buffer::new(address, count, datatype) };
        self.locate(&mut buffer);
        buffer
    }

    /// Asks the GPU drivers, if there are any, where the buffer is.
    #[inline(always)]
    pub fn locate(&mut self, buffer: &mut Buffer) {
        if !buffer.is_empty() && self.gpus.may_have_driver() {
            buffer.set_place(self.gpus.locate(buffer.first_byte()));
        }
    }

    /// Starts copying all of `from` to the start of `to`, wherever each is and whatever its layout.
    /// Between host buffers it is done on return. The program's own buffers must be past `after_default_stream`.
    #[inline]
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<RequestId> {
        start_copy(&mut self.gpus, to, from)?.map_or(Ok(RequestId::DONE), |token| self.request_for(token))
    }

    /// A request that completes with GPU work. Progress polls it, and knows not to sleep for long meanwhile.
    pub fn request_for(&mut self, token: WorkToken) -> Result<RequestId> {
        let me = self.me();
        let request = self.requests.open(Phase::Moving, 0, Buffer::EMPTY)?;
        (request.peer, request.partner, request.remaining) = (me, RequestId::DONE, 0);
        Ok(self.p2p.gpu.after(token, request.id, Then::Advance(0)).request)
    }
}

/// `None` if the copy is done already.
#[inline]
pub fn start_copy(gpus: &mut Gpus, to: &Buffer, from: &Buffer) -> Result<Option<WorkToken>> {
    assert!(from.len() <= to.len());
    if from.is_empty() {
        return Ok(None);
    }
    if to.is_on_host() && from.is_on_host() {
        to.fill_from(from);
        return Ok(None);
    }
    // SAFETY: a buffer's bytes stay valid until every operation on it has finished, and `to` is long enough.
    Ok(Some(unsafe { gpus.copy(to.span(0), from.span(0), from.len()) }?))
}
