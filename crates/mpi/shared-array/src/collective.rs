//! An array that the ranks of a communicator load together, each for one GPU.

use rankwire_comm::Communicator;
use rankwire_engine::{Call, Error, ErrorClass, Result, SharedMemory};

use crate::{Array, Request, load::load, participants::Participants};

/// The part of such an array that belongs to the engine, and so stays under the global lock.
pub struct CollectiveArray {
    /// A duplicate, so that freeing need not be ordered with the program's collectives.
    ranks: Communicator,
    node_memory: Option<SharedMemory>,
}

impl CollectiveArray {
    /// Collective. A rank that has found fault with its own arguments passes the error, and all fail together.
    ///
    /// # Safety
    /// At the root, `source` is the address of the whole array, on the host or on a GPU. The request names one GPU.
    /// The array is not used once the second result has been dropped.
    pub unsafe fn load(
        call: &mut Call,
        ranks: &Communicator,
        request: Result<Request>,
        source: usize,
    ) -> Result<(Array, Self)> {
        if ranks.is_inter() {
            return Err(Error::new(ErrorClass::Comm, "an intercommunicator cannot share an array: merge it first"));
        }
        let ranks = ranks.duplicate(call)?;
        // SAFETY: the root's `source` holds the whole array, and `self` keeps the node memory.
        let (array, node_memory) =
            unsafe { load(&mut Participants::Ranks(call, ranks.collectives()), request, source) }?;
        Ok((array, Self { ranks, node_memory }))
    }

    /// Collective. `array` is the one that was loaded with this.
    pub fn free(self, call: &mut Call, mut array: Array) -> Result<()> {
        let released = array.allocations.release(&mut Participants::Ranks(call, self.ranks.collectives()));
        drop(self.node_memory);
        released
    }
}
