//! What windows ask of a network that reaches another node's memory without its CPU.

use super::network::Exposed;
use crate::error::Result;
use crate::naming::{ProcessName, RequestId};
use rankwire_gpu::Place;
use std::any::Any;

/// Another process's registered memory, as this one reaches it. It must outlive the accesses that use it.
pub struct RemoteKey {
    pub owner: ProcessName,
    /// Whether it takes `RemoteAccess::Atomic`.
    pub has_atomics: bool,
    /// The network's own.
    pub handle: Box<dyn Any>,
}

pub enum Import {
    Ready(RemoteKey),
    /// There is no connection yet. The first packet makes one.
    NotYet,
    /// Only packets reach that process.
    Never,
}

/// On an aligned integer of 4 or 8 bytes. These are atomic with each other, and not with a CPU's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Add,
    And,
    Or,
    Xor,
    Swap,
    CompareAndSwap,
}

/// Accesses that are under way together happen in any order.
#[derive(Clone, Copy, Debug)]
pub enum RemoteAccess {
    /// Ends when the local bytes are free.
    Put {
        local: usize,
        len: usize,
        place: Place,
        remote: u64,
    },
    Get {
        local: usize,
        len: usize,
        place: Place,
        remote: u64,
    },
    /// `operand` and `result` are aligned host addresses. For a compare-and-swap the operand is the expected value, and
    /// the result holds the new one at first.
    Atomic {
        op: Atomic,
        operand: usize,
        result: usize,
        len: usize,
        remote: u64,
    },
    /// Ends when all earlier puts to the key's owner are in its memory.
    Flush,
}

pub trait RemoteMemory {
    /// Whether accesses can start and end in such memory.
    fn reaches(&self, place: Place) -> bool;

    /// Lets other processes read and write these bytes. `None` if they cannot be registered.
    fn register(&mut self, address: usize, len: usize) -> Option<Exposed>;

    /// `key` is what the owner's `register` gave.
    fn import(&mut self, owner: ProcessName, key: &[u8]) -> Import;

    /// # Safety
    /// The local bytes stay valid until `finished_access` returns the request, and the remote ones lie under `key`.
    unsafe fn start_access(&mut self, key: &RemoteKey, access: RemoteAccess, request: RequestId);

    /// One that `Network::progress` has seen end.
    fn finished_access(&mut self) -> Option<(RequestId, Result<()>)>;
}
