//! The processes that load an array together. One process with many GPUs is a team of one, so one protocol serves both.
//!
//! Every method is collective. A step that may fail in one process ends in [`agree`](Team::agree), so all take the
//! same path.

use bytemuck::Pod;
use rankwire_engine::{Error, ErrorClass, Result, SharedMemory};

pub trait Team {
    fn rank(&self) -> u32;
    fn size(&self) -> u32;
    /// Everyone's bytes, in rank order. All give the same number.
    fn gather_bytes(&mut self, mine: &[u8]) -> Result<Vec<u8>>;
    fn broadcast(&mut self, bytes: &mut [u8], root: u32) -> Result<()>;
    /// The same for processes that can share memory.
    fn node(&self) -> u64;
    /// Host memory that `holder`, a rank on this node, allocates. `None` where this process cannot map it.
    fn node_memory(&mut self, holder: u32, bytes: usize) -> Result<Option<SharedMemory>>;
}

impl dyn Team + '_ {
    pub fn gather<T: Pod>(&mut self, mine: &[T]) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.gather_bytes(bytemuck::cast_slice(mine))?))
    }

    /// Fails everywhere if `outcome` is a failure anywhere, with the error of the lowest such rank.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        const CLASSES: [ErrorClass; 8] = {
            use ErrorClass::*;
            [Other, Arg, Buffer, Count, NoMem, NotSame, Root, UnsupportedOperation]
        };
        if self.size() == 1 {
            return outcome;
        }
        let class = |error: &Error| CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0);
        let mine = outcome.as_ref().err().map_or([0; 2], |error| [1 + class(error), error.message().len()]);
        let Some(([class, len], rank)) = self.gather(&[mine])?.into_iter().zip(0..).find(|([class, _], _)| *class > 0)
        else {
            return outcome;
        };
        let mut message = outcome.err().map_or_else(Vec::new, |error| error.message().into());
        message.resize(len, 0);
        self.broadcast(&mut message, rank)?;
        Err(Error::new(CLASSES[class - 1], format!("on rank {rank}, {}", String::from_utf8_lossy(&message))))
    }

    pub fn wait_for_all(&mut self) -> Result<()> {
        self.gather_bytes(&[0]).map(drop)
    }
}

pub struct Alone;

impl Team for Alone {
    fn rank(&self) -> u32 {
        0
    }

    fn size(&self) -> u32 {
        1
    }

    fn gather_bytes(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        Ok(mine.into())
    }

    fn broadcast(&mut self, _: &mut [u8], _: u32) -> Result<()> {
        Ok(())
    }

    fn node(&self) -> u64 {
        0
    }

    fn node_memory(&mut self, _: u32, _: usize) -> Result<Option<SharedMemory>> {
        Ok(None)
    }
}
