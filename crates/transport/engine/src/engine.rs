//! The engine: all of one rank's state. Nothing here blocks or is global, so a test can step many in one thread.
//!
//! Its public fields are components with their own methods. The operations that span them are in `p2p` and `progress`.

use crate::background::Background;
use crate::error::{Error, Result};
use crate::naming::Peer;
use crate::p2p::state::State;
use crate::p2p::state::requests::Requests;
use crate::report::{Finding, Findings};
use crate::tasks::Tasks;
use crate::transport::shm::Reason;
use crate::transport::{Directory, Network, Transport, Waker};
use rankwire_gpu::Gpus;
use rankwire_os::memory::SharedFile;
use rankwire_settings::{Choice, Settings};
use std::any::{Any, TypeId};
use std::rc::Rc;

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
pub(crate) enum CpuShare {
    /// Each rank has a core.
    Dedicated,
    /// Ranks outnumber cores: a waiting rank hands its core over.
    Oversubscribed,
    /// A quota is tight: even yielding would burn it, so a waiting rank sleeps.
    QuotaLimited,
}

pub struct Engine {
    pub requests: Requests,
    pub(crate) p2p: State,
    pub transport: Transport,
    pub tasks: Tasks<Self>,
    /// Grows whenever anything happens.
    pub(crate) events: u64,
    /// Blocking calls that may still end without a round of progress.
    pub(crate) calls_until_progress: u8,
    pub(crate) waker: Option<Waker>,
    /// Each [`Working`] is a clone.
    pub(crate) working: Rc<()>,
    pub(crate) background: Background,
    extensions: Vec<(TypeId, Rc<dyn Any>)>,
    cpu_share: Option<CpuShare>,
    /// The choices made so far. `gpus` keeps its own.
    pub findings: Findings,
    settings: Settings,
    /// Last, since what the fields above hold of the GPUs is given back to it.
    pub gpus: Gpus,
}

impl Engine {
    /// Joins the job without waiting for any other rank.
    pub fn new(Setup { settings, job, rank, nodes, file, network }: Setup) -> Result<Self> {
        let transport = Transport::new(Directory::new(job, Peer(rank), nodes), file, network)?;
        if settings.single_copy != Choice::Off && transport.directory.neighbours().len() > 1 {
            rankwire_os::cma::allow_siblings();
        }
        let mut findings = Findings::default();
        findings.record(Finding::works("shared memory", None, "a nameless memory file, so /dev/shm is not used"));
        Ok(Self {
            requests: Requests::default(),
            p2p: State::default(),
            transport,
            tasks: Tasks::new(),
            events: 0,
            calls_until_progress: 0,
            waker: None,
            working: Rc::default(),
            background: Background::default(),
            extensions: Vec::new(),
            cpu_share: None,
            findings,
            gpus: Gpus::started(&settings),
            settings,
        })
    }

    /// A count that grows whenever anything happens, except a send that `try_send` takes.
    pub fn events(&self) -> u64 {
        self.events + self.tasks.wakes
    }

    /// The one `T` of this engine, for state that a layer above keeps for the whole process.
    pub fn extension<T: Any + Default>(&mut self) -> Rc<T> {
        let found = self.extensions.iter().find(|(id, _)| *id == TypeId::of::<T>());
        found.and_then(|(_, state)| state.clone().downcast().ok()).unwrap_or_else(|| {
            let state = Rc::new(T::default());
            self.extensions.push((TypeId::of::<T>(), state.clone()));
            state
        })
    }

    /// Call this when starting a nonblocking operation that moves about this many bytes. If that is long and a core is
    /// spare, the progress thread carries it on while the program computes. Sends and receives do this themselves.
    /// True if the thread has been woken for it.
    pub fn offload(&mut self, bytes: u64) -> bool {
        let is_offloaded = self.should_offload(bytes);
        if is_offloaded {
            self.tasks.need_progress_thread();
            let own = self.transport.own_control_block();
            own.wake_progress_thread(Reason::Offload);
            own.wake();
        }
        is_offloaded
    }

    /// Call this after any first steps of an operation that `offload` has left to the caller. On a network those take
    /// so long that the program would seem to compute before it waits.
    pub fn end_first_steps(&mut self, bytes: u64) {
        if bytes >= crate::background::SHORTEST_OFFLOADED && !self.tasks.is_running {
            self.background.record_start();
        }
    }

    /// What a task starts is part of an operation that has been considered already.
    pub(crate) fn should_offload(&mut self, bytes: u64) -> bool {
        !self.tasks.is_running && !self.is_oversubscribed() && self.background.should_offload(bytes)
    }

    /// Lets the progress thread run the program's callbacks, as `MPI_THREAD_MULTIPLE` does.
    pub fn allow_callbacks_in_background(&mut self) {
        self.background.allows_callbacks = true;
    }

    pub fn waker(&mut self) -> Result<Waker> {
        let waker = self.waker.take().map_or_else(|| Waker::new(&self.transport.shm.me), Ok)?;
        Ok(self.waker.insert(waker).clone())
    }

    /// For an error that no request or peer owns.
    pub fn end_job(&self, error: &Error) -> ! {
        self.transport.end_job(error)
    }

    #[inline(always)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline(always)]
    pub fn me(&self) -> Peer {
        self.transport.directory.me()
    }

    /// Whether the node's ranks outnumber the cores that they may use. Ranks can differ on this for a moment at
    /// the start, or under different quotas, so an algorithm must not depend on it without agreeing.
    #[inline]
    pub fn is_oversubscribed(&mut self) -> bool {
        self.cpu_share() != CpuShare::Dedicated
    }

    #[inline(always)]
    pub(crate) fn cpu_share(&mut self) -> CpuShare {
        self.cpu_share.unwrap_or_else(|| self.find_cpu_share())
    }

    #[cold]
    fn find_cpu_share(&mut self) -> CpuShare {
        // Until all have started, the best use of a core is to let them.
        let Some(cpus) = self.transport.node().cpus() else { return CpuShare::Oversubscribed };
        let (ranks, quota) = (self.transport.neighbours().len(), rankwire_os::cgroup::cpu_quota());
        let cpu_share = match quota {
            Some(quota) if quota < ranks.min(cpus) as f64 => CpuShare::QuotaLimited,
            _ if ranks > cpus.max(1) => CpuShare::Oversubscribed,
            _ => CpuShare::Dedicated,
        };
        self.background.has_spare_core = quota.map_or(cpus, |quota| cpus.min(quota as usize)) > ranks;
        let limit = quota.map_or("no quota".into(), |quota| format!("a quota of {quota:.2} CPUs"));
        let (name, reason) = ("a core for each rank", format!("{ranks} ranks on {cpus} CPUs, with {limit}"));
        self.findings.record(match cpu_share {
            CpuShare::Dedicated => Finding::works(name, None, reason),
            CpuShare::Oversubscribed => Finding::fails(name, None, reason, "waiting ranks yield at once"),
            CpuShare::QuotaLimited => Finding::fails(name, None, reason, "waiting ranks sleep at once"),
        });
        *self.cpu_share.insert(cpu_share)
    }
}

impl Drop for Engine {
    /// Shared memory that the GPUs have pinned is about to be unmapped.
    fn drop(&mut self) {
        self.gpus.release_all();
    }
}
