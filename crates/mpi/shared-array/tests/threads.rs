//! One process with four mock GPUs, and a thread for each.

use rankwire_engine::ErrorClass;
use rankwire_gpu::{Kernel, driver::Grid};
use rankwire_mock_gpu::MockGpu;
use rankwire_settings::Settings;
use rankwire_shared_array::{Placement, SharedArray, View, device};

const MIB: usize = 1 << 20;
const LAUNCHES: u64 = 100;

fn on_four_gpus(mock: MockGpu, variables: &[(&str, &str)], body: impl FnOnce()) {
    let probe = std::env::current_exe().unwrap().with_file_name("../examples/share-probe");
    let common = [("MOCK_GPU_DEVICES", "4"), ("RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM", probe.to_str().unwrap())];
    mock.inside(&[&common, variables].concat(), || {
        body();
        for held in ["device-bytes", "pinned-bytes", "registered-bytes", "streams", "events"] {
            assert_eq!(mock.counter(held), 0, "{held} leaked");
        }
    });
}

fn words(bytes: usize) -> Vec<u64> {
    (0..bytes as u64 / 8).map(|n| n * n + 1).collect()
}

/// The total that `launches` kernels on the view's GPU read. It uploads one word.
#[allow(unsafe_code)]
fn kernel_total(view: View<u64>, launches: u64) -> u64 {
    let driver = device::driver(&Settings::default()).unwrap();
    let device = device::Device::open(driver, view.gpu()).unwrap();
    let (_, sum) = Kernel::SumWords.load(driver, device.context()).unwrap();
    let (mut total, mut bytes) = (device.allocate(8).unwrap(), [0; 8]);
    total.write(0, &bytes).unwrap();
    let (arguments, grid) =
        ([view.as_ptr() as usize, view.range().len(), total.address()], Grid { blocks: [1, 1], threads: 32 });
    // SAFETY: the kernel reads the view and writes the total, which both outlive the wait.
    let launch = |stream| unsafe { driver.launch(stream, sum, grid, bytemuck::bytes_of(&arguments)) };
    device.time(|stream| (0..launches).try_for_each(|_| launch(stream))).unwrap();
    total.read(0, &mut bytes).unwrap();
    u64::from_ne_bytes(bytes)
}

fn check_from_threads(array: &SharedArray<u64>, data: &[u64], launches: u64) {
    std::thread::scope(|threads| {
        for gpu in 0..4 {
            threads.spawn(move || {
                let view = array.view(gpu).unwrap();
                assert!(view.to_vec().unwrap() == data[view.range()], "{}", array.reason());
                assert_eq!(kernel_total(view, launches), launches * data[view.range()].iter().sum::<u64>());
            });
        }
    });
}

#[test]
fn each_placement_uploads_once_for_a_hundred_launches() {
    for mock in [MockGpu::Cuda, MockGpu::Hip5, MockGpu::Hip6] {
        on_four_gpus(mock, &[], || {
            let data = words(8 * 1001);
            let copies =
                [(Placement::Replicated, 4), (Placement::Sharded, 1), (Placement::Peer, 1), (Placement::HostMapped, 0)];
            for (placement, copies) in copies {
                let before = mock.counter("uploaded");
                let array = SharedArray::new(&data, placement).unwrap();
                let elements: usize = array.views().map(|view| view.range().len()).sum();
                assert_eq!(elements, if placement == Placement::Sharded { 1001 } else { 4004 });
                assert_eq!((array.placement(), array.len()), (placement, 1001));
                check_from_threads(&array, &data, LAUNCHES);
                assert_eq!(mock.counter("uploaded") - before, copies * 8008 + 4 * 8, "{placement}");
            }
        });
    }
}

#[test]
fn empty_and_tiny_arrays_load_everywhere() {
    on_four_gpus(MockGpu::Cuda, &[], || {
        for placement in [Placement::Auto, Placement::Sharded, Placement::Peer, Placement::HostMapped] {
            for data in [words(0), words(16)] {
                check_from_threads(&SharedArray::new(&data, placement).unwrap(), &data, 1);
            }
        }
    });
}

