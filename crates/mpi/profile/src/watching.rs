//! Starting and ending the watch over a process's calls, whichever binding makes them.
//!
//! Rankwire's launcher holds each rank's log, and makes the reports itself. Under another launcher, or none, rank 0
//! collects the records at the end and has the `rankwire` program make them.

use crate::advice::advice;
use crate::{Log, Ranges, SUBCOMMAND};
use rankwire_comm::Communicator;
use rankwire_engine::{Buffer, Call, Engine, Error, ErrorClass, Mode, Pattern, Rank, Result, Tag};
use rankwire_gpu::Place;
use rankwire_os::memory::SharedFile;
use rankwire_os::signal_safe::say;
use rankwire_runtime::job;
use rankwire_settings::Settings;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

/// Whoever wants to hear of each call. A call goes by its place among the names that were given to [`start`].
pub struct Watchers {
    pub log: Option<Log>,
    pub ranges: Option<Ranges>,
}

static WATCHERS: OnceLock<Watchers> = OnceLock::new();

#[inline(always)]
pub fn watchers() -> &'static Watchers {
    WATCHERS.get().unwrap_or(const { &Watchers { log: None, ranges: None } })
}

/// Follows each start of the runtime. True if the binding must turn its hook on.
pub fn start(engine: &mut Engine, names: impl Iterator<Item = &'static str> + Clone) -> Result<bool> {
    if WATCHERS.get().is_none() {
        let failed = |error| Error::new(ErrorClass::Other, format!("cannot start the profile: {error}"));
        // A tool may take long to attach, which is no part of the run.
        let ranges = engine.settings().ranges.then(|| Ranges::find(names.clone())).flatten();
        let log = new_log(engine.settings(), names).map_err(failed)?;
        // What is known already reaches the report of a job that never comes to its end.
        log.iter().for_each(|log| log.set_advice(&advice(engine, log.measured())));
        WATCHERS.get_or_init(|| Watchers { log, ranges });
    }
    Ok(watchers().log.is_some() || watchers().ranges.is_some())
}

fn new_log(settings: &Settings, names: impl Iterator<Item = &'static str>) -> io::Result<Option<Log>> {
    let files = [&settings.profile_json, &settings.profile_html, &settings.trace];
    let is_wanted = settings.profile || files.iter().any(|file| !file.is_empty());
    let Some(job) = job().filter(|_| is_wanted) else { return Ok(None) };
    let share = settings.trace_limit.0 / Log::BYTES_PER_EVENT / u64::from(job.size());
    let room = if settings.trace.is_empty() { 0 } else { share.clamp(1, u32::MAX.into()) as u32 };
    let held = job.profile_file().map_err(io::Error::other)?;
    let file = held.map_or_else(|| SharedFile::create("profile"), |file| Ok(file.into()))?;
    Log::create(&file, job.rank(), job.size(), &Vec::from_iter(names), room).map(Some)
}

/// Whether [`finish`] needs the communicator of all ranks.
pub fn ranks_must_gather() -> bool {
    watchers().log.is_some() && job().is_some_and(|job| !job.is_native())
}

/// Comes before the wait at the end of the runtime.
pub fn finish(call: &mut Call, world: Option<&Communicator>) -> Result<()> {
    let Some(log) = &watchers().log else { return Ok(()) };
    log.set_advice(&advice(call, log.measured()));
    let Some(world) = world.filter(|_| ranks_must_gather()) else { return Ok(()) };
    // Making it waits for every rank, which the record then shows as time in this call.
    let comm = world.duplicate(call)?;
    let (route, mut records) = (comm.comm_context().point_to_point(), log.record().encode());
    // SAFETY: each call that is given such a buffer blocks, and its bytes are not touched meanwhile.
    let lend = |bytes: &mut [u8]| unsafe {
        Buffer::bytes(bytes.as_mut_ptr().expose_provenance(), bytes.len() as u64, Place::Host)
    };
    if comm.rank().0 != 0 {
        return call.send(route, Rank(0), Tag(0), lend(&mut records), Mode::Standard);
    }
    for pattern in (1..comm.size()).map(|rank| Pattern::exactly(Rank(rank), Tag(0))) {
        let start = records.len();
        records.resize(start + call.wait_for_message(route, pattern).len as usize, 0);
        call.receive(route, pattern, lend(&mut records[start..]))?.into_result()?;
    }
    if let Err(error) = call.unlocked(|| report(&records)) {
        say(&format!("rankwire: cannot run the `rankwire` program, which writes the profile: {error}"));
    }
    Ok(())
}

fn report(records: &[u8]) -> io::Result<()> {
    let program = rankwire_os::process::rankwire_program().ok_or(io::ErrorKind::NotFound)?;
    let mut child = Command::new(program).arg(SUBCOMMAND).stdin(Stdio::piped()).spawn()?;
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(records));
    // This fails if the program ignores SIGCHLD, but only once the child has ended.
    _ = child.wait();
    written
}
