//! What a communicator, window or file keeps in order to run collectives on its channel.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use rankwire_engine::{Call, Channel, Engine, Error, ErrorClass, Rank, RequestId, Result, Status, Tag};
use rankwire_plan::Nodes;

use crate::messages::{self, Stock};
use crate::operation::Kind;
use crate::shared::Shared;
use crate::{Blocks, Operation};

/// Nonblocking, persistent and blocking operations each count their tags round a range of this length. The standard
/// orders all three together, but programs (mpi4py's suite too) let a blocking one overtake a nonblocking one.
const TAGS: u32 = 1 << 29;
/// Ranks that disagree on a call's size may start a board at different calls, and must not take data for its address.
pub(crate) const BOARD_TAG: Tag = Tag(3 * TAGS as i32);

/// The ranks that take part. Operations under way keep it alive.
pub(crate) struct Party {
    pub channel: Rc<Channel>,
    pub me: usize,
    /// The number of ranks that blocks and roots count: the remote group's, in an intercommunicator.
    pub peers: usize,
    pub inter: bool,
    /// Their ranks in the channel, if they are only some of its members.
    members: Option<Box<[Rank]>>,
    nodes: OnceCell<Nodes>,
    stock: OnceCell<Rc<Stock>>,
}

impl Party {
    #[inline(always)]
    pub fn rank(&self, member: usize) -> Rank {
        self.members.as_ref().map_or(Rank(member as u32), |members| members[member])
    }

    #[inline(always)]
    pub fn nodes(&self, engine: &Engine) -> &Nodes {
        let node = |member| engine.node_of(self.channel.remote().peer(self.rank(member)));
        self.nodes.get_or_init(|| Nodes::new((0..self.peers).map(node)))
    }

    #[inline(always)]
    pub fn stock(&self, engine: &mut Engine) -> &Stock {
        self.stock.get_or_init(|| engine.extension())
    }
}

/// It uses the tags from 0 up on the channel's library lane, and leaves the negative ones to its owner. Making and
/// dropping one involves no other rank. All ranks run, start and make persistent their operations in one order.
pub struct Collectives {
    pub(crate) party: Rc<Party>,
    fixed_tag: Option<Tag>,
    started: Cell<u32>,
    made_persistent: Cell<u32>,
    blocked: Cell<u32>,
    pub(crate) shared: Shared,
}

impl Collectives {
    pub fn new(channel: Rc<Channel>) -> Self {
        Self::with(channel.rank().0 as usize, channel, false, None)
    }

    /// For an intercommunicator's channel.
    pub fn between_groups(channel: Rc<Channel>) -> Self {
        Self::with(channel.rank().0 as usize, channel, true, None)
    }

    /// For some of a channel's ranks, this one included, that have no communicator yet. They count in the order
    /// given. Every operation uses `tag`, so only one may be under way at a time.
    pub fn among(channel: Rc<Channel>, members: Vec<Rank>, tag: Tag) -> Self {
        let me = members.iter().position(|&rank| rank == channel.rank()).expect("the caller is a member");
        Self::with(me, channel, false, Some((members.into(), tag)))
    }

    fn with(me: usize, channel: Rc<Channel>, inter: bool, some: Option<(Box<[Rank]>, Tag)>) -> Self {
        let (members, fixed_tag) = some.unzip();
        let peers = members.as_ref().map_or(channel.remote().size() as usize, |members| members.len());
        let shared = Shared::new(!inter && members.is_none() && peers > 1);
        let party = Party { channel, me, peers, inter, members, nodes: OnceCell::new(), stock: OnceCell::new() };
        let [started, made_persistent, blocked] = [0; 3].map(Cell::new);
        Self { party: Rc::new(party), fixed_tag, started, made_persistent, blocked, shared }
    }

    #[inline]
    pub fn channel(&self) -> &Rc<Channel> {
        &self.party.channel
    }

    /// This rank.
    #[inline(always)]
    pub fn me(&self) -> usize {
        self.party.me
    }

    /// How many blocks a side has, and how many ranks a root may name.
    #[inline(always)]
    pub fn peers(&self) -> usize {
        self.party.peers
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.party.inter
    }

    #[inline(always)]
    fn next_tag(&self, count: &Cell<u32>, first: u32) -> Tag {
        self.fixed_tag.unwrap_or_else(|| Tag((first + count.replace((count.get() + 1) % TAGS)) as i32))
    }

    /// Blocks until this rank's part is done.
    pub fn run(&self, call: &mut Call, operation: &Operation) -> Result<()> {
        self.check(operation)?;
        match self.run_on_board(call, operation) {
            Some(result) => result,
            None => messages::run(call, &self.party, self.next_blocking_tag(), operation),
        }
    }

    #[inline(always)]
    pub(crate) fn next_blocking_tag(&self) -> Tag {
        self.next_tag(&self.blocked, 2 * TAGS)
    }

    /// Starts the operation, and calls `then` when this rank's part is done: from progress, or before returning.
    pub fn start_then(
        &self,
        engine: &mut Engine,
        operation: Operation,
        then: impl FnOnce(&mut Engine, Result<()>) + 'static,
    ) -> Result<()> {
        self.check(&operation)?;
        messages::start(engine, self.party.clone(), self.next_tag(&self.started, 0), operation, Box::new(then));
        Ok(())
    }

    pub fn start(&self, engine: &mut Engine, operation: Operation) -> Result<RequestId> {
        self.check(&operation)?;
        start_request(engine, &self.party, self.next_tag(&self.started, 0), operation)
    }

    /// An inactive request. It has its own tag, so ranks may start their persistent operations in different orders.
    pub fn persistent(&self, engine: &mut Engine, operation: Operation) -> Result<RequestId> {
        self.check(&operation)?;
        let (party, tag) = (self.party.clone(), self.next_tag(&self.made_persistent, TAGS));
        let owner = party.channel.owner.get();
        engine.persistent_request(owner, move |engine| start_request(engine, &party, tag, operation.clone()))
    }

    /// Where every rank both sends and receives blocks of one size, the two sizes must agree.
    #[inline(always)]
    fn check(&self, Operation { kind, input, output, .. }: &Operation) -> Result<()> {
        let symmetric = matches!((kind, output), (Kind::Allgather, _) | (Kind::Alltoall, Blocks::Equal { .. }));
        match symmetric && !self.is_inter() && input.size(self.me()) != output.size(self.me()) {
            true => Err(unequal_blocks(input.size(self.me()), output.size(self.me()))),
            false => Ok(()),
        }
    }
}

#[cold]
pub(crate) fn unequal_blocks(sent: usize, received: usize) -> Error {
    let class = if sent > received { ErrorClass::Truncate } else { ErrorClass::Count };
    Error::new(class, format!("this rank sends itself {sent} bytes but receives {received}: give both sides one size"))
}

fn start_request(engine: &mut Engine, party: &Rc<Party>, tag: Tag, operation: Operation) -> Result<RequestId> {
    let request = engine.manual_request(party.channel.owner.get())?;
    let complete =
        move |engine: &mut Engine, result: Result<()>| engine.complete(request, result.map(|()| Status::default()));
    messages::start(engine, party.clone(), tag, operation, Box::new(complete));
    Ok(request)
}
