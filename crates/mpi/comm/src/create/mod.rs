//! Communicators made from another, or from a group. Each takes one exchange among the members.

mod hardware;
mod topology;

pub use hardware::{Resource, Sharing};

use crate::Communicator;
use crate::contexts::{ContextIds, NewContexts};
use crate::groups::check_within;
use crate::subgroup::{Purpose, Subgroup};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Call, Engine, Group, Rank, RequestId, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    colour: u64,
    key: i64,
    ids: ContextIds,
}

const NO_COLOUR: u64 = u64::MAX;

impl Communicator {
    /// Over the members of `subgroup`, who are `local` or else `local` and `remote`.
    pub fn from_subgroup(call: &mut Call, subgroup: &Subgroup, local: &Group, remote: Option<&Group>) -> Result<Self> {
        let contexts = NewContexts::open(call, remote.is_some());
        let all_ids = subgroup.allgather(call, ContextIds::of(&contexts))?;
        let contexts = contexts?;
        ContextIds::check_all(&all_ids)?;
        let made = Self::new(call, contexts, local, remote.unwrap_or(local));
        made.contexts.learn(subgroup.members(), &all_ids);
        Ok(made)
    }

    /// Collective over `group`. `tag` tells calls apart that are under way at once.
    pub fn from_group(call: &mut Call, group: &Group, tag: &str) -> Result<Self> {
        let subgroup = Subgroup::of_group(call, group.clone(), tag)?;
        Self::from_subgroup(call, &subgroup, group, None)
    }

    pub fn duplicate(&self, call: &mut Call) -> Result<Self> {
        let made = Self::from_subgroup(
            call,
            &self.next_subgroup(),
            self.group(),
            self.is_inter().then(|| self.remote_group()),
        )?;
        Ok(made.duplicating(self))
    }

    /// Nothing may be sent on the duplicate until the request is complete.
    pub fn start_duplicate(&self, engine: &mut Engine) -> Result<(Self, RequestId)> {
        let contexts = NewContexts::open(engine, self.is_inter());
        let (ids, subgroup) = (ContextIds::of(&contexts), self.next_subgroup());
        let made = contexts.map(|contexts| Self::new(engine, contexts, self.group(), self.remote_group()));
        let (own, members) = (made.as_ref().ok().map(|made| made.contexts.clone()), subgroup.members().clone());
        let request = subgroup.start_allgather(engine, ids, move |all_ids| {
            ContextIds::check_all(all_ids).map(|()| own.iter().for_each(|own| own.learn(&members, all_ids)))
        })?;
        Ok((made.inspect_err(|_| engine.requests.release(request))?.duplicating(self), request))
    }

    fn duplicating(mut self, original: &Self) -> Self {
        self.topology.clone_from(&original.topology);
        self.inheriting_from(original)
    }

    /// Ranks with the same colour get a communicator, ordered by key and then by rank.
    pub fn split(&self, call: &mut Call, colour: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_wide(call, colour.map(u64::from), key)
    }

    fn split_wide(&self, call: &mut Call, colour: Option<u64>, key: i32) -> Result<Option<Self>> {
        let (subgroup, contexts) = (self.next_subgroup(), NewContexts::open(call, self.is_inter()));
        let choices = subgroup.allgather(
            call,
            Choice { colour: colour.unwrap_or(NO_COLOUR), key: key.into(), ids: ContextIds::of(&contexts) },
        )?;
        let (contexts, all_ids) = (contexts?, Vec::from_iter(choices.iter().map(|choice| choice.ids)));
        ContextIds::check_all(&all_ids)?;
        let part_of = |group: &Group| -> Group {
            let chosen = |peer| Some((choices[subgroup.members().rank_of(peer)?.0 as usize], peer));
            let mut part: Vec<_> =
                group.peers().filter_map(chosen).filter(|(choice, _)| Some(choice.colour) == colour).collect();
            part.sort_by_key(|(choice, _)| choice.key);
            part.into_iter().map(|(_, peer)| peer).collect()
        };
        let local = part_of(self.group());
        let remote = if self.is_inter() { part_of(self.remote_group()) } else { local.clone() };
        Ok((remote.size() != 0).then(|| {
            let made = Self::new(call, contexts, &local, &remote);
            made.contexts.learn(subgroup.members(), &all_ids);
            made.inheriting_from(self)
        }))
    }

    /// Collective over this communicator. Ranks may pass different groups, if those are disjoint.
    pub fn create(&self, call: &mut Call, group: &Group) -> Result<Option<Self>> {
        check_within(group, self.group())?;
        let rank = group.rank_of(call.me());
        let leader = rank.and_then(|_| self.group().rank_of(group.peer(Rank(0))));
        let colour = leader.map(|Rank(leader)| if self.is_inter() { 0 } else { leader });
        self.split(call, colour, rank.unwrap_or_default().0 as i32)
    }

    /// Collective over `group` alone.
    pub fn create_among(&self, call: &mut Call, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.check_intra()?;
        check_within(group, self.group())?;
        if !group.contains(call.me()) {
            return Ok(None);
        }
        let subgroup = Subgroup::new(self.comm_context().clone(), group.clone(), Purpose::Group(tag));
        Ok(Some(Self::from_subgroup(call, &subgroup, group, None)?.inheriting_from(self)))
    }

    /// One communicator over both groups of an intercommunicator. The group that passes `high` comes second.
    pub fn merge(&self, call: &mut Call, high: bool) -> Result<Self> {
        self.check_inter()?;
        let subgroup = self.next_subgroup();
        let highs = subgroup.allgather(call, u8::from(high))?;
        let mut members: Vec<_> = highs.into_iter().zip(subgroup.members().peers()).collect();
        members.sort_by_key(|(high, _)| *high);
        let group = members.into_iter().map(|(_, peer)| peer).collect();
        Ok(Self::from_subgroup(call, &self.next_subgroup(), &group, None)?.inheriting_from(self))
    }
}
