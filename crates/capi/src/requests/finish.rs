//! Starting, cancelling, finishing and freeing one request. Each failure blames the request's owner.

use rankwire_engine::{Completion, Result};

use super::{Live, SPECIALS};
use crate::args::{RawStatus, StatusOut};
use crate::context::Mpi;
use crate::objects::{Handle, Kind};

impl Mpi {
    /// Directs this call's error, if it has one, to the handler of the request's owner.
    pub fn blame(&mut self, live: Live) {
        self.blamed = self.entry(live).map_or_else(|| Handle(self.owner_of(live.id)), |entry| entry.owner);
    }

    pub fn start_request(&mut self, live: Live) -> Result<()> {
        self.blame(live);
        if let Some(entry) = self.entry(live).filter(|_| !self.is_active(live.id)) {
            entry.special.start(self)?;
        }
        self.start(live.id)
    }

    pub fn cancel_request(&mut self, live: Live) -> Result<()> {
        self.blame(live);
        match self.entry(live) {
            Some(entry) => entry.special.cancel(self, live.id),
            None => self.cancel(live.id),
        }
    }

    /// Reports a complete request and leaves it as it is.
    pub fn peek_request(&mut self, live: Live, status: StatusOut) -> Result<()> {
        let completion = self.peek(live.id).unwrap_or_default();
        if live.has_entry { self.report_special(live, completion, status) } else { self.report(completion, status) }
    }

    /// Reports a complete request, and returns the handle that the program keeps: null, unless it is persistent.
    #[inline(always)]
    pub fn finish_request(&mut self, live: Live, status: StatusOut) -> (Handle, Result<()>) {
        let stays = self.is_persistent(live.id);
        let outcome = match live.has_entry {
            true => self.finish_special(live, stays, status),
            false => {
                let completion = self.finish(live.id);
                self.report(completion, status)
            }
        };
        (if stays { live.handle } else { self.abi.REQUEST_NULL }, outcome)
    }

    #[inline(never)]
    fn finish_special(&mut self, live: Live, stays: bool, status: StatusOut) -> Result<()> {
        let reported = self.peek_request(live, status);
        self.finish(live.id);
        reported.and(if stays { Ok(()) } else { self.retire(live) })
    }

    #[inline(always)]
    fn report(&mut self, completion: Completion, status: StatusOut) -> Result<()> {
        status.set(&completion.status);
        let Some(error) = completion.error else { return Ok(()) };
        self.blamed = Handle(completion.owner);
        Err(error)
    }

    fn report_special(&mut self, live: Live, completion: Completion, status: StatusOut) -> Result<()> {
        let Some(entry) = self.entry(live) else { return Ok(()) };
        let outcome = self.report(completion, status).and_then(|()| entry.special.status(self));
        let own: Option<RawStatus> = outcome.inspect_err(|_| self.blamed = entry.owner)?;
        own.into_iter().for_each(|own| status.set_raw(own));
        Ok(())
    }

    /// Gives up the handle; the operation goes on.
    pub fn free_request(&mut self, live: Live) -> Result<()> {
        if self.entry(live).is_some_and(|entry| entry.special.puts_off_freeing(self, live.id)) {
            return Ok(());
        }
        self.release(live.id);
        self.retire(live)
    }

    fn retire(&mut self, live: Live) -> Result<()> {
        let entry = live.has_entry.then(|| SPECIALS.borrow(self).remove(Kind::Request, live.handle)).flatten();
        entry.map_or(Ok(()), |entry| entry.special.freed(self))
    }
}
