//! Blocking sends, receives and waits.

use super::{Awaited, Call};
use crate::memory::Buffer;
use crate::naming::{Pattern, Rank, Route, Tag};
use crate::{Attempt, Completion, Mode, RequestId, Result, Status};

impl Call {
    #[inline(always)]
    pub fn send(&mut self, route: Route, to: Rank, tag: Tag, buffer: Buffer, mode: Mode) -> Result<()> {
        match self.start_send(route, to, tag, buffer, mode)? {
            RequestId::DONE => Ok(()),
            id => self.wait_for_send(id),
        }
    }

    #[inline(never)]
    fn wait_for_send(&mut self, id: RequestId) -> Result<()> {
        self.wait(id)?.into_result().map(drop)
    }

    /// The outer error means that waiting failed; the completion says how the receive itself went.
    #[inline(always)]
    pub fn receive(&mut self, route: Route, pattern: Pattern, buffer: Buffer) -> Result<Completion> {
        let looks = self.spin_allowance();
        match self.try_receive(route, pattern, &buffer, looks) {
            Attempt::Received(status) => Ok(Completion { status, error: None, owner: route.channel.owner.get() }),
            _ => self.receive_with_request(route, pattern, buffer),
        }
    }

    #[inline(never)]
    fn receive_with_request(&mut self, route: Route, pattern: Pattern, buffer: Buffer) -> Result<Completion> {
        let id = self.start_receive(route, pattern, buffer)?;
        self.wait(id)
    }

    /// Sends and receives at once. Either side may be absent.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        route: Route,
        send: Option<(Rank, Tag, Buffer)>,
        receive: Option<(Pattern, Buffer)>,
    ) -> Result<Completion> {
        let send = send.filter(|(to, tag, buffer)| !self.try_send(route, *to, *tag, buffer));
        match (send, receive) {
            (None, None) => Ok(Completion::default()),
            (None, Some((pattern, buffer))) => self.receive(route, pattern, buffer),
            (Some(send), receive) => self.exchange_with_requests(route, send, receive),
        }
    }

    #[inline(never)]
    fn exchange_with_requests(
        &mut self,
        route: Route,
        (to, tag, buffer): (Rank, Tag, Buffer),
        receive: Option<(Pattern, Buffer)>,
    ) -> Result<Completion> {
        // The send goes first, so that the other end can start, and the receive knows that this is an exchange.
        let send = self.start_send(route, to, tag, buffer, Mode::Standard)?;
        let receive =
            receive.map_or(Ok(RequestId::DONE), |(pattern, buffer)| self.start_receive(route, pattern, buffer));
        let receive = receive.or_else(|error| self.cancel(send).and_then(|()| self.wait(send)).and(Err(error)))?;
        self.pair(send, receive);
        self.wait_for_all(&[receive, send])?;
        let (sent, received) = (self.finish(send), self.finish(receive));
        Ok(Completion { error: received.error.or(sent.error), ..received })
    }

    /// Waits for a request and finishes it.
    #[inline]
    pub fn wait(&mut self, id: RequestId) -> Result<Completion> {
        self.wait_until(Awaited::AllOf(&[id]), |engine| engine.is_complete(id))?;
        Ok(self.finish(id))
    }

    /// Waits until all are complete. The caller finishes them.
    #[inline]
    pub fn wait_for_all(&mut self, requests: &[RequestId]) -> Result<()> {
        let mut rest = requests;
        self.wait_until(Awaited::AllOf(requests), |engine| {
            rest = &rest[rest.iter().take_while(|&&id| engine.is_complete(id)).count()..];
            rest.is_empty()
        })
    }

    /// Waits until a message could be received.
    pub fn wait_for_message(&mut self, route: Route, pattern: Pattern) -> Result<Status> {
        let mut found = None;
        self.wait_until(Awaited::Message(route.channel, pattern), |engine| {
            found = engine.probe(route, pattern);
            found.is_some()
        })?;
        Ok(found.unwrap_or_default())
    }
}
