//! Copying a host message straight between the two processes.
//!
//! The kernel must pin every page, which on some machines costs more than the second copy that it saves.

use super::RequestId;
use super::evidence::Contest;
use super::wire::{Ask, Offer, method};
use crate::naming::Peer;
use crate::report::{Finding, Path};
use crate::{Engine, Result};
use rankwire_os::cross_copy;
use rankwire_settings::Choice;
use std::sync::atomic::Ordering::Relaxed;

const CAPABILITY: &str = "cross-process copy";
const FALLBACK: &str = "pipelined copy through shared memory";
/// Below this, the system calls cost more than a copy.
const SHORTEST: u64 = 64 << 10;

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

    /// Reads the first `mine` bytes, and asks the sender to write the rest.
    pub(super) fn single_copy(&mut self, id: RequestId, offer: &Offer, mine: u64) -> Result<()> {
        let request = &self.p2p.requests[id];
        let (peer, len, to) = (request.peer, request.remaining, request.buffer.contiguous().unwrap_or(0));
        if mine < len {
            self.ask(id, method::WRITE, mine..len)?;
        }
        if mine == 0 {
            return Ok(());
        }
        // SAFETY: the receive buffer is one host run of at least `len` bytes.
        let read = |pid| unsafe { cross_copy::read(pid, offer.address, to as *mut u8, mine as usize) };
        if self.counting_work(peer, mine, |engine| engine.copy_across(peer, read)) {
            self.moved(id, mine, Path::SingleCopy)
        } else {
            self.ask(id, method::STREAM, 0..mine)
        }
    }

    pub(super) fn write_to_peer(&mut self, id: RequestId, ask: &Ask) -> bool {
        let request = &self.p2p.requests[id];
        let Some(from) = request.buffer.contiguous().filter(|_| ask.end <= request.buffer.len()) else { return false };
        let (from, len) = ((from + ask.start as usize) as *const u8, (ask.end - ask.start) as usize);
        // SAFETY: the receiver has offered this range of its buffer, and waits to hear that it is filled.
        self.copy_across(request.peer, |pid| unsafe { cross_copy::write(pid, ask.detail + ask.start, from, len) })
    }

    fn copy_across(&mut self, peer: Peer, copy: impl FnOnce(u32) -> std::io::Result<()>) -> bool {
        let Some(Err(error)) = self.reach(peer).map(copy) else { return self.reach(peer).is_some() };
        self.deny(peer, format!("process_vm_readv or process_vm_writev stopped working: {error}"));
        false
    }
}
