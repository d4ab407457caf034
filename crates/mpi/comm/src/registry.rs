//! The live communicators of a process, which tell whom it is connected to and what a request belongs to.

use rankwire_engine::{CommContext, Engine, Peer};
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::{Rc, Weak};

/// No handle of either C interface is this large with its top two bits clear.
const FIRST_OWNER: u32 = 0x3000_0000;

#[derive(Default)]
pub struct Registry {
    slots: RefCell<Vec<Weak<CommContext>>>,
    free: RefCell<Vec<usize>>,
}

impl Registry {
    pub fn comm_contexts(&self) -> impl Iterator<Item = Rc<CommContext>> {
        (0..self.slots.borrow().len()).filter_map(|slot| self.slots.borrow()[slot].upgrade())
    }

    pub fn includes(&self, peer: Peer) -> bool {
        self.comm_contexts()
            .any(|comm_context| comm_context.local().contains(peer) || comm_context.remote().contains(peer))
    }

    /// The processes of other jobs that this one shares a communicator with.
    pub fn other_jobs_peers(&self, engine: &Engine) -> HashSet<Peer> {
        let (world, mut found) = (engine.transport.world(), HashSet::new());
        for comm_context in self.comm_contexts() {
            found.extend(
                comm_context.local().peers().chain(comm_context.remote().peers()).filter(|&peer| !world.contains(peer)),
            );
        }
        found
    }
}

/// A communicator's place in the registry, until it is dropped.
pub struct Entry {
    registry: Rc<Registry>,
    slot: usize,
}

impl Entry {
    pub fn new(engine: &mut Engine, comm_context: &Rc<CommContext>) -> Self {
        let registry = engine.extension::<Registry>();
        let mut slots = registry.slots.borrow_mut();
        let slot = registry.free.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(Weak::new());
            slots.len() - 1
        });
        slots[slot] = Rc::downgrade(comm_context);
        Self { registry: registry.clone(), slot }
    }

    /// An owner that no other live communicator has.
    pub fn owner(&self) -> u32 {
        FIRST_OWNER + self.slot as u32
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.registry.free.borrow_mut().push(self.slot);
    }
}
