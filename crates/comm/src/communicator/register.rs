//! The live communicators of a process, which tell whom it is connected to and what a request belongs to.

use rankwire_engine::{Channel, Engine, Peer};
use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// No handle of either C interface is this large with its top two bits clear.
const FIRST_OWNER: u32 = 0x3000_0000;

#[derive(Default)]
pub struct Register {
    slots: RefCell<Vec<Weak<Channel>>>,
    free: RefCell<Vec<usize>>,
}

impl Register {
    /// The channels with this owner. A binding may give several the same one.
    pub fn owned_by(&self, owner: u32) -> Vec<Rc<Channel>> {
        self.slots.borrow().iter().filter_map(Weak::upgrade).filter(|channel| channel.owner.get() == owner).collect()
    }

    pub fn includes(&self, peer: Peer) -> bool {
        let includes = |channel: Rc<Channel>| channel.local().contains(peer) || channel.remote().contains(peer);
        self.slots.borrow().iter().filter_map(Weak::upgrade).any(includes)
    }
}

/// A communicator's place in the register, until it is dropped.
pub struct Entry {
    register: Rc<Register>,
    slot: usize,
}

impl Entry {
    pub fn new(engine: &mut Engine, channel: &Rc<Channel>) -> Self {
        let register = engine.extension::<Register>();
        let mut slots = register.slots.borrow_mut();
        let slot = register.free.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(Weak::new());
            slots.len() - 1
        });
        slots[slot] = Rc::downgrade(channel);
        Self { register: register.clone(), slot }
    }

    /// An owner that no other live communicator has.
    pub fn owner(&self) -> u32 {
        FIRST_OWNER + self.slot as u32
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.register.free.borrow_mut().push(self.slot);
    }
}
