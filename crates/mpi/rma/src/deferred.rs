//! Operations that go on in the background at their origin, because they wait for its GPU.
//!
//! Such an operation holds back nothing else, except later accumulates on the same target, which must keep their order.
//! It sends nothing until it is ready, so the target's server never waits for it.

use crate::client::Client;
use crate::data::Data;
use crate::memory::LockMemory;
use crate::region::Footprint;
use crate::update::Update;
use crate::wire::Action;
use rankwire_engine::{Engine, RequestId, Result, Step};
use std::iter::once;
use std::rc::Rc;

/// Starts some work once the stage before has ended well.
type Stage = Box<dyn FnOnce(&mut Engine) -> Result<RequestId>>;
type Stages = Box<dyn Iterator<Item = Stage>>;

fn stage(start: impl FnOnce(&mut Engine) -> Result<RequestId> + 'static) -> Stage {
    Box::new(start)
}

fn copy(to: Data, from: Data) -> Stage {
    stage(move |engine| to.copy_from(engine, &from))
}

pub(crate) struct Deferred {
    pub action: Action,
    pub footprint: Footprint,
    pub operand: Data,
    pub result: Data,
    /// Buffers that have yet to be copied into the operand, one after the other.
    pub operand_parts: Vec<Data>,
    /// The target's bytes and its lock, if they are mapped here.
    pub direct: Option<(Data, Rc<LockMemory>)>,
    /// Whether the next accumulate must wait until the result has arrived.
    pub result_comes_first: bool,
}

impl Deferred {
    /// Performs the operation once `ready` has completed. Returns its number in `client`.
    pub fn start(self, engine: &mut Engine, client: Rc<Client>, ready: RequestId) -> Result<u64> {
        let is_update = matches!(self.action, Action::Update { .. });
        let turn = if is_update { client.updates.take(engine, 0) } else { Ok(RequestId::DONE) };
        let mut awaited = turn.inspect_err(|_| engine.requests.release(ready))?;
        let number = client.defer();
        let mut stages = once(stage(move |_| Ok(ready))).chain(self.stages(client.clone()));
        // Gives the request to wait for, or `None` at the end.
        let mut advance = move |engine: &mut Engine| {
            let outcome = loop {
                if !engine.requests.is_complete(awaited) {
                    return Some(awaited);
                }
                let ended = engine.requests.finish(awaited).into_result();
                match ended.and_then(|_| stages.next().map(|start| start(engine)).transpose()) {
                    Ok(Some(request)) => awaited = request,
                    last => break last.map(drop),
                }
            };
            if is_update {
                client.updates.end(engine);
            }
            client.end_deferral(engine, number, outcome);
            None
        };
        if advance(engine).is_some() {
            engine.tasks.spawn(move |engine, task| {
                advance(engine).map(|awaited| engine.wake_on(awaited, task)).map_or(Step::Finished, |()| Step::Parked)
            });
        }
        Ok(number)
    }

    fn stages(self, client: Rc<Client>) -> impl Iterator<Item = Stage> {
        let Self { action, footprint, operand, result, operand_parts, direct, result_comes_first } = self;
        let whole = operand.clone();
        let gather = operand_parts.into_iter().scan(0, move |end, part| {
            *end += part.len();
            Some(copy(whole.part(*end - part.len()..*end), part))
        });
        let perform: Stages = match (direct, action) {
            (None, _) => Box::new(once(stage(move |engine| {
                client.post(engine, action, &footprint, &operand, &result)?;
                if result_comes_first { client.promise(engine, None) } else { Ok(RequestId::DONE) }
            }))),
            (Some((memory, lock_memory)), Action::Update { update, .. }) => {
                update_directly(update, lock_memory, memory, operand, result)
            }
            (Some((memory, _)), Action::Get) => Box::new(once(copy(result, memory))),
            (Some((memory, _)), _) => Box::new(once(copy(memory, operand))),
        };
        gather.chain(perform)
    }
}

/// The buffers pass through the host outside the target's lock, whose holder must never wait.
fn update_directly(update: Update, lock_memory: Rc<LockMemory>, memory: Data, operand: Data, result: Data) -> Stages {
    Box::new(update.pieces(memory.len()).flat_map(move |piece| {
        let operand = operand.part(update.operand_of(&piece));
        let result = if result.is_empty() { Data::EMPTY } else { result.part(piece.clone()) };
        let (input, output) = (Data::scratch(operand.len()), Data::scratch(result.len()));
        let (load, store) = (copy(input.clone(), operand), copy(result, output.clone()));
        let (lock_memory, target) = (lock_memory.clone(), memory.part(piece));
        let apply = stage(move |engine| {
            lock_memory
                .lock()
                .atomically(engine, |engine| update.apply(engine, &target, &input, &output))
                .map(|_| RequestId::DONE)
        });
        [load, apply, store]
    }))
}
