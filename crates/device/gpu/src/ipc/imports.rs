//! What this process has mapped of others, and what it has verified about them.

use std::time::Instant;

use foldhash::HashMap;
use rankwire_settings::Settings;

use crate::error::Result;
use crate::handle::Export;
use crate::ipc::mappings::Cache;
use crate::ipc::monitor::Monitor;
use crate::ipc::probe::Probe;
use crate::span::Device;
use crate::verify::{Refusal, Verdict};

/// The other GPU and ours.
pub type Pair = ([u8; 16], [u8; 16]);
/// What showed that the link works.
pub type Tested = Result<&'static str, Refusal>;

#[derive(Default)]
pub struct PeerAccess {
    pub tried: HashMap<Pair, (Tested, Instant)>,
    /// Only one runs at a time, since each takes memory on our GPU.
    pub probe: Option<(Pair, Probe)>,
    /// One that has finished, with the GPU on which it has a context.
    pub idle_probe: Option<([u8; 16], Probe)>,
    /// Whether NVLink or xGMI joins a pair.
    pub is_direct: HashMap<Pair, bool>,
    /// A probe's verdict, until its pair is next asked about.
    pub verdicts: HashMap<Pair, Verdict>,
    /// The names of the pairs that were waiting for a probe when last asked about.
    pub unreported: HashMap<Pair, String>,
}

impl PeerAccess {
    pub fn collect_verdict(&mut self, waits: bool) {
        let Some((pair, probe)) = &mut self.probe else { return };
        let verdict = if waits { probe.wait() } else { probe.verdict() };
        if verdict != Err(Refusal::Probing) {
            let (pair, works) = (*pair, verdict.is_ok());
            self.verdicts.insert(pair, verdict);
            self.idle_probe = self.probe.take().filter(|_| works).map(|(_, probe)| (pair.1, probe));
        }
    }
}

pub struct Imports {
    /// Once tried: the thread, if it could be started.
    monitor: Option<Option<Monitor>>,
    pub cache: Cache,
    /// By owner, the owner's GPU and our device.
    pub verdicts: HashMap<(u64, [u8; 16], Device), Verdict>,
    pub peer_access: PeerAccess,
}

impl Imports {
    pub fn new(settings: &Settings) -> Self {
        let cache = Cache::new(settings.gpu_idle_mappings.0);
        Self { monitor: None, cache, verdicts: HashMap::default(), peer_access: PeerAccess::default() }
    }

    pub fn monitor(&mut self) -> Option<&Monitor> {
        self.monitor.get_or_insert_with(|| Monitor::start(self.cache.clone()).ok()).as_ref()
    }

    pub fn subscribe(&mut self, owner: u64, export: &Export) {
        if self.monitor().is_some() && self.cache.subscribe(owner, export.port) {
            self.monitor().inspect(|monitor| monitor.wake());
        }
    }
}
