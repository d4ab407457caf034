//! Whom a wait depends on, and how to say so.

use crate::communicator::Register;
use rankwire_engine::{Activity, Awaited, Channel, Engine, Group, Pattern, Peer, RequestId};
use std::collections::HashSet;
use std::rc::Rc;

/// What a wait for a spawned job is called. That job is known to be running.
pub const STARTING_JOB: &str = "the spawned job to start MPI";
const MOST_TOLD: usize = 3;

/// One thing that a wait needs.
pub struct Need {
    /// Any one of these can supply it. `None` if something other than a rank can.
    pub suppliers: Option<Group>,
    /// The communicator does not exist yet, so a peer that has finalized could still supply it from a new session.
    pub outlives_sessions: bool,
    /// In words, for the first few.
    text: Option<String>,
}

#[derive(Default)]
pub struct Needs {
    /// One for each communicator and peer.
    pub list: Vec<Need>,
    /// One is enough to end the wait.
    pub takes_any: bool,
    seen: HashSet<(u32, Option<Peer>)>,
    untold: usize,
}

pub fn process_name(engine: &Engine, peer: Peer) -> String {
    let name = engine.name_of(peer);
    if engine.world().contains(peer) {
        format!("rank {}", name.rank)
    } else {
        format!("rank {} of job {:x}", name.rank, name.job)
    }
}

fn channel_name(channel: Option<&Channel>) -> String {
    match channel.map(|channel| (channel.label.borrow(), channel.local().size())) {
        None => "a communicator that is freed or not yet made".into(),
        Some((label, size)) if label.is_empty() => format!("an unnamed communicator of size {size}"),
        Some((label, _)) => label.escape_debug().to_string(),
    }
}

/// A need, before it is put in words.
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
    register: Rc<Register>,
    needs: Needs,
}

impl Needs {
    /// An empty list of requests stands for all the sends that are left.
    pub fn of(engine: &mut Engine, awaited: Awaited) -> Self {
        let mut survey = Survey { register: engine.extension(), engine, needs: Self::default() };
        match awaited {
            Awaited::AllOf([]) => {
                let is_receive =
                    |&id: &_| matches!(engine.activity(id), Some(Activity::Receive { .. } | Activity::Manual { .. }));
                engine.pending_requests().filter(|id| !is_receive(id)).for_each(|id| survey.add_request(id));
            }
            Awaited::AllOf(requests) | Awaited::AnyOf(requests) => {
                requests.iter().for_each(|&id| survey.add_request(id))
            }
            Awaited::Message(channel, pattern) => {
                survey.add(
                    channel.owner.get(),
                    pattern.source().map(|rank| channel.remote().peer(rank)),
                    Want::Message(pattern),
                );
            }
            Awaited::Members(channel, peer) => survey.add(channel.owner.get(), peer, Want::Member),
            Awaited::Other(what) => survey.add_other(what),
        }
        Self { takes_any: matches!(awaited, Awaited::AnyOf(_)), ..survey.needs }
    }

    pub fn suppliers(&self) -> impl Iterator<Item = Peer> {
        self.list.iter().filter_map(|need| need.suppliers.as_ref()).flat_map(Group::peers)
    }

    /// Whether the wait can never end, given the needs that can never be met.
    pub fn fail_with(&self, is_lost: impl Fn(&Need) -> bool) -> bool {
        if self.takes_any {
            !self.list.is_empty() && self.list.iter().all(is_lost)
        } else {
            self.list.iter().any(is_lost)
        }
    }

    pub fn text(&self) -> String {
        let rest = (self.untold != 0).then(|| format!("{} more", self.untold));
        let parts: Vec<_> = self.list.iter().filter_map(|need| need.text.clone()).chain(rest).collect();
        if parts.is_empty() {
            "its last messages to leave".into()
        } else {
            parts.join(if self.takes_any { "; or " } else { "; and " })
        }
    }
}

impl Survey<'_> {
    fn add_request(&mut self, id: RequestId) {
        let engine = self.engine;
        let unless_hidden = |want| if engine.is_on_library_lane(id) { Want::Member } else { want };
        match engine.activity(id) {
            None => {}
            Some(Activity::Receive { owner, pattern, peer }) => {
                self.add(owner, peer, unless_hidden(Want::Message(pattern)))
            }
            Some(Activity::Send { owner, pattern, peer }) => {
                self.add(owner, Some(peer), unless_hidden(Want::Receiver(pattern)))
            }
            Some(Activity::Transfer { owner, peer }) => self.add(owner, Some(peer), Want::Transfer),
            Some(Activity::Manual { owner }) if self.needs.seen.insert((owner, Some(Peer(u32::MAX)))) => {
                self.add_task(owner)
            }
            Some(Activity::Manual { .. }) => self.needs.untold += 1,
        }
    }

    /// A nonblocking collective waits for its task's own messages.
    fn add_task(&mut self, owner: u32) {
        let engine = self.engine;
        let is_part = |&id: &_| {
            let is_message =
                matches!(engine.activity(id), Some(Activity::Send { .. } | Activity::Receive { peer: Some(_), .. }));
            is_message && engine.owner_of(id) == owner && engine.is_on_library_lane(id)
        };
        let parts: Vec<_> = engine.pending_requests().filter(is_part).collect();
        if parts.is_empty() {
            self.add_other("an operation in the background");
        }
        parts.into_iter().for_each(|id| self.add_request(id));
    }

    fn add(&mut self, owner: u32, peer: Option<Peer>, want: Want) {
        if !self.needs.seen.insert((owner, peer)) {
            self.needs.untold += 1;
            return;
        }
        let (engine, channels) = (self.engine, self.register.owned_by(owner));
        let anybody = || channels.iter().map(|channel| channel.remote().clone()).reduce(|all, more| all.union(&more));
        let suppliers = peer.map_or_else(anybody, |peer| Some(Group::consecutive(peer, 1)));
        self.push(suppliers, owner == 0, || {
            let who = peer.map_or("any rank".into(), |peer| process_name(engine, peer));
            format!("{} on {}", want.words(&who), channel_name(channels.first().map(Rc::as_ref)))
        });
    }

    fn add_other(&mut self, what: &str) {
        self.push(None, false, || what.into());
    }

    fn push(&mut self, suppliers: Option<Group>, outlives_sessions: bool, text: impl FnOnce() -> String) {
        let text = (self.needs.list.len() < MOST_TOLD).then(text);
        self.needs.untold += usize::from(text.is_none());
        self.needs.list.push(Need { suppliers, outlives_sessions, text });
    }
}
