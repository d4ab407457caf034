//! Reads, writes and seeks: which bytes of the view a call means.

use rankwire_datatype::Datatype;
use rankwire_engine::{Buffer, Call, Error, ErrorClass, RequestId, Result};

use crate::file::check_same;
use crate::transfer::Transfer;
use crate::{Direction, File};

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

/// A read or a write. `buffer` holds whole elements of `datatype`.
pub struct Access {
    pub direction: Direction,
    pub start: Start,
    pub collective: bool,
    pub buffer: Buffer,
    pub datatype: Datatype,
}

fn seek_target(origin: i64, offset: i64) -> Result<i64> {
    let target = origin.checked_add(offset).filter(|&target| target >= 0);
    target.ok_or_else(|| Error::new(ErrorClass::Arg, format!("{offset} etypes from {origin} is outside the view")))
}

impl File {
    /// Returns the packed bytes of the buffer that were moved, which are fewer only where a read met the end.
    pub fn access(&self, call: &mut Call, access: Access) -> Result<u64> {
        self.prepare(call, access)?.run(call)
    }

    /// The request's status has what [`access`](Self::access) would return.
    pub fn start(&self, call: &mut Call, access: Access, owner: u32) -> Result<RequestId> {
        self.prepare(call, access)?.spawn(call, owner)
    }

    fn prepare(&self, call: &mut Call, access: Access) -> Result<Transfer> {
        let Access { direction, start, collective, buffer, datatype } = access;
        self.mode.permit(direction)?;
        if matches!(start, Start::At(_) | Start::Individual) {
            self.mode.permit_seeking()?;
        }
        let order = self.site.comm.channel().gpu_order.get();
        call.admit(&buffer, order)?;

        let view = self.view();
        let len = view.encoding.stored_len(&datatype, buffer.len());
        let etypes = view.etypes_in(len)?;
        let position = match start {
            Start::At(position) => position,
            Start::Individual => self.position.get(),
            Start::Shared => self.shared_pointer.advance(call, etypes)?,
            Start::Ordered => self.place_in_order(call, etypes)?,
        };
        let region = view.region(position, len)?;
        if start == Start::Individual {
            self.position.set(position + etypes as i64);
        }
        let hints = self.hints();
        let aggregates = collective && hints.aggregate && self.group().size() > 1 && !self.is_atomic();
        let turn = aggregates.then(|| (self.site.take_ticket(), hints));
        Ok(Transfer { site: self.site.clone(), direction, region, buffer, datatype, encoding: view.encoding, turn })
    }

    fn place_in_order(&self, call: &mut Call, etypes: u64) -> Result<i64> {
        let all = self.gather_all(call, etypes)?;
        let sum = |counts: &[u64]| counts.iter().fold(0, |sum, count| count.wrapping_add(sum));
        let first = if self.is_first() { self.shared_pointer.advance(call, sum(&all))? } else { 0 };
        Ok(self.gather_all(call, first)?[0].wrapping_add_unsigned(sum(&all[..self.site.comm.rank().0 as usize])))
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
    pub fn seek_shared(&self, call: &mut Call, offset: i64, whence: Whence) -> Result<()> {
        self.mode.permit_seeking()?;
        check_same("offset and origin", &self.gather_all(call, [offset, whence as i64])?)?;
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
