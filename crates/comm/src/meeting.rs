//! Exchanges of set-up data among some of a channel's members, who need have no communicator in common.

use bytemuck::Pod;
use rankwire_coll::{Collectives, Root};
use rankwire_engine::{Call, Channel, Engine, Error, ErrorClass, Group, Rank, RequestId, Result, Status, Tag};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// What keeps one meeting's messages apart from those of others on the same channel.
#[derive(Clone, Copy)]
pub enum Topic {
    /// The n-th meeting of all members.
    Numbered(u32),
    /// The program's tag for a group.
    Group(u32),
    /// The program's tag for two leaders.
    Leaders(u32),
}

impl Topic {
    /// On the library lane, collectives have the tags from 0 up, and partitioned messages those from -2^30 down.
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

pub struct Meeting {
    members: Group,
    collectives: Collectives,
}

impl Meeting {
    /// `members` are all in the channel, which has one group, and include this process.
    pub fn new(channel: Rc<Channel>, members: Group, topic: Topic) -> Self {
        Self::tagged(channel, members, topic.tag())
    }

    fn tagged(channel: Rc<Channel>, members: Group, tag: Tag) -> Self {
        let ranks = members.peers().filter_map(|peer| channel.local().rank_of(peer)).collect();
        Self { members, collectives: Collectives::among(channel, ranks, tag) }
    }

    /// Of a group with no channel, known apart by its members and by `purpose`. Its tag is never negative.
    pub fn of_group(engine: &Engine, members: Group, purpose: impl Hash) -> Result<Self> {
        let outside =
            || Error::new(ErrorClass::Group, "this process is not in the group: only members may make the call");
        let me = members.rank_of(engine.me()).ok_or_else(outside)?;
        let mut hasher = DefaultHasher::new();
        purpose.hash(&mut hasher);
        members.peers().for_each(|peer| engine.name_of(peer).hash(&mut hasher));
        Ok(Self::tagged(
            Rc::new(Channel::bootstrap(me, members.clone())),
            members,
            Tag(hasher.finish() as i32 & i32::MAX),
        ))
    }

    pub fn members(&self) -> &Group {
        &self.members
    }

    /// Every member's record, in the members' order. Nobody returns before all have come.
    pub fn gather<T: Pod>(&self, call: &mut Call, mine: T) -> Result<Vec<T>> {
        self.collectives.allgather(call, &[mine])
    }

    /// As `gather`, in the background. `then` gets the records just before the request completes.
    pub fn start_gather<T: Pod>(
        self,
        engine: &mut Engine,
        mine: T,
        then: impl FnOnce(&[T]) + 'static,
    ) -> Result<RequestId> {
        let request = engine.manual_request(self.collectives.channel().owner.get())?;
        self.collectives.allgather_then(engine, vec![mine], move |engine, all| {
            engine.complete(request, all.map(|all| then(&all)).map(|()| Status::default()));
        })?;
        Ok(request)
    }

    /// In a meeting of two, the other's bytes.
    pub fn swap(&self, call: &mut Call, mine: &[u8]) -> Result<Vec<u8>> {
        Ok(self.collectives.allgatherv(call, mine)?.swap_remove(1 - self.collectives.me()))
    }

    /// Gives each member its own list, and returns what all gave this one.
    pub fn deliver<T: Pod>(&self, call: &mut Call, lists: &[Vec<T>]) -> Result<Vec<T>> {
        Ok(self.collectives.alltoallv(call, lists)?.concat())
    }

    /// Runs `work` at `root`, and gives all its result. A failure reaches the others with `class`.
    pub fn announce(
        &self,
        call: &mut Call,
        Rank(root): Rank,
        class: ErrorClass,
        work: impl FnOnce(&mut Call) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let outcome = if root as usize == self.collectives.me() { work(call) } else { Ok(Vec::new()) };
        let bytes = outcome.as_ref().map_or_else(|error| error.message().as_bytes(), Vec::as_slice);
        let mut bytes = [bytes, &[u8::from(outcome.is_ok())]].concat();
        self.collectives.broadcast_vec(call, Root::Rank(root as usize), &mut bytes)?;
        outcome?;
        match bytes.pop() {
            Some(1) => Ok(bytes),
            _ => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
        }
    }
}
