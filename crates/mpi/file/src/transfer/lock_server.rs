//! Range locks for atomic mode, where the file system's own may not exclude other nodes.
//!
//! The standard promises atomicity only among the handles of one collective open, so a task on its rank 0 can grant the
//! locks. A rank has one claim at a time, and gets it once no earlier claim conflicts with it.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Buffer, Call, Engine, Pattern, Rank, Result, Tag};

use super::driver::{self, Driver};
use super::memory::lend;
use super::open_file::OpenFile;
use crate::Direction;

const SERVER: Rank = Rank(0);
const REQUEST: Tag = Tag(1);
const GRANT: Tag = Tag(2);

const READ: u32 = 0;
const WRITE: u32 = 1;
const RELEASE: u32 = 2;
const STOP: u32 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LockRequest {
    start: u64,
    end: u64,
    rank: u32,
    action: u32,
}

impl LockRequest {
    fn conflicts_with(&self, other: &LockRequest) -> bool {
        self.start < other.end && other.start < self.end && (self.action == WRITE || other.action == WRITE)
    }
}

/// Sends a message that the rank takes in even while it computes.
fn notify(engine: &mut Engine, file: &OpenFile, to: Rank, tag: Tag, bytes: &[u8]) -> Result<()> {
    engine.send_copy(file.comm.comm_context().point_to_point(), to, tag, bytes)?;
    engine.transport.wake_progress_thread(file.comm.group().peer(to));
    Ok(())
}

fn tell_server(engine: &mut Engine, file: &OpenFile, action: u32, bounds: Range<u64>) -> Result<()> {
    let request = LockRequest { start: bounds.start, end: bounds.end, rank: file.comm.rank().0, action };
    notify(engine, file, SERVER, REQUEST, bytemuck::bytes_of(&request))
}

impl OpenFile {
    /// From now on, atomic accesses take their locks from rank 0. Every rank must call it.
    pub fn start_lock_server(self: &Rc<Self>, call: &mut Call) -> Result<()> {
        // Neither rank 0 nor the holder of a lock may keep the others waiting while it computes.
        call.start_progress_thread()?;
        if !self.has_lock_server.get() && self.comm.rank() == SERVER {
            driver::spawn(call, self.owner(), self.clone(), serve).map(|request| call.requests.release(request))?;
        }
        self.has_lock_server.set(true);
        Ok(())
    }

    /// All ranks' accesses must have ended.
    pub fn stop_lock_server(&self, engine: &mut Engine) -> Result<()> {
        let is_here = self.has_lock_server.take() && self.comm.rank() == SERVER;
        if is_here { tell_server(engine, self, STOP, 0..0) } else { Ok(()) }
    }
}

impl Driver<'_> {
    /// Runs `access`, which touches only `bounds`, while no atomic access that conflicts with it runs.
    pub async fn locked<T>(
        &mut self,
        direction: Direction,
        bounds: Range<u64>,
        access: impl AsyncFnOnce(&mut Self) -> T,
    ) -> Result<T> {
        if !(self.shared.has_lock_server.get() && self.shared.disk.is_atomic()) {
            return Ok(access(self).await);
        }
        self.request(|engine, shared| shared.lock_requests.take(engine, shared.owner())).await?;
        let granted = self.request(|engine, shared| {
            tell_server(engine, shared, if direction == Direction::Write { WRITE } else { READ }, bounds)?;
            let subcontext = shared.comm.comm_context().point_to_point();
            engine.start_receive(subcontext, Pattern::exactly(SERVER, GRANT), Buffer::EMPTY)
        });
        let outcome = match granted.await {
            Ok(()) => Ok(access(self).await),
            Err(error) => Err(error),
        };
        self.shared.lock_requests.end(&mut self.caller);
        tell_server(&mut self.caller, &self.shared, RELEASE, 0..0).and(outcome)
    }
}

async fn serve(driver: &mut Driver<'_>) -> Result<u64> {
    // In the order of arrival, each with whether it has been granted.
    let mut requests: Vec<(LockRequest, bool)> = Vec::new();
    loop {
        let mut inbox = [LockRequest::zeroed()];
        let receive = async |inbox| {
            let subcontext = driver.shared.comm.comm_context().point_to_point();
            let started = driver.caller.start_receive(subcontext, Pattern::new(None, Some(REQUEST)), inbox);
            driver.caller.wait(started).await
        };
        lend(&mut inbox, receive).await?;
        match inbox {
            [LockRequest { action: STOP, .. }] => return Ok(0),
            [LockRequest { action: RELEASE, rank, .. }] => requests.retain(|(request, _)| request.rank != rank),
            [request] => requests.push((request, false)),
        }
        for index in 0..requests.len() {
            let (request, is_granted) = requests[index];
            if !is_granted && !requests[..index].iter().any(|(earlier, _)| earlier.conflicts_with(&request)) {
                requests[index].1 = true;
                notify(&mut driver.caller, &driver.shared, Rank(request.rank), GRANT, &[])?;
            }
        }
    }
}
