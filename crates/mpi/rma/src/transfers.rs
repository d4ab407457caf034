//! The messages and the adapter's accesses that an origin has under way with one target.
//!
//! They are numbered, and retired in that order. An operation is locally complete once its last has been retired.

use crate::data::Data;
use crate::wire;
use rankwire_engine::{Engine, Error, RequestId, Result, Status};
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Transfers {
    /// Each with its buffer if it receives an ack.
    pending: VecDeque<(RequestId, Option<Data>)>,
    pub retired: u64,
    /// The count of retired transfers at which no message is among the rest.
    last_message: u64,
    /// The program's requests, each with the count of retired transfers that completes it.
    promises: VecDeque<(u64, RequestId)>,
    /// The first that has not been reported.
    pub failure: Option<Error>,
    /// Whether an ack has been a `wire::REFUSAL`.
    pub was_refused: bool,
}

impl Transfers {
    pub fn posted(&self) -> u64 {
        self.retired + self.pending.len() as u64
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        self.retired < self.last_message
    }

    pub fn push_access(&mut self, request: RequestId) {
        self.pending.push_back((request, None));
    }

    pub fn push_message(&mut self, request: RequestId, ack: Option<Data>) {
        self.pending.push_back((request, ack));
        self.last_message = self.posted();
    }

    pub fn report(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Has `retire` complete `promise` with all transfers so far.
    pub fn promise(&mut self, promise: RequestId) {
        self.promises.push_back((self.posted(), promise));
    }

    /// The next transfer that a promise waits for.
    pub fn awaited(&self) -> Option<RequestId> {
        self.promises.front().and(self.pending.front()).map(|&(request, _)| request)
    }

    pub fn retire(&mut self, engine: &mut Engine) {
        loop {
            while let Some((_, promise)) = self.promises.pop_front_if(|(due, _)| *due <= self.retired) {
                engine.complete(promise, self.report().map(|()| Status::default()));
            }
            let Some((request, ack)) = self.pending.pop_front_if(|it| engine.requests.is_complete(it.0)) else {
                return;
            };
            let outcome = engine.requests.finish(request).into_result().and_then(|status| {
                let ack = ack.map(|ack| ack.part(0..status.len).to_vec()).unwrap_or_default();
                self.was_refused |= ack == wire::REFUSAL;
                if ack == wire::REFUSAL { Ok(()) } else { wire::read_ack(&ack) }
            });
            self.failure = self.failure.take().or(outcome.err());
            self.retired += 1;
        }
    }
}
