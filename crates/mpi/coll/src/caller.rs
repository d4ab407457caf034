//! Who runs a collective: a thread in a blocking call, or a task that moves on in the background.
//!
//! A collective is a future that suspends only in a [`Caller`]'s methods. A blocking caller waits inside them, so its
//! future finishes at the first poll.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use rankwire_engine::{Call, Engine, RequestId, Result, Step, TaskId};

use crate::tuning::{LOOKS_AT_START, MESSAGE_LOOKS_AT_START};

pub enum Caller<'a> {
    Blocking(&'a mut Call),
    /// A call that starts an operation, and tries to finish it before making a task. It never suspends.
    Starting(&'a mut Engine),
    Task(Rc<Task>),
}

#[derive(Default)]
pub struct Task {
    /// Set while the future is being polled.
    engine: Cell<Option<NonNull<Engine>>>,
    id: Cell<Option<TaskId>>,
    is_parked: Cell<bool>,
    /// It has done work in this turn that the engine has not seen.
    has_moved: Cell<bool>,
    /// The requests whose completion ends the parking.
    wakers: RefCell<Vec<RequestId>>,
}

impl Task {
    /// Runs `body` as far as it can go now, so that its first messages leave whether or not the program calls again
    /// soon, and the rest from progress. If it moves many `bytes`, all of it may be left to the progress thread.
    pub fn start<F: Future<Output = ()> + 'static>(
        engine: &mut Engine,
        bytes: u64,
        body: impl FnOnce(Caller<'static>) -> F,
    ) {
        let task = Rc::new(Task::default());
        let mut future = Box::pin(body(Caller::Task(task.clone())));
        let mut poll = move |task: &Task, engine: &mut Engine| {
            task.engine.set(Some(engine.into()));
            let polled = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            task.engine.set(None);
            polled
        };
        if !engine.offload(bytes) && poll(&task, engine).is_ready() {
            return;
        }
        engine.end_first_steps(bytes);
        engine.tasks.spawn(move |engine, id| {
            task.id.set(Some(id));
            task.wakers.borrow_mut().clear();
            if poll(&task, engine).is_ready() {
                return Step::Finished;
            }
            task.wakers.borrow().iter().for_each(|&request| engine.wake_on(request, id));
            match (task.is_parked.get(), task.has_moved.take()) {
                (true, _) => Step::Parked,
                (false, true) => Step::Moved,
                (false, false) => Step::Waiting,
            }
        });
    }

    /// Ends a parking. A task that has not had its first turn gets one anyway.
    pub fn wake(&self, engine: &mut Engine) {
        self.id.get().into_iter().for_each(|id| engine.tasks.wake(id));
    }
}

impl Caller<'_> {
    /// A task gives up the rest of its turn. It gets one in every round of progress, or if `parked_on` is given only
    /// when it is woken or one of those requests completes. A blocking caller makes a round of progress.
    async fn suspend(&mut self, parked_on: Option<impl Iterator<Item = RequestId>>) {
        let task = match self {
            Self::Blocking(call) => {
                call.progress();
                return;
            }
            Self::Starting(_) => unreachable!("a starting call does not wait"),
            Self::Task(task) => task,
        };
        task.is_parked.set(parked_on.is_some());
        task.wakers.borrow_mut().extend(parked_on.into_iter().flatten());
        let mut has_suspended = false;
        poll_fn(|_| if std::mem::replace(&mut has_suspended, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Lets a round of progress pass.
    pub async fn next_round(&mut self) {
        self.suspend(None::<std::iter::Empty<_>>).await
    }

    /// Says that the rank is not idle, though it has sent and received nothing, so that it does not sleep.
    pub fn note_progress(&self) {
        if let Self::Task(task) = self {
            task.has_moved.set(true);
        }
    }

    /// May end early.
    pub async fn park(&mut self, requests: impl IntoIterator<Item = RequestId>) {
        self.suspend(Some(requests.into_iter())).await
    }

    /// Waits for a request that was `started`, and finishes it.
    pub async fn wait(&mut self, started: Result<RequestId>) -> Result<()> {
        let request = started?;
        while !self.requests.is_complete(request) {
            match self {
                Self::Blocking(call) => return call.wait(request).into_result().map(drop),
                _ => self.park([request]).await,
            }
        }
        self.requests.finish(request).into_result().map(drop)
    }

    /// Runs a callback of the program's with the global lock released.
    pub async fn unlocked(&mut self, owner: u32, callback: impl FnOnce() -> Result<()> + 'static) -> Result<()> {
        if let Self::Blocking(call) = self {
            return call.working(callback);
        }
        let request = self.requests.manual(owner)?;
        self.tasks.defer(request, callback);
        self.wait(Ok(request)).await
    }

    /// How many times to look for a message before posting its receive. A task looks only in the call that starts it.
    #[inline(always)]
    pub fn message_looks(&mut self) -> u32 {
        match self {
            Self::Blocking(call) => call.spin_allowance(),
            Self::Task(task) if task.id.get().is_some() => 0,
            _ => message_looks_at_start(self),
        }
    }

    /// How many times to look at shared memory in a tight loop. A task leaves the looking to its next turn.
    #[inline(always)]
    pub fn spins(&mut self) -> u32 {
        match self {
            Self::Blocking(call) => call.spin_allowance(),
            Self::Starting(engine) => LOOKS_AT_START * u32::from(!engine.is_oversubscribed()),
            Self::Task(_) => 0,
        }
    }
}

pub fn message_looks_at_start(engine: &mut Engine) -> u32 {
    if engine.is_oversubscribed() { 1 } else { MESSAGE_LOOKS_AT_START }
}

const NOT_POLLED: &str = "a task's caller is used only by its future";

impl Deref for Caller<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        match self {
            Self::Blocking(call) => call,
            Self::Starting(engine) => engine,
            // SAFETY: as for `deref_mut`.
            Self::Task(task) => unsafe { task.engine.get().expect(NOT_POLLED).as_ref() },
        }
    }
}

impl DerefMut for Caller<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        match self {
            Self::Blocking(call) => call,
            Self::Starting(engine) => engine,
            // SAFETY: the poll under way has lent the engine, and a task has one caller. The reference cannot outlast
            // the poll, since suspending needs the caller too.
            Self::Task(task) => unsafe { task.engine.get().expect(NOT_POLLED).as_mut() },
        }
    }
}
