//! Decides whether a call must wait for the default stream.

use rankwire_settings::GpuOrder;

use crate::context::gpu::Gpu;
use crate::context::order::Fence;
use crate::driver::Vendor;
use crate::error::Result;
use crate::gpus::state::Gpus;
use crate::span::Device;

impl Gpus {
    /// What must pass before a call may touch the program's buffer at `address`; `None` if it may now. The device has
    /// been [prepared](Self::prepare). Unless the buffer `is_needed_now`, there may be a fence though the stream is idle.
    pub fn fence(
        &mut self,
        address: usize,
        device: Device,
        order: GpuOrder,
        is_needed_now: bool,
    ) -> Result<Option<Fence>> {
        let Gpu { order: state, guard, process, .. } = self.gpu(device)?;
        if order == GpuOrder::None && state.blocking_copies_have_finished(address) {
            return Ok(None);
        }
        // Once any other stream has had work, CUDA takes 1.3 µs to say that this one is idle, and 0.3 µs to record in it.
        let asks = is_needed_now || guard.driver.vendor() != Vendor::Cuda;
        if asks && guard.driver.default_stream_is_idle(guard.context)? {
            state.spare.extend(state.pending.drain(..).map(|(_, event)| event));
            return Ok(None);
        }
        process.clock.update(|clock| clock + 1);
        let number = process.clock.get();
        state.record(number).map(|()| Some(Fence { device, number }))
    }

    pub fn has_passed(&mut self, fence: Fence) -> Result<bool> {
        self.gpu(fence.device)?.order.has_passed(fence.number)
    }
}
