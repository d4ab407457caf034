//! Giving up a call whose ranks disagree.
//!
//! Their plans need not fit each other, so any rank may be waiting for this one, or sending to it. It therefore sends
//! every rank an error under the call's tag, and discards whatever else arrives under that tag.

use std::rc::Rc;

use rankwire_engine::{Buffer, Engine, Error, Pattern, Status, Step};
use rankwire_settings::GpuOrder;

use crate::arguments::mark::Mark;
use crate::participants::Participants;
use crate::sequence::CallId;

/// What other ranks are told of an error that began at this one.
pub fn told(ranks: &Participants, error: &Error) -> Error {
    Error::new(error.class(), format!("the collective failed at rank {}: {error}", ranks.me))
}

#[cold]
pub fn abort(engine: &mut Engine, ranks: &Rc<Participants>, id: CallId, told: &Error) {
    let tag = id.tag_with(Mark::error(told.class(), true, id.lap()));
    for member in ranks.others() {
        engine.send_error(ranks.comm_context.collective(), ranks.rank(member), tag, told.message());
    }
    if id.is_blocking() {
        // A sparse call had not used its number up.
        ranks.sequence.resume_blocking_at(id.number + 1);
    }
    let ranks = Rc::downgrade(ranks);
    engine.tasks.spawn(move |engine, _| {
        let Some(ranks) = ranks.upgrade().filter(|ranks| !ranks.sequence.is_long_past(id)) else {
            return Step::Finished;
        };
        let pattern = Pattern::new(None, Some(id.matched));
        while let Some(message) = engine.take_message(ranks.comm_context.collective(), pattern) {
            let started = engine.receive_message(message, Buffer::EMPTY, 0, GpuOrder::None);
            started.into_iter().for_each(|request| engine.requests.release(request));
        }
        Step::Waiting
    });
}

/// Another rank's abort of the call, if that is the first of its messages to wait here.
pub fn find_abort(engine: &mut Engine, ranks: &Participants, id: CallId) -> Option<Status> {
    let found = engine.probe(ranks.comm_context.collective(), Pattern::new(None, Some(id.matched)))?;
    id.mark_in(found.tag).is_some_and(|mark| mark.is_abort() && mark.is_from_lap(id.lap())).then_some(found)
}

/// The error in a message that a probe has found.
pub fn read_error(engine: &mut Engine, ranks: &Participants, id: CallId, found: Status) -> Error {
    let class = id.mark_in(found.tag).and_then(Mark::error_class).expect("the message is an error");
    let pattern = Pattern::exactly(found.source, id.matched);
    match engine.start_receive(ranks.comm_context.collective(), pattern, Buffer::EMPTY) {
        // It has arrived whole, so its receive is complete.
        Ok(request) => Error::new(class, engine.requests.finish(request).error.as_ref().map_or("", Error::message)),
        Err(error) => error,
    }
}
