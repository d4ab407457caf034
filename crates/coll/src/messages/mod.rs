//! Runs an operation as a plan over point-to-point messages: at once, or as a task.

#[allow(unsafe_code)]
mod execution;
mod planning;
mod rooted;

use std::cell::Cell;
use std::rc::Rc;

use rankwire_engine::{Buffer, Call, Engine, Pattern, Result, Status, Step, Tag};

use crate::collectives::Party;
use crate::memory::Spare;
use crate::operation::Kind;
use crate::{Operation, Operator};
use execution::{Execution, Rest};
pub(crate) use execution::{kernel_alignment, no_kernel};

/// What an engine keeps from one collective to the next.
#[derive(Default)]
pub(crate) struct Stock {
    pub heap: Spare,
    execution: Cell<Option<Box<Execution>>>,
}

impl Stock {
    #[inline(always)]
    fn take(&self) -> Box<Execution> {
        self.execution.take().unwrap_or_default()
    }

    #[inline(always)]
    fn finish(&self, mut execution: Box<Execution>) -> Result<()> {
        let result = execution.finish(&self.heap);
        self.execution.set(Some(execution));
        result
    }
}

/// Whom an operation's messages go to. `None` for a local one.
type Link<'a> = Option<(&'a Party, Tag)>;

pub(crate) fn run(call: &mut Call, party: &Party, tag: Tag, operation: &Operation) -> Result<()> {
    let stock = party.stock(call);
    run_with(call, stock, Some((party, tag)), operation)
}

/// `inout = input op inout`. The buffers have been located, and are equally long.
pub fn reduce_local(call: &mut Call, operator: Operator, input: Buffer, inout: Buffer) -> Result<()> {
    let stock = call.extension::<Stock>();
    run_with(call, &stock, None, &Operation::folding(Kind::ReduceLocal, operator, Some(input), inout))
}

#[inline(always)]
fn run_with(call: &mut Call, stock: &Stock, link: Link, operation: &Operation) -> Result<()> {
    let mut execution = stock.take();
    execution.prepare(call, &stock.heap, link.map(|link| link.0), operation)?;
    while !execution.is_finished() {
        if let Err(error) = run_round(call, &mut execution, link, operation) {
            execution.abandon(call);
            return Err(error);
        }
    }
    stock.finish(execution)
}

/// An error means that waiting failed.
#[inline(always)]
fn run_round(call: &mut Call, execution: &mut Execution, link: Link, operation: &Operation) -> Result<()> {
    match (execution.start_round(call, link, operation), link) {
        (Rest::Receive(from, buffer), Some((party, tag))) => {
            let completion = call.receive(party.channel.library(), Pattern::exactly(from, tag), buffer)?;
            execution.note(completion.into_result().map(drop));
        }
        (Rest::Fold(fold), _) => execution.note(call.outside(|| fold.run())),
        _ => {}
    }
    if !execution.pending.is_empty() {
        call.wait_for_all(&execution.pending)?;
        execution.reap(call);
    }
    Ok(())
}

type Then = Box<dyn FnOnce(&mut Engine, Result<()>)>;

pub(crate) fn start(engine: &mut Engine, party: Rc<Party>, tag: Tag, operation: Operation, then: Then) {
    let stock = party.stock(engine);
    let mut execution = stock.take();
    if let Err(error) = execution.prepare(engine, &stock.heap, Some(&party), &operation) {
        return then(engine, Err(error));
    }
    let mut task = Some(Task { party, tag, operation, execution, then });
    // The first messages leave now, whether or not the program calls again soon.
    if Task::advance(&mut task, engine).is_some() {
        engine.spawn(move |engine, id| match Task::advance(&mut task, engine) {
            Some(awaited) => {
                engine.wake_on(awaited, id);
                Step::Parked
            }
            None => Step::Finished,
        });
    }
}

struct Task {
    party: Rc<Party>,
    tag: Tag,
    operation: Operation,
    execution: Box<Execution>,
    then: Then,
}

impl Task {
    /// Goes as far as it can. Returns a request that it must wait for, or ends the task.
    fn advance(task: &mut Option<Task>, engine: &mut Engine) -> Option<rankwire_engine::RequestId> {
        let running = task.as_mut()?;
        loop {
            running.execution.reap(engine);
            if let Some(&awaited) = running.execution.pending.last() {
                return Some(awaited);
            }
            if running.execution.is_finished() {
                break;
            }
            running.start_round(engine);
        }
        let Task { party, execution, then, .. } = task.take()?;
        let result = party.stock(engine).finish(execution);
        then(engine, result);
        None
    }

    fn start_round(&mut self, engine: &mut Engine) {
        let channel = &self.party.channel;
        let started = match self.execution.start_round(engine, Some((&self.party, self.tag)), &self.operation) {
            Rest::Nothing => return,
            Rest::Receive(from, buffer) => {
                engine.start_receive(channel.library(), Pattern::exactly(from, self.tag), buffer)
            }
            Rest::Fold(fold) => engine.manual_request(channel.owner.get()).inspect(|&request| {
                engine.defer(move |call| {
                    let result = call.outside(|| fold.run());
                    call.complete(request, result.map(|()| Status::default()));
                    Ok(())
                });
            }),
        };
        self.execution.track(started);
    }
}
