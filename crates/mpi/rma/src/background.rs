//! Short operations wait at their origin for company. This sends them on at the next round of progress, if no flush has.

use rankwire_engine::{Engine, Step, TaskId};
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

pub(crate) trait Waiting {
    /// True once nothing is left.
    fn advance(&self, engine: &mut Engine) -> bool;

    fn is_listed(&self) -> &Cell<bool>;
}

/// One for all of an engine's windows.
#[derive(Default)]
pub(crate) struct Background {
    task: OnceCell<TaskId>,
    list: RefCell<Vec<Rc<dyn Waiting>>>,
}

impl Background {
    #[inline]
    pub fn add(self: &Rc<Self>, engine: &mut Engine, waiting: &Rc<impl Waiting + 'static>) {
        if !waiting.is_listed().replace(true) {
            self.list.borrow_mut().push(waiting.clone());
            let task = *self.task.get_or_init(|| {
                let this = self.clone();
                engine.tasks.spawn(move |engine, _| this.take_turn(engine))
            });
            engine.tasks.wake(task);
        }
    }

    fn take_turn(&self, engine: &mut Engine) -> Step {
        let mut turn = self.list.take();
        turn.retain(|waiting| {
            let is_done = waiting.advance(engine);
            waiting.is_listed().set(!is_done);
            !is_done
        });
        let list = &mut *self.list.borrow_mut();
        turn.append(list);
        *list = turn;
        if list.is_empty() { Step::Parked } else { Step::Waiting }
    }
}
