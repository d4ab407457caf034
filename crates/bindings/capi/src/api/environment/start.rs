//! The world model: `MPI_Init`, `MPI_Finalize`, and what the program may ask about its job.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rankwire_os::process::{host_name, thread_token};
use rankwire_runtime::{Model, job, job_size};

use crate::api::communicators::runtime;
use crate::errors::codes;
use crate::prelude::*;

struct Started {
    /// Its place in `thread_levels`.
    thread_level: usize,
    main_thread: usize,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static ENDED: AtomicBool = AtomicBool::new(false);

/// Whether `MPI_COMM_WORLD` exists. It takes no lock.
pub(super) fn has_world() -> bool {
    STARTED.get().is_some() && !has_ended()
}

fn has_ended() -> bool {
    ENDED.load(Ordering::Acquire)
}

/// The error of a call that needs MPI to have been started.
pub(crate) fn not_started() -> Error {
    let when = if has_ended() { "after MPI_Finalize" } else { "before MPI_Init" };
    Error::new(ErrorClass::Other, format!("it was called {when}"))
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
    InfoRef::predefine(mpi, "", Handle::INFO_ENV, describe_job(mpi, Vec::new()).into());
    GroupRef::predefine(mpi, "", Handle::GROUP_EMPTY, rankwire_engine::Group::EMPTY);
}

/// The contents of `MPI_INFO_ENV`: how the process was launched, which starting MPI does not change. Without
/// `words`, the command is this process's own.
pub(crate) fn describe_job(mpi: &Mpi, words: Vec<String>) -> Info {
    let own = || std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let words: Vec<String> = if words.is_empty() { own() } else { words };
    static FOLDER: OnceLock<Option<String>> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| std::env::current_dir().ok().map(|folder| folder.display().to_string()));
    let entries = [
        ("command", words.first().cloned()),
        ("argv", words.get(1..).map(|arguments| arguments.join(" "))),
        ("maxprocs", Some(job_size().to_string())),
        ("host", Some(host_name())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("wdir", folder.clone()),
    ];
    let fits = |value: &String| (1..=mpi.abi.MAX_INFO_VAL as usize).contains(&value.len());
    entries.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))).collect()
}

/// A predefined attribute of the job, which every communicator answers for.
pub(crate) fn job_attribute(abi: &Abi, key: i32) -> i32 {
    match key {
        _ if key == abi.TAG_UB => Tag::LARGEST,
        _ if key == abi.HOST => abi.PROC_NULL,
        _ if key == abi.IO => abi.ANY_SOURCE,
        _ if key == abi.WTIME_IS_GLOBAL => 0,
        _ if key == abi.LASTUSEDCODE => codes().last_class(abi),
        _ if key == abi.APPNUM => job().map_or(0, |job| job.appnum() as i32),
        _ => job().map_or(1, |job| job.universe_size() as i32),
    }
}

fn start_world(mpi: &mut Mpi, required: i32) -> Result<()> {
    let levels = thread_levels(mpi.abi);
    one_of(&levels, required, "required", "MPI_THREAD_")?;
    let thread_level = levels.iter().take_while(|(level, _)| *level != required).count();
    if STARTED.get().is_some() {
        return Err(Error::new(ErrorClass::Other, "MPI can be initialised only once: ask MPI_Initialized first"));
    }
    runtime::start_world(mpi, required)?;
    STARTED.get_or_init(|| Started { thread_level, main_thread: thread_token() });
    if let Some(environment) = InfoRef::find(mpi, Handle::INFO_ENV) {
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
    let [own, world] = [Handle::COMM_SELF, Handle::COMM_WORLD].map(|handle| mpi.find(Kind::Comm, handle));
    let Some((own, world)) = own.zip(world) else {
        return Err(Error::new(ErrorClass::Other, "it was called before MPI_Init or after MPI_Finalize"));
    };
    // Their callbacks may still use all of MPI.
    mpi.delete_attributes(&own)?;
    mpi.delete_attributes(&world)?;
    super::profile::finish(mpi)?;
    rankwire_runtime::end(mpi, Model::World)?;
    ENDED.store(true, Ordering::Release);
    mpi.release_object(&own).and(mpi.release_object(&world))
}

pub fn initialized(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(STARTED.get().is_some())
}

pub fn finalized(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(has_ended())
}

/// Without `MPI_Init`, as in a program that uses only sessions, any thread may call.
pub fn query_thread(abi: &Abi, provided: Out<i32>) -> Result<()> {
    provided.set(STARTED.get().map_or(abi.THREAD_MULTIPLE, |started| thread_levels(abi)[started.thread_level].0))
}

pub fn is_thread_main(_: &Abi, flag: Out<bool>) -> Result<()> {
    flag.set(STARTED.get().is_some_and(|started| started.main_thread == thread_token()))
}
