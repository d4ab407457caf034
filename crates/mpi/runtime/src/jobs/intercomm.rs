//! Intercommunicators between two groups that have only their leaders in touch, in one job or in several.
//!
//! The leaders exchange rosters, which list their groups, and broadcast them. If more than one job takes part, each member
//! then fetches the shared-memory files of the other group's jobs on its node, and is told how to reach the rest over the
//! network. So any two members of a communicator can talk.

use super::liveness::{has_died, open_liveness_socket};
use super::memory_files::FileServer;
use super::nodes::{self, own_node_id};
use crate::network;
use crate::state::Runtime;
use bytemuck::{Pod, Zeroable};
use rankwire_coll::Root;
use rankwire_comm::groups::member;
use rankwire_comm::{Communicator, Purpose, Registry, Subgroup, agree, both_groups};
use rankwire_engine::{Call, Engine, Error, ErrorClass, Group, Peer, ProcessName, Rank, Result};
use rankwire_net::Introduction;

/// How a leader gives the other leader bytes and gets theirs.
pub type Exchange<'a> = Box<dyn FnMut(&mut Call, &[u8]) -> Result<Vec<u8>> + 'a>;

/// One process in a roster.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    name: ProcessName,
    node: u64,
    /// Random. It names the process's file server, and the two first entries' name the exchange of context ids.
    token: u64,
}

/// One group, with its way to the other.
struct Side<'a, 'b> {
    members: &'a Subgroup,
    leader: usize,
    /// At the leader.
    exchange: Option<Exchange<'b>>,
}

impl Side<'_, '_> {
    /// Gives the other group the leader's `bytes`, and all members its answer. If `bytes` is an error, all get that, and
    /// the other group gets nothing.
    fn trade(&mut self, call: &mut Call, bytes: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let answer = match &mut self.exchange {
            Some(exchange) => {
                let answer = exchange(call, bytes.as_deref().unwrap_or_default());
                bytes.and(answer)
            }
            None => bytes,
        };
        let (mut answer, _) = agree(call, self.members.collectives(), answer, |_| 0u8)?;
        self.members.collectives().broadcast_vec(call, Root::Rank(self.leader), &mut answer)?;
        match answer.is_empty() {
            true => Err(Error::new(ErrorClass::Other, "the call failed in the other group")),
            false => Ok(answer),
        }
    }

    /// Lets the members of two groups from different jobs talk. The server must last until all have fetched from it.
    fn connect_jobs(
        &mut self,
        call: &mut Call,
        ours: &[Entry],
        theirs: &[Entry],
        remote: &Group,
    ) -> Result<Option<FileServer>> {
        let (collectives, me) = (self.members.collectives(), ours[self.members.collectives().me()]);
        let is_here = |entry: &&Entry| entry.node == me.node;
        let (server_there, spans_nodes) =
            (theirs.iter().find(is_here), !ours.iter().chain(theirs).all(|it| is_here(&it)));
        let serves = server_there.is_some() && ours.iter().find(is_here).is_some_and(|first| first.name == me.name);
        let mut prepare = || {
            open_liveness_socket(call)?;
            let jobs = ours.iter().filter(is_here).map(|entry| entry.name.job);
            let server = serves.then(|| FileServer::open(call, me.token, jobs)).transpose()?;
            let oob =
                spans_nodes.then(|| network::open(call).and_then(|oob| call.start_progress_thread().map(|()| oob)));
            Ok((server, oob.transpose()?))
        };
        let prepared = prepare();
        let (prepared, records) = match agree(call, collectives, prepared, |_| 0u8) {
            Err(error) => ((None, None), Err(error)),
            Ok(((server, oob), _)) => {
                let records = collectives.allgatherv(call, &oob.as_ref().map_or(Vec::new(), |oob| oob.own_record()))?;
                ((server, oob), Ok(postcard::to_stdvec(&records).expect("bytes are plain data")))
            }
        };
        let records: Vec<Vec<u8>> = postcard::from_bytes(&self.trade(call, records)?).map_err(|_| garbled())?;
        if let Some(server) = server_there
            && theirs.iter().filter(is_here).any(|entry| call.transport.job_file(entry.name.job).is_none())
        {
            FileServer::fetch(call, server.token)?;
        }
        for ((entry, peer), record) in theirs.iter().zip(remote.peers()).zip(records) {
            if let Some(oob) =
                prepared.1.as_ref().filter(|_| !is_here(&entry) && !call.transport.world().contains(peer))
            {
                oob.introduce(Introduction { peer, name: entry.name, record });
            }
        }
        Ok(prepared.0)
    }
}

fn garbled() -> Error {
    Error::new(ErrorClass::Other, "the other leader's reply is not a list of processes")
}

