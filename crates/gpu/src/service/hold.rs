//! Gives MPI calls their turn in one of the program's streams.
//!
//! A turn is an event, which says that the stream has reached the call, and then a wait for a signal, which holds the
//! stream until the call is over. While any stream is held, we do nothing that waits for the whole device, such as
//! loading a kernel or freeing memory: it would wait for ever.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use rankwire_settings::GpuOrder;

use super::lease::Lease;
use super::{Device, Gpus};
use crate::driver::{Event, Stream};
use crate::{Error, Kernel, Result, Vendor};

/// A stream of the program's.
pub struct ProgramStream {
    device: Device,
    stream: Stream,
    /// `None` if the stream cannot be held.
    signal: Option<Rc<Signal>>,
    turns: u32,
    /// The default stream waits for a blocking one, so that cannot be held if our own work may follow the default.
    blocking: bool,
    always_follows_default: bool,
    lease: Rc<Lease>,
}

struct Signal {
    address: usize,
    lease: Rc<Lease>,
}

impl Signal {
    fn set(&self, value: u32) {
        if self.lease.holds() {
            // SAFETY: a signal is an aligned word that the host may write.
            unsafe { AtomicU32::from_ptr(self.address as *mut u32) }.store(value, Ordering::Release);
        }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: the signal is ours, and freeing waits for the streams that read it.
        self.lease.free(move |driver, context| unsafe { driver.destroy_signal(context, address) });
    }
}

/// A call's place in a stream. Dropping it lets the stream go on; drop turns in the order in which they were taken.
pub struct Turn {
    event: Event,
    release: Option<(Rc<Signal>, u32)>,
    lease: Rc<Lease>,
}

impl Turn {
    /// Whether everything before it in the stream has finished.
    pub fn has_come(&self) -> Result<bool> {
        self.lease.driver.event_done(self.event)
    }

    pub fn holds_stream(&self) -> bool {
        self.release.is_some()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.lease.holds() {
            // SAFETY: the event is ours, and may be destroyed even while it is pending.
            let _ = unsafe { self.lease.driver.destroy_event(self.event) };
        }
        if let Some((signal, value)) = &self.release {
            signal.set(*value);
            self.lease.release_stream();
        }
    }
}

impl ProgramStream {
    pub fn device(&self) -> Device {
        self.device
    }

    /// Takes the next place in the stream, and holds the stream there if asked to and if that can be done.
    /// `order` is that of the call.
    pub fn take_turn(&mut self, hold: bool, order: GpuOrder) -> Result<Turn> {
        let (driver, lease) = (self.lease.driver, self.lease.clone());
        if !lease.holds() {
            return Err(Error::Reset);
        }
        let mut turn = Turn { event: driver.create_event(lease.context, false)?, release: None, lease };
        driver.record(turn.event, self.stream)?;
        let follows_default = self.always_follows_default || order == GpuOrder::DefaultStream;
        if let Some(signal) = self.signal.clone().filter(|_| hold && !(self.blocking && follows_default)) {
            let value = self.turns.wrapping_add(1);
            // SAFETY: the turn keeps the signal.
            if unsafe { driver.wait_for_value(self.stream, signal.address, value) }.is_ok() {
                self.turns = value;
                self.lease.hold_stream();
                turn.release = Some((signal, value));
            }
        }
        Ok(turn)
    }
}

impl Gpus {
    /// Takes on a stream of the calling thread's current device.
    ///
    /// # Safety
    /// `raw` is such a stream, and outlives the result.
    pub unsafe fn program_stream(&mut self, vendor: Vendor, raw: usize) -> Result<ProgramStream> {
        let driver = vendor.load()?;
        let device = match driver.current() {
            Some(context) => self.device_with(driver, context),
            None => self.primary_device(driver, 0),
        };
        // Whatever must wait for the default stream, or load a kernel, is best done before anything is held.
        self.admit(0, device, GpuOrder::None)?;
        let gpu = self.gpu(device)?;
        let _ = [Kernel::Repack, Kernel::CopyMany].map(|kernel| gpu.function(kernel));
        let lease = gpu.lease.clone();
        // SAFETY: the caller's contract.
        let stream = unsafe { Stream::from_raw(lease.context, raw) };
        let (blocking, always_follows_default) = (driver.is_blocking(stream)?, !gpu.order.needs_no_waits());
        // A kernel that the program first launched behind a hold would stop the copies that the hold waits for.
        let signal = (!driver.loads_lazily()).then(|| driver.create_signal(lease.context).ok()).flatten();
        let signal = signal.map(|address| Rc::new(Signal { address, lease: lease.clone() }));
        signal.iter().for_each(|signal| signal.set(0));
        Ok(ProgramStream { device, stream, signal, turns: 0, blocking, always_follows_default, lease })
    }
}
