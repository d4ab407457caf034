//! A call's messages and copies in flight, and the check of each message that arrives.
//!
//! After most errors a rank goes on with its part, so that nobody is left waiting, and sends the error in place of
//! data that it may have got wrong. When the ranks turn out to disagree it [aborts](super::abort) instead. Either way,
//! the call ends only when all its requests have.

use std::rc::Rc;

use rankwire_engine::{
    Attempt, Awaited, Buffer, Call, Completion, Engine, Error, ErrorClass, Mode, Pattern, RequestId, Result,
};

use super::abort::{abort, find_abort, read_error, told};
use crate::arguments::mark::{Claim, Mark};
use crate::caller::Caller;
use crate::participants::Participants;
use crate::sequence::CallId;
use crate::tuning::{POLLS_BEFORE_DOUBT, WATCHED_REQUESTS};

/// Whom a call's messages go to, and how they are tagged.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub ranks: &'a Rc<Participants>,
    pub id: CallId,
    /// For a blocking call that all ranks make by messages.
    pub other_path: Option<&'a dyn OtherPath>,
}

/// Another way to make a call, which a rank that disagrees may have taken.
pub trait OtherPath {
    /// Why the call cannot finish, if `member` has shown that.
    fn disagreement(&self, ranks: &Participants, id: CallId, member: usize) -> Option<Error>;
}

#[derive(Clone, Copy)]
enum Role {
    Local,
    Send { to: usize },
    Receive { from: usize, room: u64 },
}

pub struct Transfers {
    requests: Vec<RequestId>,
    roles: Vec<Role>,
    /// The first error, and whether it came from another rank.
    failure: Option<(Error, bool)>,
    is_aborted: bool,
    /// A receive with more room than this must be filled. Others may have room to spare.
    pub exact_above: u64,
    /// The length of the last message received, or `u64::MAX` if that failed.
    pub last_len: u64,
}

impl Default for Transfers {
    #[inline(always)]
    fn default() -> Self {
        let (requests, roles) = (Vec::new(), Vec::new());
        Self { requests, roles, failure: None, is_aborted: false, exact_above: u64::MAX, last_len: u64::MAX }
    }
}

