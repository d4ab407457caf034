//! What a rank knows of its connection to one other process.

use crate::order::Order;
use rankwire_engine::{Header, Payload};
use rankwire_ucx::{Endpoint, Reach};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// When to ask the launcher again about something that it did not know: after an eighth of the time so far.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub since: Instant,
    next: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { since: Instant::now(), next: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = self.next <= now;
        if is_due {
            self.next = now + ((now - self.since) / 8).clamp(Duration::from_micros(500), Duration::from_millis(500));
        }
        is_due
    }
}

#[derive(Default)]
pub struct Connection {
    pub endpoint: Option<Endpoint>,
    /// While it has published no address.
    pub lookup: Option<Backoff>,
    /// Why it can no longer be reached.
    pub loss: Option<String>,
    pub is_connected: bool,
    /// How windows can reach it, once one has asked.
    pub reach: Option<Reach>,
    pub sent: u64,
    /// The numbers of the packets that are waiting in UCX, oldest first.
    pub waiting: VecDeque<u64>,
    pub order: Order<(Header, Payload)>,
}
