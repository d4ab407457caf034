//! A rank in a call, as the segment's algorithms need it: waiting, waking and folding.

use std::ops::Range;

use rankwire_coll_shm::{Process, Stop};
use rankwire_engine::{Awaited, Engine, Error, Pattern, Peer};

use super::mapping::Mapping;
use crate::arguments::Operator;
use crate::arguments::mark::Mark;
use crate::caller::Caller;
use crate::messages::Link;
use crate::messages::abort::find_abort;
use crate::tuning::POLLS_BEFORE_WATCHING;

pub struct Member<'a, 'b> {
    pub caller: &'a mut Caller<'b>,
    pub link: Link<'a>,
    pub mapping: &'a mut Mapping,
    pub operator: Option<&'a Operator>,
}

impl Member<'_, '_> {
    pub fn peer(&self, member: usize) -> Peer {
        self.link.ranks.peer(self.mapping.members[member])
    }

    #[cold]
    pub fn fail(&mut self, error: Error) -> Stop {
        self.mapping.failure = Some(error);
        Stop::Failed
    }
}

/// Whether `rank` makes the call by messages, or some rank has aborted it.
fn is_refuted(engine: &mut Engine, Link { ranks, id, .. }: Link, rank: usize) -> bool {
    let sent = engine.probe(ranks.comm_context.collective(), Pattern::exactly(ranks.rank(rank), id.matched));
    let is_stale = |mark: Mark| mark.error_class().is_some() && !mark.is_from_lap(id.lap());
    sent.and_then(|sent| id.mark_in(sent.tag)).is_some_and(|mark| !is_stale(mark))
        || find_abort(engine, ranks, id).is_some()
}

impl Process for Member<'_, '_> {
    #[inline(always)]
    fn spins(&mut self) -> u32 {
        self.caller.spins()
    }

    async fn poll_briefly(&mut self, ready: impl Fn() -> bool) -> bool {
        self.caller.note_progress();
        let is_polled_often = matches!(self.caller, Caller::Task(_)) && !self.caller.is_oversubscribed();
        for _ in 0..if is_polled_often { POLLS_BEFORE_WATCHING } else { 0 } {
            self.caller.next_round().await;
            // Nobody would wake the rank yet.
            self.caller.note_progress();
            if ready() {
                return true;
            }
        }
        false
    }

    async fn wait_until(&mut self, member: usize, ready: impl Fn() -> bool) {
        let (link, rank, mut events) = (self.link, self.mapping.members[member], None);
        let comm_context = &link.ranks.comm_context;
        let mut is_over = |engine: &mut Engine| {
            ready() || events.replace(engine.events()) != Some(engine.events()) && is_refuted(engine, link, rank)
        };
        if let Caller::Blocking(call) = self.caller {
            return call.wait_until(Awaited::Members(comm_context, Some(link.ranks.peer(rank))), is_over);
        }
        let awaiting = self.caller.requests.awaiting(comm_context, link.ranks.rank(rank));
        while !is_over(self.caller) {
            self.caller.next_round().await;
        }
        awaiting.into_iter().for_each(|request| self.caller.requests.release(request));
    }

    fn wake(&mut self, member: usize) {
        self.caller.transport.wake([self.peer(member)]);
    }

    fn reserve(&mut self, range: Range<usize>) -> Result<(), Stop> {
        self.mapping.reserve(range).map_err(|error| self.fail(error))
    }

    async unsafe fn fold(&mut self, operands: &[*const u8], output: *mut u8, len: usize) -> Result<(), Stop> {
        let (operator, owner) = (self.operator.expect("a reduction has an operator"), self.link.ranks.owner());
        // SAFETY: the operands and the output are valid for `len` bytes until this returns.
        unsafe { operator.fold(self.caller, owner, operands, output, len) }.await.map_err(|error| self.fail(error))
    }
}
