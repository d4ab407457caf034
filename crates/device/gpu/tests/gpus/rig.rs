//! A service, a device, and memory of each kind to try it on.

use rankwire_gpu::driver::{Context, Stream};
use rankwire_gpu::{Device, Driver, Gpus, Place, Span, Vendor};
use rankwire_mock_gpu::MockGpu;
use rankwire_settings::Settings;

pub fn real() -> bool {
    std::env::var("TEST_GPU").is_ok_and(|which| which == "real")
}

pub fn vendor_of(mock: MockGpu) -> Vendor {
    if matches!(mock, MockGpu::Cuda | MockGpu::OldCuda) { Vendor::Cuda } else { Vendor::Rocm }
}

/// Runs a test on the real GPU if that is asked for, and otherwise on each of these mocks.
pub fn on_any(mocks: &[MockGpu], variables: &[(&str, &str)], test: impl Fn(Rig)) {
    if real() {
        let vendor = Vendor::ALL.into_iter().find(|vendor| vendor.load().is_ok_and(|it| it.device_count() > 0));
        let mut settings = Settings::default();
        variables.iter().for_each(|(name, value)| drop(settings.set(name, value)));
        return test(Rig::with(vendor.expect("a GPU"), 0, &settings));
    }
    mocks.iter().for_each(|&mock| mock.inside(variables, || test(Rig::new(vendor_of(mock), 0))));
}

pub struct Rig {
    pub gpus: Gpus,
    pub driver: &'static dyn Driver,
    pub context: Context,
    pub stream: Stream,
    pub device: Device,
}

impl Rig {
    pub fn new(vendor: Vendor, ordinal: u32) -> Self {
        Self::with(vendor, ordinal, &Settings::from_env().unwrap())
    }

    fn with(vendor: Vendor, ordinal: u32, settings: &Settings) -> Self {
        let (mut gpus, driver) = (Gpus::new(settings), vendor.load().unwrap());
        let context = driver.retain(ordinal).unwrap();
        let first = driver.allocate(context, 1).unwrap();
        let device = gpus.locate(first).device().unwrap();
        unsafe { driver.free(context, first) }.unwrap();
        Self { gpus, driver, context, stream: driver.create_stream(context).unwrap(), device }
    }

    pub fn on_device(&mut self, bytes: &[u8]) -> Span<'static> {
        let address = self.driver.allocate(self.context, bytes.len()).unwrap();
        self.transfer(address, bytes.as_ptr() as usize, bytes.len());
        self.gpus.prepare(self.device, false).unwrap();
        Span::plain(address, self.gpus.locate(address))
    }

    /// Memory of kind 0 (pageable), 1 (pinned, if any is left) or 2 (device). It lasts as long as the process.
    pub fn memory(&mut self, kind: usize, bytes: &[u8]) -> Span<'static> {
        if kind == 2 {
            return self.on_device(bytes);
        }
        let pinned = (kind == 1).then(|| self.driver.allocate_host(self.context, bytes.len()).ok()).flatten();
        let address = pinned.unwrap_or_else(|| bytes.to_vec().leak().as_mut_ptr() as usize);
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        assert_eq!(self.gpus.locate(address), Place::Host);
        Span::plain(address, Place::Host)
    }

    pub fn read(&self, span: Span, len: usize) -> Vec<u8> {
        if span.place == Place::Host {
            return unsafe { std::slice::from_raw_parts(span.address as *const u8, len) }.to_vec();
        }
        let mut bytes = vec![0; len];
        self.transfer(bytes.as_mut_ptr() as usize, span.address, len);
        bytes
    }

    pub fn copy(&mut self, to: Span, from: Span, len: usize) {
        let token = unsafe { self.gpus.copy(to, from, len as u64) }.unwrap();
        self.gpus.wait(token).unwrap();
    }

    fn transfer(&self, to: usize, from: usize, len: usize) {
        unsafe { self.driver.copy(self.stream, to, from, len) }.unwrap();
        self.driver.synchronize(self.stream).unwrap();
    }
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
