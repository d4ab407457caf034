//! Reads, writes and seeks: which bytes of the view a call means.

use rankwire_datatype::Datatype;
use rankwire_engine::{Buffer, Call, Error, ErrorClass, RequestId, Result};

use crate::file::check_same;
use crate::transfer::Transfer;
use crate::{Direction, Encoding, File, Hints};

/// Where an access starts. A pointer moves when the call is made, by all that the call asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// In etypes.
    At(i64),
    Individual,
    Shared,
    /// At the shared pointer, after the lower ranks. Finding the place is collective, and blocks.
    Ordered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Set,
    Current,
    End,
}

/// A read or a write.
pub struct Access {
    pub direction: Direction,
    pub start: Start,
    pub collective: bool,
    /// Whole elements of the datatype. A rank whose arguments are bad passes the error: in a collective call it still
    /// takes part, with nothing, so that the others do not wait for it.
    pub memory: Result<(Buffer, Datatype)>,
}

fn seek_target(origin: i64, offset: i64) -> Result<i64> {
    let target = origin.checked_add(offset).filter(|&target| target >= 0);
    target.ok_or_else(|| Error::new(ErrorClass::Arg, format!("{offset} etypes from {origin} is outside the view")))
}

impl File {
    /// Returns the packed bytes of the buffer that were moved, which are fewer only where a read met the end.
    pub fn access(&self, call: &mut Call, access: Access) -> Result<u64> {
        let (direction, collective) = (access.direction, self.aggregation(&access));
        match self.prepare(call, access, collective) {
            Ok(transfer) => transfer.run(call),
            Err(error) => self.empty_transfer(direction, collective).run(call).and(Err(error)),
        }
    }

    /// The request's status has what [`access`](Self::access) would return.
    pub fn start(&self, call: &mut Call, access: Access, owner: u32) -> Result<RequestId> {
        let (direction, collective) = (access.direction, self.aggregation(&access));
        match self.prepare(call, access, collective) {
            Ok(transfer) => transfer.spawn(call, owner),
            Err(error) => self
                .empty_transfer(direction, collective)
                .spawn(call, owner)
                .map(|id| call.requests.release(id))
                .and(Err(error)),
        }
    }

    /// The hints, if the ranks move this access's bytes together.
    fn aggregation(&self, access: &Access) -> Option<Hints> {
        let is_collective = access.collective && self.group().size() > 1 && !self.is_atomic();
        Some(self.hints()).filter(|hints| is_collective && hints.aggregate)
    }

    fn empty_transfer(&self, direction: Direction, collective: Option<Hints>) -> Transfer {
        Transfer {
            shared: self.shared.clone(),
            direction,
            region: self.view().nothing(),
            buffer: Buffer::EMPTY,
            datatype: Datatype::BYTE,
            encoding: Encoding::Native,
            collective,
            ready: RequestId::DONE,
        }
    }

    fn prepare(&self, call: &mut Call, access: Access, collective: Option<Hints>) -> Result<Transfer> {
        let (Access { direction, start, memory, .. }, view) = (access, self.view());
        let measured = memory.and_then(|(mut buffer, datatype)| {
            // The mode forbids only what would move bytes.
            if !buffer.is_empty() {
                self.mode.permit(direction)?;
                matches!(start, Start::At(_) | Start::Individual).then(|| self.mode.permit_seeking()).transpose()?;
            }
            if direction == Direction::Read && view.is_empty() {
                buffer = Buffer::EMPTY;
            }
            let len = view.encoding.stored_len(&datatype, buffer.len());
            Ok((view.etypes_in(len)?, len, buffer, datatype))
        });
        let etypes = measured.as_ref().map_or(0, |measured| measured.0);
        let position = match start {
            Start::At(position) => position,
            Start::Individual => self.position.get(),
            Start::Shared => self.shared_pointer.advance(call, etypes)?,
            Start::Ordered => self.place_in_order(call, etypes)?,
        };
        let (_, len, buffer, datatype) = measured?;
        let region = view.region(position, len)?;
        let ready = call.after_default_stream([&buffer], self.shared.comm.comm_context().gpu_order.get())?;
        if start == Start::Individual {
            self.position.set(position + etypes as i64);
        }
        let (shared, encoding) = (self.shared.clone(), view.encoding);
        Ok(Transfer { shared, direction, region, buffer, datatype, encoding, collective, ready })
    }

    fn place_in_order(&self, call: &mut Call, etypes: u64) -> Result<i64> {
        let all = self.gather_all(call, etypes)?;
        let sum = |counts: &[u64]| counts.iter().fold(0, |sum, count| count.wrapping_add(sum));
        let first = if self.is_first() { self.shared_pointer.advance(call, sum(&all))? } else { 0 };
        Ok(self.gather_all(call, first)?[0].wrapping_add_unsigned(sum(&all[..self.shared.comm.rank().0 as usize])))
    }

    pub fn position(&self) -> Result<i64> {
        self.mode.permit_seeking().map(|()| self.position.get())
    }

    pub fn shared_position(&self, call: &mut Call) -> Result<i64> {
        self.shared_pointer.advance(call, 0)
    }

    fn origin(&self, call: &mut Call, whence: Whence, current: i64) -> Result<i64> {
        Ok(match whence {
            Whence::Set => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.size(call)?) as i64,
        })
    }

    pub fn seek(&self, call: &mut Call, offset: i64, whence: Whence) -> Result<()> {
        self.position.set(seek_target(self.origin(call, whence, self.position()?)?, offset)?);
        Ok(())
    }

    /// Collective.
    pub fn seek_shared(&self, call: &mut Call, offset: i64, whence: Result<Whence>) -> Result<()> {
        self.mode.permit_seeking()?;
        let (whence, all) = self.gather_or_fail(call, whence, |&whence| [offset, whence as i64])?;
        check_same("offset and origin", &all)?;
        let mut origin = Ok(0);
        if self.is_first() {
            origin = self.shared_position(call).and_then(|current| self.origin(call, whence, current));
            if let Ok(target) = origin.clone().and_then(|origin| seek_target(origin, offset)) {
                self.shared_pointer.set(call, target)?;
            }
        }
        let first = self.gather_all(call, *origin.as_ref().unwrap_or(&i64::MIN))?[0];
        origin.and(seek_target(first, offset)).map(drop)
    }
}
