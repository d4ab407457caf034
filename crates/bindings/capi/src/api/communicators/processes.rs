//! Starting and connecting to other jobs.

use std::ffi::OsString;
use std::time::Duration;

use rankwire_engine as engine;
use rankwire_runtime::SpawnProgram;

use super::NewComm;
use super::runtime::PARENT;
use crate::prelude::*;

fn root_of(comm: &CommRef, root: Rank) -> Result<engine::Rank> {
    root.root(comm.size() as usize).map(engine::Rank)
}

/// Reads arguments that are garbage except at the root.
fn at_root<T: Default>(comm: &CommRef, root: engine::Rank, read: impl FnOnce() -> Result<T>) -> Result<T> {
    if comm.rank() == root { read() } else { Ok(T::default()) }
}

pub fn open_port(mpi: &mut Mpi, _: Info, name: TextOut) -> Result<()> {
    name.set(&rankwire_runtime::open_port(mpi)?, mpi.abi.MAX_PORT_NAME).map(drop)
}

pub fn close_port(mpi: &mut Mpi, name: String) -> Result<()> {
    rankwire_runtime::close_port(mpi, &name)
}

pub fn comm_accept(
    mpi: &mut Mpi,
    port: Later<String>,
    _: Address,
    root: Rank,
    comm: CommRef,
    new: NewComm,
) -> Result<()> {
    let root = root_of(&comm, root)?;
    let port = at_root(&comm, root, || port.get(mpi));
    let made = rankwire_runtime::accept(mpi, &comm, root, port)?;
    new.set_child(mpi, &comm, made)
}

/// The hint `timeout`, in seconds.
fn timeout(info: &Info) -> Option<Duration> {
    Duration::try_from_secs_f64(info.get("timeout")?.trim().parse().ok()?).ok()
}

pub fn comm_connect(
    mpi: &mut Mpi,
    port: Later<String>,
    info: Later<Info>,
    root: Rank,
    comm: CommRef,
    new: NewComm,
) -> Result<()> {
    let root = root_of(&comm, root)?;
    let port = at_root(&comm, root, || Ok((port.get(mpi)?, timeout(&info.get(mpi)?))));
    let made = rankwire_runtime::connect(mpi, &comm, root, port)?;
    new.set_child(mpi, &comm, made)
}

pub fn comm_join(mpi: &mut Mpi, socket: i32, new: Out<CommRef>) -> Result<()> {
    let made = rankwire_runtime::join(mpi, socket)?;
    new.set(CommRef::adopt(mpi, made))
}

pub fn comm_disconnect(mpi: &mut Mpi, comm: InOut<CommRef>) -> Result<()> {
    // The exchange ends only when no member needs another any more.
    comm.free(mpi)?.gather_all(mpi, 0u8).map(drop)
}

pub fn comm_get_parent(mpi: &mut Mpi, parent: NewComm) -> Result<()> {
    let known = PARENT.borrow(mpi).as_ref().and_then(|(handle, comm_context)| {
        CommRef::find(mpi, *handle).filter(|comm| std::ptr::eq(comm_context.as_ptr(), &**comm.comm_context()))
    });
    parent.set(known)
}

pub fn publish_name(mpi: &mut Mpi, service: String, _: Info, port: String) -> Result<()> {
    rankwire_runtime::publish_name(mpi, &service, &port)
}

pub fn unpublish_name(mpi: &mut Mpi, service: String, _: Info, _: String) -> Result<()> {
    rankwire_runtime::unpublish_name(mpi, &service)
}

pub fn lookup_name(mpi: &mut Mpi, service: String, _: Info, port: TextOut) -> Result<()> {
    port.set(&rankwire_runtime::lookup_name(mpi, &service)?, mpi.abi.MAX_PORT_NAME).map(drop)
}

fn program(command: OsString, args: Vec<OsString>, ranks: u32, info: &Info) -> SpawnProgram {
    SpawnProgram {
        command,
        args,
        ranks,
        working_folder: info.get("wdir").map(Into::into),
        hosts: info.get("host").or(info.get("hosts")).map(Into::into),
        hostfile: info.get("hostfile").map(Into::into),
        search_path: info.get("path").map(Into::into),
        variables: info
            .get("env")
            .unwrap_or_default()
            .lines()
            .filter(|line| line.contains('='))
            .map(Into::into)
            .collect(),
    }
}

fn spawn(
    mpi: &mut Mpi,
    (root, comm): (Rank, CommRef),
    (new, codes): (NewComm, Option<Array<i32>>),
    read: impl FnOnce(&Mpi) -> Result<Vec<SpawnProgram>>,
) -> Result<()> {
    let root = root_of(&comm, root)?;
    let programs = at_root(&comm, root, || read(mpi));
    let wanted = programs.iter().flatten().map(|program| program.ranks as usize).sum();
    let made = rankwire_runtime::spawn(mpi, &comm, root, programs);
    let (code, count) =
        made.as_ref().map_or((mpi.abi.ERR_SPAWN, wanted), |made| (0, made.remote_group().size() as usize));
    codes.map_or(Ok(()), |codes| codes.write(std::iter::repeat_n(code, count)))?;
    new.set(None)?;
    new.set_child(mpi, &comm, made?)
}

pub fn comm_spawn(
    mpi: &mut Mpi,
    command: Later<OsString>,
    argv: Array<OsString>,
    ranks: Later<u32>,
    info: Later<Info>,
    root: Rank,
    comm: CommRef,
    new: NewComm,
    codes: Option<Array<i32>>,
) -> Result<()> {
    spawn(mpi, (root, comm), (new, codes), |mpi| {
        Ok(vec![program(command.get(mpi)?, argv.read_until_null(mpi)?, ranks.get(mpi)?, &info.get(mpi)?)])
    })
}

pub fn comm_spawn_multiple(
    mpi: &mut Mpi,
    count: Later<usize>,
    commands: Array<OsString>,
    argvs: Option<Array<Array<OsString>>>,
    ranks: Array<u32>,
    infos: Array<Info>,
    root: Rank,
    comm: CommRef,
    new: NewComm,
    codes: Option<Array<i32>>,
) -> Result<()> {
    spawn(mpi, (root, comm), (new, codes), |mpi| {
        let nth = |index| {
            let args = argvs.as_ref().map_or(Ok(Vec::new()), |argvs| argvs.get(mpi, index)?.read_until_null(mpi))?;
            Ok(program(commands.get(mpi, index)?, args, ranks.get(mpi, index)?, &infos.get(mpi, index)?))
        };
        (0..count.get(mpi)?).map(nth).collect()
    })
}
