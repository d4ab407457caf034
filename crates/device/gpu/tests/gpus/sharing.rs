//! Mapping another process's memory, on drivers that tell the truth and on ones that do not.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use bytemuck::Zeroable;
use rankwire_gpu::driver::Stream;
use rankwire_gpu::{Export, Imported, Place, Refusal, Span, Vendor, verify_peer};
use rankwire_mock_gpu::MockGpu;

use crate::rig::{Rig, noise, real, vendor_of};

const LEN: usize = 4096;

/// A process that exports what it is asked to.
struct Owner(UnixStream);

impl Owner {
    /// The driver must not have started, since it does not survive a fork.
    fn start(vendor: Vendor, ordinal: u32) -> Self {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        if unsafe { libc::fork() } != 0 {
            return Self(ours);
        }
        drop(ours);
        let (mut rig, mut request, mut last) = (Rig::new(vendor, ordinal), [0u64; 3], None);
        while theirs.read_exact(bytemuck::bytes_of_mut(&mut request)).is_ok() {
            let [seed, size, free_last] = request;
            last.filter(|_| free_last == 1).inspect(|&last| unsafe { rig.driver.free(rig.context, last) }.unwrap());
            let address = *last.insert(rig.driver.allocate(rig.context, size as usize).unwrap());
            let from = rig.memory(0, &noise(seed, LEN));
            rig.copy(Span::plain(address + 256, Place::Device(rig.device)), from, LEN);
            assert!(rig.gpus.export(address + 256, 0..size as i64).is_none(), "that reaches past the end");
            theirs.write_all(bytemuck::bytes_of(&rig.gpus.export(address + 256, -256..LEN as i64).unwrap())).unwrap();
        }
        unsafe { libc::_exit(0) }
    }

    fn export(&mut self, seed: u64, size: u64, free_last: bool) -> Export {
        let mut export = Export::zeroed();
        self.0.write_all(bytemuck::bytes_of(&[seed, size, free_last.into()])).unwrap();
        self.0.read_exact(bytemuck::bytes_of_mut(&mut export)).unwrap();
        export
    }
}

fn import(rig: &mut Rig, export: &Export, seed: u64) -> Result<Imported, Refusal> {
    let imported = loop {
        match rig.gpus.import(7, export, rig.device) {
            Err(Refusal::Probing) => std::thread::sleep(std::time::Duration::from_millis(2)),
            other => break other?,
        }
    };
    assert!(rig.read(Span::plain(imported.address(), Place::Device(rig.device)), LEN) == noise(seed, LEN));
    Ok(imported)
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let nap = || std::thread::sleep(std::time::Duration::from_millis(1));
    assert!((0..30_000).any(|_| condition() || (nap(), false).1));
}

#[test]
fn a_mapping_stays_until_its_owner_frees_the_memory_or_leaves() {
    for mock in [MockGpu::Cuda, MockGpu::Hip6] {
        mock.inside(&[], || {
            let (mut owner, mut rig) = (Owner::start(vendor_of(mock), 0), Rig::new(vendor_of(mock), 0));
            let [kept, freed] = [0, 1].map(|seed| owner.export(seed, 5 << 30, false));
            for _ in 0..3 {
                import(&mut rig, &kept, 0).and_then(|_| import(&mut rig, &freed, 1)).unwrap();
            }
            assert_eq!(["imports", "closes"].map(|name| mock.counter(name)), [3, 0]);
            owner.export(2, 1 << 20, true);
            eventually(|| mock.counter("mapped-bytes") == (5 << 30) + (2 << 20));
            drop(owner);
            eventually(|| mock.counter("mapped-bytes") <= 2 << 20);
        });
    }
}

#[test]
fn unmapping_stops_no_copy_that_the_default_stream_waits_for() {
    for mock in MockGpu::ALL {
        mock.inside(&[], || {
            let (mut owner, mut rig) = (Owner::start(vendor_of(mock), 0), Rig::new(vendor_of(mock), 0));
            import(&mut rig, &owner.export(0, 1 << 30, false), 0).unwrap();
            let [to, from, word] = [1, 2, 1].map(|kind| rig.memory(kind, &[0; 4]));
            unsafe { rig.driver.wait_for_value(Stream::default_of(rig.context), word.address, 1) }.unwrap();
            let replacement = owner.export(1, 1 << 30, true);
            assert!(matches!(import(&mut rig, &replacement, 1), Ok(_) | Err(Refusal::Busy)));
            rig.copy(to, from, 4);
            assert_eq!(mock.counter("closes"), 0);
            unsafe { (word.address as *mut u32).write_volatile(1) };
            eventually(|| mock.counter("closes") == 1);
            import(&mut rig, &replacement, 1).unwrap();
        });
    }
}

