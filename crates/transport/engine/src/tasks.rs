//! Work that goes on in the background of whatever call makes progress: nonblocking collectives, window servers.
//!
//! A task is a function on an `E`, which is the engine.

use crate::error::Result;
use crate::naming::RequestId;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What a task's turn came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It got somewhere, and wants a turn in every round.
    Moved,
    /// It got nowhere, and wants a turn in every round. The rank may sleep until a packet comes or a peer wakes it.
    Waiting,
    /// It wants no turn until `Tasks::wake`, or the completion of a request given to `Engine::wake_on`.
    Parked,
    Finished,
}

/// Stale ids are harmless: they at most give another task a turn that it did not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(u32);

type Body<E> = Box<dyn FnMut(&mut E, TaskId) -> Step>;
pub(crate) type Deferred = (RequestId, Box<dyn FnOnce() -> Result<()>>);

struct Slot<E> {
    body: Option<Body<E>>,
    queued: bool,
}

pub struct Tasks<E> {
    slots: Vec<Slot<E>>,
    free: Vec<TaskId>,
    queue: VecDeque<TaskId>,
    pub(crate) deferred: VecDeque<Deferred>,
    /// How many times a task has been woken.
    pub(crate) wakes: u64,
    pub(crate) is_running: bool,
    /// Starts the progress thread, unless it runs already.
    pub(crate) thread_starter: Option<Box<dyn FnOnce()>>,
    /// Counts started operations and polls of the network. A rank on another node cannot wake the progress thread for an
    /// operation that has sent nothing yet, so the thread watches this, without the global lock.
    pub(crate) activity: Arc<AtomicU32>,
}

impl<E> Tasks<E> {
    pub(crate) fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            queue: VecDeque::new(),
            deferred: VecDeque::new(),
            wakes: 0,
            is_running: false,
            thread_starter: None,
            activity: Arc::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.deferred.is_empty()
    }

    /// Adds a task, which gets its first turn in the next round of progress. A task never makes progress itself.
    pub fn spawn(&mut self, task: impl FnMut(&mut E, TaskId) -> Step + 'static) -> TaskId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { body: None, queued: false });
            TaskId(self.slots.len() as u32 - 1)
        });
        self.slots[id.0 as usize].body = Some(Box::new(task));
        self.wake(id);
        self.need_progress_thread();
        id
    }

    /// For anything that may still be under way when the program leaves MPI.
    #[inline(always)]
    pub(crate) fn need_progress_thread(&mut self) {
        self.count_activity();
        if self.thread_starter.is_some() {
            self.start_progress_thread();
        }
    }

    #[inline(always)]
    pub(crate) fn count_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[cold]
    fn start_progress_thread(&mut self) {
        self.thread_starter.take().into_iter().for_each(|start| start());
    }

    pub fn wake(&mut self, id: TaskId) {
        if !std::mem::replace(&mut self.slots[id.0 as usize].queued, true) {
            self.wakes += 1;
            self.queue.push_back(id);
        }
    }

    /// Has a waiting thread run a callback of the program's with the global lock released, and then complete the
    /// manual `request` with its result.
    pub fn defer(&mut self, request: RequestId, callback: impl FnOnce() -> Result<()> + 'static) {
        self.deferred.push_back((request, Box::new(callback)));
    }

    /// Gives a turn to each queued task of `engine`, whose `tasks` these are. True if any got somewhere.
    #[inline(never)]
    pub(crate) fn run(engine: &mut E, tasks: impl Fn(&mut E) -> &mut Self) -> bool {
        let (wakes, mut moved) = (tasks(engine).wakes, false);
        tasks(engine).is_running = true;
        for _ in 0..tasks(engine).queue.len() {
            let Some(id) = tasks(engine).queue.pop_front() else { break };
            let slot = &mut tasks(engine).slots[id.0 as usize];
            slot.queued = false;
            let Some(mut body) = slot.body.take() else { continue };
            let step = body(engine, id);
            moved |= matches!(step, Step::Moved | Step::Finished);
            let Self { slots, free, queue, .. } = tasks(engine);
            if step == Step::Finished {
                free.push(id);
                continue;
            }
            let slot = &mut slots[id.0 as usize];
            slot.body = Some(body);
            if step != Step::Parked && !std::mem::replace(&mut slot.queued, true) {
                queue.push_back(id);
            }
        }
        tasks(engine).is_running = false;
        moved || tasks(engine).wakes != wakes
    }
}
