//! Starting and ending a profile, and `MPI_Pcontrol`.
//!
//! Rankwire's launcher holds each rank's log, and makes the reports itself. Under another launcher, or none, rank 0
//! collects the records in `MPI_Finalize` and has the `rankwire` program make them.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use rankwire_engine::{self as engine, Mode, Path, Pattern};
use rankwire_os::memory::SharedFile;
use rankwire_os::signal_safe::say;
use rankwire_profile::Log;
use rankwire_runtime::job;

use crate::abi::Form;
use crate::buffers::Allocation;
use crate::prelude::*;
use crate::watch;

/// Less than this through the host is not worth advice.
const MUCH_STAGING: u64 = 1 << 20;

pub(crate) fn start(mpi: &Mpi) -> Result<()> {
    let settings = mpi.settings();
    let files = [&settings.profile_json, &settings.profile_html, &settings.trace];
    let is_wanted = settings.profile || files.iter().any(|file| !file.is_empty());
    let Some(job) = job().filter(|_| is_wanted && !watch::is_on()) else { return Ok(()) };
    let room = if settings.trace.is_empty() {
        0
    } else {
        (settings.trace_limit.0 / Log::BYTES_PER_EVENT / u64::from(job.size())).max(1)
    };
    let file = job
        .profile_file()
        .map_err(io::Error::other)
        .and_then(|held| held.map_or_else(|| SharedFile::create("profile"), |it| Ok(it.into())));
    let log = file
        .and_then(|file| Log::create(&file, job.rank(), job.size(), &watch::names(), room.min(u32::MAX.into()) as u32));
    watch::turn_on(log.map_err(|error| Error::new(ErrorClass::Other, format!("cannot start the profile: {error}")))?);
    Ok(())
}

/// Level 0 pauses, and any other resumes. If the program's first call resumes, what came before it is forgotten.
pub fn pcontrol(abi: &'static Abi, level: i32) -> Result<()> {
    static WAS_CALLED: Locked<bool> = Locked::new(false);
    let Some(log) = watch::log() else { return Ok(()) };
    let mpi = Mpi::enter(Form { abi, large: false }, "MPI_Pcontrol");
    let is_first = !std::mem::replace(&mut *WAS_CALLED.borrow(&mpi), true);
    if level != 0 && is_first {
        log.clear();
    }
    if level == 0 {
        log.pause()
    } else {
        log.resume()
    }
    Ok(())
}

/// What slowed this rank, by the engine's own findings. Ranks with the same cause give the same words.
fn advice(engine: &Engine) -> String {
    let mut lines = Vec::new();
    if let Some(cores) = engine.findings.iter().find(|it| !it.works && it.capability == "a core for each rank") {
        lines.push(format!(
            "Ranks took turns on the cores ({}). Start fewer on the host, or give the job more.",
            cores.reason
        ));
    }
    let staged: u64 = engine.transport.traffic().map(|(_, traffic)| traffic.bytes(Path::GpuHostStaging)).sum();
    let causes = engine
        .gpus
        .findings()
        .into_iter()
        .filter(|it| !it.works && it.fallback.is_some_and(|it| it.contains("staged")));
    for cause in causes.filter(|_| staged >= MUCH_STAGING) {
        let remedy = cause.remedy.map_or(String::new(), |remedy| format!(" Remedy: {remedy}."));
        lines.push(format!(
            "GPU data was staged through the host, for lack of {} ({}).{remedy}",
            cause.capability, cause.reason
        ));
    }
    lines.join("\n")
}

/// Comes before the wait in `MPI_Finalize`.
pub(super) fn finish(mpi: &mut Mpi) -> Result<()> {
    let Some((log, world)) = watch::log().zip(CommRef::find(mpi, Handle::COMM_WORLD)) else { return Ok(()) };
    log.set_advice(&advice(mpi));
    if job().is_some_and(|job| job.is_native()) {
        return Ok(());
    }
    // Making it waits for every rank, which the record then shows as time in this call.
    let comm = world.duplicate(mpi)?;
    let (route, tag, mut records) = (comm.comm_context().point_to_point(), engine::Tag(0), log.record().encode());
    if comm.rank().0 != 0 {
        let copy = Allocation::new(records.len(), 1)?;
        mpi.write_bytes(copy.address, &records)?;
        return mpi.send(route, engine::Rank(0), tag, copy.buffer(records.len() as u64), Mode::Standard);
    }
    for pattern in (1..comm.size()).map(|rank| Pattern::exactly(engine::Rank(rank), tag)) {
        let len = mpi.wait_for_message(route, pattern).len;
        let place = Allocation::new(len as usize, 1)?;
        mpi.receive(route, pattern, place.buffer(len))?.into_result()?;
        records.extend(mpi.read_bytes(place.address, len as usize)?);
    }
    if let Err(error) = mpi.unlocked(|| report(&records)) {
        say(&format!("rankwire: cannot run the `rankwire` program, which writes the profile: {error}"));
    }
    Ok(())
}

fn report(records: &[u8]) -> io::Result<()> {
    let program = rankwire_os::process::rankwire_program().ok_or(io::ErrorKind::NotFound)?;
    let mut child = Command::new(program).arg(rankwire_profile::SUBCOMMAND).stdin(Stdio::piped()).spawn()?;
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(records));
    // This fails if the program ignores SIGCHLD, but only once the child has ended.
    _ = child.wait();
    written
}
