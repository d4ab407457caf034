//! Starting MPI. A start waits for no other rank, except a process's first under another launcher.

use crate::process::{self, abort, is_launched_by_rankwire, job, launcher_error};
use crate::stall::detector::StallDetector;
use crate::stall::wait_state::WaitState;
use crate::state::{Runtime, ThreadLevel};
use crate::{finalize, network};
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result, Setup};
use rankwire_os::process::thread_token;
use rankwire_os::signal_safe::say;
use rankwire_pmi::protocol::Usage;
use rankwire_settings::Settings;

fn new_engine(settings: Settings) -> Result<Engine> {
    let job = process::join()?;
    if job.rank() == 0 && !is_launched_by_rankwire() {
        rankwire_settings::misspelt_variables().iter().for_each(|warning| say(&format!("rankwire: {warning}")));
    }
    if settings.stacks {
        job.show_stacks();
    }
    let file = job.shared_memory().map_err(launcher_error)?.into();
    let setup = Setup { settings, job: job.id(), rank: job.rank(), nodes: job.nodes().into(), file, network: None };
    let mut engine = Engine::new(setup)?;
    engine.transport.set_fatal_handler(|message| abort(1, message));
    let group = engine.transport.world();
    let world = Communicator::predefined(&mut engine, &group, "MPI_COMM_WORLD")?;
    engine.extension::<Runtime>().world.replace(Some(world));
    if network::job_spans_nodes(&engine) {
        // The other ranks would wait for this one for ever.
        network::open(&mut engine).unwrap_or_else(|error| {
            let limits = rankwire_os::limits::in_force();
            abort(1, &format!("rankwire: rank {}: {error}\nIf it lacks a resource: {limits}.", job.rank()))
        });
    }
    process::watch_exit();
    Ok(engine)
}

/// Adds a user. All of a process's users must take the same global lock, and only the first one's settings count.
pub fn start(call: &mut Call, threads: ThreadLevel, settings: Settings) -> Result<()> {
    if !call.has_engine() {
        if !process::unpark(call) {
            call.install(new_engine(settings)?);
        }
        call.transport.set_left(false);
        finalize::reopen(call);
        WaitState::default().publish(call.transport.own_control_block());
        let watch = StallDetector::new(call);
        call.set_watch(Box::new(watch));
        if call.extension::<Runtime>().oob.get().is_some() {
            // UCX may keep the end of a packet that it has taken until its next progress.
            call.start_progress_thread().unwrap_or_else(|error| call.end_job(&error));
        }
    }
    let runtime = call.extension::<Runtime>();
    runtime.users.update(|users| users + 1);
    runtime.threads.update(|highest| highest.max(threads));
    if threads == ThreadLevel::Multiple {
        call.allow_callbacks_in_background();
    }
    Ok(())
}

/// The communicator of all the job's ranks, which can be had once.
pub fn world(engine: &mut Engine) -> Result<Communicator> {
    let taken = || Error::new(ErrorClass::Other, "MPI has been initialized before: a process can do that only once");
    let runtime = engine.extension::<Runtime>();
    let world = runtime.world.take().ok_or_else(taken)?;
    world.collectives().expect_many_calls();
    runtime.main_thread.set(Some(thread_token()));
    job().inspect(|job| job.report(Usage::World));
    Ok(world)
}