fn auto_gives(mock: MockGpu, variables: &[(&str, &str)], placement: Placement, reason: &str) {
    on_four_gpus(mock, variables, || {
        let data = words(3 * MIB);
        let array = SharedArray::new(&data, Placement::Auto).unwrap();
        assert_eq!(array.placement(), placement, "{}", array.reason());
        assert!(array.reason().contains(reason), "{}", array.reason());
        check_from_threads(&array, &data, 1);
    });
}

#[test]
fn auto_replicates_if_it_can_and_says_why_not() {
    const SMALL: (&str, &str) = ("MOCK_GPU_MEMORY_2", "2621440");
    // With no pinned memory to be had, the choice does not depend on a measurement.
    const NO_HOST: (&str, &str) = ("MOCK_GPU_PINNED", "1");
    for mock in [MockGpu::Cuda, MockGpu::Hip6] {
        auto_gives(mock, &[], Placement::Replicated, "3 MiB fits on every GPU");
        auto_gives(mock, &[SMALL, NO_HOST], Placement::Peer, "not replicated, since GPU 2 has 2.5 MiB free");
        let corrupt = [SMALL, NO_HOST, ("MOCK_GPU_PROFILE", "corrupt:2-0")];
        auto_gives(mock, &corrupt, Placement::Peer, "peer, on GPU 1");
        let denied = [SMALL, ("MOCK_GPU_PROFILE", "deny")];
        auto_gives(mock, &denied, Placement::HostMapped, "GPU 1 has no working peer access to GPU 0");
    }
    auto_gives(MockGpu::Cuda, &[SMALL, ("RANKWIRE_GPU_PEER", "off")], Placement::HostMapped, "not peer");
}

#[test]
fn auto_measures_before_it_takes_the_peer() {
    on_four_gpus(MockGpu::Cuda, &[("MOCK_GPU_MEMORY_2", "10485760")], || {
        let data = words(11 * MIB);
        let array = SharedArray::new(&data, Placement::Auto).unwrap();
        assert!(array.reason().contains(" GB/s from the peer and "), "{}", array.reason());
        assert!(array.view(2).unwrap().to_vec().unwrap() == data);
    });
}

#[test]
fn an_array_that_fits_nowhere_is_a_clear_error() {
    for mock in [MockGpu::Cuda, MockGpu::Hip6] {
        on_four_gpus(mock, &[("MOCK_GPU_MEMORY", "4194304"), ("MOCK_GPU_PINNED", "1048576")], || {
            let data = vec![0_u8; 8 * MIB];
            let error = SharedArray::new(&data, Placement::Auto).err().unwrap();
            assert_eq!(error.class(), ErrorClass::NoMem);
            for part in
                ["array of 8 MiB", "not replicated, since GPU 0 has 4 MiB free", "not host-mapped", "would fit sharded"]
            {
                assert!(error.message().contains(part), "{error}");
            }
            assert!(SharedArray::new(&data, Placement::Sharded).is_ok());
        });
    }
}

#[test]
fn only_the_listed_gpus_are_touched_and_a_bad_list_is_refused() {
    on_four_gpus(MockGpu::Cuda, &[], || {
        let load = |gpus| SharedArray::on_gpus(&[1_u32, 2], Placement::Sharded, gpus);
        let array = load(&[3, 1]).unwrap();
        assert_eq!((array.view(3).unwrap().range(), MockGpu::Cuda.counter("contexts")), (0..1, 0b1010));
        assert_eq!(array.view(0).err().unwrap().message(), "the array was not loaded for GPU 0: it has GPUs [3, 1]");
        assert_eq!(load(&[4]).err().unwrap().message(), "there is no GPU 4: this process sees GPUs 0 to 3");
        assert_eq!(load(&[1, 1]).err().unwrap().message(), "GPU 1 is listed twice: name each once");
    });
}