#[test]
fn the_cache_is_never_stale_and_never_hoards() {
    let test = |vendor, counter: &dyn Fn(&str) -> i64| {
        let (mut owner, mut rig) = (Owner::start(vendor, 0), Rig::new(vendor, 0));
        for (seed, size) in [4 << 20, 4 << 20, 6 << 20, 8192, 8192, 4 << 20].into_iter().enumerate() {
            import(&mut rig, &owner.export(seed as u64, size, true), seed as u64).unwrap();
        }
        let exports: Vec<_> = (0..300).map(|seed| owner.export(seed, 1 << 20, false)).collect();
        let held: Vec<_> = (0..300).map(|seed| import(&mut rig, &exports[seed], seed as u64).unwrap()).collect();
        drop(held);
        let opened = counter("imports");
        import(&mut rig, &exports[299], 299).unwrap();
        assert!(counter("imports") == opened && counter("mapped-bytes") <= 32 << 20);
        drop(rig);
        assert_eq!(counter("mappings"), 0);
    };
    if real() {
        return test(Vendor::Cuda, &|_| 0);
    }
    for mock in MockGpu::ALL {
        mock.inside(&[("RANKWIRE_GPU_IDLE_MAPPINGS", "32M")], || test(vendor_of(mock), &|name| mock.counter(name)));
    }
}

fn probe_program() -> String {
    let program = std::env::current_exe().unwrap().with_file_name("../examples/probe");
    assert!(program.exists(), "build it with `cargo test -p rankwire-gpu`, which builds the examples");
    program.to_str().unwrap().into()
}

/// Device 1 imports from `owner`.
fn expect(mock: MockGpu, variable: (&str, &str), owner: u32, wanted: Result<(), Refusal>) {
    let (program, label) = (probe_program(), owner.to_string());
    let variables =
        [variable, ("MOCK_GPU_DEVICES", "3"), ("RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM", &program), ("OWNER", &label)];
    mock.inside(&variables, || {
        let (mut process, mut rig) = (Owner::start(vendor_of(mock), owner), Rig::new(vendor_of(mock), 1));
        for seed in 0..2 {
            assert_eq!(import(&mut rig, &process.export(seed, 1 << 20, false), seed).map(drop), wanted);
        }
        assert_eq!(rig.gpus.findings().iter().all(|finding| finding.works), wanted.is_ok());
        assert_eq!(mock.counter("contexts"), 0b10);
        if owner != 1 && variable.0 == "MOCK_GPU_PROFILE" && wanted != Err(Refusal::Hangs) {
            assert_eq!(verify_peer(rig.driver, 1, owner), wanted);
        }
    });
}

#[test]
fn lies_are_caught() {
    let profile = |words| ("MOCK_GPU_PROFILE", words);
    for mock in [MockGpu::Cuda, MockGpu::Hip6] {
        expect(mock, profile("one-way"), 2, Ok(()));
        expect(mock, profile("one-way"), 0, Err(Refusal::Denied));
        expect(mock, profile("zeros"), 1, Err(Refusal::Zeros));
        expect(mock, profile("corrupt:1-2"), 0, Ok(()));
        expect(mock, profile("corrupt:1-2"), 2, Err(Refusal::Corrupts));
    }
    expect(MockGpu::Cuda, ("RANKWIRE_GPU_PEER", "off"), 0, Err(Refusal::Off("RANKWIRE_GPU_PEER")));
    let failed = Refusal::Failed("cuIpcOpenMemHandle failed with an unknown error (205)".into());
    expect(MockGpu::Cuda, profile("open-fails"), 1, Err(failed));
}

#[test]
fn a_copy_that_never_ends_costs_only_the_probe() {
    expect(MockGpu::Cuda, ("MOCK_GPU_PROFILE", "hang"), 0, Err(Refusal::Hangs));
}
