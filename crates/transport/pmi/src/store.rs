//! What a rank needs of any launcher.

use crate::protocol::{Cause, Usage};
use crate::{MAX_RANKS, PmiError, Result};
use std::os::fd::{OwnedFd, RawFd};

/// A launcher's key-value store. The defaults are those of a job with no launcher.
pub(crate) trait Store: Send + Sync {
    fn put(&self, _key: &str, _value: &[u8]) -> Result<()> {
        Ok(())
    }
    fn fence(&self) -> Result<()> {
        Ok(())
    }
    fn get(&self, _rank: u32, _key: &str) -> Result<Vec<u8>> {
        Err(PmiError("it was not published".into()))
    }
    fn host_name(&self, _node: u32) -> Option<String> {
        None
    }
    /// Lets the others get what has been put. A launcher that has no other way takes a fence.
    fn publish(&self) -> Result<()> {
        self.fence()
    }
    /// `None` if the rank has yet to publish it.
    fn try_get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        self.get(rank, key).map(Some)
    }
    fn has_exited(&self, _rank: u32) -> bool {
        false
    }
    /// A signal handler may call this.
    fn abort(&self, _code: u8, _cause: Cause) {}
    fn profile_file(&self) -> Result<Option<OwnedFd>> {
        Ok(None)
    }
    /// The socket on which Rankwire's launcher takes offers of stacks.
    fn socket_for_stacks(&self) -> Option<RawFd> {
        None
    }
    fn report(&self, _usage: Usage) {}
    fn finalize(&self) {}
}

/// What a launcher says about a rank.
pub struct RankInfo {
    pub rank: u32,
    pub size: u32,
    pub appnum: u32,
    pub universe_size: u32,
    pub nodes: Option<Vec<u32>>,
}

impl RankInfo {
    pub fn check(rank: u32, size: u32) -> Result<()> {
        if rank < size && size <= MAX_RANKS {
            return Ok(());
        }
        Err(PmiError(format!("it calls this rank {rank} of {size}; a job has 1 to {MAX_RANKS} ranks, counted from 0")))
    }
}
