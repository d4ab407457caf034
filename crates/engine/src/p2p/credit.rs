//! Flow control. A receiver that holds too many unmatched bytes tells senders to pause: they then send only
//! envelopes, and a blocking send waits. More credit is granted sooner than let a job stall for lack of it.

use super::Message;
use super::message::Body;
use super::wire::{Note, kind};
use super::{RequestId, Status};
use crate::naming::Peer;
use crate::{Engine, Result};
use std::time::{Duration, Instant};

/// What holding even an empty message costs.
const LEAST_CHARGE: u64 = 64;
/// Senders that have been paused this long, with no message taken, get more credit.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Credit {
    held: u64,
    /// Granted on top of the setting, until the backlog has gone.
    extra: u64,
    paused: Vec<Peer>,
    /// When `held` was first seen not to fall, and its value then.
    stuck: Option<(Instant, u64)>,
}

#[derive(Default)]
pub(crate) struct PeerCredit {
    /// The peer has told us to pause.
    pub paused: bool,
    /// We have told the peer to.
    told: bool,
    /// Offers that would have been eager.
    pub held_back: Vec<RequestId>,
}

#[inline(always)]
fn charge(message: &Message) -> u64 {
    if let Body::Eager(bytes) = &message.body { (bytes.len() as u64).max(LEAST_CHARGE) } else { 0 }
}

impl Engine {
    /// The bytes of unmatched messages that this rank holds.
    pub fn unmatched_bytes(&self) -> u64 {
        self.p2p.credit.held
    }

    /// The senders that this rank has told to pause.
    #[inline(always)]
    pub fn paused_senders(&self) -> &[Peer] {
        &self.p2p.credit.paused
    }

    #[inline]
    pub(super) fn take_credit(&mut self, message: &Message) -> Result<()> {
        let limit = self.settings().unmatched_limit.0.saturating_add(self.p2p.credit.extra);
        self.p2p.credit.held += charge(message);
        if self.p2p.credit.held <= limit
            || std::mem::replace(&mut self.p2p.conversations.entry(message.peer).credit.told, true)
        {
            return Ok(());
        }
        self.p2p.credit.paused.push(message.peer);
        self.tell(message.peer, Note::bare(kind::PAUSE, 0))
    }

    #[inline]
    pub(super) fn give_credit(&mut self, message: &Message) -> Result<()> {
        self.p2p.credit.held -= charge(message);
        let Credit { held, extra, paused, .. } = &self.p2p.credit;
        if (*extra == 0 && paused.is_empty()) || *held > self.settings().unmatched_limit.0 / 4 * 3 {
            return Ok(());
        }
        self.p2p.credit.extra = 0;
        self.resume_senders()
    }

    /// Lets paused senders go on until this rank holds a quarter more.
    pub fn grant_credit(&mut self) -> Result<()> {
        let held = self.p2p.credit.held;
        self.p2p.credit.extra = (held + (held / 4).max(1 << 20)).saturating_sub(self.settings().unmatched_limit.0);
        self.resume_senders()
    }

    /// The program may be waiting, in ways that we cannot see, for something that a paused sender does next.
    #[cold]
    pub(crate) fn grant_credit_if_stuck(&mut self) -> Result<()> {
        let Credit { held, stuck, .. } = &mut self.p2p.credit;
        match *stuck {
            Some((since, then)) if *held >= then && since.elapsed() > PATIENCE => return self.grant_credit(),
            Some((_, then)) if *held >= then => {}
            _ => *stuck = Some((Instant::now(), *held)),
        }
        Ok(())
    }

    fn resume_senders(&mut self) -> Result<()> {
        self.p2p.credit.stuck = None;
        std::mem::take(&mut self.p2p.credit.paused).into_iter().try_for_each(|peer| {
            self.events += 1;
            self.p2p.conversations.entry(peer).credit.told = false;
            self.tell(peer, Note::bare(kind::RESUME, 0))
        })
    }

    pub(super) fn set_paused(&mut self, peer: Peer, paused: bool) {
        let credit = &mut self.p2p.conversations.entry(peer).credit;
        credit.paused = paused;
        for offered in std::mem::take(&mut credit.held_back) {
            let request = self.p2p.requests.pending(offered);
            if let Some(visible) = request.and_then(|request| request.extra.as_mut()?.follower.take()) {
                self.complete(visible, Ok(Status::default()));
            }
        }
    }
}
