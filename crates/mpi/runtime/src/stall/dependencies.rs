//! Whom a wait depends on, and how to say so.
//!
//! Finding out takes one pass over the awaited requests. The result has one entry for each distinct set of suppliers,
//! so looking at it again costs the same however many requests and communicators there are.

use super::finalize_query::MOST_ASKED;
use rankwire_comm::Registry;
use rankwire_engine::{Activity, Awaited, CommContext, Engine, Group, Pattern, Peer, RequestId};
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// What a wait for a spawned job is called. That job is known to be running.
pub const STARTING_JOB: &str = "the spawned job to start MPI";
const MOST_TOLD: usize = 3;

/// One thing that a wait needs.
pub struct Dependency {
    /// Any one of these can supply it. `None` if something other than a rank can.
    pub suppliers: Option<Group>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Kind {
    /// A rank in `MPI_Finalize` can still supply it: the bytes of a matched message, or its part in making a
    /// communicator from a new session.
    pub outlives_finalize: bool,
    /// It is a send or a receive that the program could cancel, if it has the request.
    pub is_cancellable: bool,
}

#[derive(Default)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    /// One is enough to end the wait.
    pub takes_any: bool,
    /// The suppliers in other jobs, and some of those on other nodes.
    pub other_jobs_peers: Vec<Peer>,
    pub distant: Vec<Peer>,
    /// The first few in words, and how many more there are.
    texts: Vec<String>,
    untold: usize,
}

pub fn process_name(engine: &Engine, peer: Peer) -> String {
    let name = engine.transport.name_of(peer);
    if engine.transport.world().contains(peer) {
        format!("rank {}", name.rank)
    } else {
        format!("rank {} of job {:x}", name.rank, name.job)
    }
}

fn comm_name(comm_context: Option<&CommContext>) -> String {
    match comm_context.map(|comm_context| (comm_context.label.borrow(), comm_context.local().size())) {
        None => "a communicator that is freed or not yet made".into(),
        Some((label, size)) if label.is_empty() => format!("an unnamed communicator of size {size}"),
        Some((label, _)) => label.escape_debug().to_string(),
    }
}

/// A dependency, before it is put in words.
#[derive(Clone, Copy)]
enum Want {
    Message(Pattern),
    Receiver(Pattern),
    Transfer,
    Member,
}

impl Want {
    fn words(self, who: &str) -> String {
        let tag = |pattern: Pattern| pattern.tag().map_or("any tag".into(), |tag| format!("tag {}", tag.0));
        match self {
            Self::Message(pattern) => format!("a message from {who} with {}", tag(pattern)),
            Self::Receiver(pattern) => format!("{who} to receive a message with {}", tag(pattern)),
            Self::Transfer => format!("a transfer with {who}"),
            Self::Member => who.into(),
        }
    }
}

struct Survey<'a> {
    engine: &'a Engine,
    registry: Rc<Registry>,
    dependencies: Dependencies,
    /// What the list holds already.
    listed: HashSet<(Option<Vec<Peer>>, Kind)>,
    /// The owners and peers that have been put in words.
    told: Vec<(u32, Option<Peer>)>,
    /// By owner, and made on first use: the contexts, and the pending messages of nonblocking collectives.
    comm_contexts: OnceCell<HashMap<u32, Vec<Rc<CommContext>>>>,
    steps: Option<HashMap<u32, Vec<RequestId>>>,
}

impl Dependencies {
    pub fn of(engine: &mut Engine, awaited: Awaited) -> Self {
        let (dependencies, listed, told, comm_contexts, steps) = Default::default();
        let mut survey =
            Survey { registry: engine.extension(), engine, dependencies, listed, told, comm_contexts, steps };
        match awaited {
            Awaited::AllOf(requests) | Awaited::AnyOf(requests) => {
                requests.iter().for_each(|&id| survey.add_request(id))
            }
            Awaited::Message(comm_context, pattern) => {
                let peer = pattern.source().map(|rank| comm_context.remote().peer(rank));
                survey.add(comm_context.owner.get(), Some(comm_context), peer, Want::Message(pattern));
            }
            Awaited::Members(comm_context, peer) => {
                survey.add(comm_context.owner.get(), Some(comm_context), peer, Want::Member)
            }
            Awaited::Other(what) => survey.add_other(what),
        }
        let (engine, dependencies) = (survey.engine, survey.dependencies);
        let distinct = |is_wanted: &dyn Fn(Peer) -> bool, most| -> Vec<_> {
            let mut seen = HashSet::new();
            let suppliers =
                dependencies.list.iter().filter_map(|dependency| dependency.suppliers.as_ref()).flat_map(Group::peers);
            suppliers.filter(|&peer| is_wanted(peer) && seen.insert(peer)).take(most).collect()
        };
        let other_jobs_peers = distinct(&|peer| !engine.transport.world().contains(peer), usize::MAX);
        let distant = distinct(&|peer| !engine.transport.is_local(peer), MOST_ASKED);
        Self { takes_any: matches!(awaited, Awaited::AnyOf(_)), other_jobs_peers, distant, ..dependencies }
    }

