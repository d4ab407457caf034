//! Collectives among some of a communicator's members, or among processes that share none, for making communicators.

use bytemuck::Pod;
use rankwire_coll::Collectives;
use rankwire_engine::{Call, CommContext, Engine, Error, ErrorClass, Group, RequestId, Result, Status, Tag};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// What keeps one subgroup's messages apart from those of others in the same context.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The n-th exchange among all members.
    Numbered(u32),
    /// The program's tag for a group.
    Group(u32),
    /// The program's tag for two leaders.
    Leaders(u32),
}

impl Purpose {
    /// On the collective context, collectives have the tags from 0 up, and partitioned messages those from -2^30 down.
    fn tag(self) -> Tag {
        const SPAN: u32 = 350_000_000;
        let (range, number) = match self {
            Self::Numbered(number) => (0, number),
            Self::Group(tag) => (1, tag),
            Self::Leaders(tag) => (2, tag),
        };
        Tag(-1 - (range * SPAN + number % SPAN) as i32)
    }
}

pub struct Subgroup {
    members: Group,
    collectives: Collectives,
}

impl Subgroup {
    /// `members` are all in `comm_context`, which has one group, and include this process.
    pub fn new(comm_context: Rc<CommContext>, members: Group, purpose: Purpose) -> Self {
        Self::tagged(comm_context, members, purpose.tag())
    }

    fn tagged(comm_context: Rc<CommContext>, members: Group, tag: Tag) -> Self {
        let ranks = members.peers().filter_map(|peer| comm_context.local().rank_of(peer)).collect();
        Self { members, collectives: Collectives::among(comm_context, ranks, tag) }
    }

    /// Of a group with no communicator, told apart by its members and by `purpose`. Its tag is never negative.
    pub fn of_group(engine: &Engine, members: Group, purpose: impl Hash) -> Result<Self> {
        let outside =
            || Error::new(ErrorClass::Group, "this process is not in the group: only members may make the call");
        let me = members.rank_of(engine.me()).ok_or_else(outside)?;
        let mut hasher = DefaultHasher::new();
        purpose.hash(&mut hasher);
        members.peers().for_each(|peer| engine.transport.name_of(peer).hash(&mut hasher));
        Ok(Self::tagged(
            Rc::new(CommContext::bootstrap(me, members.clone())),
            members,
            Tag(hasher.finish() as i32 & i32::MAX),
        ))
    }

    pub fn members(&self) -> &Group {
        &self.members
    }

    pub fn collectives(&self) -> &Collectives {
        &self.collectives
    }

    /// Every member's record, in the members' order. Nobody returns before all have come.
    pub fn allgather<T: Pod>(&self, call: &mut Call, mine: T) -> Result<Vec<T>> {
        self.collectives.allgather(call, &[mine])
    }

    /// As `allgather`, nonblocking. `then` gets the records and gives the request its result.
    pub fn start_allgather<T: Pod>(
        self,
        engine: &mut Engine,
        mine: T,
        then: impl FnOnce(&[T]) -> Result<()> + 'static,
    ) -> Result<RequestId> {
        let request = engine.requests.manual(self.collectives.comm_context().owner.get())?;
        self.collectives.allgather_then(engine, vec![mine], move |engine, all| {
            engine.complete(request, all.and_then(|all| then(&all)).map(|()| Status::default()));
        })?;
        Ok(request)
    }
}
