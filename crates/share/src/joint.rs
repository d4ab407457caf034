//! An array that the ranks of a communicator load together, each for one GPU.

use rankwire_coll::{Collectives, Root};
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Error, ErrorClass, Result, SharedMemory};

use crate::{Array, Request, load::load, team::Team};

/// The part of such an array that belongs to the engine, and so stays inside the gate.
pub struct Joint {
    /// A duplicate, so that freeing need not be ordered with the program's collectives.
    ranks: Communicator,
    node_memory: Option<SharedMemory>,
}

impl Joint {
    /// Collective. A rank that has found fault with its own arguments passes the error, and all fail together.
    ///
    /// # Safety
    /// At the root, `source` is the address of the whole array, on the host or on a GPU. The request names one GPU.
    /// The array is not used once the joint has been dropped.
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
        // SAFETY: the caller's contract.
        let (array, node_memory) = unsafe { load(&mut Ranks(call, ranks.collectives()), request, source) }?;
        Ok((array, Self { ranks, node_memory }))
    }

    /// Collective. `array` is the one that came with this joint.
    pub fn free(self, call: &mut Call, mut array: Array) -> Result<()> {
        let released = array.holdings.release(&mut Ranks(call, self.ranks.collectives()));
        drop(self.node_memory);
        released
    }
}

struct Ranks<'a>(&'a mut Call, &'a Collectives);

impl Team for Ranks<'_> {
    fn rank(&self) -> u32 {
        self.1.me() as u32
    }

    fn size(&self) -> u32 {
        self.1.peers() as u32
    }

    fn gather_bytes(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        self.1.allgather(self.0, mine)
    }

    fn broadcast(&mut self, bytes: &mut [u8], root: u32) -> Result<()> {
        self.1.broadcast(self.0, Root::Rank(root as usize), bytes)
    }

    fn node(&self) -> u64 {
        self.0.node_of(self.0.me()).into()
    }

    fn node_memory(&mut self, holder: u32, bytes: usize) -> Result<Option<SharedMemory>> {
        let made = (holder == self.rank()).then(|| self.0.share(bytes as u64)).transpose();
        let made = <dyn Team>::agree(self, made)?;
        let addresses = self.1.allgather(self.0, &[made.as_ref().map(SharedMemory::address).unwrap_or_default()])?;
        Ok(made.or_else(|| self.0.map(addresses[holder as usize]).ok()))
    }
}
