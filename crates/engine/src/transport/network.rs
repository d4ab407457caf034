//! What the engine asks of a network. Matching and flow control stay above it.

use crate::naming::ProcessName;
use crate::{Header, Result};
use rankwire_gpu::Place;

/// A packet that has come in.
pub struct Arrival {
    pub from: ProcessName,
    pub header: Header,
    pub payload: Vec<u8>,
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

/// What a round of progress found. Each call that it spares is on the path of every short message.
#[derive(Clone, Copy, Debug)]
pub struct Polled {
    /// How many times to call `receive`.
    pub arrivals: usize,
    /// Bytes of a bulk transfer may have moved, so that the rank must not go to sleep.
    pub bulk_moved: bool,
    /// Whether to call `finished_bulk`.
    pub bulk_finished: bool,
}

/// Reliable packets, in order within each pair. Nothing blocks, and peers connect on first use.
pub trait Network {
    /// The longest payload of a packet: at least 4 KiB.
    fn longest_payload(&self) -> usize;

    /// Takes a packet whose `len` payload bytes `fill` writes, or returns false if it must be offered again later.
    fn send(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool>;

    /// Does a little work. Called once in each round of progress, before `receive` and `finished_bulk`.
    fn progress(&mut self) -> Result<Polled>;

    fn receive(&mut self) -> Option<Arrival>;

    /// Gives an arrival's payload back for reuse.
    fn recycle(&mut self, _payload: Vec<u8>) {}

    /// Whether bulk transfers can start and end in such memory.
    fn carries(&self, place: Place) -> bool;

    /// The engine keeps the bytes valid until `finished_bulk` returns the token.
    fn send_bulk(&mut self, bulk: Bulk) -> Result<()>;

    /// Always called before the other end's `send_bulk`.
    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()>;

    fn finished_bulk(&mut self) -> Option<u32>;

    /// Whether everything that was taken has left this process.
    fn is_flushed(&self) -> bool;
}
