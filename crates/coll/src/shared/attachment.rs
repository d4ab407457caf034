//! A communicator's board: agreeing on it, waiting on it, and letting it go.
//!
//! Rank 0 owns the memory. Ranks free a communicator whenever they like, so the owner keeps the memory until a count
//! at its start says that all have let go.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};
use rankwire_board::{Board, Mismatch, Waiter};
use rankwire_datatype::{Named, Reducer};
use rankwire_engine::{
    Awaited, Call, Error, ErrorClass, Handoff, Peer, Result, SharedAddress, SharedMemory, copy_outsized, copy_piece,
};
use rankwire_settings::Choice;

use super::direct::Direct;
use crate::collectives::Party;
use crate::{Collectives, tuning};

/// Room for the count of ranks that have let go.
const HEADER: usize = 128;

/// A mapped board, and its number of members.
struct Mapped(SharedMemory, usize);

impl Mapped {
    fn departures(&self) -> &AtomicU32 {
        // SAFETY: the header is this word, zero at first and only ever used as an atomic.
        unsafe { AtomicU32::from_ptr(self.0.start().cast()) }
    }

    fn is_deserted(&self) -> bool {
        self.departures().load(Acquire) as usize == self.1
    }
}

/// One engine's boards.
#[derive(Default)]
struct Ledger {
    /// This rank's share of those in use.
    held: Cell<usize>,
    /// Those that it owns and has let go, while others have not.
    retired: RefCell<Vec<Mapped>>,
}

impl Ledger {
    fn free_deserted(&self) {
        self.retired.borrow_mut().retain(|mapped| !mapped.is_deserted());
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.free_deserted();
        self.retired.get_mut().iter_mut().for_each(|mapped| mapped.0.outlive_owner());
    }
}

pub struct Attachment {
    pub board: Board,
    pub handoff: Handoff,
    pub direct: Direct,
    /// What the last short allreduce used.
    pub last_reducer: Option<(Named, Reducer)>,
    mapped: Option<Mapped>,
    is_owner: bool,
    share: usize,
    ledger: Rc<Ledger>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    ring_bytes: u64,
    crowded: u64,
    always_pulls: u64,
}

impl Attachment {
    /// Collective. `None` at all ranks if any lacks the memory.
    pub fn agree(call: &mut Call, collectives: &Collectives) -> Result<Option<Box<Self>>> {
        let (me, members, ledger) = (collectives.me(), collectives.peers(), call.extension::<Ledger>());
        ledger.free_deserted();
        let ring_bytes = tuning::ring_bytes(members, ledger.held.get()) as u64;
        // A rank cannot tell whether the node is crowded until all have started.
        collectives.allgather_by_messages(call, 0_u8)?;
        let wish = Wish {
            ring_bytes,
            crowded: call.is_crowded().into(),
            always_pulls: (call.settings().single_copy == Choice::On).into(),
        };
        let wishes = collectives.allgather_by_messages(call, wish)?;
        let ring_bytes = wishes.iter().map(|wish| wish.ring_bytes).min().unwrap_or(0) as usize;
        if ring_bytes == 0 {
            return Ok(None);
        }
        let crowded = wishes.iter().any(|wish| wish.crowded != 0);
        let tuning = tuning::board(members, ring_bytes, crowded);
        let bytes = Board::bytes(members, &tuning);
        let owned = if me == 0 { call.share((HEADER + bytes) as u64).ok() } else { None };
        let offer = owned.as_ref().map_or(SharedAddress::default(), SharedMemory::address);
        let address = collectives.allgather_by_messages(call, offer)?[0];
        let memory = owned.or_else(|| (address.size() > 0).then(|| call.map(address).ok()).flatten());
        let all_have_it = !collectives.allgather_by_messages(call, u8::from(memory.is_some()))?.contains(&0);
        Ok(memory.filter(|_| all_have_it).map(|memory| {
            // SAFETY: the memory is zeroed, aligned to a page, common to the members, and kept beside the board.
            let board = unsafe { Board::new(memory.start().add(HEADER), members, me, tuning) };
            ledger.held.set(ledger.held.get() + bytes / members);
            Box::new(Self {
                board,
                handoff: Handoff::new(members - 1, ring_bytes),
                direct: Direct::new(crowded, wishes.iter().all(|wish| wish.always_pulls != 0)),
                last_reducer: None,
                mapped: Some(Mapped(memory, members)),
                is_owner: me == 0,
                share: bytes / members,
                ledger,
            })
        }))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.ledger.held.set(self.ledger.held.get() - self.share);
        let mapped = self.mapped.take().inspect(|mapped| _ = mapped.departures().fetch_add(1, Release));
        self.ledger.retired.borrow_mut().extend(mapped.filter(|_| self.is_owner));
        self.ledger.free_deserted();
    }
}

/// A rank inside a call, as the board needs it.
pub struct Member<'a> {
    pub call: &'a mut Call,
    pub party: &'a Party,
    pub handoff: &'a mut Handoff,
}

impl Member<'_> {
    pub fn peer(&self, member: usize) -> Peer {
        self.party.channel.remote().peer(self.party.rank(member))
    }
}

/// The engine's error, as one that the board can make.
pub struct Failure(Error);

impl From<Mismatch> for Failure {
    #[cold]
    fn from(Mismatch { member, theirs, mine }: Mismatch) -> Self {
        let class = if theirs > mine { ErrorClass::Truncate } else { ErrorClass::Count };
        Self(Error::new(
            class,
            format!("rank {member} gave {theirs} bytes where this rank gave {mine}: the sizes must match"),
        ))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl Waiter for Member<'_> {
    type Error = Failure;

    #[inline(always)]
    fn spins(&mut self) -> u32 {
        self.call.spin_allowance()
    }

    fn wait_until(&mut self, member: usize, ready: impl Fn() -> bool) -> Result<(), Failure> {
        let awaited = Awaited::Members(&self.party.channel, Some(self.peer(member)));
        self.call.wait_until(awaited, |_| ready()).map_err(Failure)
    }

    fn wake(&mut self, member: usize) {
        self.call.nudge([self.peer(member)]);
    }

    #[inline(always)]
    unsafe fn hand_over(&mut self, from: *const u8, to: *mut u8, len: usize, call_bytes: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.handoff.copy(from, to, len, call_bytes as u64) }
    }

    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize, total: usize, from_tray: bool) {
        // SAFETY: the caller's contract.
        unsafe { copy_piece(from, to, len, total as u64, from_tray) }
    }

    #[inline(always)]
    unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { copy_outsized(from, to, len) }
    }
}
