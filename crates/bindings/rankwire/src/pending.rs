//! The operations that one scope has in flight. Dropping the table cancels and awaits them, in a panic too.

use crate::lock::{enter, enter_and_tell};
use crate::watch::Done;
use rankwire_engine::{Call, RequestId, Result, Status};
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy)]
enum Slot {
    Message(RequestId),
    /// It cannot be cancelled.
    Collective(RequestId),
    /// With the next free one.
    Free(Option<u32>),
}

/// Stands for one operation, until it is given back to [`PendingTable::finish`].
pub(crate) struct Pending {
    request: RequestId,
    /// An operation that was done at once takes none.
    slot: Option<u32>,
}

thread_local! {
    /// The room of the thread's last scope, so that the next one allocates nothing.
    static SPARE: Cell<Vec<Slot>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct PendingTable {
    slots: RefCell<Vec<Slot>>,
    first_free: Cell<Option<u32>>,
}

#[inline(always)]
fn wait(name: &'static str, request: RequestId) -> Result<Status> {
    enter_and_tell(
        name,
        |call| call.wait(request).into_result(),
        |_| Done { request: Some(request), ..Done::default() },
    )
}

impl PendingTable {
    #[inline(always)]
    pub fn new() -> Self {
        Self { slots: SPARE.try_with(Cell::take).unwrap_or_default().into(), first_free: Cell::new(None) }
    }

    #[inline(always)]
    pub fn add_message(&self, request: RequestId) -> Pending {
        Pending { request, slot: (request != RequestId::DONE).then(|| self.add(Slot::Message(request))) }
    }

    pub fn add_collective(&self, request: RequestId) -> Pending {
        Pending { request, slot: Some(self.add(Slot::Collective(request))) }
    }

    #[inline(always)]
    fn add(&self, slot: Slot) -> u32 {
        let mut slots = self.slots.borrow_mut();
        let Some(index) = self.first_free.get() else {
            slots.push(slot);
            return slots.len() as u32 - 1;
        };
        if let Slot::Free(next) = std::mem::replace(&mut slots[index as usize], slot) {
            self.first_free.set(next);
        }
        index
    }

    #[inline(always)]
    pub fn finish(&self, Pending { request, slot }: Pending) -> Result<Status> {
        let Some(index) = slot else { return Ok(Status::default()) };
        self.slots.borrow_mut()[index as usize] = Slot::Free(self.first_free.replace(slot));
        wait("wait", request)
    }

    /// Waits for all, and returns the first failure.
    #[inline(always)]
    pub fn finish_all(&mut self) -> Result<()> {
        let (slots, mut result) = (self.slots.get_mut(), Ok(()));
        for slot in &*slots {
            if let Slot::Message(request) | Slot::Collective(request) = *slot
                && let Err(error) = wait("the end of a scope", request)
            {
                result = result.and(Err(error));
            }
        }
        slots.clear();
        result
    }

    /// Failures here are dropped, since the scope is already ending with another.
    #[cold]
    fn cancel_all(&mut self) {
        for slot in self.slots.get_mut() {
            if let Slot::Message(request) = *slot {
                enter("cancel", |call| call.cancel(request));
            }
        }
        let _ = self.finish_all();
    }
}

impl Drop for PendingTable {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.slots.get_mut().is_empty() {
            self.cancel_all();
        }
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(self.slots.get_mut())));
    }
}

impl Pending {
    /// Makes progress first.
    pub fn is_complete(&self) -> Result<bool> {
        let test = |call: &mut Call| {
            call.poll();
            call.requests.is_complete(self.request)
        };
        Ok(enter_and_tell("is_complete", test, |is_complete| Done { found_nothing: !is_complete, ..Done::default() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_that_never_drains_reuses_its_slots() {
        let _world = crate::init().unwrap();
        let mut table = PendingTable::new();
        let start = || {
            let request = enter("test", |call| call.requests.finished(0, Status::default())).unwrap();
            table.add_message(request)
        };
        let mut older = start();
        for _ in 0..100 {
            table.finish(std::mem::replace(&mut older, start())).unwrap();
        }
        assert_eq!(table.slots.borrow().len(), 2);
        table.finish_all().unwrap();
    }
}
