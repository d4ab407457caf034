//! A first-come, first-served lock for operations that go on in the background.

use rankwire_engine::{Engine, RequestId, Result, Status};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

#[derive(Default)]
pub struct FifoLock {
    is_taken: Cell<bool>,
    waiting: RefCell<VecDeque<RequestId>>,
}

impl FifoLock {
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.is_taken.get()
    }

    /// A request that completes when the turn has come. The caller must then `end` it.
    pub fn take(&self, engine: &mut Engine, owner: u32) -> Result<RequestId> {
        if !self.is_taken.replace(true) {
            return Ok(RequestId::DONE);
        }
        engine.requests.manual(owner).inspect(|&turn| self.waiting.borrow_mut().push_back(turn))
    }

    pub fn end(&self, engine: &mut Engine) {
        let next = self.waiting.borrow_mut().pop_front();
        match next {
            Some(turn) => engine.complete(turn, Ok(Status::default())),
            None => self.is_taken.set(false),
        }
    }
}
