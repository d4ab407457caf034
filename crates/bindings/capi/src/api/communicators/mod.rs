//! Communicators: questions about them, and the ways to make one.

pub mod groups;
pub mod processes;
pub(crate) mod runtime;
pub mod sessions;
pub mod topologies;

use std::cell::OnceCell;

use rankwire_comm::{Communicator, Likeness, Resource, Sharing};
use rankwire_engine as engine;

use super::environment::add_memory_kinds;
use crate::objects::Pinned;
use crate::prelude::*;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

impl Holds for kind::Comm {
    type Payload = Communicator;
}

impl CommRef {
    fn adopt(mpi: &Mpi, made: Communicator) -> Self {
        let made = Self::create(mpi, made);
        made.set_owner(made.handle().0);
        made
    }

    /// The handle for a communicator that was made from this one.
    fn child(&self, mpi: &Mpi, made: Communicator) -> Self {
        let made = Self::adopt(mpi, made);
        made.inherit_errhandler(self);
        made
    }

    /// Makes `group`, from which it was made, its own.
    fn keeping(self, group: &GroupRef) -> Self {
        if self.group() == &**group {
            self.object().extension::<OwnGroup>().0.get_or_init(|| group.pinned());
        }
        self
    }

    /// Applies `info`, or frees the communicator if that fails.
    fn with_hints(self, mpi: &mut Mpi, info: &Info) -> Result<Self> {
        match self.set_hints(info.iter()) {
            Ok(()) => Ok(self),
            Err(error) => mpi.free(&self).and(Err(error)),
        }
    }
}

/// Where a new communicator goes, or `MPI_COMM_NULL`.
type NewComm = Out<Option<CommRef>>;

impl NewComm {
    fn set_child(&self, mpi: &Mpi, parent: &CommRef, made: impl Into<Option<Communicator>>) -> Result<()> {
        self.set(made.into().map(|made| parent.child(mpi, made)))
    }
}

fn member(rank: Rank, size: u32) -> Result<engine::Rank> {
    rank.member(size as usize).map(engine::Rank)
}

fn likeness_code(abi: &Abi, likeness: Likeness) -> i32 {
    match likeness {
        Likeness::Identical => abi.IDENT,
        Likeness::Congruent => abi.CONGRUENT,
        Likeness::Similar => abi.SIMILAR,
        Likeness::Unequal => abi.UNEQUAL,
    }
}

/// As in MPICH, it is the size of an intracommunicator.
pub fn comm_remote_size(_: &mut Mpi, comm: CommRef, size: Out<u32>) -> Result<()> {
    size.set(comm.remote_group().size())
}

/// A communicator's group has one handle, which works for as long as the communicator does.
#[derive(Default)]
struct OwnGroup(OnceCell<Pinned<kind::Group>>);

pub fn comm_group(mpi: &mut Mpi, comm: CommRef, group: Out<GroupRef>) -> Result<()> {
    let own = comm.object().extension::<OwnGroup>();
    match own.0.get() {
        Some(known) => group.set(known.share(mpi)),
        None => {
            group.set((**own.0.get_or_init(|| GroupRef::derived(mpi, &comm, comm.group().clone()).pinned())).clone())
        }
    }
}

pub fn comm_remote_group(mpi: &mut Mpi, comm: CommRef, group: Out<GroupRef>) -> Result<()> {
    comm.check_inter()?;
    group.set_derived(mpi, &comm, comm.remote_group().clone())
}

pub fn comm_test_inter(_: &mut Mpi, comm: CommRef, flag: Out<bool>) -> Result<()> {
    flag.set(comm.is_inter())
}

pub fn comm_compare(mpi: &mut Mpi, one: CommRef, other: CommRef, result: Out<i32>) -> Result<()> {
    result.set(likeness_code(mpi.abi, one.compare(&other)))
}

pub fn comm_set_info(_: &mut Mpi, comm: CommRef, info: Info) -> Result<()> {
    comm.set_hints(info.iter())
}

pub fn comm_get_info(mpi: &mut Mpi, comm: CommRef, used: Out<InfoRef>) -> Result<()> {
    let mut info: Info = comm.hints().into_iter().collect();
    add_memory_kinds(&mut info);
    used.set(InfoRef::from_info(mpi, info))
}