fn check_disjoint(local: &Group, remote: &Group) -> Result<()> {
    local.peers().position(|peer| remote.contains(peer)).map_or(Ok(()), |rank| {
        let problem = format!("rank {rank} of the local group is in the remote group too: the groups must be disjoint");
        Err(Error::new(ErrorClass::Group, problem))
    })
}

/// This process and the other leader, in an order that both arrive at.
fn leaders(engine: &Engine, local: &Group, other: Peer) -> Result<Group> {
    let [me, other] = [engine.me(), other].map(|peer| Group::consecutive(peer, 1));
    check_disjoint(local, &other).map(|()| both_groups(engine, &me, &other))
}

fn exchange_in(subgroup: Subgroup) -> Exchange<'static> {
    Box::new(move |call, bytes| {
        let leaders = subgroup.collectives();
        Ok(leaders.allgatherv(call, bytes)?.swap_remove(1 - leaders.me()))
    })
}

/// Collective over the members of `ours` and over the other group. `reach` runs at the leader, and if it fails, all of
/// `ours` do.
pub fn connect_groups<'a>(
    call: &mut Call,
    ours: &Subgroup,
    Rank(leader): Rank,
    reach: impl FnOnce(&mut Call) -> Result<Exchange<'a>>,
) -> Result<Communicator> {
    let (local, registry, runtime) = (ours.members(), call.extension::<Registry>(), call.extension::<Runtime>());
    // A process that connects to job after job thus keeps only those that are still of use.
    call.forget_jobs(|engine, peer| has_died(engine, &runtime, peer) && !registry.includes(peer));
    let own =
        Entry { name: call.transport.name_of(call.me()), node: own_node_id(), token: rankwire_os::process::random() };
    let roster = ours.allgather(call, own)?;
    let exchange = (leader as usize == ours.collectives().me()).then(|| reach(call)).transpose();
    let bytes = exchange.as_ref().map(|_| bytemuck::cast_slice(&roster).into()).map_err(Error::clone);
    let mut side = Side { members: ours, leader: leader as usize, exchange: exchange.ok().flatten() };
    let answer = Some(side.trade(call, bytes)?).filter(|answer| answer.len().is_multiple_of(size_of::<Entry>()));
    let theirs: Vec<Entry> = bytemuck::pod_collect_to_vec(&answer.ok_or_else(garbled)?);
    let remote: Group = theirs.iter().map(|entry| call.transport.peer_named(entry.name)).collect();
    check_disjoint(local, &remote)?;
    let _server = if roster.iter().chain(&theirs).any(|entry| entry.name.job != own.name.job) {
        let nodes = roster.iter().chain(&theirs).map(|entry| entry.node);
        nodes::place(call, local.peers().chain(remote.peers()).zip(nodes));
        side.connect_jobs(call, &roster, &theirs, &remote)?
    } else {
        None
    };
    let all = Subgroup::of_group(call, both_groups(call, local, &remote), roster[0].token ^ theirs[0].token)?;
    Communicator::from_subgroup(call, &all, local, Some(&remote))
}

/// As `connect_groups`, for a communicator's group.
pub fn connect_comm<'a>(
    call: &mut Call,
    comm: &Communicator,
    leader: Rank,
    reach: impl FnOnce(&mut Call) -> Result<Exchange<'a>>,
) -> Result<Communicator> {
    comm.check_intra()?;
    member(leader.0.into(), comm.size())?;
    Ok(connect_groups(call, &comm.next_subgroup(), leader, reach)?.inheriting_from(comm))
}

/// An intercommunicator between `comm`'s group and another. Only the leader's `route` counts: a communicator that both
/// leaders are in, the other's rank there, and a tag.
pub fn intercomm_create(
    call: &mut Call,
    comm: &Communicator,
    leader: Rank,
    route: Result<(&Communicator, Rank, u32)>,
) -> Result<Communicator> {
    connect_comm(call, comm, leader, |call| {
        let (peers, other, tag) = route?;
        let other = member(other.0.into(), peers.remote_group().size())?;
        let leaders = leaders(call, comm.group(), peers.remote_group().peer(other))?;
        Ok(exchange_in(Subgroup::new(peers.everyone().clone(), leaders, Purpose::Leaders(tag))))
    })
}

/// An intercommunicator between two groups. Only the local leader need know the other leader.
pub fn intercomm_from_groups(
    call: &mut Call,
    local: &Group,
    leader: Rank,
    other: Result<Peer>,
    tag: &str,
) -> Result<Communicator> {
    let ours = Subgroup::of_group(call, local.clone(), ("local group", tag))?;
    connect_groups(call, &ours, leader, |call| {
        Subgroup::of_group(call, leaders(call, local, other?)?, ("leaders", tag)).map(exchange_in)
    })
}
