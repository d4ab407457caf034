//! A process's membership of its job.

use crate::detect::{self, Launcher};
use crate::{Context, PmiError, Result, foreign, native, process};
use rankwire_os::memory::SharedFile;
use rankwire_os::process::{host_name, random};
use std::collections::HashMap;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// What is left of PMI-1's 64 bytes after a rank and a piece number.
const MAX_KEY: usize = 40;

/// A launcher's key-value store.
pub(crate) trait Store: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
    fn fence(&self) -> Result<()>;
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>>;
    fn host_name(&self, _node: u32) -> Option<String> {
        None
    }
    fn abort(&self, _code: i32) {}
    fn finalize(&self, _wait: bool) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Singleton,
    Native,
    Pmi1,
    Pmix,
}

/// This process's place in its job. Keep it until the process ends: the launcher takes a job that is dropped before
/// [`Job::finalize`] for a crash, and while it lives, MPI programs that this one starts are jobs of their own.
pub struct Job {
    pub(crate) origin: Origin,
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
    /// Joins the job that the environment describes, or makes a job of one if there is no launcher.
    pub fn join() -> Result<Self> {
        match detect::launcher()? {
            Launcher::None => Self::singleton(),
            Launcher::Native { ticket, inherited } => native::join(&ticket, inherited),
            Launcher::Foreign(launcher) => foreign::join(launcher),
        }
    }

    /// A job of this process alone, whatever the environment says.
    pub fn singleton() -> Result<Self> {
        Ok(Self {
            origin: Origin::Singleton,
            id: random(),
            secret: new_secret(),
            rank: 0,
            appnum: 0,
            universe_size: rankwire_os::cpus::allowed().len().max(1) as u32,
            nodes: vec![0],
            memory: new_memory()?,
            store: Box::new(Private::default()),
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
        self.origin == Origin::Native
    }

    /// What started the job, in a word or two.
    pub fn launcher(&self) -> &'static str {
        match self.origin {
            Origin::Singleton => "no launcher",
            Origin::Native => "rankwire run",
            Origin::Pmi1 => "PMI-1",
            Origin::Pmix => "PMIx",
        }
    }

    /// A node's name, for messages. For another node this asks the launcher.
    pub fn host_name(&self, node: u32) -> String {
        if node == self.nodes[self.rank as usize] {
            return host_name();
        }
        let name = match self.origin {
            Origin::Native => self.store.host_name(node),
            _ => foreign::host_name(self, node),
        };
        name.unwrap_or_else(|| format!("node {node}"))
    }

    /// One file in memory, empty at first, that is common to this job's ranks on this node.
    pub fn shared_memory(&self) -> Result<OwnedFd> {
        self.memory.try_clone().context("cannot duplicate the shared memory's descriptor")
    }

    /// Publishes a value of any length, for all to [`get`](Self::get) after the next fence. Put each key once.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.store.put(checked(key)?, value).context("cannot publish a value through the launcher")
    }

    /// Waits until every rank has called this.
    pub fn fence(&self) -> Result<()> {
        self.store.fence().context("cannot meet the other ranks through the launcher")
    }

    pub fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.store.get(rank, checked(key)?).context(&format!("cannot get rank {rank}'s {key:?} from the launcher"))
    }

    /// Prints `message`, unless it is empty, and ends every rank. Any thread may call this at any time.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        process::flush_c_output();
        if !message.is_empty() {
            let _ = std::io::stderr().write_all(format!("{}\n", message.trim_end()).as_bytes());
        }
        if matches!(self.origin, Origin::Pmi1 | Origin::Pmix) {
            // Other launchers drop what they have not yet read when they end a job.
            std::thread::sleep(Duration::from_millis(50));
        }
        self.store.abort(exit_code(code).into());
        process::exit_now(exit_code(code))
    }

    /// Tells the launcher that this rank's exit is no failure. It waits for no other rank.
    pub fn finalize(&self) {
        if !self.finalized.swap(true, Ordering::Relaxed) {
            self.store.finalize(!self.is_native());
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

fn checked(key: &str) -> Result<&str> {
    if key.len() <= MAX_KEY && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Ok(key);
    }
    Err(PmiError(format!("the key {key:?} is not up to {MAX_KEY} letters, digits, dots and dashes")))
}

/// The store of a job of one.
#[derive(Default)]
struct Private(Mutex<HashMap<String, Vec<u8>>>);

impl Store for Private {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        values.get(key).filter(|_| rank == 0).cloned().ok_or_else(|| PmiError("it was not published".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn singletons_are_distinct_jobs_with_a_working_store() {
        let (job, other) = (Job::singleton().unwrap(), Job::singleton().unwrap());
        assert_ne!(job.id(), other.id());
        job.put("address", b"\0\n").unwrap();
        assert_eq!(job.get(0, "address").unwrap(), b"\0\n");
        assert!(other.get(0, "address").is_err() && job.put("two words", b"").is_err());
    }

    #[test]
    fn a_failing_abort_code_never_becomes_success() {
        assert_eq!([0, 3, 256, -1, 259].map(exit_code), [0, 3, 1, 255, 3]);
    }
}
