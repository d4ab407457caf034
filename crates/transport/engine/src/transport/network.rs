//! What the engine asks of a network. Matching and flow control stay above it.

use super::remote_memory::RemoteMemory;
use crate::error::Result;
use crate::naming::ProcessName;
use rankwire_gpu::Place;
use rankwire_ring::Header;
use std::any::Any;
use std::ops::Range;
use std::os::fd::BorrowedFd;

/// A packet that has come in.
pub struct Arrival {
    pub from: ProcessName,
    pub header: Header,
    pub payload: Payload,
}

pub enum Payload {
    Owned(Vec<u8>),
    /// In the network's own buffer, where it stays until it is recycled.
    Lent {
        start: *const u8,
        len: usize,
    },
}

impl Payload {
    pub fn as_raw(&self) -> (*const u8, usize) {
        match self {
            Self::Owned(bytes) => (bytes.as_ptr(), bytes.len()),
            Self::Lent { start, len } => (*start, *len),
        }
    }
}

/// Keeps memory open to other nodes, until it is dropped.
pub struct Exposed {
    /// What they need for `Network::read` or `RemoteMemory::import`.
    pub key: Vec<u8>,
    pub registration: Box<dyn Any>,
}

/// One run of bytes that moves without packets.
#[derive(Clone, Copy, Debug)]
pub struct Bulk {
    /// The other end.
    pub process: ProcessName,
    /// The same at both ends, and unique among the receiver's transfers.
    pub cookie: u32,
    /// What `finished_bulk` returns when this end is done.
    pub token: u32,
    pub address: usize,
    pub len: usize,
    pub place: Place,
}

/// What a round of progress found. It says which calls must follow, so that a short message skips the rest.
#[derive(Clone, Copy, Debug)]
pub struct Polled {
    /// How many times to call `receive`.
    pub arrivals: usize,
    /// Bytes of a bulk transfer may have moved, so that the rank must not go to sleep.
    pub bulk_moved: bool,
    /// Whether to call `finished_bulk`, `finished_read` and `RemoteMemory::finished_access`.
    pub bulk_finished: bool,
}

/// Looks at a packet's sender, header and payload, and returns whether it has dealt with it.
pub type Taker<'a> = dyn FnMut(ProcessName, Header, &[u8]) -> bool + 'a;

/// Reliable packets, in order within each pair. Nothing blocks, and peers connect on first use.
pub trait Network {
    /// The longest payload of a packet: at least 4 KiB.
    fn longest_payload(&self) -> usize;

    /// Takes a packet whose `len` payload bytes `fill` writes, or returns false if it must be offered again later.
    fn send(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool>;

    /// As `send`, for a payload that need not be copied.
    ///
    /// # Safety
    /// The bytes stay as they are until `unsent` no longer counts the packet.
    unsafe fn send_in_place(&mut self, to: ProcessName, header: Header, start: *const u8, len: usize) -> Result<bool> {
        // SAFETY: the bytes are readable, and `fill` is given room for them.
        self.send(to, header, len, &mut |payload| unsafe { payload.copy_from_nonoverlapping(start, len) })
    }

    /// Numbers the packets that have been taken for `to`: from the oldest that cannot leave without more calls to
    /// `progress`, up to the next one to be taken.
    fn unsent(&self, to: ProcessName) -> Range<u64>;

    /// Does a little work. Called once in each round of progress, before `receive` and `finished_bulk`.
    fn progress(&mut self) -> Result<Polled>;

    /// As `progress`, for a network whose buffers last only while it looks at them. It may show `take` the packet that
    /// `receive` would give next, and so spare a copy if that returns true.
    fn progress_with(&mut self, _take: &mut Taker) -> Result<Polled> {
        self.progress()
    }

    fn receive(&mut self) -> Option<Arrival>;

    /// Gives an arrival's payload back for reuse.
    fn recycle(&mut self, _payload: Payload) {}

    /// Whether bulk transfers can start and end in such memory.
    fn carries(&self, place: Place) -> bool;

    /// The engine keeps the bytes valid until `finished_bulk` returns the token.
    fn send_bulk(&mut self, bulk: Bulk) -> Result<()>;

    /// Always called before the other end's `send_bulk`.
    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()>;

    fn finished_bulk(&mut self) -> Option<u32>;

    /// Whether a receiver can read such memory itself, by RDMA. A long message then needs nothing from its sender
    /// after the RTS.
    fn reads(&self, _place: Place) -> bool {
        false
    }

    /// Lets the other end read a send's bytes, if it can.
    fn expose(&mut self, _bulk: Bulk) -> Option<Exposed> {
        None
    }

    /// Starts reading from `address` at the other end into `bulk`, or returns false.
    fn read(&mut self, _bulk: Bulk, _address: u64, _key: &[u8]) -> bool {
        false
    }

    /// The token of a read that has ended.
    fn finished_read(&mut self) -> Option<u32> {
        None
    }

    /// For windows, if this network reaches other nodes' memory.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        None
    }

    /// What becomes readable after `arm`, if this network can wake a rank.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// True if the descriptor will become readable as soon as `progress` has anything to do.
    fn arm(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Whether everything that was taken has left this process.
    fn is_flushed(&self) -> bool;
}