fn finish_duplicate(mpi: &mut Mpi, comm: &CommRef, made: Communicator, info: &Info, new: NewComm) -> Result<()> {
    let made = comm.child(mpi, made).with_hints(mpi, info)?;
    match mpi.copy_attributes(comm, &made) {
        Ok(()) => new.set(Some(made)),
        Err(error) => mpi.free(&made).and(new.set(None)).and(Err(error)),
    }
}

pub fn comm_dup(mpi: &mut Mpi, comm: CommRef, new: NewComm) -> Result<()> {
    comm_dup_with_info(mpi, comm, Info::default(), new)
}

pub fn comm_dup_with_info(mpi: &mut Mpi, comm: CommRef, info: Info, new: NewComm) -> Result<()> {
    let made = comm.duplicate(mpi)?;
    finish_duplicate(mpi, &comm, made, &info, new)
}

pub fn comm_idup(mpi: &mut Mpi, comm: CommRef, new: NewComm, request: Out<Request>) -> Result<()> {
    comm_idup_with_info(mpi, comm, Info::default(), new, request)
}

pub fn comm_idup_with_info(
    mpi: &mut Mpi,
    comm: CommRef,
    info: Info,
    new: NewComm,
    request: Out<Request>,
) -> Result<()> {
    let (made, id) = comm.start_duplicate(mpi)?;
    finish_duplicate(mpi, &comm, made, &info, new).inspect_err(|_| mpi.requests.release(id))?;
    request.set(mpi.request(id, &comm))
}

pub fn comm_split(mpi: &mut Mpi, comm: CommRef, color: i32, key: i32, new: NewComm) -> Result<()> {
    // The standard asks for colours that are not negative, but programs pass hashes.
    let colour = (color != mpi.abi.UNDEFINED).then_some(color as u32);
    let made = comm.split(mpi, colour, key)?;
    new.set_child(mpi, &comm, made)
}

fn sharing(mpi: &Mpi, split_type: i32, info: &Info) -> Result<Sharing> {
    let resource = info.get(RESOURCE_KEY).and_then(Resource::named).map(Sharing::Resource);
    let set = info.get("mpi_pset_name").and_then(|name| rankwire_comm::groups::process_set(mpi, name).ok());
    let chosen = match split_type {
        _ if split_type == mpi.abi.COMM_TYPE_HW_GUIDED => resource,
        _ if split_type == mpi.abi.COMM_TYPE_RESOURCE_GUIDED => resource.or(set.map(Sharing::ProcessSet)),
        _ if split_type == mpi.abi.COMM_TYPE_HW_UNGUIDED => Some(Sharing::Anything),
        _ => {
            let rest = [(mpi.abi.COMM_TYPE_SHARED, Some(Resource::Node)), (mpi.abi.UNDEFINED, None)];
            one_of(&rest, split_type, "split_type", "MPI_COMM_TYPE_")?.map(Sharing::Resource)
        }
    };
    Ok(chosen.unwrap_or(Sharing::Nothing))
}

/// What one of Open MPI's own split types, from `OMPI_COMM_TYPE_HWTHREAD` to `OMPI_COMM_TYPE_CLUSTER`, stands for.
fn open_mpi_sharing(abi: &Abi, split_type: i32, comm: &CommRef) -> Option<Sharing> {
    let resource = match Some(split_type).filter(|_| abi.interface == Interface::OpenMpi)? {
        1 => Resource::Thread,
        2..=4 => Resource::Core,
        5 | 7 => Resource::NumaNode,
        6 => Resource::Package,
        8..=10 => Resource::Node,
        11 => return Some(Sharing::ProcessSet(comm.group().clone())),
        _ => return None,
    };
    Some(Sharing::Resource(resource))
}

