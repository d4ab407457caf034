//! Sessions and their process sets.

use rankwire_comm::groups::{PROCESS_SETS, process_set};
use rankwire_runtime::Model;

use super::runtime;
use crate::api::environment::{add_memory_kinds, start::thread_levels};
use crate::prelude::*;

pub struct Session {
    thread_level: &'static str,
}

impl Holds for kind::Session {
    type Payload = Session;
}

pub fn session_init(mpi: &mut Mpi, info: Info, handler: Option<ErrhandlerRef>, session: Out<SessionRef>) -> Result<()> {
    handler.iter().try_for_each(|handler| handler.check_suits(Kind::Session))?;
    let wanted = info.get("thread_level").unwrap_or("MPI_THREAD_MULTIPLE");
    let Some((level, thread_level)) = thread_levels(mpi.abi).into_iter().find(|(_, name)| *name == wanted) else {
        let problem = format!("thread_level is {wanted:?}: use the name of a level, such as MPI_THREAD_SINGLE");
        return Err(Error::new(ErrorClass::InfoValue, problem));
    };
    runtime::start(mpi, level)?;
    let made = SessionRef::create(mpi, Session { thread_level });
    handler.into_iter().for_each(|handler| made.set_errhandler(handler));
    session.set(made)
}

pub fn session_finalize(mpi: &mut Mpi, session: InOut<SessionRef>) -> Result<()> {
    session.free(mpi)?;
    rankwire_runtime::end(mpi, Model::Session)
}

pub fn session_get_info(mpi: &mut Mpi, session: SessionRef, used: Out<InfoRef>) -> Result<()> {
    let mut info = Info::from_iter([("thread_level", session.thread_level)]);
    add_memory_kinds(&mut info);
    used.set(InfoRef::from_info(mpi, info))
}

pub fn session_get_num_psets(_: &mut Mpi, _: SessionRef, _: Info, count: Out<usize>) -> Result<()> {
    count.set(PROCESS_SETS.len())
}

pub fn session_get_nth_pset(
    mpi: &mut Mpi,
    _: SessionRef,
    _: Info,
    n: usize,
    length: InOut<usize>,
    name: TextOut,
) -> Result<()> {
    let beyond = || Error::new(ErrorClass::Arg, format!("n is {n}, and there are {} process sets", PROCESS_SETS.len()));
    let set = PROCESS_SETS.get(n).ok_or_else(beyond)?;
    name.set(set, length.get(mpi)?)?;
    length.set(set.len() + 1)
}

pub fn session_get_pset_info(mpi: &mut Mpi, _: SessionRef, name: String, info: Out<InfoRef>) -> Result<()> {
    let size = process_set(mpi, &name)?.size();
    info.set(InfoRef::from_info(mpi, Info::from_iter([("mpi_size", size.to_string())])))
}

pub fn group_from_session_pset(mpi: &mut Mpi, session: SessionRef, name: String, group: Out<GroupRef>) -> Result<()> {
    group.set_derived(mpi, &session, process_set(mpi, &name)?)
}
