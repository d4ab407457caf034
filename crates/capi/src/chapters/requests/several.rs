//! Calls on an array of requests: waiting, testing or only looking, for all, any or some.

use rankwire_engine::Awaited;

use super::{active, await_request, set_empty};
use crate::prelude::*;
use crate::requests::Live;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Wait,
    Test,
    /// As `Test`, but the requests stay as they are.
    Look,
}

struct Requests {
    handles: Array<Handle>,
    count: usize,
    verb: Verb,
}

/// Fills an array of statuses. Their error fields are touched only once a request has failed.
struct Outcomes {
    statuses: StatusOut,
    first_failure: Option<(Error, Handle)>,
}

impl Outcomes {
    #[inline(always)]
    fn note(&mut self, mpi: &mut Mpi, place: usize, outcome: Result<()>) {
        if outcome.is_err() || self.first_failure.is_some() {
            self.note_after_failure(mpi, place, outcome);
        }
    }

    #[cold]
    fn note_after_failure(&mut self, mpi: &mut Mpi, place: usize, outcome: Result<()>) {
        if let (Err(error), None) = (&outcome, &self.first_failure) {
            (0..place).for_each(|earlier| self.statuses.at(earlier).set_error(mpi.abi.SUCCESS));
            self.first_failure =
                Some((Error::new(ErrorClass::InStatus, format!("a request failed: {error}")), mpi.blamed));
        }
        self.statuses.at(place).set_error(outcome.map_or_else(|error| mpi.code_for(error), |()| 0));
    }

    #[inline(always)]
    fn result(self, mpi: &mut Mpi) -> Result<()> {
        let Some((error, owner)) = self.first_failure else { return Ok(()) };
        mpi.blamed = owner;
        Err(error)
    }
}

impl Requests {
    #[inline(always)]
    fn active(&self, mpi: &Mpi, index: usize) -> Result<Option<Live>> {
        active(mpi, self.handles.get(mpi, index)?)
    }

    #[inline(always)]
    fn report(&self, mpi: &mut Mpi, index: usize, live: Live, status: StatusOut) -> Result<()> {
        if self.verb == Verb::Look {
            return mpi.peek_request(live, status);
        }
        let (kept, outcome) = mpi.finish_request(live, status);
        self.handles.set(index, kept).and(outcome)
    }

    /// The first active request from `start` on that is, or is not, complete.
    fn next(&self, mpi: &Mpi, start: usize, complete: bool) -> Result<Option<(usize, Live)>> {
        for index in start..self.count {
            if let Some(live) = self.active(mpi, index)?.filter(|live| mpi.is_complete(live.id) == complete) {
                return Ok(Some((index, live)));
            }
        }
        Ok(None)
    }

    /// Waiting for one request moves all the others too, so they can be taken in turn.
    #[inline(always)]
    fn report_all(&self, mpi: &mut Mpi, statuses: StatusOut) -> Result<()> {
        let mut outcomes = Outcomes { statuses, first_failure: None };
        for index in 0..self.count {
            let outcome = match self.active(mpi, index)? {
                Some(live) => {
                    await_request(mpi, live)?;
                    self.report(mpi, index, live, statuses.at(index))
                }
                None => {
                    set_empty(mpi.abi, statuses.at(index));
                    Ok(())
                }
            };
            outcomes.note(mpi, index, outcome);
        }
        outcomes.result(mpi)
    }

    fn all(&self, mpi: &mut Mpi, flag: Out<bool>, statuses: StatusOut) -> Result<()> {
        mpi.poll()?;
        let complete = self.next(mpi, 0, false)?.is_none();
        flag.set(complete)?;
        if complete { self.report_all(mpi, statuses) } else { Ok(()) }
    }

    fn has_complete(&self, mpi: &Mpi) -> Result<bool> {
        Ok(self.next(mpi, 0, true)?.is_some())
    }

