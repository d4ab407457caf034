//! Holds an operation back until the work that the program had given its GPU's default stream has finished.
//!
//! This happens once, when the program starts the operation, and delays no other. A held send goes as a placeholder.
//! A held receive is posted and matches as usual, but keeps its message until its fence has passed.

use crate::engine::Engine;
use crate::error::Result;
use crate::memory::Buffer;
use crate::naming::RequestId;
use rankwire_gpu::{Fence, Place};
use rankwire_settings::GpuOrder;
use smallvec::SmallVec;
use std::time::Duration;

impl Engine {
    /// A request that completes when a call may touch these buffers of the program's. With no `order` they are known
    /// to be ready. Sends and receives in a point-to-point context do this themselves.
    pub fn after_default_stream<'a>(
        &mut self,
        buffers: impl IntoIterator<Item = &'a Buffer>,
        order: impl Into<Option<GpuOrder>>,
    ) -> Result<RequestId> {
        let (order, mut fences, mut asked) = (order.into(), Vec::new(), SmallVec::<[Place; 2]>::new());
        for buffer in buffers.into_iter().filter(|buffer| !buffer.is_on_host()) {
            // Without the default stream's order, each allocation may have a blocking copy of its own to wait for.
            if order == Some(GpuOrder::None) || !asked.contains(&buffer.place()) {
                asked.push(buffer.place());
                fences.extend(fence(self, buffer, order, true)?);
            }
        }
        if fences.is_empty() {
            return Ok(RequestId::DONE);
        }
        let id = self.requests.manual(0)?;
        fences.into_iter().for_each(|fence| hold_until(self, id, fence));
        Ok(id)
    }

    /// Whether any request is held back by a default stream.
    pub fn waits_for_default_stream(&self) -> bool {
        !self.p2p.gpu.fenced.is_empty()
    }

    pub fn time_waited_for_default_stream(&self) -> Duration {
        self.p2p.gpu.fenced_time
    }

    /// Makes a finding for each of this rank's GPUs that another rank of the node uses too.
    pub fn note_shared_gpus(&mut self) {
        for &device in &self.p2p.gpu.devices {
            if self.transport.shm.shares_gpu(self.gpus.uuid(device)) {
                self.gpus.takes_turns(device);
            }
        }
    }
}

/// Makes the buffer's device ready, and says what must pass before the buffer is touched.
#[inline(always)]
pub fn fence(
    engine: &mut Engine,
    buffer: &Buffer,
    order: Option<GpuOrder>,
    is_needed_now: bool,
) -> Result<Option<Fence>> {
    if buffer.is_on_host() { Ok(None) } else { fence_device(engine, buffer, order, is_needed_now) }
}

#[inline(never)]
fn fence_device(
    engine: &mut Engine,
    buffer: &Buffer,
    order: Option<GpuOrder>,
    is_needed_now: bool,
) -> Result<Option<Fence>> {
    let Place::Device(device) = buffer.place() else { return Ok(None) };
    if !engine.p2p.gpu.devices.contains(&device) {
        engine.p2p.gpu.devices.push(device);
    }
    engine.gpus.prepare(device, engine.transport.shm.use_gpu(engine.gpus.uuid(device)))?;
    order.map_or(Ok(None), |order| Ok(engine.gpus.fence(buffer.first_byte(), device, order, is_needed_now)?))
}

pub fn hold_until(engine: &mut Engine, id: RequestId, fence: Fence) {
    engine.requests[id].extra().fences.push(fence);
    let queues = &mut engine.p2p.gpu.fenced;
    match queues.iter_mut().find(|queue| queue.front().is_some_and(|(other, _)| other.device() == fence.device())) {
        Some(queue) => queue.push_back((fence, id)),
        None => queues.push([(fence, id)].into()),
    }
}
