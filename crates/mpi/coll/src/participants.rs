//! The ranks that take part in a communicator's collectives.

use std::cell::OnceCell;
use std::rc::Rc;

use rankwire_engine::{CommContext, Engine, Peer, Rank, Tag};
use rankwire_plan::Nodes;

use crate::sequence::Sequence;

/// Operations under way keep it alive.
pub(crate) struct Participants {
    pub comm_context: Rc<CommContext>,
    /// In an intercommunicator, within its own group.
    pub me: usize,
    /// The number of ranks that blocks and roots count: the remote group's, in an intercommunicator.
    pub peers: usize,
    pub inter: bool,
    pub sequence: Sequence,
    /// Their ranks in the context, if they are only some of its members. An intercommunicator's context has both
    /// groups, and its plans count the remote one first.
    members: Option<Box<[Rank]>>,
    nodes: OnceCell<Nodes>,
}

impl Participants {
    pub fn new(me: usize, comm_context: Rc<CommContext>, some: Option<(Box<[Rank]>, Tag)>) -> Self {
        let (members, fixed_tag) = some.unzip();
        let peers = members.as_ref().map_or(comm_context.remote().size() as usize, |members| members.len());
        let sequence = fixed_tag.map_or_else(Sequence::default, Sequence::fixed);
        Participants { comm_context, me, peers, inter: false, sequence, members, nodes: OnceCell::new() }
    }

    /// `both` has the two groups of `inter`, one after the other.
    pub fn between_groups(inter: &CommContext, both: Rc<CommContext>) -> Self {
        let (me, size) = (inter.rank().0, both.local().size());
        let first_remote = both.rank().0 - me + inter.local().size();
        let members = Some((0..size).map(|member| Rank((first_remote + member) % size)).collect());
        Self { peers: inter.remote().size() as usize, inter: true, members, ..Self::new(me as usize, both, None) }
    }

    /// All that a plan may name.
    pub fn members(&self) -> usize {
        self.members.as_ref().map_or(self.peers, |members| members.len())
    }

    pub fn others(&self) -> impl Iterator<Item = usize> {
        let own = self.me + if self.inter { self.peers } else { 0 };
        (0..self.members()).filter(move |&member| member != own)
    }

    /// The rank by which the program knows a member.
    pub fn in_own_group(&self, member: usize) -> usize {
        member.checked_sub(self.peers).unwrap_or(member)
    }

    #[inline(always)]
    pub fn rank(&self, member: usize) -> Rank {
        self.members.as_ref().map_or(Rank(member as u32), |members| members[member])
    }

    #[inline(always)]
    pub fn peer(&self, member: usize) -> Peer {
        self.comm_context.remote().peer(self.rank(member))
    }

    #[inline(always)]
    pub fn nodes(&self, engine: &Engine) -> &Nodes {
        self.nodes.get_or_init(|| Nodes::new((0..self.peers).map(|member| engine.transport.node_of(self.peer(member)))))
    }

    /// Whether they can have a segment.
    pub fn may_share_memory(&self) -> bool {
        !self.inter && self.members.is_none() && self.peers > 1
    }

    #[inline(always)]
    pub fn owner(&self) -> u32 {
        self.comm_context.owner.get()
    }
}
