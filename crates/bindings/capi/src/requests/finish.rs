//! Starting, cancelling, finishing and freeing one request. Each failure goes to the request's owner.

use rankwire_engine::{Completion, Error, Result};

use super::{FROM_NOBODY, Live, SPECIALS};
use crate::args::{RawStatus, StatusOut};
use crate::context::Mpi;
use crate::handle::{Handle, Kind};

impl Mpi {
    /// Directs this call's error, if it has one, to the handler of the request's owner.
    pub fn set_error_owner(&mut self, live: Live) {
        self.error_owner =
            self.entry(live).map_or_else(|| Handle(self.requests.owner_of(live.id)), |entry| entry.owner);
    }

    pub fn start_request(&mut self, live: Live) -> Result<()> {
        self.set_error_owner(live);
        if let Some(entry) = self.entry(live).filter(|_| !self.requests.is_active(live.id)) {
            entry.special.start(self)?;
        }
        self.start(live.id).or_else(|error| self.restart_with_nobody(live, error))
    }

    /// Programs start the requests for all their neighbours, and wait only for those that are not `MPI_PROC_NULL`.
    #[cold]
    fn restart_with_nobody(&mut self, live: Live, refusal: Error) -> Result<()> {
        let is_with_nobody = |completion: Completion| completion.status.source == FROM_NOBODY.source;
        if !self.requests.is_persistent(live.id) || !self.requests.peek(live.id).is_some_and(is_with_nobody) {
            return Err(refusal);
        }
        self.requests.finish(live.id);
        self.start(live.id)
    }

    pub fn cancel_request(&mut self, live: Live) -> Result<()> {
        self.set_error_owner(live);
        match self.entry(live) {
            Some(entry) => entry.special.cancel(self, live.id),
            None => {
                self.cancel(live.id);
                Ok(())
            }
        }
    }

    /// Reports a complete request and leaves it as it is.
    pub fn peek_request(&mut self, live: Live, status: StatusOut) -> Result<()> {
        let completion = self.requests.peek(live.id).unwrap_or_default();
        if live.has_entry { self.report_special(live, completion, status) } else { self.report(completion, status) }
    }

    /// Reports a complete request, and returns the handle that the program keeps: null, unless it is persistent.
    #[inline(always)]
    pub fn finish_request(&mut self, live: Live, status: StatusOut) -> (Handle, Result<()>) {
        let stays = self.requests.is_persistent(live.id);
        let outcome = match live.has_entry {
            true => self.finish_special(live, stays, status),
            false => {
                let completion = self.requests.finish(live.id);
                self.report(completion, status)
            }
        };
        (if stays { live.handle } else { Handle::REQUEST_NULL }, outcome)
    }

    #[inline(never)]
    fn finish_special(&mut self, live: Live, stays: bool, status: StatusOut) -> Result<()> {
        let reported = self.peek_request(live, status);
        self.requests.finish(live.id);
        reported.and(if stays { Ok(()) } else { self.retire(live) })
    }

    #[inline(always)]
    fn report(&mut self, completion: Completion, status: StatusOut) -> Result<()> {
        status.set(&completion.status);
        let Some(error) = completion.error else { return Ok(()) };
        self.error_owner = Handle(completion.owner);
        Err(error)
    }

    fn report_special(&mut self, live: Live, completion: Completion, status: StatusOut) -> Result<()> {
        let Some(entry) = self.entry(live) else { return Ok(()) };
        let outcome = self.report(completion, status).and_then(|()| entry.special.status(self));
        let own: Option<RawStatus> = outcome.inspect_err(|_| self.error_owner = entry.owner)?;
        own.into_iter().for_each(|own| status.set_raw(own));
        Ok(())
    }

    /// Gives up the handle; the operation goes on.
    pub fn free_request(&mut self, live: Live) -> Result<()> {
        if self.entry(live).is_some_and(|entry| entry.special.puts_off_freeing(self, live.id)) {
            return Ok(());
        }
        self.requests.release(live.id);
        self.retire(live)
    }

    fn retire(&mut self, live: Live) -> Result<()> {
        let entry = live.has_entry.then(|| SPECIALS.borrow(self).remove(Kind::Request, live.handle)).flatten();
        entry.map_or(Ok(()), |entry| entry.special.freed(self))
    }
}
