//! Communicators made from another, or from a group. Each takes one exchange among the members.

use super::Communicator;
use super::channels::{Card, Contexts};
use crate::groups::check_within;
use crate::meeting::{Meeting, Topic};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Call, Engine, Group, Rank, RequestId, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    colour: u64,
    key: i64,
    card: Card,
}

const NO_COLOUR: u64 = u64::MAX;

impl Communicator {
    /// Over the members of `meeting`, who are `local` or else `local` and `remote`.
    pub(super) fn found(call: &mut Call, meeting: &Meeting, local: &Group, remote: Option<&Group>) -> Result<Self> {
        let contexts = Contexts::open(call, remote.is_some())?;
        let cards = meeting.gather(call, contexts.card())?;
        let made = Self::new(call, contexts, local, remote.unwrap_or(local));
        made.channels.learn(meeting.members(), &cards);
        Ok(made)
    }

    /// Collective over `group`. `tag` tells calls apart that are under way at once.
    pub fn from_group(call: &mut Call, group: &Group, tag: &str) -> Result<Self> {
        let meeting = Meeting::of_group(call, group.clone(), tag)?;
        Self::found(call, &meeting, group, None)
    }

    pub fn duplicate(&self, call: &mut Call) -> Result<Self> {
        let made = Self::found(call, &self.meet(), self.group(), self.is_inter().then(|| self.remote_group()))?;
        Ok(Self { topology: self.topology.clone(), ..made.inheriting_from(self) })
    }

    /// Nothing may be sent on the duplicate until the request is complete.
    pub fn start_duplicate(&self, engine: &mut Engine) -> Result<(Self, RequestId)> {
        let contexts = Contexts::open(engine, self.is_inter())?;
        let (card, meeting) = (contexts.card(), self.meet());
        let made = Self::new(engine, contexts, self.group(), self.remote_group()).inheriting_from(self);
        let (channels, members) = (made.channels.clone(), meeting.members().clone());
        let request = meeting.start_gather(engine, card, move |cards| channels.learn(&members, cards))?;
        Ok((Self { topology: self.topology.clone(), ..made }, request))
    }

    /// Ranks with the same colour get a communicator, ordered by key and then by rank.
    pub fn split(&self, call: &mut Call, colour: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_wide(call, colour.map(u64::from), key)
    }

    pub(super) fn split_wide(&self, call: &mut Call, colour: Option<u64>, key: i32) -> Result<Option<Self>> {
        let (meeting, contexts) = (self.meet(), Contexts::open(call, self.is_inter())?);
        let choices = meeting
            .gather(call, Choice { colour: colour.unwrap_or(NO_COLOUR), key: key.into(), card: contexts.card() })?;
        let part_of = |group: &Group| -> Group {
            let chosen = |peer| Some((choices[meeting.members().rank_of(peer)?.0 as usize], peer));
            let mut part: Vec<_> =
                group.peers().filter_map(chosen).filter(|(choice, _)| Some(choice.colour) == colour).collect();
            part.sort_by_key(|(choice, _)| choice.key);
            part.into_iter().map(|(_, peer)| peer).collect()
        };
        let local = part_of(self.group());
        let remote = if self.is_inter() { part_of(self.remote_group()) } else { local.clone() };
        Ok((remote.size() != 0).then(|| {
            let made = Self::new(call, contexts, &local, &remote);
            made.channels.learn(meeting.members(), &choices.iter().map(|choice| choice.card).collect::<Vec<_>>());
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
        let meeting = Meeting::new(self.channel().clone(), group.clone(), Topic::Group(tag));
        Ok(Some(Self::found(call, &meeting, group, None)?.inheriting_from(self)))
    }

    /// One communicator over both groups of an intercommunicator. The group that passes `high` comes second.
    pub fn merge(&self, call: &mut Call, high: bool) -> Result<Self> {
        self.check_inter()?;
        let meeting = self.meet();
        let highs = meeting.gather(call, u8::from(high))?;
        let mut members: Vec<_> = highs.into_iter().zip(meeting.members().peers()).collect();
        members.sort_by_key(|(high, _)| *high);
        let group = members.into_iter().map(|(_, peer)| peer).collect();
        Ok(Self::found(call, &self.meet(), &group, None)?.inheriting_from(self))
    }
}