    /// While none is complete: makes progress, until one is if this is a wait. False if none is active.
    fn advance(&self, mpi: &mut Mpi) -> Result<bool> {
        if self.verb != Verb::Wait {
            let any_pending = self.next(mpi, 0, false)?.is_some();
            return mpi.poll().map(|()| any_pending);
        }
        let pending = (0..self.count).filter_map(|index| self.active(mpi, index).transpose());
        let ids = pending.map(|live| live.map(|live| live.id)).collect::<Result<Vec<_>>>()?;
        if !ids.is_empty() {
            mpi.wait_until(Awaited::AnyOf(&ids), |engine| ids.iter().any(|id| engine.is_complete(*id)))?;
        }
        Ok(!ids.is_empty())
    }

    fn any(&self, mpi: &mut Mpi, which: Out<usize>, flag: Option<Out<bool>>, status: StatusOut) -> Result<()> {
        let (any_active, found) = (self.has_complete(mpi)? || self.advance(mpi)?, self.next(mpi, 0, true)?);
        which.set_or_undefined(found.map(|(index, _)| index))?;
        flag.map_or(Ok(()), |flag| flag.set(found.is_some() || !any_active))?;
        if !any_active {
            set_empty(mpi.abi, status);
        }
        found.map_or(Ok(()), |(index, live)| self.report(mpi, index, live, status))
    }

    fn some(&self, mpi: &mut Mpi, outcount: Out<usize>, indices: Array<usize>, statuses: StatusOut) -> Result<()> {
        // A request that is complete at every call must not starve the others.
        let any_active = if self.has_complete(mpi)? { mpi.poll().map(|()| true)? } else { self.advance(mpi)? };
        let (mut outcomes, mut start, mut found) = (Outcomes { statuses, first_failure: None }, 0, 0);
        while let Some((index, live)) = self.next(mpi, start, true)? {
            indices.set(found, index)?;
            let outcome = self.report(mpi, index, live, statuses.at(found));
            outcomes.note(mpi, found, outcome);
            (start, found) = (index + 1, found + 1);
        }
        outcount.set_or_undefined(any_active.then_some(found))?;
        outcomes.result(mpi)
    }
}

type Handles = Array<Handle>;

#[inline]
pub fn waitall(mpi: &mut Mpi, count: usize, handles: Handles, statuses: StatusOut) -> Result<()> {
    Requests { handles, count, verb: Verb::Wait }.report_all(mpi, statuses)
}

pub fn testall(mpi: &mut Mpi, count: usize, handles: Handles, flag: Out<bool>, statuses: StatusOut) -> Result<()> {
    Requests { handles, count, verb: Verb::Test }.all(mpi, flag, statuses)
}

pub fn request_get_status_all(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    flag: Out<bool>,
    statuses: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Look }.all(mpi, flag, statuses)
}

pub fn waitany(mpi: &mut Mpi, count: usize, handles: Handles, index: Out<usize>, status: StatusOut) -> Result<()> {
    Requests { handles, count, verb: Verb::Wait }.any(mpi, index, None, status)
}

pub fn testany(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    index: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Test }.any(mpi, index, Some(flag), status)
}

pub fn request_get_status_any(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    index: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Look }.any(mpi, index, Some(flag), status)
}

pub fn waitsome(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    found: Out<usize>,
    indices: Array<usize>,
    statuses: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Wait }.some(mpi, found, indices, statuses)
}

pub fn testsome(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    found: Out<usize>,
    indices: Array<usize>,
    statuses: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Test }.some(mpi, found, indices, statuses)
}

pub fn request_get_status_some(
    mpi: &mut Mpi,
    count: usize,
    handles: Handles,
    found: Out<usize>,
    indices: Array<usize>,
    statuses: StatusOut,
) -> Result<()> {
    Requests { handles, count, verb: Verb::Look }.some(mpi, found, indices, statuses)
}

pub fn startall(mpi: &mut Mpi, count: usize, handles: Handles) -> Result<()> {
    (0..count).try_for_each(|index| mpi.start_request(mpi.real_request(handles.get(mpi, index)?)?))
}
