//! The channels beneath one communicator. Each member opens its own contexts, and then all tell each other.

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Channel, Context, ContextId, Engine, Group, Rank, Result};
use std::rc::Rc;

/// What a member tells the others: the ids of its contexts, in the order of `Channels::all`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Card([ContextId; 2]);

pub struct Contexts {
    main: Context,
    both: Option<Context>,
}

impl Contexts {
    pub fn open(engine: &mut Engine, is_inter: bool) -> Result<Self> {
        Ok(Self { main: engine.open_context()?, both: is_inter.then(|| engine.open_context()).transpose()? })
    }

    pub fn card(&self) -> Card {
        Card([self.main.id(), self.both.as_ref().map_or(ContextId(0), Context::id)])
    }
}

#[derive(Clone)]
pub struct Channels {
    pub main: Rc<Channel>,
    /// In an intercommunicator, one over both groups in the order of `both_groups`.
    pub both: Option<Rc<Channel>>,
}

impl Channels {
    /// This process is in `local`. `remote` is `local` again, except in an intercommunicator.
    pub fn new(engine: &Engine, Contexts { main, both }: Contexts, local: &Group, remote: &Group) -> Self {
        let channel = |local: &Group, remote: &Group, context| {
            let rank = local.rank_of(engine.me()).expect("a process makes only its own communicators");
            Rc::new(Channel::new(rank, local.clone(), remote.clone(), context, &[]))
        };
        let both = both.map(|context| {
            let both = both_groups(engine, local, remote);
            channel(&both, &both, context)
        });
        Self { main: channel(local, remote, main), both }
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Channel>> {
        [&self.main].into_iter().chain(&self.both)
    }

    /// Makes the channels usable. `cards` are those of `holders`, which include every member.
    pub fn learn(&self, holders: &Group, cards: &[Card]) {
        for (index, channel) in self.all().enumerate() {
            let card = |peer| holders.rank_of(peer).map(|Rank(holder)| cards[holder as usize].0[index]);
            channel.learn_contexts(&channel.remote().peers().filter_map(card).collect::<Vec<_>>());
        }
    }
}

/// Two disjoint groups, neither empty, in an order that both sides arrive at.
pub fn both_groups(engine: &Engine, local: &Group, remote: &Group) -> Group {
    let mut groups = [local, remote];
    groups.sort_by_key(|group| engine.name_of(group.peer(Rank(0))));
    groups.into_iter().flat_map(Group::peers).collect()
}
