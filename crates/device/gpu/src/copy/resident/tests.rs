//! The kernel is made to stay here, whatever the clock says, and commands come at all moments of its leaving.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::time::{Duration, Instant};

use rankwire_mock_gpu::MockGpu;
use rankwire_settings::Settings;

use super::Job;
use crate::driver::Vendor;
use crate::gpus::state::Gpus;
use crate::kernels::Kernel;

#[test]
fn every_job_is_done_exactly_once_whenever_it_comes() {
    const WORDS: usize = 12 << 10;
    const SUM_OF_INT32: u32 = 2 | 2 << 8;
    MockGpu::Cuda.inside(&[("MOCK_GPU_PROFILE", "mps")], || {
        let (mut gpus, driver) = (Gpus::new(&Settings::default()), Vendor::Cuda.load().unwrap());
        let context = driver.retain(0).unwrap();
        let device = gpus.device_with(driver, context);
        let [sums, ones] = [0, 1].map(|value| {
            let address = driver.allocate_host(context, 4 * WORDS).unwrap();
            unsafe { std::slice::from_raw_parts_mut(address as *mut u32, WORDS) }.fill(value);
            address
        });
        let mapped = |address| driver.mapped_address(context, address).unwrap();
        let gpu = gpus.gpu(device).unwrap();
        gpu.function(Kernel::CopyMany).unwrap();
        let (resident, mut random) = (gpu.resident.as_mut().unwrap(), fastrand::Rng::with_seed(3));
        let (mut wanted, now) = (vec![0; WORDS], Instant::now());
        for _ in 0..600 {
            while !resident.policy.note_work(|| now) {}
            let jobs = if random.u8(..8) == 0 { random.usize(1..50) } else { 1 };
            let most = if random.u8(..16) == 0 { WORDS / jobs } else { 9 };
            for first in (0..jobs).map(|job| job * (WORDS / jobs)) {
                let (len, to) = (random.usize(1..=most), mapped(sums) + 4 * first);
                let job = Job::new(4 * len as u64, SUM_OF_INT32, &[to, mapped(ones)], &[to]).unwrap();
                unsafe { resident.add([job.numbered(resident.issued + 1)]) }.unwrap();
                wanted[first..first + len].iter_mut().for_each(|sum| *sum += 1);
            }
            while !resident.done(resident.issued).unwrap() {
                std::thread::yield_now();
            }
            assert!(unsafe { std::slice::from_raw_parts(sums as *const u32, WORDS) } == wanted);
            if random.bool() {
                std::thread::sleep(Duration::from_micros(random.u64(..600)));
            }
        }
    });
}
