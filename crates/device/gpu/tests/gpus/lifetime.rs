//! From a driver loaded late to a device that is reset or faults, and what is left at the end.

use libloading::os::unix::Library;
use rankwire_gpu::driver::Stream;
use rankwire_gpu::{Error, Gpus, Place, Span, Vendor};
use rankwire_mock_gpu::MockGpu;
use rankwire_settings::{GpuOrder, Settings};

use crate::rig::{Rig, noise, on_any, vendor_of};

fn call(name: &str, ordinal: i32) {
    unsafe { Library::new("libcuda.so.1").unwrap().get::<unsafe extern "C" fn(i32)>(name).unwrap()(ordinal) }
}

#[test]
fn a_driver_loaded_late_is_noticed() {
    for mock in MockGpu::ALL {
        mock.inside(&[], || {
            let mut gpus = Gpus::new(&Settings::default());
            assert_eq!(gpus.locate(1 << 40), Place::Host);
            assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("mock-gpu/"));
            let driver = vendor_of(mock).load().unwrap();
            let on_stack = 0u8;
            assert_eq!(gpus.locate(&raw const on_stack as usize), Place::Host);
            assert_eq!(mock.counter("contexts"), 0);
            let address = driver.allocate(driver.retain(0).unwrap(), 64).unwrap();
            assert!(gpus.locate(address + 63).device().is_some());
            assert_eq!(Gpus::new(&Settings { gpu: false, ..Settings::default() }).locate(address), Place::Host);
        });
    }
}

#[test]
fn a_fence_follows_the_default_stream_and_holds_back_no_copy() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip6], &[], |mut rig| {
        let [from, to, word] = [2, 1, 1].map(|kind| rig.memory(kind, &[kind as u8 - 1, 0, 0, 0]));
        for order in [GpuOrder::None, GpuOrder::DefaultStream] {
            while let Some(fence) = rig.gpus.fence(from.address, rig.device, order, true).unwrap() {
                while !rig.gpus.has_passed(fence).unwrap() {}
            }
        }
        unsafe { rig.driver.wait_for_value(Stream::default_of(rig.context), word.address, 1) }.unwrap();
        assert_eq!(rig.gpus.fence(from.address, rig.device, GpuOrder::None, true), Ok(None));

        let fence = rig.gpus.fence(from.address, rig.device, GpuOrder::DefaultStream, true).unwrap().unwrap();
        rig.copy(to, from, 4);
        assert!((0..1000).all(|_| !rig.gpus.has_passed(fence).unwrap()));
        unsafe { (word.address as *mut u32).write_volatile(1) };
        while !rig.gpus.has_passed(fence).unwrap() {}
        assert_eq!(rig.gpus.fence(from.address, rig.device, GpuOrder::DefaultStream, true), Ok(None));
    });
}

#[test]
fn pools_reuse_their_memory_and_keep_to_the_limit() {
    MockGpu::Cuda.inside(&[], || {
        let Rig { mut gpus, device, .. } = Rig::new(Vendor::Cuda, 0);
        let mut random = fastrand::Rng::with_seed(7);
        let mut blocks = Vec::new();
        for _ in 0..2000 {
            let len = random.usize(..1 << 20);
            let block = gpus.scratch(device, len).unwrap();
            let range = block.address()..block.address() + len;
            assert!(
                blocks
                    .iter()
                    .all(|(_, old): &(_, std::ops::Range<_>)| old.end <= range.start || range.end <= old.start)
            );
            blocks.push((block, range));
            if blocks.len() > 20 {
                blocks.swap_remove(random.usize(..20));
            }
        }
        assert!(MockGpu::Cuda.counter("device-bytes") <= 26 << 20);
        blocks.clear();
        for megabytes in (8..=240).step_by(8) {
            gpus.scratch(device, megabytes << 20).unwrap();
            assert!(MockGpu::Cuda.counter("device-bytes") < 256 << 20);
        }
        assert!(matches!(gpus.scratch(device, usize::MAX), Err(Error::Limit { .. })));
    });
}

#[test]
fn nothing_is_left_at_the_end() {
    for mock in [MockGpu::Cuda, MockGpu::Hip6] {
        mock.inside(&[], || {
            let mut rig = Rig::new(vendor_of(mock), 0);
            let [device, host, shared] = [2, 0, 0].map(|kind| rig.memory(kind, &[1; 4096]));
            assert!(unsafe { rig.gpus.register(rig.device, shared.address, 4096) });
            let copies = [(host, device, 9), (device.skip(64), device, 9), (device.skip(128), device, 9)];
            let _unfinished = unsafe { rig.gpus.copy_many(&copies) }.unwrap();
            drop(rig.gpus.scratch(rig.device, 1));
            drop(rig.gpus);
            let left = ["device-bytes", "pinned-bytes", "registered-bytes", "streams", "events", "modules"];
            assert_eq!(left.map(|name| mock.counter(name)), [4096, 0, 0, 1, 0, 0]);
        });
    }
}

#[test]
fn a_reset_is_survived() {
    let test = || {
        let (mut rig, shared) = (Rig::new(Vendor::Cuda, 0), noise(8, 1 << 20));
        assert!(unsafe { rig.gpus.register(rig.device, shared.as_ptr() as usize, shared.len()) });
        for _ in 0..3 {
            let (to, from) = (rig.on_device(&[0; 4096]), Span::plain(shared.as_ptr() as usize, Place::Host));
            assert!(rig.driver.allocation(from.address).is_some(), "it is registered again");
            rig.copy(to, from, 2048);
            let token = unsafe { rig.gpus.copy_many(&[(to.skip(2048), to, 1024), (to.skip(3072), to, 1024)]) }.unwrap();
            rig.gpus.wait(token).unwrap();
            assert!(rig.read(to, 4096) == [&shared[..2048], &shared[..1024], &shared[..1024]].concat());
            let _held = rig.gpus.pinned(rig.device, 1).unwrap();
            call("cuDevicePrimaryCtxReset", 0);
            rig.driver.retain(0).unwrap();
            rig.stream = rig.driver.create_stream(rig.context).unwrap();
        }
    };
    if crate::rig::real() { test() } else { MockGpu::Cuda.inside(&[], test) }
}

#[test]
fn a_fault_names_the_call() {
    MockGpu::Cuda.inside(&[], || {
        let mut rig = Rig::new(Vendor::Cuda, 0);
        let [to, from] = [0, 2].map(|kind| rig.memory(kind, &[0; 64]));
        let token = unsafe { rig.gpus.copy(to, from, 64) }.unwrap();
        call("mock_fault", 0);
        let error = rig.gpus.wait(token).unwrap_err();
        assert_eq!(error.to_string(), "cuStreamQuery failed with CUDA_ERROR_ILLEGAL_ADDRESS (700)");
    });
}
