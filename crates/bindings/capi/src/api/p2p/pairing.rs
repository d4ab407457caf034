//! How the two ends of a partitioned transfer find each other.
//!
//! The receiver sends its tag, its partitions and the context that it opened. All such messages have one tag on the communicator's
//! collective context, so they arrive in the order of their making, and the sender matches them by the tag inside.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use rankwire_engine::{self as engine, CommContext, ContextId, Pattern, Step, TaskId};

use crate::buffers::Allocation;
use crate::prelude::*;

/// The lowest tag that is no wildcard.
const TAG: engine::Tag = engine::Tag(i32::MIN + 1);

/// What the receiver tells the sender.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Message {
    pub context: ContextId,
    pub tag: i32,
    pub partitions: u64,
    /// The bytes in one partition.
    pub each: u64,
}

/// One transfer's pairing, which may not have come yet.
#[derive(Default)]
pub struct Pairing {
    pub message: OnceCell<Result<Message>>,
    /// Woken when it comes.
    pub task: Cell<Option<TaskId>>,
}

impl Pairing {
    fn resolve(&self, engine: &mut Engine, message: Result<Message>) {
        self.message.get_or_init(|| message);
        self.task.get().into_iter().for_each(|task| engine.tasks.wake(task));
    }
}

/// The pairings from one rank, by tag, oldest first. No queue is empty.
#[derive(Default)]
struct FromRank {
    /// A task receives for as long as there are any.
    awaited: HashMap<i32, VecDeque<Rc<Pairing>>>,
    early: HashMap<i32, VecDeque<Message>>,
}

#[derive(Default)]
struct ByRank(RefCell<HashMap<u32, Rc<RefCell<FromRank>>>>);

fn take_oldest<T>(queues: &mut HashMap<i32, VecDeque<T>>, tag: i32) -> Option<T> {
    let queue = queues.get_mut(&tag)?;
    let oldest = queue.pop_front();
    if queue.is_empty() {
        queues.remove(&tag);
    }
    oldest
}

pub fn announce(engine: &mut Engine, comm: &CommRef, to: engine::Rank, message: Message) -> Result<()> {
    engine.send_copy(comm.comm_context().collective(), to, TAG, bytemuck::bytes_of(&message))
}

/// The next pairing from this rank with this tag.
pub fn expect(engine: &mut Engine, comm: &CommRef, from: engine::Rank, tag: Tag) -> Result<Rc<Pairing>> {
    let shared = comm.object().extension::<ByRank>().0.borrow_mut().entry(from.0).or_default().clone();
    let (mut queues, pairing) = (shared.borrow_mut(), Rc::<Pairing>::default());
    if let Some(message) = take_oldest(&mut queues.early, tag.0) {
        pairing.resolve(engine, Ok(message));
        return Ok(pairing);
    }
    if queues.awaited.is_empty() {
        let place = Rc::new(Allocation::new(size_of::<Message>(), align_of::<Message>())?);
        let (comm_context, queues) = (comm.comm_context().clone(), shared.clone());
        let mut listener = Listener { comm_context, from, queues, place, receive: None };
        engine.tasks.spawn(move |engine, task| listener.advance(engine, task));
    }
    queues.awaited.entry(tag.0).or_default().push_back(pairing.clone());
    Ok(pairing)
}

/// Receives one rank's pairings, one at a time.
struct Listener {
    comm_context: Rc<CommContext>,
    from: engine::Rank,
    queues: Rc<RefCell<FromRank>>,
    place: Rc<Allocation>,
    receive: Option<RequestId>,
}

impl Listener {
    fn advance(&mut self, engine: &mut Engine, task: TaskId) -> Step {
        while !self.queues.borrow().awaited.is_empty() {
            let received = self.next(engine, task);
            let FromRank { awaited, early } = &mut *self.queues.borrow_mut();
            match received {
                Ok(None) => return Step::Parked,
                Ok(Some(message)) => match take_oldest(awaited, message.tag) {
                    Some(pairing) => pairing.resolve(engine, Ok(message)),
                    None => early.entry(message.tag).or_default().push_back(message),
                },
                Err(error) => {
                    awaited.drain().flat_map(|(_, all)| all).for_each(|each| each.resolve(engine, Err(error.clone())));
                }
            }
        }
        Step::Finished
    }

    /// `None` until a message has come, which then wakes `task`.
    fn next(&mut self, engine: &mut Engine, task: TaskId) -> Result<Option<Message>> {
        let id = match self.receive.take() {
            Some(id) => id,
            None => {
                let buffer = self.place.buffer(size_of::<Message>() as u64);
                let id =
                    engine.start_receive(self.comm_context.collective(), Pattern::exactly(self.from, TAG), buffer)?;
                engine.requests.keep_with(id, Box::new(self.place.clone()));
                id
            }
        };
        if engine.requests.is_complete(id) {
            return engine.requests.finish(id).into_result().map(|_| Some(self.place.read()));
        }
        engine.wake_on(id, task);
        self.receive = Some(id);
        Ok(None)
    }
}
