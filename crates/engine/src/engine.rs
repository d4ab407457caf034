//! The engine: all of one rank's state. Nothing here blocks or is global, so a test can step many in one thread.

use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::{Group, Peer, ProcessName};
use crate::report::{Finding, Path, Traffic};
use crate::task::Tasks;
use crate::transport::shm::{Desk, Node, ring};
use crate::transport::{Directory, Network, Transport};
use crate::{Result, Waker, p2p};
use rankwire_gpu::Gpus;
use rankwire_os::memory::SharedFile;
use rankwire_settings::{Choice, Settings};
use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;

/// What an engine must know of its job.
pub struct Setup {
    pub settings: Settings,
    /// The same on all of the job's ranks, and unique among jobs.
    pub job: u64,
    pub rank: u32,
    /// The node of every rank.
    pub nodes: Vec<u32>,
    /// One file, empty at first, common to the job's ranks on this node.
    pub file: SharedFile,
    /// Needed if there is more than one node.
    pub network: Option<Box<dyn Network>>,
}

/// How the node's ranks compare with the CPU time that they have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    Roomy,
    /// Ranks outnumber cores: a waiting rank hands its core over.
    Crowded,
    /// A quota is tight: even yielding would burn it, so a waiting rank sleeps.
    Throttled,
}

pub struct Engine {
    pub(crate) p2p: p2p::State,
    pub(crate) transport: Transport,
    pub(crate) tasks: Tasks,
    /// Grows whenever anything happens.
    pub(crate) events: u64,
    pub(crate) waker: Option<Waker>,
    extensions: Vec<Rc<dyn Any>>,
    pace: Option<Pace>,
    findings: Vec<Finding>,
    settings: Settings,
    /// Last, since what the fields above hold of the GPUs is given back to it.
    pub gpus: Gpus,
}

impl Engine {
    /// Joins the job without waiting for any other rank.
    pub fn new(Setup { settings, job, rank, nodes, file, network }: Setup) -> Result<Self> {
        let transport = Transport::new(Directory::new(job, Peer(rank), nodes), file, network)?;
        if settings.single_copy != Choice::Off && transport.directory.neighbours().len() > 1 {
            rankwire_os::cross_copy::allow_siblings();
        }
        Ok(Self {
            p2p: p2p::State::default(),
            transport,
            tasks: Tasks::default(),
            events: 0,
            waker: None,
            extensions: Vec::new(),
            pace: None,
            findings: vec![Finding::works("shared memory", None, "a nameless memory file, so /dev/shm is not used")],
            gpus: Gpus::new(&settings),
            settings,
        })
    }

    /// Replaces the network, which must be flushed.
    pub fn set_network(&mut self, network: Option<Box<dyn Network>>) {
        self.transport.network = network;
    }

