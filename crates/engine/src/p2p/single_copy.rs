//! Copying a host message straight between the two processes.
//!
//! The kernel must pin every page, which on some machines costs more than the second copy that it saves.

use super::RequestId;
use super::evidence::Contest;
use super::outbox::Outflow;
use super::wire::{Offer, method};
use crate::memory::{floods_cache, sender_should_copy};
use crate::naming::Peer;
use crate::report::{Finding, Path};
use crate::{Engine, Result};
use rankwire_os::cross_copy;
use rankwire_settings::Choice;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const CAPABILITY: &str = "cross-process copy";
const FALLBACK: &str = "pipelined copy through shared memory";
/// Below this, the system calls cost more than a copy.
const SHORTEST: u64 = 64 << 10;
/// A sender writes about this much before it turns to what arrives, so that it keeps no other sender waiting for long.
const WRITTEN: u64 = 256 << 10;

/// A range of a send buffer that goes to the same range of the receiver's, which starts at `address`.
pub(crate) struct Write {
    pub request: RequestId,
    pub range: Range<u64>,
    pub address: u64,
}

/// Whether this rank may copy to and from one peer. It is tried once, and a later denial is final too.
#[derive(Clone, Copy, Default)]
pub(crate) enum Reach {
    #[default]
    Untried,
    Proved(u32),
    Denied,
}

impl Engine {
    pub(super) fn prefers_single_copy(&mut self, id: RequestId, offer: &Offer) -> bool {
        let request = &self.p2p.requests[id];
        let (peer, len) = (request.peer, request.remaining);
        if offer.address == 0 || len < SHORTEST || request.buffer.contiguous().is_none() || self.reach(peer).is_none() {
            return false;
        }
        // With ranks taking turns on a core, what does not fit a pipe would cost a hand-over for each part.
        let saves_turns = self.is_crowded() && !self.transport.shm.pipes.would_hold(len);
        self.settings().single_copy == Choice::On || saves_turns || self.takes_challenger(id, Contest::SingleCopy)
    }

    /// The PID by which `peer`'s memory can be reached, proved by reading its secret.
    pub fn reach(&mut self, peer: Peer) -> Option<u32> {
        if let Reach::Untried = self.p2p.conversations.entry(peer).reach {
            match self.try_to_reach(peer) {
                Ok(pid) => {
                    self.p2p.conversations.entry(peer).reach = Reach::Proved(pid);
                    self.record(Finding::works(CAPABILITY, Some(peer), "the peer's secret word was read back"));
                }
                Err(reason) => self.deny(peer, reason),
            }
        }
        if let Reach::Proved(pid) = self.p2p.conversations.entry(peer).reach { Some(pid) } else { None }
    }

    fn try_to_reach(&self, peer: Peer) -> Result<u32, String> {
        if self.settings().single_copy == Choice::Off {
            return Err("RANKWIRE_SINGLE_COPY is off".into());
        }
        let seat = self.transport.seat(peer).ok_or("the peer is on another node")?;
        let (pid, [secret, address]) = (seat.desk().pid.load(Relaxed), &seat.desk().secret);
        let mut word = 0u64;
        // SAFETY: `word` is as long as the read.
        unsafe { cross_copy::read(pid, address.load(Relaxed), (&raw mut word).cast(), size_of_val(&word)) }
            .map_err(|error| format!("process_vm_readv: {error}"))?;
        if word == secret.load(Relaxed) { Ok(pid) } else { Err("the peer is in another PID namespace".into()) }
    }

    fn deny(&mut self, peer: Peer, reason: String) {
        self.p2p.conversations.entry(peer).reach = Reach::Denied;
        let remedy = reason.contains("process_vm").then_some("allow it, in Docker with --cap-add SYS_PTRACE");
        self.record(Finding { remedy, ..Finding::fails(CAPABILITY, Some(peer), reason, FALLBACK) });
    }

    /// How many of the first bytes the receiver copies. `also_from` is the sender of another message in flight.
    ///
    /// Whichever end has less to do copies, except that a sender which shares a core would only delay its part.
    fn own_part(&mut self, len: u64, offer: &Offer, peer: Peer, also_from: Option<Peer>, floods: bool) -> u64 {
        match also_from {
            _ if offer.flags & Offer::BUSY != 0 || self.is_crowded() || !cross_copy::sees_writes() => len,
            _ if self.is_in_exchange() && sender_should_copy(floods) => 0,
            _ if self.is_in_exchange() => len,
            Some(other) if other != peer => 0,
            _ => (len / 2) & !4095,
        }
    }

    /// Reads the first bytes, and asks the sender to write the rest.
    pub(super) fn single_copy(&mut self, id: RequestId, offer: &Offer, also_from: Option<Peer>) -> Result<()> {
        let request = &self.p2p.requests[id];
        let (peer, len, to) = (request.peer, request.remaining, request.buffer.contiguous().unwrap_or(0));
        let floods = self.is_in_exchange() && floods_cache(len, self.neighbours().len());
        let mine = self.own_part(len, offer, peer, also_from, floods);
        if mine < len {
            self.ask(id, method::WRITE, mine..len)?;
        }
        if mine == 0 {
            return Ok(());
        }
        // SAFETY: the receive buffer is one host run of at least `len` bytes.
        let read = |engine: &mut Self, pid| unsafe {
            engine.p2p.stopover.read(pid, offer.address, to as *mut u8, mine as usize, floods)
        };
        if self.counting_work(peer, mine, |engine| engine.copy_across(peer, read)) {
            self.moved(id, mine, Path::SingleCopy)
        } else {
            self.ask(id, method::STREAM, 0..mine)
        }
    }

    /// Writes one piece of what `peer` has asked for. It goes from the end, which the program wrote last.
    pub(super) fn write_to_peer(&mut self, peer: Peer) -> Result<()> {
        let Some(Write { request: id, range, address }) = self.outbox(peer).writes.pop_front() else { return Ok(()) };
        let Some(request) = self.p2p.requests.pending(id).filter(|_| !range.is_empty()) else { return Ok(()) };
        let start = if range.end - range.start < 2 * WRITTEN { range.start } else { range.end - WRITTEN };
        let len = range.end - start;
        let written = request.buffer.contiguous().is_some_and(|from| {
            let from = (from + start as usize) as *const u8;
            // SAFETY: the receiver has offered this range of its buffer, and waits to hear that it is filled.
            self.copy_across(peer, |_, pid| unsafe { cross_copy::write(pid, address + start, from, len as usize) })
        });
        if !written {
            self.outbox(peer).streams.push_back(Outflow::new(id, range));
            return Ok(());
        }
        if start > range.start {
            self.outbox(peer).writes.push_front(Write { request: id, range: range.start..start, address });
        }
        self.events += 1;
        self.moved(id, len, Path::SingleCopy)
    }

    fn copy_across(&mut self, peer: Peer, copy: impl FnOnce(&mut Self, u32) -> std::io::Result<()>) -> bool {
        let Some(Err(error)) = self.reach(peer).map(|pid| copy(self, pid)) else { return self.reach(peer).is_some() };
        self.deny(peer, format!("process_vm_readv or process_vm_writev stopped working: {error}"));
        false
    }
}
