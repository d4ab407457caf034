//! Reads what a call moved, and between whom, from its arguments.

use rankwire_engine::{Group, Rank};
use rankwire_profile::{self as timing, Envelope};

use super::table::{Block, Counts, Watched};
use crate::abi::Form;
use crate::args::{StatusIn, StatusOut};
use crate::context::Mpi;
use crate::handle::{Handle, Kind};
use crate::objects::{CommRef, TypeRef};

#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub bytes: u64,
    pub to: Option<Envelope>,
    /// Unknown for a nonblocking receive with a wildcard.
    pub from: Option<Envelope>,
}

/// Only `kind` and `requests` may be asked before the call has succeeded. It is passed by value, so that a hot
/// function's row stays a constant.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub watched: &'static Watched,
    pub raw: &'a [i64],
    form: Form,
}

/// From a rank of `group`, and a tag.
#[inline(always)]
fn envelope(group: Option<&Group>, given: Option<(i64, i64)>) -> Option<Envelope> {
    let (group, (rank, tag)) = (group?, given?);
    ((0..group.size().into()).contains(&rank) && tag >= 0).then(|| (group.peer(Rank(rank as u32)).0, tag as i32))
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

    #[inline(always)]
    pub fn kind(self) -> timing::Kind {
        const FEW_ELEMENTS: i64 = 1024;
        let is_small = self.watched.blocks.iter().all(|block| self.raw[block.count] <= FEW_ELEMENTS);
        match (self.watched.dest, self.watched.source) {
            (Some(_), None) if is_small => timing::Kind::SmallSend,
            (_, Some(_)) if is_small => timing::Kind::SmallReceive,
            _ => timing::Kind::Other,
        }
    }

    fn request_at(self, place: i64, index: i64) -> Handle {
        let width = if self.form.abi.is_wide(Kind::Request) { 8 } else { 4 };
        // SAFETY: the callers take the pointer, which is not null, and the length from the program's arguments.
        unsafe { self.form.abi.decode_at(Kind::Request, place + index * width) }
    }

    pub fn requests(self) -> Vec<Handle> {
        let Some(place) = self.watched.requests.map(|at| self.raw[at]).filter(|place| *place != 0) else {
            return Vec::new();
        };
        (0..if self.watched.takes_array { self.raw[0] } else { 1 }).map(|index| self.request_at(place, index)).collect()
    }

    pub fn new_request(self) -> Option<Handle> {
        self.watched.new_request.map(|at| self.request_at(self.raw[at], 0))
    }

    #[inline(always)]
    pub fn found_nothing(self) -> bool {
        // SAFETY: the call has just stored an `int` there.
        self.watched.flag.is_some_and(|at| unsafe { *(self.raw[at] as *const i32) } == 0)
    }

    /// Only a trace `needs_source`.
    #[inline(always)]
    pub fn transfer(self, mpi: &Mpi, needs_source: bool) -> Transfer {
        let (watched, raw, abi) = (self.watched, self.raw, self.form.abi);
        if watched.blocks.is_empty() {
            return Transfer::default();
        }
        // SAFETY: it is the program's status or ours, and the call has filled it.
        let received = watched.status.map(|at| StatusIn(unsafe { StatusOut::new(abi, raw[at]) }).get());
        // Whatever is done here after a receive delays the answer to its message.
        if let Some(status) = received.filter(|_| watched.dest.is_none() && !needs_source) {
            return Transfer { bytes: status.bytes, ..Transfer::default() };
        }
        // SAFETY: the thread holds an `Mpi`, and nothing here releases the global lock.
        let comm = watched.comm.and_then(|at| unsafe { CommRef::peek(abi.decode(Kind::Comm, raw[at])) });
        let group = comm.map(|comm| comm.comm_context().remote());
        let given = |pair: Option<(usize, usize)>| pair.map(|(rank, tag)| (raw[rank], raw[tag]));
        let (to, source) = (given(watched.dest), given(watched.source));
        let from = received.map(|status| (status.source.into(), status.tag.into())).or(source);

        let is_with_nobody = to.or(source).is_some_and(|(rank, _)| rank == abi.PROC_NULL.into());
        let block = match watched.blocks {
            [first, second, ..] if raw[first.buffer] == abi.IN_PLACE => second,
            blocks => &blocks[0],
        };
        let bytes = match received.filter(|_| watched.dest.is_none()) {
            Some(status) => status.bytes,
            None if is_with_nobody || raw[block.buffer] == abi.IN_PLACE => 0,
            None => {
                let (ranks, remote_ranks) = (comm.map_or(0, |comm| comm.size()), group.map_or(0, |it| it.size()));
                self.bytes(mpi, block, ranks, remote_ranks).unwrap_or(0)
            }
        };
        Transfer { bytes, to: envelope(group, to), from: envelope(group, from.filter(|_| needs_source)) }
    }

    /// An argument that the call had no use for may be garbage.
    #[inline(always)]
    fn bytes(self, _: &Mpi, block: &Block, ranks: u32, remote_ranks: u32) -> Option<u64> {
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

    fn count_at(self, array: i64, rank: usize) -> i64 {
        // SAFETY: the call has just read a count for each rank there, of this width.
        unsafe {
            if self.form.large { *(array as *const i64).add(rank) } else { (*(array as *const i32).add(rank)).into() }
        }
    }
}
