//! The world model: `MPI_Init`, `MPI_Finalize`, and what the program may ask about its job.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rankwire_comm::{Model, job};
use rankwire_os::process::{host_name, thread_token};

use crate::chapters::communicators::runtime;
use crate::errors::codes;
use crate::prelude::*;

struct Started {
    thread_level: i32,
    main_thread: usize,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static ENDED: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_ended() -> bool {
    ENDED.load(Ordering::Acquire)
}

pub(crate) fn thread_levels(abi: &Abi) -> [(i32, &'static str); 4] {
    [
        (abi.THREAD_SINGLE, "MPI_THREAD_SINGLE"),
        (abi.THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
        (abi.THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
        (abi.THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
    ]
}

pub(crate) fn predefine(mpi: &Mpi) {
    InfoRef::predefine(mpi, "", mpi.abi.INFO_ENV, describe_job(mpi, Vec::new()).into());
    GroupRef::predefine(mpi, "", mpi.abi.GROUP_EMPTY, rankwire_engine::Group::EMPTY);
}

/// The contents of `MPI_INFO_ENV`. Without `words`, the command is this process's own.
pub(crate) fn describe_job(mpi: &Mpi, words: Vec<String>) -> Info {
    let own = || std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let words: Vec<String> = if words.is_empty() { own() } else { words };
    let level = STARTED.get().and_then(|it| thread_levels(mpi.abi).into_iter().find(|row| row.0 == it.thread_level));
    let entries = [
        ("command", words.first().cloned()),
        ("argv", words.get(1..).map(|arguments| arguments.join(" "))),
        ("maxprocs", mpi.has_engine().then(|| mpi.world().size().to_string())),
        ("host", Some(host_name())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("wdir", std::env::current_dir().ok().map(|folder| folder.display().to_string())),
        ("thread_level", level.map(|row| row.1.into())),
    ];
    let fits = |value: &String| (1..=mpi.abi.MAX_INFO_VAL as usize).contains(&value.len());
    entries.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))).collect()
}

/// A predefined attribute of the job, which every communicator answers for.
pub(crate) fn job_attribute(mpi: &Mpi, key: i32) -> Option<i64> {
    let (abi, holder) = (mpi.abi, InfoRef::find(mpi, mpi.abi.INFO_ENV)?);
    let value = match key {
        _ if key == abi.TAG_UB => Tag::LARGEST,
        _ if key == abi.HOST => abi.PROC_NULL,
        _ if key == abi.IO => abi.ANY_SOURCE,
        _ if key == abi.WTIME_IS_GLOBAL => 0,
        _ if key == abi.LASTUSEDCODE => codes().last_class(abi),
        _ if key == abi.APPNUM => job().map_or(0, |job| job.appnum() as i32),
        _ => job().map_or(1, |job| job.universe_size() as i32),
    };
    // The program keeps a pointer to the value, so it is stored on an object that is never freed.
    holder.preset(key, Preset::Stored(value.into()));
    holder.object().preset_value(key)
}

fn start_world(mpi: &mut Mpi, thread_level: i32) -> Result<()> {
    one_of(&thread_levels(mpi.abi), thread_level, "required", "MPI_THREAD_")?;
    if STARTED.get().is_some() {
        return Err(Error::new(ErrorClass::Other, "MPI can be initialised only once: ask MPI_Initialized first"));
    }
    runtime::start_world(mpi, thread_level)?;
    STARTED.get_or_init(|| Started { thread_level, main_thread: thread_token() });
    if let Some(environment) = InfoRef::find(mpi, mpi.abi.INFO_ENV) {
        environment.replace(describe_job(mpi, Vec::new()));
    }
    Ok(())
}

pub fn init(mpi: &mut Mpi, _: Address, _: Address) -> Result<()> {
    start_world(mpi, mpi.abi.THREAD_SINGLE)
}

pub fn init_thread(mpi: &mut Mpi, _: Address, _: Address, required: i32, provided: Option<Out<i32>>) -> Result<()> {
    start_world(mpi, required)?;
    provided.map_or(Ok(()), |provided| provided.set(required))
}

pub fn finalize(mpi: &mut Mpi) -> Result<()> {
    let [own, world] = [mpi.abi.COMM_SELF, mpi.abi.COMM_WORLD].map(|handle| mpi.find(Kind::Comm, handle));
    let Some((own, world)) = own.zip(world) else {
        return Err(Error::new(ErrorClass::Other, "it was called before MPI_Init or after MPI_Finalize"));
    };
    // Their callbacks may still use all of MPI.
    mpi.delete_attributes(&own)?;
    mpi.delete_attributes(&world)?;
    rankwire_comm::end(mpi, Model::World)?;
    mpi.release_object(&own).and(mpi.release_object(&world))?;
    ENDED.store(true, Ordering::Release);
    Ok(())
}

pub fn abort(mpi: &mut Mpi, _: Handle, code: i32) -> Result<()> {
    mpi.abort(code, &format!("MPI_Abort was called with the code {code}"))
}

pub fn initialized(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(STARTED.get().is_some())
}

pub fn finalized(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(has_ended())
}

/// Without `MPI_Init`, as in a program that uses only sessions, any thread may call.
pub fn query_thread(abi: &Abi, provided: Out<i32>) -> Result<()> {
    provided.set(STARTED.get().map_or(abi.THREAD_MULTIPLE, |started| started.thread_level))
}

pub fn is_thread_main(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(STARTED.get().is_some_and(|started| started.main_thread == thread_token()))
}
