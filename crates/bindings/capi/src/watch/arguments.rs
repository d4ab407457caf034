//! Reads what a call moved, and between whom, from its arguments.

use super::table::{Block, Counts, Watched};
use crate::abi::Form;
use crate::args::{StatusIn, StatusOut};
use crate::context::Mpi;
use crate::handle::{Handle, Kind};
use crate::objects::{CommRef, TypeRef};

/// A process, by its rank in the job if it is of this job, and a tag.
type Envelope = (u32, i32);

#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub bytes: u64,
    pub to: Option<Envelope>,
    /// Unknown for a nonblocking receive with a wildcard.
    pub from: Option<Envelope>,
}

/// Only `requests` may be asked before the call has succeeded.
pub struct Arguments<'a> {
    pub watched: &'static Watched,
    pub raw: &'a [i64],
    form: Form,
}

impl<'a> Arguments<'a> {
    /// A receive whose status is ignored gets `own_status`, since only that says what came.
    ///
    /// # Safety
    /// `raw` has the program's arguments for the function.
    #[inline(always)]
    pub unsafe fn new(watched: &'static Watched, form: Form, raw: &'a mut [i64], own_status: &'a mut [i64; 4]) -> Self {
        if let Some(status) = watched.status.filter(|at| raw[*at] == 0 || raw[*at] == form.abi.STATUS_IGNORE) {
            raw[status] = own_status.as_mut_ptr().expose_provenance() as i64;
        }
        Self { watched, raw, form }
    }

    fn request_at(&self, place: i64, index: i64) -> Handle {
        let width = if self.form.abi.is_wide(Kind::Request) { 8 } else { 4 };
        // SAFETY: the callers take the pointer, which is not null, and the length from the program's arguments.
        unsafe { self.form.abi.decode_at(Kind::Request, place + index * width) }
    }

    pub fn requests(&self) -> Vec<Handle> {
        let Some(place) = self.watched.requests.map(|at| self.raw[at]).filter(|place| *place != 0) else {
            return Vec::new();
        };
        (0..if self.watched.takes_array { self.raw[0] } else { 1 }).map(|index| self.request_at(place, index)).collect()
    }

    pub fn new_request(&self) -> Option<Handle> {
        self.watched.new_request.map(|at| self.request_at(self.raw[at], 0))
    }

    #[inline(always)]
    pub fn found_nothing(&self) -> bool {
        // SAFETY: the call has just stored an `int` there.
        self.watched.flag.is_some_and(|at| unsafe { *(self.raw[at] as *const i32) } == 0)
    }

    #[inline(always)]
    pub fn transfer(&self, mpi: &Mpi) -> Transfer {
        let (watched, raw, abi) = (self.watched, self.raw, self.form.abi);
        if watched.blocks.is_empty() {
            return Transfer::default();
        }
        // SAFETY: the thread holds an `Mpi`, and nothing here releases the global lock.
        let comm = watched.comm.and_then(|at| unsafe { CommRef::peek(abi.decode(Kind::Comm, raw[at])) });
        let group = comm.map(|comm| comm.comm_context().remote());
        let envelope = |rank: i64, tag: i64| {
            let group = group.filter(|group| (0..group.size().into()).contains(&rank) && tag >= 0)?;
            Some((group.peer(rankwire_engine::Rank(rank as u32)).0, tag as i32))
        };
        let given = |(rank, tag): (usize, usize)| envelope(raw[rank], raw[tag]);
        // SAFETY: it is the program's status or ours, and the call has filled it.
        let received = watched.status.map(|at| StatusIn(unsafe { StatusOut::new(abi, raw[at]) }).get());
        let from =
            received.map_or_else(|| watched.source.and_then(given), |it| envelope(it.source.into(), it.tag.into()));

        let is_with_nobody = watched.dest.or(watched.source).is_some_and(|(rank, _)| raw[rank] == abi.PROC_NULL.into());
        let bytes = match received.filter(|_| watched.dest.is_none()) {
            Some(status) => status.bytes,
            None if is_with_nobody => 0,
            None => {
                let block = watched.blocks.iter().find(|block| raw[block.buffer] != abi.IN_PLACE);
                block
                    .and_then(|block| {
                        self.bytes(mpi, block, comm.map_or(0, |comm| comm.size()), group.map_or(0, |it| it.size()))
                    })
                    .unwrap_or(0)
            }
        };
        Transfer { bytes, to: watched.dest.and_then(given), from }
    }

    /// An argument that the call had no use for may be garbage.
    #[inline(always)]
    fn bytes(&self, _: &Mpi, block: &Block, ranks: u32, remote_ranks: u32) -> Option<u64> {
        // SAFETY: the thread holds an `Mpi`, and nothing here releases the global lock.
        let datatype = unsafe { TypeRef::peek(self.form.abi.decode(Kind::Datatype, self.raw[block.datatype])) }?;
        let count = self.raw[block.count];
        let total = match block.counts {
            Counts::One => count,
            Counts::ForEachRank => count.checked_mul(remote_ranks.into())?,
            // An intercommunicator's array is as long as one of its groups, which one depending on the function.
            Counts::Array if ranks != remote_ranks => return None,
            Counts::Array => (0..ranks as usize).map(|rank| self.count_at(count, rank)).sum(),
        };
        u64::try_from(total).ok()?.checked_mul(datatype.core().size())
    }

    fn count_at(&self, array: i64, rank: usize) -> i64 {
        // SAFETY: the call has just read a count for each rank there, of this width.
        unsafe {
            if self.form.large { *(array as *const i64).add(rank) } else { (*(array as *const i32).add(rank)).into() }
        }
    }
}
