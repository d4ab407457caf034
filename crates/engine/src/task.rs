//! Work that goes on in the background of whatever call makes progress: nonblocking collectives, window servers.

use crate::gate::Call;
use crate::{Engine, Result};
use std::collections::VecDeque;

/// What a task's turn came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It got somewhere, and wants a turn in every round.
    Moved,
    /// It got nowhere, and wants a turn in every round. The rank may sleep until a packet or a nudge comes.
    Waiting,
    /// It wants no turn until `wake_task`, or the completion of a request given to `wake_on`.
    Parked,
    Finished,
}

/// Stale ids are harmless: they at most give another task a turn that it did not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(u32);

type Body = Box<dyn FnMut(&mut Engine, TaskId) -> Step>;
pub(crate) type Deferred = Box<dyn FnOnce(&mut Call) -> Result<()>>;

#[derive(Default)]
struct Slot {
    body: Option<Body>,
    queued: bool,
}

#[derive(Default)]
pub(crate) struct Tasks {
    slots: Vec<Slot>,
    free: Vec<TaskId>,
    queue: VecDeque<TaskId>,
    pub deferred: VecDeque<Deferred>,
}

impl Tasks {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.deferred.is_empty()
    }
}

impl Engine {
    /// Adds a task, which gets its first turn in the next round of progress. A task never makes progress itself.
    pub fn spawn(&mut self, task: impl FnMut(&mut Engine, TaskId) -> Step + 'static) -> TaskId {
        let id = self.tasks.free.pop().unwrap_or_else(|| {
            self.tasks.slots.push(Slot::default());
            TaskId(self.tasks.slots.len() as u32 - 1)
        });
        self.tasks.slots[id.0 as usize].body = Some(Box::new(task));
        self.wake_task(id);
        id
    }

    pub fn wake_task(&mut self, id: TaskId) {
        if !std::mem::replace(&mut self.tasks.slots[id.0 as usize].queued, true) {
            self.events += 1;
            self.tasks.queue.push_back(id);
        }
    }

    /// Runs `work` at the end of a round of `Call::progress`, where it may use `Call::outside` for a user's callback.
    pub fn defer(&mut self, work: impl FnOnce(&mut Call) -> Result<()> + 'static) {
        self.tasks.deferred.push_back(Box::new(work));
    }

    #[inline(never)]
    pub(crate) fn run_tasks(&mut self) {
        for _ in 0..self.tasks.queue.len() {
            let Some(id) = self.tasks.queue.pop_front() else { break };
            let Some(mut body) = std::mem::take(&mut self.tasks.slots[id.0 as usize]).body else { continue };
            let step = body(self, id);
            self.events += u64::from(matches!(step, Step::Moved | Step::Finished));
            let slot = &mut self.tasks.slots[id.0 as usize];
            if step == Step::Finished {
                self.tasks.free.push(id);
                continue;
            }
            slot.body = Some(body);
            if step != Step::Parked && !std::mem::replace(&mut slot.queued, true) {
                self.tasks.queue.push_back(id);
            }
        }
    }
}
