//! Blocking sends, receives and waits.

use super::awaited::Awaited;
use super::call::Call;
use crate::error::Result;
use crate::memory::Buffer;
use crate::naming::{Completion, Pattern, Rank, RequestId, Status, Subcontext, Tag};
use crate::p2p::{Attempt, Mode};
use rankwire_settings::GpuOrder;

impl Call {
    #[inline(always)]
    pub fn send(&mut self, subcontext: Subcontext, to: Rank, tag: Tag, buffer: Buffer, mode: Mode) -> Result<()> {
        match self.start_send(subcontext.attended(), to, tag, buffer, mode)? {
            RequestId::DONE => {
                self.progress_others();
                Ok(())
            }
            id => self.wait_for_send(id),
        }
    }

    #[inline(never)]
    fn wait_for_send(&mut self, id: RequestId) -> Result<()> {
        self.wait(id).into_result().map(drop)
    }

    /// The outer error means that it could not start; the completion says how the receive itself went.
    #[inline(always)]
    pub fn receive(&mut self, subcontext: Subcontext, pattern: Pattern, buffer: Buffer) -> Result<Completion> {
        let looks = self.spin_allowance();
        let taken = match self.try_receive(subcontext, pattern, &buffer, looks) {
            Attempt::Received(status) => Some(status),
            _ => self.try_receive_unexpected(subcontext, pattern, &buffer),
        };
        match taken {
            Some(status) => {
                self.progress_others();
                Ok(Completion { status, error: None, owner: subcontext.comm_context.owner.get() })
            }
            None => self.receive_with_request(subcontext, pattern, buffer),
        }
    }

    #[inline(never)]
    fn receive_with_request(&mut self, subcontext: Subcontext, pattern: Pattern, buffer: Buffer) -> Result<Completion> {
        let id = self.start_receive(subcontext.attended(), pattern, buffer)?;
        Ok(self.wait(id))
    }

    /// Sends and receives at once. Either side may be absent.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        subcontext: Subcontext,
        send: Option<(Rank, Tag, Buffer)>,
        receive: Option<(Pattern, Buffer)>,
    ) -> Result<Completion> {
        let send = send.filter(|(to, tag, buffer)| !self.try_send(subcontext, *to, *tag, buffer));
        match (send, receive) {
            (None, None) => {
                self.progress_others();
                Ok(Completion::default())
            }
            (None, Some((pattern, buffer))) => self.receive(subcontext, pattern, buffer),
            (Some(send), receive) => self.exchange_with_requests(subcontext, send, receive),
        }
    }

    #[inline(never)]
    fn exchange_with_requests(
        &mut self,
        subcontext: Subcontext,
        (to, tag, buffer): (Rank, Tag, Buffer),
        receive: Option<(Pattern, Buffer)>,
    ) -> Result<Completion> {
        let (place, is_to_self) = (buffer.place(), subcontext.destination(to).0 == self.me());
        let start_send = |call: &mut Self| call.start_send(subcontext.attended(), to, tag, buffer, Mode::Standard);
        let start_receive = |call: &mut Self| {
            let Some((pattern, buffer)) = receive else { return Ok(RequestId::DONE) };
            // The send may just have found this GPU's default stream idle, and asking is slow.
            let is_ready = !buffer.is_on_host()
                && (buffer.place() == place && !is_to_self && !call.waits_for_default_stream())
                && subcontext.gpu_order() == Some(GpuOrder::DefaultStream);
            call.start_receive(if is_ready { subcontext.unordered() } else { subcontext }.attended(), pattern, buffer)
        };
        // The send goes first, so that the other end can start, and the receive knows that this is an exchange. One to
        // this rank itself, as a periodic halo has, is copied only once if it finds its receive.
        let (send, receive) = match is_to_self {
            true => self.start_both(start_receive, start_send).map(|(receive, send)| (send, receive))?,
            false => self.start_both(start_send, start_receive)?,
        };
        if self.p2p.load.last_send == Some(send) {
            self.p2p.load.paired = Some(receive);
        }
        self.wait_for_all(&[receive, send]);
        let (sent, received) = (self.requests.finish(send), self.requests.finish(receive));
        Ok(Completion { error: received.error.or(sent.error), ..received })
    }

    /// If the second cannot start, the first has ended by the return.
    #[inline(always)]
    fn start_both(
        &mut self,
        first: impl FnOnce(&mut Self) -> Result<RequestId>,
        second: impl FnOnce(&mut Self) -> Result<RequestId>,
    ) -> Result<(RequestId, RequestId)> {
        let first = first(self)?;
        second(self).map(|second| (first, second)).inspect_err(|_| {
            self.cancel(first);
            self.wait(first);
        })
    }

    /// Waits for a request and finishes it.
    #[inline]
    pub fn wait(&mut self, id: RequestId) -> Completion {
        let must_wait = !self.requests.is_complete(id);
        self.wait_until(Awaited::AllOf(&[id]), |engine| engine.requests.is_complete(id));
        let completion = self.requests.finish(id);
        if !must_wait {
            self.progress_others();
        }
        completion
    }

    /// Waits until a call may touch these buffers of the program's; see `Engine::after_default_stream`.
    #[inline]
    pub fn wait_for_default_stream<'a>(
        &mut self,
        buffers: impl IntoIterator<Item = &'a Buffer>,
        order: impl Into<Option<GpuOrder>>,
    ) -> Result<()> {
        match self.after_default_stream(buffers, order)? {
            RequestId::DONE => Ok(()),
            id => self.wait(id).into_result().map(drop),
        }
    }

    /// Waits until all are complete. The caller finishes them.
    #[inline]
    pub fn wait_for_all(&mut self, requests: &[RequestId]) {
        let mut rest = requests;
        self.wait_until(Awaited::AllOf(requests), |engine| {
            rest = &rest[rest.iter().take_while(|&&id| engine.requests.is_complete(id)).count()..];
            rest.is_empty()
        })
    }

    /// Waits until a message could be received.
    pub fn wait_for_message(&mut self, subcontext: Subcontext, pattern: Pattern) -> Status {
        let mut found = None;
        self.progress_others();
        self.wait_until(Awaited::Message(subcontext.comm_context, pattern), |engine| {
            found = engine.probe(subcontext, pattern);
            found.is_some()
        });
        found.unwrap_or_default()
    }
}
