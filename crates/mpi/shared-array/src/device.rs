//! A GPU and the memory on it, each released when dropped. Every call here has finished when it returns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwire_engine::{Error, ErrorClass};
use rankwire_gpu::driver::{Context, IpcHandle, Stream};
use rankwire_gpu::{Driver, Result, Vendor};
use rankwire_settings::Settings;

/// The driver of this machine's GPUs: one that the program uses already, or else the first that has any.
pub fn driver(settings: &Settings) -> Result<&'static dyn Driver, Error> {
    let none = |why: &str| Error::new(ErrorClass::UnsupportedOperation, format!("there is no GPU to use: {why}"));
    if !settings.gpu {
        return Err(none("RANKWIRE_GPU is off"));
    }
    let (mut drivers, mut reasons) = (Vec::new(), Vec::new());
    for vendor in Vendor::ALL {
        match vendor.load() {
            Ok(driver) if driver.device_count() > 0 => drivers.push(driver),
            Ok(_) => reasons.push(format!("{vendor} finds no device")),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    drivers.into_iter().min_by_key(|driver| driver.current().is_none()).ok_or_else(|| none(&reasons.join("; ")))
}

/// A GPU's primary context, with a stream of ours.
pub struct Device {
    driver: &'static dyn Driver,
    stream: Stream,
}

/// How long some work took, by the host's clock and between two events on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub wall: Duration,
    pub event: Duration,
}

impl Device {
    pub fn open(driver: &'static dyn Driver, ordinal: u32) -> Result<Arc<Self>> {
        let context = driver.retain(ordinal)?;
        // SAFETY: the context was retained above, and nothing has used it.
        let stream = driver.create_stream(context).inspect_err(|_| unsafe { driver.release(context) })?;
        Ok(Arc::new(Self { driver, stream }))
    }

    pub fn driver(&self) -> &'static dyn Driver {
        self.driver
    }

    pub fn context(&self) -> Context {
        self.stream.context()
    }

    pub fn ordinal(&self) -> u32 {
        self.context().ordinal()
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        Ok(self.own(self.driver.allocate(self.context(), bytes)?, bytes, Origin::Device))
    }

    /// Pinned host memory that every GPU can map.
    pub fn allocate_host(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        Ok(self.own(self.driver.allocate_host(self.context(), bytes)?, bytes, Origin::Pinned))
    }

    pub(crate) fn import(self: &Arc<Self>, handle: &IpcHandle, bytes: usize) -> Result<Memory> {
        Ok(self.own(self.driver.import(self.context(), handle)?, bytes, Origin::Imported))
    }

    /// # Safety
    /// The range stays mapped for as long as the result lives.
    pub(crate) unsafe fn register(self: &Arc<Self>, address: usize, bytes: usize) -> Result<Memory> {
        // SAFETY: the range stays mapped until the result is dropped, which unregisters it.
        unsafe { self.driver.register(self.context(), address, bytes) }?;
        Ok(self.own(address, bytes, Origin::Registered))
    }

    fn own(self: &Arc<Self>, address: usize, len: usize, origin: Origin) -> Memory {
        Memory { device: self.clone(), address, len, origin }
    }

    /// # Safety
    /// Both ranges are valid, on the host or on a GPU, and nothing else uses the first or writes the second.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        if bytes > 0 {
            // SAFETY: both ranges are valid until this returns, which is after the wait below.
            unsafe { self.driver.copy(self.stream, to, from, bytes) }?;
        }
        self.driver.synchronize(self.stream)
    }

    /// Times what `enqueue` puts on the stream.
    pub fn time(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<Timing> {
        let Self { driver, stream } = *self;
        let events = [(); 2].map(|()| driver.create_event(self.context(), true));
        let timing = (|| {
            let (start, end, began) = (events[0].clone()?, events[1].clone()?, Instant::now());
            driver.record(start, stream)?;
            let enqueued = enqueue(stream).and_then(|()| driver.record(end, stream));
            driver.synchronize(stream).and(enqueued)?;
            Ok(Timing { wall: began.elapsed(), event: driver.elapsed(start, end)? })
        })();
        for event in events.into_iter().flatten() {
            // SAFETY: the stream has passed the event.
            let _ = unsafe { driver.destroy_event(event) };
        }
        timing
    }

    /// The fastest of a few runs of `enqueue`, after one that warms it up.
    pub fn best_time(&self, enqueue: impl Fn(Stream) -> Result<()>) -> Result<Timing> {
        (0..3)
            .try_fold(self.time(&enqueue)?, |best, _| Ok(std::cmp::min_by_key(best, self.time(&enqueue)?, |t| t.wall)))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all memory of this device holds it alive, so nothing of ours uses the stream or the context.
        unsafe {
            let _ = self.driver.destroy_stream(self.stream);
            self.driver.release(self.context());
        }
    }
}

pub struct Memory {
    device: Arc<Device>,
    address: usize,
    len: usize,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Device,
    Imported,
    Pinned,
    Registered,
}

impl Memory {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.len
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        assert!(at <= self.len && bytes.len() <= self.len - at);
        // SAFETY: the range was checked above, and this memory is borrowed mutably.
        unsafe { self.device.copy(self.address + at, bytes.as_ptr() as usize, bytes.len()) }
    }

    pub fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(at <= self.len && bytes.len() <= self.len - at);
        // SAFETY: the range was checked above, and `bytes` is borrowed mutably.
        unsafe { self.device.copy(bytes.as_mut_ptr() as usize, self.address + at, bytes.len()) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (driver, context) = (self.device.driver, self.device.context());
        // SAFETY: each kind goes back the way it came, once. A failure means that the context is gone already.
        let _ = unsafe {
            match self.origin {
                Origin::Device => driver.free(context, self.address),
                Origin::Imported => driver.close_import(context, self.address),
                Origin::Pinned => driver.free_host(context, self.address),
                Origin::Registered => driver.unregister(context, self.address),
            }
        };
    }
}
