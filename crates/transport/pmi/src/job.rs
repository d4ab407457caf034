//! A process's membership of its job.

use crate::business_card::BusinessCard;
use crate::protocol::{Cause, Usage};
use crate::store::Store;
use crate::{Context, Result};
use rankwire_os::memory::SharedFile;
use rankwire_os::process::{host_name, random};
use rankwire_os::signal_safe;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LauncherKind {
    Singleton,
    Native,
    Pmi1,
    Pmix,
}

/// This process's place in its job. Keep it until the process ends: the launcher takes a job that is dropped before
/// [`Job::finalize`] for a crash, and while it lives, MPI programs that this one starts are jobs of their own.
pub struct Job {
    pub(crate) origin: LauncherKind,
    pub(crate) id: u64,
    pub(crate) secret: u128,
    pub(crate) rank: u32,
    pub(crate) appnum: u32,
    pub(crate) universe_size: u32,
    pub(crate) nodes: Vec<u32>,
    pub(crate) memory: OwnedFd,
    pub(crate) store: Box<dyn Store>,
    pub(crate) finalized: AtomicBool,
}

impl Job {
    /// A job of this process alone, whatever the environment says.
    pub fn singleton() -> Result<Self> {
        Ok(Self {
            origin: LauncherKind::Singleton,
            id: random(),
            secret: new_secret(),
            rank: 0,
            appnum: 0,
            universe_size: rankwire_os::cpus::allowed().len().max(1) as u32,
            nodes: vec![0],
            memory: new_memory()?,
            store: Box::new(NoStore),
            finalized: AtomicBool::new(false),
        })
    }

    /// The same on all ranks, and different in every job. It is not a secret.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// A random number that only this job's processes know.
    pub fn secret(&self) -> u128 {
        self.secret
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.nodes.len() as u32
    }

    /// Which of the programs in `mpirun a : b` this is.
    pub fn appnum(&self) -> u32 {
        self.appnum
    }

    /// How many ranks could usefully run, counting this job's.
    pub fn universe_size(&self) -> u32 {
        self.universe_size.max(self.size())
    }

    /// The node of every rank. Nodes are numbered from 0 in the order of their first ranks.
    pub fn nodes(&self) -> &[u32] {
        &self.nodes
    }

    /// Whether Rankwire's own launcher started the job.
    pub fn is_native(&self) -> bool {
        self.origin == LauncherKind::Native
    }

    /// What started the job, in a word or two.
    pub fn launcher(&self) -> &'static str {
        match self.origin {
            LauncherKind::Singleton => "no launcher",
            LauncherKind::Native => "rankwire run",
            LauncherKind::Pmi1 => "PMI-1",
            LauncherKind::Pmix => "PMIx",
        }
    }

    /// A node's name, for messages. For another node this asks the launcher.
    pub fn host_name(&self, node: u32) -> String {
        if node == self.nodes[self.rank as usize] {
            return host_name();
        }
        let name = match self.origin {
            LauncherKind::Native => self.store.host_name(node),
            _ => self
                .nodes
                .iter()
                .position(|&other| other == node)
                .and_then(|rank| BusinessCard::of(&*self.store, rank as u32).ok())
                .map(|card| card.host),
        };
        name.unwrap_or_else(|| format!("node {node}"))
    }

    /// A name for this node that no other node of the job has, and that other jobs here are likely to have too.
    pub fn own_node_name(&self) -> String {
        let node = self.nodes[self.rank as usize];
        let unique = || self.nodes.iter().any(|&other| other != node).then(|| format!("{:x}-{node}", self.id));
        self.is_native().then(|| self.store.host_name(node)).flatten().or_else(unique).unwrap_or_else(host_name)
    }

    /// One file in memory, empty at first, that is common to this job's ranks on this node.
    pub fn shared_memory(&self) -> Result<OwnedFd> {
        self.memory.try_clone().context("cannot duplicate the shared memory's descriptor")
    }

    /// An empty memory file for this rank's profile, which the launcher reads at the end. Only Rankwire's gives one.
    pub fn profile_file(&self) -> Result<Option<OwnedFd>> {
        self.store.profile_file()
    }

    /// Has a crash or a fatal error of this process show its stack. The job must then be kept until the process ends.
    pub fn show_stacks(&'static self) {
        rankwire_stack::install(self.store.socket_for_stacks(), self.rank);
    }

    /// Stores a value of any length for `publish`. Put each key once; it has at most 40 letters, digits and dashes.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.store.put(key, value).context("cannot publish a value through the launcher")
    }

    /// Lets the others [`try_get`](Self::try_get) what this rank has put. Rankwire's launcher needs no other rank for
    /// that. Under any other it is a fence.
    pub fn publish(&self) -> Result<()> {
        self.store.publish().context("cannot meet the other ranks through the launcher")
    }

    /// `None` if the rank has yet to publish the value.
    pub fn try_get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.try_get(rank, key).context(&format!("cannot get rank {rank}'s {key:?} from the launcher"))
    }

    /// Whether the launcher knows that a rank's program has ended, and has let the job go on. Only Rankwire's says.
    pub fn has_exited(&self, rank: u32) -> bool {
        self.store.has_exited(rank)
    }

    /// Ends the job for a failure, as [`end`](Self::end) does.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        Self::end(Some(self), code, message, Cause::Failure)
    }

    /// Prints `message`, unless it is empty, and ends the job, or this process if it has joined none. Any thread may
    /// call this at any time, and so may a signal handler.
    pub fn end(job: Option<&Self>, code: i32, message: &str, cause: Cause) -> ! {
        signal_safe::flush_c_output();
        if !message.is_empty() {
            signal_safe::say(message);
        }
        if let Some(job) = job {
            if matches!(job.origin, LauncherKind::Pmi1 | LauncherKind::Pmix) {
                // Other launchers drop what they have not yet read when they end a job.
                std::thread::sleep(Duration::from_millis(50));
            }
            job.store.abort(exit_code(code), cause);
        }
        signal_safe::exit_now(exit_code(code))
    }

    /// Tells Rankwire's launcher how this rank uses MPI now, and so whether its exit would be a failure.
    pub fn report(&self, usage: Usage) {
        self.store.report(usage);
    }

    /// Tells another launcher that this rank's exit is no failure. Its store cannot be used after that.
    pub fn finalize(&self) {
        if !self.finalized.swap(true, Ordering::Relaxed) {
            self.store.finalize();
        }
    }
}

/// The exit status for an abort code. A failure never reads as success, though its low byte may be zero.
pub fn exit_code(code: i32) -> u8 {
    if code as u8 == 0 { u8::from(code != 0) } else { code as u8 }
}

pub(crate) fn new_secret() -> u128 {
    u128::from(random()) << 64 | u128::from(random())
}

pub(crate) fn new_memory() -> Result<OwnedFd> {
    SharedFile::create("rankwire").map(OwnedFd::from).context("cannot make shared memory")
}

/// A job of one has nobody to publish to.
struct NoStore;

impl Store for NoStore {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_abort_code_never_becomes_success() {
        assert_eq!([0, 3, 256, -1, 259].map(exit_code), [0, 3, 1, 255, 3]);
    }
}
