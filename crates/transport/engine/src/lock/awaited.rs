//! What a wait is for, and the watch that looks at long ones.

use crate::engine::Engine;
use crate::error::Result;
use crate::naming::{CommContext, Pattern, Peer, RequestId};
use std::time::Duration;

/// What a blocked call waits for.
#[derive(Clone, Copy, Debug)]
pub enum Awaited<'a> {
    AllOf(&'a [RequestId]),
    AnyOf(&'a [RequestId]),
    /// A probe.
    Message(&'a CommContext, Pattern),
    /// Something that the communicator's members do in shared memory: these members if known, else any.
    Members(&'a CommContext, Option<Peer>),
    /// Something outside the engine's view, which may come without any rank's help.
    Other(&'static str),
}

/// A wait during which nothing has happened for a while.
pub struct Stall<'a> {
    pub call: &'static str,
    pub awaited: Awaited<'a>,
    pub idle: Duration,
}

/// Looks at long waits, to report them or to end a job that cannot go on.
pub trait Watch {
    /// Called before each sleep, after a look at every ring that found nothing. An error ends the job.
    fn stalled(&mut self, engine: &mut Engine, stall: &Stall) -> Result<()>;

    /// Something has happened, or the wait has ended, since `stalled` was last called.
    fn resumed(&mut self, engine: &mut Engine);
}