impl Transfers {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|failure| &failure.0)
    }

    /// No more rounds may be started.
    #[inline(always)]
    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    #[inline(always)]
    pub fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert((error, false));
        }
    }

    /// The call's result. The value can then serve another call.
    #[inline(always)]
    pub fn finish(&mut self) -> Result<()> {
        self.is_aborted = false;
        self.failure.take().map_or(Ok(()), |failure| Err(failure.0))
    }

    #[inline(always)]
    fn add(&mut self, started: Result<RequestId>, role: Role) {
        match started {
            Ok(RequestId::DONE) => {}
            Ok(request) => {
                self.requests.push(request);
                self.roles.push(role);
            }
            Err(error) => self.note(Err(error)),
        }
    }

    /// Adds work that involves no other rank.
    #[inline(always)]
    pub fn track(&mut self, started: Result<RequestId>) {
        self.add(started, Role::Local);
    }

    #[inline(always)]
    pub fn send(&mut self, engine: &mut Engine, link: Link, to: usize, buffer: Buffer) {
        let Link { ranks, id, .. } = link;
        match engine.start_send(ranks.comm_context.collective(), ranks.rank(to), id.tag(), buffer, Mode::Standard) {
            Err(error) => {
                self.note(Err(error));
                self.send_failure(engine, link, to);
            }
            started => self.add(started, Role::Send { to }),
        }
    }

    /// Sends the call's error in place of a message.
    #[cold]
    pub fn send_failure(&mut self, engine: &mut Engine, Link { ranks, id, .. }: Link, to: usize) {
        let error = self.told(ranks);
        let tag = id.tag_with(Mark::error(error.class(), false, id.lap()));
        engine.send_error(ranks.comm_context.collective(), ranks.rank(to), tag, error.message());
    }

    fn told(&self, ranks: &Participants) -> Error {
        let (error, is_relayed) = self.failure.as_ref().expect("the call has failed");
        if *is_relayed { error.clone() } else { told(ranks, error) }
    }

    #[inline(always)]
    pub fn receive(&mut self, engine: &mut Engine, Link { ranks, id, .. }: Link, from: usize, buffer: Buffer) {
        if self.is_aborted {
            return;
        }
        let role = Role::Receive { from, room: buffer.len() };
        let pattern = Pattern::exactly(ranks.rank(from), id.matched);
        self.add(engine.start_receive(ranks.comm_context.collective(), pattern, buffer), role);
    }

    /// As `receive`, but first looks `looks` times for a message that needs no request.
    #[inline(always)]
    pub fn receive_soon(&mut self, engine: &mut Engine, link: Link, from: usize, buffer: Buffer, looks: u32) {
        let pattern = Pattern::exactly(link.ranks.rank(from), link.id.tag());
        match engine.try_receive(link.ranks.comm_context.collective(), pattern, &buffer, looks) {
            Attempt::Received(status) => {
                self.check(engine, link, from, buffer.len(), Completion { status, error: None, owner: 0 })
            }
            _ => self.receive(engine, link, from, buffer),
        }
    }

    #[inline(always)]
    fn check(&mut self, engine: &mut Engine, link: Link, from: usize, room: u64, completion: Completion) {
        let status = completion.status;
        self.last_len = status.len;
        if completion.error.is_some() || status.tag != link.id.tag() || status.len < room && room > self.exact_above {
            self.refuse(engine, link, from, room, completion);
        }
    }

    #[cold]
    fn refuse(&mut self, engine: &mut Engine, link: Link, from: usize, room: u64, completion: Completion) {
        let (Link { ranks, id, .. }, Completion { status, error, .. }) = (link, completion);
        self.last_len = u64::MAX;
        if self.is_aborted {
            return;
        }
        let mark = id.mark_in(status.tag).unwrap_or(id.mark);
        let is_truncated = error.as_ref().is_some_and(|error| error.class() == ErrorClass::Truncate);
        let (failure, aborts) = match (error, mark.error_class()) {
            (Some(error), Some(class)) => ((Error::new(class, error.message()), true), mark.is_abort()),
            (None, _) if mark == id.mark && (status.len == room || room <= self.exact_above) => return,
            (Some(error), None) if mark == id.mark => ((error, false), is_truncated && room > self.exact_above),
            (error, _) => {
                let is_data = !mark.is_setting_up() && !id.mark.is_setting_up();
                let theirs = Claim::of_rank(ranks.in_own_group(from), mark, Some(status.len).filter(|_| is_data));
                let found = Claim::of_rank(ranks.me, id.mark, Some(room)).against(&theirs, ranks.peers);
                // Only the engine's error has the length of a message that did not fit.
                let says_more = is_data && is_truncated && found.class() == ErrorClass::Count;
                ((error.filter(|_| says_more).unwrap_or(found), false), true)
            }
        };
        self.failure.get_or_insert(failure);
        // Ranks whose tags have no marks are known to have plans that fit.
        if aborts && id.is_marked() {
            self.abort(engine, link);
        }
    }

    fn abort(&mut self, engine: &mut Engine, link: Link) {
        self.cancel_messages(engine);
        abort(engine, link.ranks, link.id, &self.told(link.ranks));
    }

    /// For a call that has been aborted.
    pub fn cancel_messages(&mut self, engine: &mut Engine) {
        self.is_aborted = true;
        let messages = self.requests.iter().zip(&self.roles).filter(|(_, role)| !matches!(role, Role::Local));
        messages.for_each(|(&request, _)| engine.cancel(request));
    }

    #[inline(always)]
    fn conclude(&mut self, engine: &mut Engine, link: Option<Link>, index: usize) {
        let (completion, role) =
            (engine.requests.finish(self.requests.swap_remove(index)), self.roles.swap_remove(index));
        match (role, link) {
            (Role::Receive { from, room }, Some(link)) => self.check(engine, link, from, room, completion),
            _ => self.note(completion.into_result().map(drop)),
        }
    }

    /// Finishes the requests that are complete.
    #[inline]
    fn reap_all(&mut self, engine: &mut Engine, link: Option<Link>) {
        for index in (0..self.requests.len()).rev() {
            if engine.requests.is_complete(self.requests[index]) {
                self.conclude(engine, link, index);
            }
        }
    }

    /// For a task: finishes the requests that are complete, or some of them if there are many.
    #[inline]
    fn reap(&mut self, engine: &mut Engine, link: Option<Link>) {
        while self.requests.len() > WATCHED_REQUESTS {
            let last = self.requests.len() - 1;
            if !engine.requests.is_complete(self.requests[last]) {
                return;
            }
            self.conclude(engine, link, last);
        }
        self.reap_all(engine, link);
        // An abort may have cancelled some that were already passed.
        if self.is_aborted {
            self.reap_all(engine, link);
        }
    }

    /// Makes progress until all the requests are complete, or things stop moving.
    pub fn progress_while_moving(&mut self, call: &mut Call) {
        call.progress_while_moving(|engine| self.requests.iter().all(|&id| engine.requests.is_complete(id)));
    }

    /// Waits for all the requests, and finishes them.
    pub async fn wait(&mut self, caller: &mut Caller<'_>, link: Option<Link<'_>>) {
        if let Caller::Blocking(call) = caller {
            return self.wait_blocking(call, link);
        }
        loop {
            self.reap(caller, link);
            if self.is_idle() {
                return;
            }
            // Any message may show that the others will never come, so each wakes the task.
            let watched = if self.requests.len() > WATCHED_REQUESTS { 1 } else { WATCHED_REQUESTS };
            let latest = self.requests.iter().zip(&self.roles).rev().take(watched).enumerate();
            let waking = latest.filter(|(age, (_, role))| *age == 0 || matches!(role, Role::Receive { .. }));
            caller.park(waking.map(|(_, (&request, _))| request)).await;
        }
    }

    #[inline(always)]
    pub fn wait_blocking(&mut self, call: &mut Call, link: Option<Link>) {
        while !self.requests.is_empty() {
            self.wait_for_some(call, link);
        }
    }

    /// A wait that is not over soon also looks for signs that the ranks disagree.
    #[inline(never)]
    fn wait_for_some(&mut self, call: &mut Call, link: Option<Link>) {
        let doubted = link.filter(|link| link.id.is_marked() && !self.is_aborted);
        // What a sparse call finds under its tag may belong to the next one.
        let dense = doubted.filter(|link| !link.id.mark.name().is_sparse());
        let (mut first, mut polls, mut events) = (0, 0, None);
        let (mut aborted, mut elsewhere) = (None, None);
        let (requests, roles) = (&self.requests[..], &self.roles);
        call.wait_until(Awaited::AllOf(requests), |engine| {
            first += requests[first..].iter().take_while(|&&request| engine.requests.is_complete(request)).count();
            polls += 1_u64;
            if first == requests.len() || polls < POLLS_BEFORE_DOUBT || doubted.is_none() {
                return first == requests.len();
            }
            if events.replace(engine.events()) != Some(engine.events()) {
                if first > 0 || requests.iter().any(|&request| engine.requests.is_complete(request)) {
                    return true;
                }
                aborted = dense.and_then(|link| find_abort(engine, link.ranks, link.id));
            }
            if let Some(Link { ranks, id, other_path: Some(other_way) }) = dense
                && let Role::Send { to: member } | Role::Receive { from: member, .. } = roles[first]
            {
                elsewhere = other_way.disagreement(ranks, id, member);
            }
            aborted.is_some() || elsewhere.is_some()
        });
        self.reap_all(call, link);
        let Some(link) = dense.filter(|_| !self.is_aborted && (aborted.is_some() || elsewhere.is_some())) else {
            return;
        };
        let relayed = aborted.map(|found| read_error(call, link.ranks, link.id, found));
        self.failure =
            self.failure.take().or(elsewhere.map(|error| (error, false))).or(relayed.map(|error| (error, true)));
        self.abort(call, link);
    }
}