    /// One round of progress. True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> Result<bool> {
        let before = self.events;
        self.poll_rings()?;
        self.poll_network()?;
        if !self.p2p.is_passive() {
            self.poll_gpus()?;
            self.flush_outboxes()?;
        }
        if !self.tasks.is_idle() {
            self.run_tasks();
        }
        if !self.paused_senders().is_empty() {
            self.grant_credit_if_stuck()?;
        }
        Ok(self.events != before)
    }

    /// A count that grows whenever anything happens, except a send that `try_send` takes.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The one `T` of this engine, for state that a layer above keeps for the whole process.
    pub fn extension<T: Any + Default>(&mut self) -> Rc<T> {
        self.extensions.iter().find_map(|state| state.clone().downcast().ok()).unwrap_or_else(|| {
            let state = Rc::new(T::default());
            self.extensions.push(state.clone());
            state
        })
    }

    /// Whether work is in flight that no rank need help: on a GPU, on a thread, or in the network's queues.
    pub fn has_work_in_flight(&self) -> bool {
        self.waker.as_ref().is_some_and(|waker| Arc::strong_count(&waker.0) > 1)
            || self.p2p.uses_gpu_now()
            || self.transport.network.as_ref().is_some_and(|network| !network.is_flushed())
    }

    #[inline(always)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline(always)]
    pub fn me(&self) -> Peer {
        self.transport.directory.me()
    }

    /// The own job's ranks.
    pub fn world(&self) -> Group {
        Group::consecutive(Peer(0), self.transport.directory.job_size())
    }

    /// The own job's ranks on this node, in the order of their desks.
    pub fn neighbours(&self) -> &[Peer] {
        self.transport.directory.neighbours()
    }

    /// Ranks of other jobs count as being on this node.
    pub fn node_of(&self, peer: Peer) -> u32 {
        self.transport.directory.node(peer)
    }

    pub fn is_local(&self, peer: Peer) -> bool {
        self.transport.is_local(peer)
    }

    pub fn name_of(&self, peer: Peer) -> ProcessName {
        self.transport.directory.name(peer)
    }

    /// Adds the process to the table if it is new. Its job must be adopted before anything is sent to it.
    pub fn peer_named(&mut self, name: ProcessName) -> Peer {
        self.transport.directory.peer(name)
    }

    /// The file of the own job, or of an adopted one, on this node.
    pub fn job_file(&self, job: u64) -> Option<BorrowedFd<'_>> {
        self.transport.shm.node(job).map(|node| node.file.as_fd())
    }

    /// Makes the ranks of another job on this node reachable.
    pub fn adopt_job(&mut self, job: u64, file: SharedFile) -> Result<()> {
        self.transport.shm.adopt(job, file)
    }

    /// The own job's desks on this node.
    pub fn node(&self) -> &Rc<Node> {
        &self.transport.shm.me.node
    }

    pub fn own_desk(&self) -> &Desk {
        self.transport.shm.me.desk()
    }

    /// Looks at the desk of a peer on this node.
    pub fn at_desk<R>(&self, peer: Peer, look: impl FnOnce(&Desk) -> R) -> Option<R> {
        self.transport.seat(peer).map(|seat| look(seat.desk()))
    }

    /// Tells the node's ranks that this one has ended its use of MPI, or has begun again.
    pub fn set_left(&self, left: bool) {
        self.own_desk().set_left(left);
    }

    /// Whether a peer on this node has ended its use of MPI.
    pub fn has_left(&self, peer: Peer) -> bool {
        self.at_desk(peer, Desk::has_left).unwrap_or(false)
    }

    /// Wakes those of `peers` that sleep in a wait. Call it after changing shared memory that they may watch.
    /// While nobody on the node sleeps it reads one word.
    #[inline(always)]
    pub fn nudge(&self, peers: impl IntoIterator<Item = Peer>) {
        if self.transport.shm.may_have_sleepers() {
            peers.into_iter().for_each(|peer| self.nudge_one(peer));
        }
    }

    #[cold]
    fn nudge_one(&self, peer: Peer) {
        self.at_desk(peer, Desk::nudge);
    }

    /// Wakes the service thread of a peer on this node, after sending it something to serve.
    pub fn summon(&self, peer: Peer) {
        self.at_desk(peer, |desk| ring(&desk.service_bell, 1));
    }

    /// Allocates memory that the node's other ranks can map.
    pub fn share(&self, bytes: u64) -> Result<SharedMemory> {
        self.transport.shm.slice.allocate(bytes)
    }

    pub fn map(&self, address: SharedAddress) -> Result<SharedMemory> {
        self.transport.shm.map(address)
    }

    /// Whether the node's ranks outnumber the cores that they may use. Ranks can differ on this for a moment at
    /// the start, or under different quotas, so an algorithm must not depend on it without agreeing.
    #[inline]
    pub fn is_crowded(&mut self) -> bool {
        self.pace() != Pace::Roomy
    }

    #[inline(always)]
    pub(crate) fn pace(&mut self) -> Pace {
        self.pace.unwrap_or_else(|| self.find_pace())
    }

    #[cold]
    fn find_pace(&mut self) -> Pace {
        // Until all have started, the best use of a core is to let them.
        let Some(cpus) = self.node().cpus() else { return Pace::Crowded };
        let (ranks, quota) = (self.neighbours().len(), rankwire_os::cgroup::cpu_quota());
        let pace = match quota {
            Some(quota) if quota < ranks.min(cpus) as f64 => Pace::Throttled,
            _ if ranks > cpus.max(1) => Pace::Crowded,
            _ => Pace::Roomy,
        };
        let limit = quota.map_or("no quota".into(), |quota| format!("a quota of {quota:.2} CPUs"));
        let (name, reason) = ("a core for each rank", format!("{ranks} ranks on {cpus} CPUs, with {limit}"));
        self.record(match pace {
            Pace::Roomy => Finding::works(name, None, reason),
            Pace::Crowded => Finding::fails(name, None, reason, "waiting ranks yield at once"),
            Pace::Throttled => Finding::fails(name, None, reason, "waiting ranks sleep at once"),
        });
        *self.pace.insert(pace)
    }

    /// The choices made so far. The GPU service keeps its own.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Replaces an earlier finding about the same capability and peer.
    pub fn record(&mut self, finding: Finding) {
        self.findings.retain(|old| (old.capability, old.peer) != (finding.capability, finding.peer));
        self.findings.push(finding);
    }

    /// The message bytes sent to each peer so far.
    pub fn traffic(&self) -> impl Iterator<Item = (Peer, &Traffic)> {
        self.transport.links.iter().map(|(peer, link)| (peer, &link.traffic))
    }

    /// Counts bytes that went to `peer`, for layers that move some themselves.
    #[inline]
    pub fn count_sent(&mut self, peer: Peer, path: Path, bytes: u64) {
        self.transport.links.entry(peer).traffic.add(path, bytes);
    }
}

impl Drop for Engine {
    /// Shared memory that the GPUs have pinned is about to be unmapped.
    fn drop(&mut self) {
        self.gpus.rest();
    }
}
