//! Lets a thread outside the gate, such as one that does file I/O, wake the rank's waits.

use crate::transport::shm::{INTRODUCTION_BIT, Node, ring};
use crate::{Engine, Result};
use std::sync::Arc;

/// While one exists, the engine counts as having work in flight.
#[derive(Clone)]
pub struct Waker(pub(crate) Arc<(Node, usize)>);

impl Waker {
    /// Makes waits poll again, and tasks that are `Step::Waiting` get a turn.
    pub fn wake(&self) {
        let (node, seat) = &*self.0;
        // Looking for introductions is harmless when there are none.
        ring(&node.desk(*seat).bell, INTRODUCTION_BIT);
    }
}

impl Engine {
    pub fn waker(&mut self) -> Result<Waker> {
        let waker = match self.waker.take() {
            Some(waker) => waker,
            None => Waker(Arc::new((self.node().remap()?, self.transport.shm.me.number))),
        };
        Ok(self.waker.insert(waker).clone())
    }
}
