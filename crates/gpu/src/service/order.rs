//! Orders our work after the program's, as far as the program may expect.
//!
//! A blocking `cudaMemcpy` may return before its bytes are on the device. Drivers can be told to stop that, for a
//! context or for one allocation. Copies made before then are still on the default stream, so we wait for it once;
//! where the driver cannot be told, we wait for it every time.

use std::collections::HashSet;

use rankwire_settings::GpuOrder;

use super::gpu::Gpu;
use super::{Device, Gpus, Ticket};
use crate::Result;
use crate::driver::Stream;

const REMEMBERED_ALLOCATIONS: usize = 1 << 16;

#[derive(Default)]
pub struct Order {
    /// Whether blocking copies finish throughout the context; `None` before we have asked.
    everywhere: Option<bool>,
    allocations: HashSet<u64>,
    /// Follows the last wait for the default stream.
    fence: Option<Ticket>,
}

impl Order {
    /// Whether the program's blocking copies will never again make us wait for the default stream.
    pub fn needs_no_waits(&self) -> bool {
        self.everywhere == Some(true)
    }
}

impl Gpu {
    /// Whether every blocking copy to this address that has returned has also finished.
    fn copies_have_finished(&mut self, address: usize) -> bool {
        let (driver, context, order) = (self.driver, self.lease.context, &mut self.order);
        let asked_before = order.everywhere.is_some();
        if *order.everywhere.get_or_insert_with(|| driver.finish_blocking_copies(context).is_ok()) {
            return asked_before;
        }
        let Some(id) = driver.allocation(address).map(|allocation| allocation.id).filter(|&id| id != 0) else {
            return false;
        };
        let known = order.allocations.contains(&id);
        if !known && driver.finish_blocking_copies_at(context, address).is_ok() {
            if order.allocations.len() == REMEMBERED_ALLOCATIONS {
                order.allocations.clear();
            }
            order.allocations.insert(id);
        }
        known
    }
}

impl Gpus {
    /// Makes our later work on a program's buffer safe. Call it for each device buffer of each call, with the address
    /// that was located.
    pub fn admit(&mut self, address: usize, device: Device, order: GpuOrder) -> Result<()> {
        let gpu = self.checked_gpu(device)?;
        let default_stream = Stream::default_of(gpu.lease.context);
        let must_wait = !gpu.copies_have_finished(address) || order == GpuOrder::DefaultStream;
        if must_wait && !gpu.driver.stream_done(default_stream)? {
            gpu.release_bursts()?;
            gpu.order.fence = Some(gpu.lanes.follow(default_stream)?);
        }
        Ok(())
    }

    /// What must finish before another process may touch the buffers admitted so far. Usually nothing.
    pub fn settle(&mut self, device: Device) -> Result<Option<Ticket>> {
        let gpu = self.gpu(device)?;
        if let Some(fence) = gpu.order.fence
            && gpu.done(fence)?
        {
            gpu.order.fence = None;
        }
        Ok(gpu.order.fence)
    }
}
