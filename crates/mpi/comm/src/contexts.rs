//! The matching contexts of one communicator. Each member opens its own, and then all exchange their ids.

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{CommContext, Context, ContextId, Engine, Error, ErrorClass, Group, Rank, Result};
use std::rc::Rc;

/// What a member tells the others: the ids of its contexts, in the order of `CommContexts::all`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ContextIds([ContextId; 2]);

impl ContextIds {
    /// A member that could open no context takes part all the same, so that all fail together and none waits.
    pub fn of(contexts: &Result<NewContexts>) -> Self {
        let Ok(NewContexts { main, both }) = contexts else { return Self::zeroed() };
        Self([main.id(), both.as_ref().map_or(ContextId(0), Context::id)])
    }

    pub fn check_all(all_ids: &[Self]) -> Result<()> {
        all_ids.iter().position(|ids| ids.0[0] == ContextId(0)).map_or(Ok(()), |member| {
            let problem = format!("member {member} has too many communicators, windows and files open: free some");
            Err(Error::new(ErrorClass::NoMem, problem))
        })
    }
}

pub struct NewContexts {
    main: Context,
    both: Option<Context>,
}

impl NewContexts {
    pub fn open(engine: &mut Engine, is_inter: bool) -> Result<Self> {
        Ok(Self { main: engine.open_context()?, both: is_inter.then(|| engine.open_context()).transpose()? })
    }
}

#[derive(Clone)]
pub struct CommContexts {
    pub main: Rc<CommContext>,
    /// In an intercommunicator, a context over both groups in the order of `both_groups`.
    pub both: Option<Rc<CommContext>>,
}

impl CommContexts {
    /// This process is in `local`. `remote` is `local` again, except in an intercommunicator.
    pub fn new(engine: &Engine, NewContexts { main, both }: NewContexts, local: &Group, remote: &Group) -> Self {
        let comm_context = |local: &Group, remote: &Group, context| {
            let rank = local.rank_of(engine.me()).expect("a process makes only its own communicators");
            Rc::new(CommContext::new(rank, local.clone(), remote.clone(), context, &[]))
        };
        let both = both.map(|context| {
            let both = both_groups(engine, local, remote);
            comm_context(&both, &both, context)
        });
        Self { main: comm_context(local, remote, main), both }
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<CommContext>> {
        [&self.main].into_iter().chain(&self.both)
    }

    /// Makes the contexts usable. `all_ids` are those of `holders`, which include every member.
    pub fn learn(&self, holders: &Group, all_ids: &[ContextIds]) {
        for (index, comm_context) in self.all().enumerate() {
            let ids = |peer| holders.rank_of(peer).map(|Rank(holder)| all_ids[holder as usize].0[index]);
            comm_context.learn_contexts(&comm_context.remote().peers().filter_map(ids).collect::<Vec<_>>());
        }
    }
}

/// Two disjoint groups, neither empty, in an order that both sides arrive at.
pub fn both_groups(engine: &Engine, local: &Group, remote: &Group) -> Group {
    let mut groups = [local, remote];
    groups.sort_by_key(|group| engine.transport.name_of(group.peer(Rank(0))));
    groups.into_iter().flat_map(Group::peers).collect()
}
