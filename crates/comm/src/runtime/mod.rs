//! The start and the end of the runtime.
//!
//! The world model and every session count as one user. The first user makes the engine. After the last
//! it is only parked, since a session may start after all have ended. On one node, neither a start nor an end waits for
//! other ranks.

mod explain;
#[allow(unsafe_code)]
mod process;

pub use process::{abort, job};
pub(crate) use process::{duplicate_descriptor, say};

use crate::Communicator;
use crate::jobs::{answer_knocks, close_all_ports};
use crate::meeting::Meeting;
use crate::stall::{Notice, StallWatch};
use rankwire_engine::{Awaited, Call, Engine, Error, ErrorClass, Finding, Result, Setup};
use rankwire_pmi::PmiError;
use rankwire_settings::Settings;
use rankwire_ucx::{Sideline, Ucx};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    World,
    Session,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    #[default]
    Single,
    Funneled,
    Serialized,
    Multiple,
}

#[derive(Default)]
pub(crate) struct Runtime {
    users: Cell<u32>,
    /// How often it has started before.
    pub starts: Cell<u32>,
    /// The highest that any user has asked for.
    pub threads: Cell<ThreadLevel>,
    /// Whether it waits, at its end, for the other ranks to come to theirs.
    pub awaits_others: Cell<bool>,
    /// Made with the engine, so that its context has the same id at every rank.
    world: RefCell<Option<Communicator>>,
}

impl Runtime {
    /// Whether the last user is inside `end`.
    pub fn is_ending(&self) -> bool {
        self.users.get() == 0
    }
}

fn launcher_error(error: PmiError) -> Error {
    Error::new(ErrorClass::Other, error.to_string())
}

fn new_engine(settings: Settings) -> Result<Engine> {
    let job = process::join()?;
    if job.rank() == 0 && !is_launched_by_rankwire() {
        rankwire_settings::misspelt_variables().iter().for_each(|warning| say(&format!("rankwire: {warning}")));
    }
    let file = job.shared_memory().map_err(launcher_error)?.into();
    let setup = Setup { settings, job: job.id(), rank: job.rank(), nodes: job.nodes().into(), file, network: None };
    let mut engine = Engine::new(setup)?;
    let group = engine.world();
    let world = Communicator::predefined(&mut engine, &group, "MPI_COMM_WORLD")?;
    engine.extension::<Runtime>().world.replace(Some(world));
    if spans_nodes(&engine) {
        answer_knocks(&mut engine)?;
    }
    Ok(engine)
}

pub(crate) fn is_launched_by_rankwire() -> bool {
    job().is_some_and(|job| job.is_native())
}

fn spans_nodes(engine: &Engine) -> bool {
    engine.neighbours().len() != engine.world().size() as usize
}

/// Collective. Only a job on several nodes loads UCX.
fn open_network(engine: &mut Engine) -> Result<Option<Rc<Sideline>>> {
    let Some(job) = job().filter(|_| spans_nodes(engine)) else { return Ok(None) };
    let sideline = Rc::<Sideline>::default();
    let ucx = Ucx::start(job.clone(), sideline.clone())?;
    engine.record(Finding::works("network", None, ucx.describe()));
    engine.set_network(Some(Box::new(ucx)));
    Ok(Some(sideline))
}

/// Adds a user. All of a process's users must pass through the same gate, and only the first one's settings count.
pub fn start(call: &mut Call, threads: ThreadLevel, settings: Settings) -> Result<()> {
    if !call.has_engine() {
        if !process::unpark(call) {
            call.install(new_engine(settings)?);
        }
        call.set_left(false);
        Notice::default().pin(call.own_desk());
        // The other ranks are on their way, and would wait for this one for ever.
        let sideline =
            open_network(call).unwrap_or_else(|error| abort(1, &format!("rankwire: rank {}: {error}", call.me().0)));
        let watch = StallWatch::new(call, sideline);
        call.set_watch(Box::new(watch));
    }
    let runtime = call.extension::<Runtime>();
    runtime.users.update(|users| users + 1);
    runtime.threads.update(|highest| highest.max(threads));
    Ok(())
}

fn flush(call: &mut Call) -> Result<()> {
    call.wait_until(Awaited::AllOf(&[]), |engine| engine.is_flushed())
}

/// Removes a user, once no peer needs anything more from this rank. After the last, the gate has no engine.
pub fn end(call: &mut Call, model: Model) -> Result<()> {
    let runtime = call.extension::<Runtime>();
    runtime.users.update(|users| users - 1);
    if runtime.users.get() != 0 {
        return Ok(());
    }
    close_all_ports(call)?;
    flush(call)?;
    if let Some(job) = job().filter(|_| call.settings().explain) {
        say(&explain::explanation(call, job));
    }
    if spans_nodes(call) {
        // Until all have come, this rank can still tell a waiting one that it has finalized.
        runtime.awaits_others.set(true);
        Meeting::of_group(call, call.world(), ("end", runtime.starts.get()))?.gather(call, 0u8)?;
        runtime.awaits_others.set(false);
        flush(call)?;
    }
    runtime.starts.update(|starts| starts + 1);
    call.stop_service();
    call.set_left(true);
    Notice::finalized(false).pin(call.own_desk());
    call.set_network(None);
    process::park(call);
    if model == Model::World {
        process::finalize();
    }
    Ok(())
}

impl Communicator {
    /// The communicator of all the job's ranks, which can be had once.
    pub fn world(engine: &mut Engine) -> Result<Self> {
        let taken =
            || Error::new(ErrorClass::Other, "MPI has been initialized before: a process can do that only once");
        engine.extension::<Runtime>().world.take().ok_or_else(taken)
    }
}
