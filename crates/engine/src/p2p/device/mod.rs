//! Messages with a GPU buffer at either end.
//!
//! Ranks that share a GPU pay a context switch whenever its compute engine changes hands, and device-to-device
//! copies use that engine. So short messages are `staging`-copied through the host by the copy engines, and for
//! long ones one process of the pair, the same one whenever it is inside MPI, does the `direct` copy. The `relay` covers the rest.

#[allow(unsafe_code)]
mod direct;
mod exposure;
#[allow(unsafe_code)]
mod local;
#[allow(unsafe_code)]
mod relay;
#[allow(unsafe_code)]
mod staging;

pub(crate) use relay::{Relay, RelayFlow};
pub(crate) use staging::{Landing, Staging};

use super::RequestId;
use super::wire::Note;
use crate::naming::Peer;
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::Ticket;
use std::any::Any;
use std::collections::VecDeque;

/// GPU work in flight, and what follows when it is done.
struct Flight {
    ticket: Ticket,
    /// Fails if the work does.
    request: RequestId,
    then: Then,
    /// Memory that the work uses.
    _hold: Option<Box<dyn Any>>,
}

enum Then {
    /// Count bytes as dealt with, after sending a note if there is one.
    Advance(u64, Option<(Peer, Note)>),
    /// Count bytes at both ends, after sending a note if there is one.
    Report(u64, Path, Option<(Peer, Note)>),
}

#[derive(Default)]
pub(crate) struct Work {
    flights: VecDeque<Flight>,
    /// Gathered during a round of progress, to be launched as one.
    copies: Vec<direct::Copy>,
    delegated: VecDeque<direct::Delegated>,
}

impl Work {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.flights.is_empty() && self.copies.is_empty() && self.delegated.is_empty()
    }
}

impl Engine {
    fn after(&mut self, ticket: Ticket, request: RequestId, then: Then, hold: Option<Box<dyn Any>>) {
        self.p2p.device.flights.push_back(Flight { ticket, request, then, _hold: hold });
    }

    pub(super) fn report_after(
        &mut self,
        ticket: Ticket,
        id: RequestId,
        bytes: u64,
        path: Path,
        hold: Option<Box<dyn Any>>,
    ) {
        self.after(ticket, id, Then::Report(bytes, path, None), hold);
    }

    pub(super) fn is_done(&mut self, ticket: Ticket) -> Result<bool> {
        Ok(self.gpus.done(ticket)?)
    }

    /// Asking about a ticket costs a driver call, so only the oldest is asked about.
    #[inline(never)]
    pub(crate) fn poll_gpus(&mut self) -> Result<()> {
        self.take_over_copies();
        self.launch_copies()?;
        while let Some(ticket) = self.p2p.device.flights.front().map(|flight| flight.ticket) {
            let done = self.is_done(ticket);
            let Some(flight) = self.p2p.device.flights.pop_front_if(|_| done != Ok(false)) else { break };
            self.events += 1;
            let (bytes, path, note) = match (done, flight.then) {
                (Err(error), _) => {
                    self.fail(flight.request, error)?;
                    continue;
                }
                (_, Then::Advance(bytes, note)) => (bytes, None, note),
                (_, Then::Report(bytes, path, note)) => (bytes, Some(path), note),
            };
            note.map_or(Ok(()), |(peer, note)| self.tell(peer, note))?;
            match path {
                Some(path) => self.moved(flight.request, bytes, path)?,
                None => self.advance(flight.request, bytes),
            }
        }
        Ok(())
    }
}
