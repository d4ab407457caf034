//! Flow control. A receiver that holds too many bytes of unexpected messages tells senders to pause: they then send
//! only placeholders, and a blocking send waits. If nothing is received for a while, the limit grows, to avoid deadlock.

use super::control;
use super::state::Credit;
use super::state::message::{Body, Message};
use super::wire::{Control, kind};
use crate::engine::Engine;
use crate::naming::Peer;
use std::time::{Duration, Instant};

/// What holding even an empty message costs.
const LEAST_CHARGE: u64 = 64;
/// Senders that have been paused this long, with no message taken, get more credit.
const PATIENCE: Duration = Duration::from_secs(3);

impl Engine {
    /// The bytes of unexpected messages that this rank holds.
    pub fn unexpected_bytes(&self) -> u64 {
        self.p2p.credit.held
    }

    /// The senders that this rank has told to pause.
    #[inline(always)]
    pub fn paused_senders(&self) -> &[Peer] {
        &self.p2p.credit.paused
    }

    /// Lets paused senders go on until this rank holds a quarter more.
    pub fn grant_credit(&mut self) {
        let held = self.p2p.credit.held;
        self.p2p.credit.extra = (held + (held / 4).max(1 << 20)).saturating_sub(self.settings().unmatched_limit.0);
        resume_senders(self)
    }
}

#[inline(always)]
fn cost(message: &Message) -> u64 {
    if let Body::Eager(bytes) = &message.body { (bytes.len() as u64).max(LEAST_CHARGE) } else { 0 }
}

/// For a message that this rank starts to hold.
#[inline]
pub(super) fn charge(engine: &mut Engine, message: &Message) {
    let limit = engine.settings().unmatched_limit.0.saturating_add(engine.p2p.credit.extra);
    let Credit { held, paused, .. } = &mut engine.p2p.credit;
    *held += cost(message);
    if *held > limit && !paused.contains(&message.peer) {
        paused.push(message.peer);
        control::send(engine, message.peer, Control::bare(kind::PAUSE, 0));
    }
}

/// For a message that this rank no longer holds.
#[inline]
pub(super) fn refund(engine: &mut Engine, message: &Message) {
    engine.p2p.credit.held -= cost(message);
    let Credit { held, extra, paused, .. } = &engine.p2p.credit;
    if (*extra != 0 || !paused.is_empty()) && *held <= engine.settings().unmatched_limit.0 / 4 * 3 {
        engine.p2p.credit.extra = 0;
        resume_senders(engine);
    }
}

/// The program may be waiting, in ways that the engine cannot see, for something that a paused sender does next.
#[cold]
pub(crate) fn grant_credit_if_stuck(engine: &mut Engine) {
    let Credit { held, stuck, .. } = &mut engine.p2p.credit;
    match *stuck {
        Some((since, then)) if *held >= then && since.elapsed() > PATIENCE => engine.grant_credit(),
        Some((_, then)) if *held >= then => {}
        _ => *stuck = Some((Instant::now(), *held)),
    }
}

fn resume_senders(engine: &mut Engine) {
    engine.p2p.credit.stuck = None;
    for peer in std::mem::take(&mut engine.p2p.credit.paused) {
        engine.events += 1;
        control::send(engine, peer, Control::bare(kind::RESUME, 0));
    }
}
