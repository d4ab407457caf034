//! Calls on an array of requests: waiting, testing or only looking, for all, any or some.

use std::ops::Range;

use rankwire_engine::Activity;

use super::long_arrays::{self, LONG};
use super::{active, await_request, set_empty};
use crate::prelude::*;
use crate::requests::Live;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Wait,
    Test,
    /// As `Test`, but the requests stay as they are.
    Look,
}

pub struct Requests {
    pub count: usize,
    pub handles: Array<Handle>,
}

/// Fills an array of statuses. Their error fields are set once a request has failed.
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
                Some((Error::new(ErrorClass::InStatus, format!("a request failed: {error}")), mpi.error_owner));
        }
        self.statuses.at(place).set_error(outcome.map_or_else(|error| mpi.code_for(error), |()| 0));
    }

    #[inline(always)]
    fn result(self, mpi: &mut Mpi) -> Result<()> {
        let Some((error, owner)) = self.first_failure else { return Ok(()) };
        mpi.error_owner = owner;
        Err(error)
    }
}

impl Requests {
    #[inline(always)]
    fn active(&self, mpi: &Mpi, index: usize) -> Result<Option<Live>> {
        active(mpi, self.handles.get(mpi, index)?)
    }

    #[inline(always)]
    fn report(&self, mpi: &mut Mpi, verb: Verb, index: usize, live: Live, status: StatusOut) -> Result<()> {
        if verb == Verb::Look {
            return mpi.peek_request(live, status);
        }
        let (kept, outcome) = mpi.finish_request(live, status);
        self.handles.set(index, kept).and(outcome)
    }

    /// The first active request in `range` that is, or is not, complete.
    fn next(&self, mpi: &Mpi, range: Range<usize>, complete: bool) -> Result<Option<(usize, Live)>> {
        for index in range {
            if let Some(live) = self.active(mpi, index)?.filter(|live| mpi.requests.is_complete(live.id) == complete) {
                return Ok(Some((index, live)));
            }
        }
        Ok(None)
    }

    /// Some active request that is, or is not, complete: the first one, unless the array is long.
    fn find(&self, mpi: &Mpi, complete: bool) -> Result<Option<(usize, Live)>> {
        if self.count < LONG {
            return self.next(mpi, 0..self.count, complete);
        }
        let start = long_arrays::cursor(mpi, self.handles.address()).min(self.count);
        let found = match self.next(mpi, start..self.count, complete)? {
            None => self.next(mpi, 0..start, complete)?,
            found => found,
        };
        // A complete request is about to be reported, and an incomplete one is the likeliest to be so next time.
        let resume = found.map_or(0, |(index, _)| index + usize::from(complete));
        long_arrays::set_cursor(mpi, self.handles.address(), resume);
        Ok(found)
    }

    /// Progress that is worth a scan of the array.
    fn poll(&self, mpi: &mut Mpi) {
        if self.count >= LONG {
            return long_arrays::finish_burst(mpi, self.count, mpi.events());
        }
        mpi.poll();
    }