pub fn comm_split_type(
    mpi: &mut Mpi,
    comm: CommRef,
    split_type: i32,
    key: i32,
    info: Option<InfoRef>,
    new: NewComm,
) -> Result<()> {
    let hints = info.as_ref().map(|info| info.borrow().clone()).unwrap_or_default();
    let of_open_mpi = open_mpi_sharing(mpi.abi, split_type, &comm);
    let sharing = of_open_mpi.clone().map_or_else(|| sharing(mpi, split_type, &hints), Ok)?;
    let (mut made, resource) = comm.split_by(mpi, sharing, key)?;
    if of_open_mpi.is_some() && made.is_none() {
        // There, a rank that is not confined to one such resource gets a communicator of its own.
        let me = engine::Group::consecutive(mpi.me(), 1);
        made = Some(Communicator::from_group(mpi, &me, "")?);
    }
    if let Some((info, resource)) = info.zip(resource) {
        info.borrow_mut().set(RESOURCE_KEY, resource.name());
    }
    new.set(made.map(|made| comm.child(mpi, made).with_hints(mpi, &hints)).transpose()?)
}

pub fn comm_create(mpi: &mut Mpi, comm: CommRef, group: GroupRef, new: NewComm) -> Result<()> {
    let made = comm.create(mpi, &group)?;
    new.set(made.map(|made| comm.child(mpi, made).keeping(&group)))
}

pub fn comm_create_group(mpi: &mut Mpi, comm: CommRef, group: GroupRef, tag: Tag, new: NewComm) -> Result<()> {
    let made = comm.create_among(mpi, &group, tag.0 as u32)?;
    new.set(made.map(|made| comm.child(mpi, made).keeping(&group)))
}

/// Makes a communicator that has no parent. An empty group gives none.
fn create_from(
    mpi: &mut Mpi,
    group: &GroupRef,
    (info, handler): (Info, Option<ErrhandlerRef>),
    make: impl FnOnce(&mut Mpi) -> Result<Communicator>,
) -> Result<Option<CommRef>> {
    handler.iter().try_for_each(|handler| handler.check_suits(Kind::Comm))?;
    if group.size() == 0 {
        return Ok(None);
    }
    let made = make(mpi)?;
    let made = CommRef::adopt(mpi, made).keeping(group);
    made.inherit_session(group);
    handler.into_iter().for_each(|handler| made.set_errhandler(handler));
    made.with_hints(mpi, &info).map(Some)
}

pub fn comm_create_from_group(
    mpi: &mut Mpi,
    group: GroupRef,
    tag: String,
    info: Info,
    handler: Option<ErrhandlerRef>,
    new: NewComm,
) -> Result<()> {
    new.set(create_from(mpi, &group, (info, handler), |mpi| Communicator::from_group(mpi, &group, &tag))?)
}

pub fn intercomm_create_from_groups(
    mpi: &mut Mpi,
    local: GroupRef,
    local_leader: Rank,
    remote: Later<GroupRef>,
    remote_leader: Rank,
    tag: String,
    info: Info,
    handler: Option<ErrhandlerRef>,
    new: NewComm,
) -> Result<()> {
    new.set(create_from(mpi, &local, (info, handler), |mpi| {
        let other = remote.get(mpi).and_then(|remote| Ok(remote.peer(member(remote_leader, remote.size())?)));
        rankwire_runtime::intercomm_from_groups(mpi, &local, member(local_leader, local.size())?, other, &tag)
    })?)
}

pub fn intercomm_create(
    mpi: &mut Mpi,
    comm: CommRef,
    local_leader: Rank,
    peers: Later<CommRef>,
    remote_leader: Rank,
    tag: Later<Tag>,
    new: NewComm,
) -> Result<()> {
    let peers = peers.get(mpi);
    let subcontext = peers
        .as_ref()
        .map_err(Error::clone)
        .and_then(|peers| Ok((&**peers, member(remote_leader, peers.remote_group().size())?, tag.get(mpi)?.0 as u32)));
    let made = rankwire_runtime::intercomm_create(mpi, &comm, member(local_leader, comm.size())?, subcontext)?;
    new.set_child(mpi, &comm, made)
}

pub fn intercomm_merge(mpi: &mut Mpi, comm: CommRef, high: bool, new: NewComm) -> Result<()> {
    let made = comm.merge(mpi, high)?;
    new.set_child(mpi, &comm, made)
}
