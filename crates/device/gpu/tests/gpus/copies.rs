//! Copies between every kind of memory and layout give what the host's packer gives.

use rankwire_datatype::{Basic, Datatype, Layout, Named, Op};
use rankwire_gpu::driver::Stream;
use rankwire_gpu::{Span, Vendor};
use rankwire_mock_gpu::MockGpu;

use crate::rig::{Rig, noise, on_any};

/// Room on both sides of the base, for negative displacements.
const HALF: usize = 48 << 10;

fn datatypes() -> Vec<Option<Datatype>> {
    let (byte, double) = (Datatype::named(Named::Byte), Datatype::named(Named::Double));
    let scattered: Vec<i64> = (0..300).map(|i| i * 37 % 300 * 3).collect();
    let column = double.vector(5, 2, 4).unwrap();
    let derived = [
        double.vector(64, 2, 8),
        byte.vector(100, 3, 7),
        double.vector(40, 1, -3),
        double.resized(0, 24),
        column.resized(0, 160),
        column.hvector(3, 2, 400),
        double.indexed_block(2, &scattered),
        Datatype::structure(&[3, 1], &[1, 16], &[byte, column.clone()]),
    ];
    derived.into_iter().map(|datatype| Some(datatype.unwrap())).chain([None]).collect()
}

fn layout(datatype: &Option<Datatype>) -> Option<&Layout> {
    datatype.as_ref().map(|datatype| &**datatype.layout())
}

fn every_mix(mut rig: Rig) {
    let (datatypes, mut random) = (datatypes(), fastrand::Rng::with_seed(1));
    let (source, background) = (noise(1, 2 * HALF), noise(2, 2 * HALF));
    for (to_kind, from_kind) in [(0, 0), (0, 2), (1, 2), (2, 0), (2, 1), (2, 2)] {
        let (to, from) = (rig.memory(to_kind, &background), rig.memory(from_kind, &source));
        let mut wanted = background.clone();
        for (a, b) in datatypes.iter().flat_map(|a| datatypes.iter().map(move |b| (a, b))) {
            let unit = [1, 2, 4, 8, 16][random.usize(..5)];
            let len = random.usize(1..4000 / unit) * unit;
            let [to, from] = [(to, a), (from, b)].map(|(span, datatype)| {
                let offset = (random.usize(..200 / unit) * unit) as u64;
                (span, Span { address: span.address + HALF, layout: layout(datatype), offset, ..span })
            });
            let places = |span: Span| -> Vec<usize> {
                let runs = span
                    .layout
                    .map_or(vec![(span.offset as i64, len as u64)], |it| it.runs(span.offset, len as u64).collect());
                runs.into_iter()
                    .flat_map(|(start, len)| (start..start + len as i64).map(|at| (HALF as i64 + at) as usize))
                    .collect()
            };
            places(to.1).into_iter().zip(places(from.1)).for_each(|(to, from)| wanted[to] = source[from]);
            rig.copy(to.1, from.1, len);
            assert!(rig.read(to.0, 2 * HALF) == wanted, "{len} bytes to {:?} from {:?}", to.1, from.1);
        }
    }
}

#[test]
fn any_layout_to_any_layout() {
    on_any(&MockGpu::ALL, &[], every_mix);
}

#[test]
fn without_kernels() {
    on_any(&[MockGpu::Cuda], &[("RANKWIRE_GPU_KERNELS", "off")], every_mix);
    on_any(&[MockGpu::Cuda], &[("MOCK_GPU_PROFILE", "no-kernels")], every_mix);
}

#[test]
fn on_a_jetson_and_with_nothing_left_to_pin() {
    on_any(&[MockGpu::OldCuda], &[("MOCK_GPU_PROFILE", "jetson")], every_mix);
    on_any(&[MockGpu::Cuda], &[("MOCK_GPU_PINNED", "0")], every_mix);
    on_any(&[MockGpu::Cuda], &[("MOCK_GPU_MEMORY", "1000000")], every_mix);
}

#[test]
fn long_copies_pass_through_bounded_staging() {
    on_any(&[MockGpu::Cuda], &[], |mut rig| {
        const LEN: usize = 20 << 20;
        let rows = Datatype::named(Named::Byte).vector(LEN as i64 / 4096, 4096, 4112).unwrap();
        let (source, room) = (noise(3, LEN + LEN / 256), vec![0; LEN + LEN / 256]);
        let [from, device, to] = [(0, &source), (2, &room), (0, &room)].map(|(kind, bytes)| rig.memory(kind, bytes));
        rig.copy(device, Span { layout: Some(rows.layout()), ..from }, LEN);
        rig.copy(Span { layout: Some(rows.layout()), ..to }, device, LEN);
        let result = rig.read(to, room.len());
        assert!(
            result.chunks(4112).zip(source.chunks(4112)).all(|(a, b)| a[..4096] == b[..4096] && a[4096..] == [0; 16])
        );
        rig.copy(device, from, LEN);
        rig.copy(to, device, LEN);
        assert!(rig.read(to, LEN) == source[..LEN]);
    });
}

/// The kernel for plain copies is loaded only along with another.
fn load_kernels(rig: &mut Rig) {
    assert!(rig.gpus.can_reduce(rig.device, Op::Sum, Basic::F32));
}

