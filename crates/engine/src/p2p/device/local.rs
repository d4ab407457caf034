//! Finding where a buffer is, and copying between buffers of this process.

use super::Then;
use crate::memory::Buffer;
use crate::p2p::RequestId;
use crate::p2p::request::Phase;
use crate::{Engine, Result};
use rankwire_datatype::Datatype;
use rankwire_gpu::{Place, Ticket};
use rankwire_settings::GpuOrder;

impl Engine {
    /// `Buffer::new`, located.
    ///
    /// # Safety
    /// As for `Buffer::new`.
    #[inline(always)]
    pub unsafe fn buffer(&mut self, address: usize, count: u64, datatype: &Datatype) -> Buffer {
        // SAFETY: the caller's promise.
        let mut buffer = unsafe { Buffer::new(address, count, datatype) };
        self.locate(&mut buffer);
        buffer
    }

    /// Asks the GPU drivers, if there are any, where the buffer is.
    #[inline(always)]
    pub fn locate(&mut self, buffer: &mut Buffer) {
        if !buffer.is_empty() {
            buffer.set_place(self.gpus.locate(buffer.first_byte()));
        }
    }

    /// Orders this library's GPU work on a buffer of the program's after what the program has done to it.
    /// Sends and receives do this themselves; do it once in a call before a `copy`.
    #[inline(always)]
    pub fn admit(&mut self, buffer: &Buffer, order: GpuOrder) -> Result<()> {
        match buffer.place() {
            Place::Host => Ok(()),
            Place::Device(device) => self.admit_device(buffer, device, order),
        }
    }

    #[inline(never)]
    fn admit_device(&mut self, buffer: &Buffer, device: rankwire_gpu::Device, order: GpuOrder) -> Result<()> {
        let order = if order == GpuOrder::None { self.settings().gpu_order } else { order };
        self.gpus.admit(buffer.first_byte(), device, order)?;
        self.gpus.set_alone(device, self.transport.shm.use_gpu(self.gpus.uuid(device)));
        Ok(())
    }

    /// What must finish before anything but our own streams touches admitted buffers at `place`.
    pub(crate) fn settle(&mut self, place: Place) -> Result<Option<Ticket>> {
        match place {
            Place::Host => Ok(None),
            Place::Device(device) => Ok(self.gpus.settle(device)?),
        }
    }

    /// Starts copying all of `from` to the start of `to`, wherever each is and whatever its layout.
    /// Between host buffers it is done on return.
    #[inline]
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<RequestId> {
        match self.copy_buffer(to, from)? {
            None => Ok(RequestId::DONE),
            Some(ticket) => self.request_for(ticket),
        }
    }

    /// A request that completes with GPU work. Progress polls it, and knows not to sleep for long meanwhile.
    pub fn request_for(&mut self, ticket: Ticket) -> Result<RequestId> {
        let me = self.me();
        let request = self.p2p.requests.open(Phase::Moving, 0, Buffer::EMPTY)?;
        (request.peer, request.partner, request.remaining) = (me, RequestId::DONE, 0);
        let id = request.id;
        self.after(ticket, id, Then::Advance(0, None), None);
        Ok(id)
    }

    /// Copies part of a message between a device and the host. A rank with other requests is likely to be in an
    /// exchange, where its peer copies at the same time.
    pub(super) fn stage(&mut self, to: &Buffer, from: &Buffer) -> Result<Option<Ticket>> {
        let ticket = self.copy_buffer(to, from)?;
        if let Some(ticket) = ticket.filter(|_| self.p2p.requests.count() == 1) {
            self.gpus.hasten(ticket);
        }
        Ok(ticket)
    }

    #[inline]
    pub(crate) fn copy_buffer(&mut self, to: &Buffer, from: &Buffer) -> Result<Option<Ticket>> {
        assert!(from.len() <= to.len());
        if from.is_empty() {
            return Ok(None);
        }
        if to.is_on_host() && from.is_on_host() {
            to.fill_from(from);
            return Ok(None);
        }
        // SAFETY: the buffers' makers vouch for the bytes until the copy has finished.
        Ok(Some(unsafe { self.gpus.copy(to.span(0), from.span(0), from.len()) }?))
    }
}