    /// Waiting for one request moves all the others too, so they can be taken in turn.
    #[inline(always)]
    fn report_all(&self, mpi: &mut Mpi, verb: Verb, statuses: StatusOut) -> Result<()> {
        let mut outcomes = Outcomes { statuses, first_failure: None };
        for index in 0..self.count {
            let outcome = match self.active(mpi, index)? {
                Some(live) => {
                    await_request(mpi, live);
                    if verb == Verb::Wait {
                        // The standard leaves the field alone here, but MPICH and Open MPI set it.
                        statuses.at(index).set_error(mpi.abi.SUCCESS);
                    }
                    self.report(mpi, verb, index, live, statuses.at(index))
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

    /// While none is complete: makes progress, until one is if this is a wait. False if none is active.
    fn advance(&self, mpi: &mut Mpi, verb: Verb) -> Result<bool> {
        if verb != Verb::Wait {
            let any_pending = self.next(mpi, 0..self.count, false)?.is_some();
            self.poll(mpi);
            return Ok(any_pending);
        }
        let pending = (0..self.count).filter_map(|index| self.active(mpi, index).transpose());
        let ids = pending.map(|live| live.map(|live| live.id)).collect::<Result<Vec<_>>>()?;
        if !ids.is_empty() {
            long_arrays::wait_for_any(mpi, &ids);
        }
        Ok(!ids.is_empty())
    }
}

#[inline]
pub fn waitall(mpi: &mut Mpi, requests: Requests, statuses: StatusOut) -> Result<()> {
    requests.report_all(mpi, Verb::Wait, statuses)
}

pub fn testall(mpi: &mut Mpi, verb: Verb, requests: Requests, flag: Out<bool>, statuses: StatusOut) -> Result<()> {
    mpi.poll();
    let complete = requests.find(mpi, false)?.is_none();
    flag.set(complete)?;
    if complete { requests.report_all(mpi, verb, statuses) } else { Ok(()) }
}

fn any(
    mpi: &mut Mpi,
    verb: Verb,
    requests: Requests,
    which: Out<usize>,
    flag: Option<Out<bool>>,
    status: StatusOut,
) -> Result<()> {
    let (any_active, found) = match requests.find(mpi, true)? {
        None => (requests.advance(mpi, verb)?, requests.find(mpi, true)?),
        found => (true, found),
    };
    which.set_or_undefined(found.map(|(index, _)| index))?;
    flag.map_or(Ok(()), |flag| flag.set(found.is_some() || !any_active))?;
    if !any_active {
        set_empty(mpi.abi, status);
    }
    found.map_or(Ok(()), |(index, live)| requests.report(mpi, verb, index, live, status))
}

pub fn waitany(mpi: &mut Mpi, requests: Requests, which: Out<usize>, status: StatusOut) -> Result<()> {
    any(mpi, Verb::Wait, requests, which, None, status)
}

pub fn testany(
    mpi: &mut Mpi,
    verb: Verb,
    requests: Requests,
    which: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    any(mpi, verb, requests, which, Some(flag), status)
}

pub fn testsome(
    mpi: &mut Mpi,
    verb: Verb,
    requests: Requests,
    outcount: Out<usize>,
    indices: Array<usize>,
    statuses: StatusOut,
) -> Result<()> {
    // A request that is complete at every call must not starve the others.
    let has_complete = requests.next(mpi, 0..requests.count, true)?.is_some();
    if has_complete {
        requests.poll(mpi);
    }
    let any_active = has_complete || requests.advance(mpi, verb)?;
    let (mut outcomes, mut start, mut found) = (Outcomes { statuses, first_failure: None }, 0, 0);
    while let Some((index, live)) = requests.next(mpi, start..requests.count, true)? {
        indices.set(found, index)?;
        let outcome = requests.report(mpi, verb, index, live, statuses.at(found));
        outcomes.note(mpi, found, outcome);
        (start, found) = (index + 1, found + 1);
    }
    outcount.set_or_undefined(any_active.then_some(found))?;
    outcomes.result(mpi)
}

pub fn startall(mpi: &mut Mpi, Requests { count, handles }: Requests) -> Result<()> {
    for index in 0..count {
        let started = handles.get(mpi, index).and_then(|handle| mpi.start_request(mpi.real_request(handle)?));
        if started.is_err() {
            (0..index).try_for_each(|earlier| stop_writing(mpi, mpi.real_request(handles.get(mpi, earlier)?)?))?;
            return started;
        }
    }
    Ok(())
}

/// After a failed `MPI_Startall`: a receive that it started becomes inactive again, or completes if it has matched.
#[cold]
fn stop_writing(mpi: &mut Mpi, live: Live) -> Result<()> {
    match mpi.requests.activity(live.id) {
        Some(Activity::Receive { .. }) => mpi.cancel(live.id),
        Some(Activity::Transfer { .. }) => {}
        _ => return Ok(()),
    }
    await_request(mpi, live);
    if mpi.requests.peek(live.id).is_some_and(|completion| completion.status.cancelled) {
        mpi.requests.finish(live.id);
    }
    Ok(())
}