#[test]
fn many_copies_at_any_alignment() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip6], &[], |mut rig| {
        load_kernels(&mut rig);
        let (source, mut wanted) = (noise(4, 1 << 16), vec![0; 200 << 10]);
        let (from, to, host) = (rig.on_device(&source), rig.on_device(&wanted), rig.memory(0, &[0; 99]));
        let mut copies = vec![(host, from, 99)];
        for i in 0..200 {
            let (target, start, len) = (i * 1024 + [0, 0, 4, 1][i / 50], i / 3 * 16, i / 3 * 13);
            wanted[target..][..len].copy_from_slice(&source[start..][..len]);
            copies.push((to.skip(target as u64), from.skip(start as u64), len as u64));
        }
        let token = unsafe { rig.gpus.copy_many(&copies) }.unwrap();
        rig.gpus.wait(token).unwrap();
        assert!(rig.read(to, wanted.len()) == wanted && rig.read(host, 99) == source[..99]);
    });
}

#[test]
fn a_tiny_download_is_whole_whatever_its_bytes() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip6], &[], |mut rig| {
        let source: Vec<u8> = (0..=255).flat_map(|byte| [byte, byte]).collect();
        let (from, to) = (rig.on_device(&source), rig.memory(1, &[1; 20]));
        for (start, len) in (0..496).flat_map(|start| [(start, 1), (start, 16)]) {
            rig.copy(to, from.skip(start as u64), len);
            let got = rig.read(to, 20);
            assert!(got[..len] == source[start..][..len] && got[16..] == [1; 4], "{len} bytes from {start}");
        }
    });
}

#[test]
fn a_burst_of_short_copies_leaves_as_a_few() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip6], &[], |mut rig| {
        let (source, blank) = (noise(6, 4096), [0; 4096]);
        let [from, device, apart, to] =
            [(1, &source[..]), (2, &blank), (2, &blank), (0, &blank)].map(|(kind, bytes)| rig.memory(kind, bytes));
        let mock = if rig.driver.vendor() == Vendor::Cuda { MockGpu::Cuda } else { MockGpu::Hip6 };
        let copies = || if crate::rig::real() { 0 } else { mock.counter("copies") };
        // The second half lies in another allocation, which one copy cannot also reach.
        let on_device = |i: u64| if i < 32 { device } else { apart }.skip(i * 64);
        let before = copies();
        for upward in [true, false] {
            let ends = |i| if upward { (on_device(i), from.skip(i * 48)) } else { (to.skip(i * 48), on_device(i)) };
            let tokens: Vec<_> = (0..64).map(|i| unsafe { rig.gpus.copy(ends(i).0, ends(i).1, 48) }.unwrap()).collect();
            tokens.into_iter().try_for_each(|token| rig.gpus.wait(token)).unwrap();
        }
        assert!(copies() - before <= 8 && rig.read(to, 64 * 48) == source[..64 * 48]);
    });
}

#[test]
fn between_two_devices_that_corrupt_peer_copies() {
    MockGpu::Cuda.inside(&[("MOCK_GPU_DEVICES", "4"), ("MOCK_GPU_PROFILE", "corrupt")], || {
        let (mut rig, mut other, source) = (Rig::new(Vendor::Cuda, 1), Rig::new(Vendor::Cuda, 3), noise(5, 3 << 20));
        rig.driver.enable_peer(rig.context, other.context).unwrap();
        let (to, from) = (rig.on_device(&vec![0; source.len()]), other.on_device(&source).address);
        let from = Span::plain(from, rig.gpus.locate(from));
        rig.copy(to, from, source.len());
        assert!(rig.read(to, source.len()) == source);
        assert_eq!((MockGpu::Cuda.counter("contexts"), rig.driver.current()), (0b1010, None));
    });
}

#[test]
fn a_first_batch_does_not_wait_for_the_default_stream() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip6], &[], |mut rig| {
        let (from, to) = (rig.on_device(&noise(7, 512)), rig.on_device(&[0; 512]));
        let word = rig.gpus.pinned(to.place.device().unwrap(), 4).unwrap();
        let signal = word.address();
        unsafe { (signal as *mut u32).write_volatile(0) };
        unsafe { rig.driver.wait_for_value(Stream::default_of(rig.context), signal, 1) }.unwrap();
        let copies: Vec<_> = (0..8).map(|i| (to.skip(64 * i), from.skip(64 * i), 64)).collect();
        let token = unsafe { rig.gpus.copy_many(&copies) }.unwrap();
        rig.gpus.wait(token).unwrap();
        unsafe { (signal as *mut u32).write_volatile(1) };
        assert!(rig.read(to, 512) == noise(7, 512));
    });
}

#[test]
fn a_batch_costs_one_launch_and_a_halo_none() {
    MockGpu::Cuda.inside(&[], || {
        let mut rig = Rig::new(Vendor::Cuda, 0);
        let column = Datatype::named(Named::Float).vector(1024, 4, 16).unwrap();
        let [host, to, from] = [1, 2, 2].map(|kind| rig.memory(kind, &[0; 64 << 10]));
        let count = |name| MockGpu::Cuda.counter(name);
        let before = count("copies");
        rig.copy(host, Span { layout: Some(column.layout()), ..from }, 16 << 10);
        rig.copy(Span { layout: Some(column.layout()), ..to }, host, 16 << 10);
        assert_eq!((count("copies") - before, count("launches"), count("records")), (2, 0, 0));
        load_kernels(&mut rig);
        let copies: Vec<_> = (0..32).map(|i| (to.skip(64 * i), from.skip(64 * i), 64)).collect();
        let token = unsafe { rig.gpus.copy_many(&copies) }.unwrap();
        assert!(!rig.gpus.done(token).unwrap(), "the mock finishes late");
        rig.gpus.wait(token).unwrap();
        assert_eq!(count("launches"), 1);
    });
}