    /// Whether the wait can never end, given the dependencies that can never be met.
    pub fn fail_with(&self, is_lost: impl Fn(&Dependency) -> bool) -> bool {
        if self.takes_any {
            !self.list.is_empty() && self.list.iter().all(is_lost)
        } else {
            self.list.iter().any(is_lost)
        }
    }

    pub fn text(&self) -> String {
        let rest = (self.untold != 0).then(|| format!("{} more", self.untold));
        let parts: Vec<_> = self.texts.iter().cloned().chain(rest).collect();
        parts.join(if self.takes_any { "; or " } else { "; and " })
    }
}

impl Survey<'_> {
    fn add_request(&mut self, id: RequestId) {
        let engine = self.engine;
        let unless_hidden = |want| if engine.requests.is_in_collective_context(id) { Want::Member } else { want };
        match engine.requests.activity(id) {
            None => {}
            Some(Activity::Receive { owner, pattern, peer }) => {
                self.add(owner, None, peer, unless_hidden(Want::Message(pattern)))
            }
            Some(Activity::Send { owner, pattern, peer }) => {
                self.add(owner, None, Some(peer), unless_hidden(Want::Receiver(pattern)))
            }
            Some(Activity::Transfer { owner, peer }) => self.add(owner, None, Some(peer), Want::Transfer),
            Some(Activity::Manual { owner }) => self.add_task(owner),
        }
    }

    /// A nonblocking collective waits for its task's own messages. A generalised request has no owner.
    fn add_task(&mut self, owner: u32) {
        let engine = self.engine;
        let is_step = |&id: &_| {
            let is_message = matches!(
                engine.requests.activity(id),
                Some(Activity::Send { .. } | Activity::Receive { peer: Some(_), .. })
            );
            is_message && engine.requests.is_in_collective_context(id)
        };
        let steps = self.steps.get_or_insert_with(|| {
            by_owner(engine.requests.all_pending().filter(is_step), |&id| engine.requests.owner_of(id))
        });
        match steps.get_mut(&owner).filter(|_| owner != 0).map(std::mem::take) {
            None => self.add_other("an operation in the background"),
            Some(steps) if steps.is_empty() => self.dependencies.untold += 1,
            Some(steps) => steps.into_iter().for_each(|id| self.add_request(id)),
        }
    }

    /// A binding may give several contexts the same owner.
    fn contexts_of(&self, owner: u32) -> &[Rc<CommContext>] {
        let comm_contexts = self
            .comm_contexts
            .get_or_init(|| by_owner(self.registry.comm_contexts(), |comm_context| comm_context.owner.get()));
        comm_contexts.get(&owner).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, owner: u32, comm_context: Option<&CommContext>, peer: Option<Peer>, want: Want) {
        let suppliers = match (peer, comm_context) {
            (Some(peer), _) => Some(Group::consecutive(peer, 1)),
            (None, Some(comm_context)) => Some(comm_context.remote().clone()),
            (None, None) => self
                .contexts_of(owner)
                .iter()
                .map(|comm_context| comm_context.remote().clone())
                .reduce(|all, more| all.union(&more)),
        };
        let outlives_finalize = owner == 0 || matches!(want, Want::Transfer);
        self.list(
            suppliers,
            Kind { outlives_finalize, is_cancellable: matches!(want, Want::Message(_) | Want::Receiver(_)) },
        );
        if self.dependencies.texts.len() == MOST_TOLD || self.told.contains(&(owner, peer)) {
            self.dependencies.untold += 1;
            return;
        }
        let who = peer.map_or("any rank".into(), |peer| process_name(self.engine, peer));
        let known = comm_context.filter(|_| owner != 0).map(|comm_context| comm_name(Some(comm_context)));
        let place = known
            .unwrap_or_else(|| comm_name(self.registry.comm_contexts().find(|it| it.owner.get() == owner).as_deref()));
        self.told.push((owner, peer));
        self.dependencies.texts.push(format!("{} on {place}", want.words(&who)));
    }

    fn add_other(&mut self, what: &str) {
        self.list(None, Kind::default());
        if self.dependencies.texts.len() == MOST_TOLD || self.dependencies.texts.iter().any(|text| text == what) {
            self.dependencies.untold += 1;
        } else {
            self.dependencies.texts.push(what.into());
        }
    }

    fn list(&mut self, suppliers: Option<Group>, kind: Kind) {
        if self.listed.insert((suppliers.as_ref().map(|group| group.peers().collect()), kind)) {
            self.dependencies.list.push(Dependency { suppliers, kind });
        }
    }
}

fn by_owner<T>(items: impl Iterator<Item = T>, owner: impl Fn(&T) -> u32) -> HashMap<u32, Vec<T>> {
    let mut lists = HashMap::<_, Vec<_>>::new();
    items.for_each(|item| lists.entry(owner(&item)).or_default().push(item));
    lists
}
