//! Intercommunicators between two groups that have only their leaders in touch, in one job or in several.
//!
//! The leaders trade rosters and tell their groups. Members fetch the files of jobs that are new to them from the
//! other leader, and then all meet. So every member of a communicator has the file of every job in it.

use super::channels::both_groups;
use super::{Communicator, Register};
use crate::groups::member;
use crate::jobs::{Handout, has_died, start_pulse};
use crate::meeting::{Meeting, Topic};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Call, Engine, Error, ErrorClass, Group, Peer, ProcessName, Rank, Result};
use std::hash::Hash;

/// How a leader gives the other leader bytes and gets theirs.
pub(crate) type Swap<'a> = Box<dyn FnMut(&mut Call, &[u8]) -> Result<Vec<u8>> + 'a>;

/// Comes before the names in a roster.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    /// Random. It names the leader's handout, and with the other leader's it names the meeting.
    token: u64,
    spans_nodes: u64,
}

fn write_roster(heading: Heading, names: &[ProcessName]) -> Vec<u8> {
    [bytemuck::bytes_of(&heading), bytemuck::cast_slice(names)].concat()
}

fn read_roster(bytes: &[u8]) -> Option<(Heading, Vec<ProcessName>)> {
    let (heading, names) = bytes.split_at_checked(size_of::<Heading>())?;
    let is_whole = !names.is_empty() && names.len().is_multiple_of(size_of::<ProcessName>());
    is_whole.then(|| (bytemuck::pod_read_unaligned(heading), bytemuck::pod_collect_to_vec(names)))
}

/// The leader's part. Returns its own token followed by the other's roster.
fn negotiate(call: &mut Call, group: &Group, mut swap: Swap, handout: &mut Option<Handout>) -> Result<Vec<u8>> {
    let names: Vec<_> = group.peers().map(|peer| call.name_of(peer)).collect();
    let spans_nodes = group.peers().any(|peer| !call.is_local(peer)).into();
    let mine = Heading { token: rankwire_os::process::random(), spans_nodes };
    let reply = swap(call, &write_roster(mine, &names))?;
    let garbled = || Error::new(ErrorClass::Other, "the other leader's reply is not a list of processes");
    let (theirs, their_names) = read_roster(&reply).ok_or_else(garbled)?;
    if their_names.iter().chain(&names).any(|name| name.job != names[0].job) {
        if mine.spans_nodes | theirs.spans_nodes != 0 {
            let problem =
                "a group spans several nodes, and jobs connect only within one: pass a communicator of one node";
            return Err(Error::new(ErrorClass::UnsupportedOperation, problem));
        }
        *handout = Some(Handout::open(call, mine.token, names.iter().map(|name| name.job))?);
        // Now each knows that the other's handout is open.
        swap(call, &[])?;
    }
    Ok([&mine.token.to_ne_bytes(), &reply[..]].concat())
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

fn swap_in(meeting: Meeting) -> Swap<'static> {
    Box::new(move |call, bytes| meeting.swap(call, bytes))
}

/// With a leader that this process can send to, though no communicator need hold both.
pub(crate) fn swap_with(engine: &Engine, local: &Group, other: Peer, purpose: impl Hash) -> Result<Swap<'static>> {
    Meeting::of_group(engine, leaders(engine, local, other)?, purpose).map(swap_in)
}

impl Communicator {
    /// Collective over the members of `ours` and over the other group. `reach` runs at the leader, and if it fails,
    /// all of `ours` do, with `class`.
    pub(crate) fn bridge<'a>(
        call: &mut Call,
        ours: &Meeting,
        leader: Rank,
        class: ErrorClass,
        reach: impl FnOnce(&mut Call) -> Result<Swap<'a>>,
    ) -> Result<Self> {
        let (local, mut handout, register) = (ours.members(), None, call.extension::<Register>());
        // A process that meets job after job thus keeps only those that are still of use.
        call.forget_jobs(|engine, peer| has_died(engine.name_of(peer)) && !register.includes(peer));
        // Another job looks for the desk and the pulse of each name that it hears, so all come before any is told.
        let pulse = start_pulse(call);
        ours.gather(call, 0u8)?;
        let news = ours.announce(call, leader, class, |call| {
            let swap = reach(call)?;
            negotiate(call, local, swap, &mut handout)
        })?;
        let (token, roster) = news.split_first_chunk().expect("the leader wrote its token");
        let (theirs, names) = read_roster(roster).expect("the leader has read the roster");
        if !names.iter().all(|name| call.job_file(name.job).is_some()) {
            Handout::fetch(call, theirs.token)?;
        }
        let remote = names.into_iter().map(|name| call.peer_named(name)).collect();
        check_disjoint(local, &remote)?;
        if local.peers().chain(remote.peers()).any(|peer| !call.world().contains(peer)) {
            pulse?;
        }
        let all =
            Meeting::of_group(call, both_groups(call, local, &remote), u64::from_ne_bytes(*token) ^ theirs.token)?;
        Self::found(call, &all, local, Some(&remote))
    }

    /// As `bridge`, for this communicator's group.
    pub(crate) fn bridge_from<'a>(
        &self,
        call: &mut Call,
        leader: Rank,
        class: ErrorClass,
        reach: impl FnOnce(&mut Call) -> Result<Swap<'a>>,
    ) -> Result<Self> {
        self.check_intra()?;
        member(leader.0.into(), self.size())?;
        Ok(Self::bridge(call, &self.meet(), leader, class, reach)?.inheriting_from(self))
    }

    /// An intercommunicator between this one's group and another. Only the leader's `route` counts: a communicator
    /// that both leaders are in, the other's rank there, and a tag.
    pub fn link(&self, call: &mut Call, leader: Rank, route: Result<(&Self, Rank, u32)>) -> Result<Self> {
        self.bridge_from(call, leader, ErrorClass::Arg, |call| {
            let (peers, other, tag) = route?;
            let other = member(other.0.into(), peers.remote_group().size())?;
            let leaders = leaders(call, self.group(), peers.remote_group().peer(other))?;
            Ok(swap_in(Meeting::new(peers.everyone().clone(), leaders, Topic::Leaders(tag))))
        })
    }

    /// An intercommunicator between two groups. Only the local leader need know the other leader.
    pub fn link_groups(call: &mut Call, local: &Group, leader: Rank, other: Result<Peer>, tag: &str) -> Result<Self> {
        let ours = Meeting::of_group(call, local.clone(), ("local group", tag))?;
        Self::bridge(call, &ours, leader, ErrorClass::Arg, |call| swap_with(call, local, other?, ("leaders", tag)))
    }
}
