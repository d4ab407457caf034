//! Lets a thread without the global lock, such as one that does file I/O, wake the rank's waits.

use super::shm::{ATTENTION_BIT, ControlBlock, LocalRank, Node, ring};
use crate::error::Result;
use std::sync::Arc;

/// While one exists, the engine counts as having work in flight.
#[derive(Clone)]
pub struct Waker(Arc<(Node, usize)>);

impl Waker {
    pub(crate) fn new(me: &LocalRank) -> Result<Self> {
        Ok(Self(Arc::new((me.node.remap()?, me.index))))
    }

    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Makes waits poll again, and tasks that are `Step::Waiting` get a turn.
    pub fn wake(&self) {
        ring(&self.control_block().bell, ATTENTION_BIT);
    }

    pub(crate) fn control_block(&self) -> &ControlBlock {
        self.0.0.control_block(self.0.1)
    }
}
