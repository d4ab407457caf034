//! Kernels give the host's bits.

use rankwire_datatype::{Basic, Named, Op, Reducer};
use rankwire_mock_gpu::MockGpu;

use crate::rig::{Rig, on_any};

/// Random bytes with many repeats and extremes, so that zeros, ties, infinities, NaNs and subnormals all turn up.
fn awkward(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes: Vec<u8> =
        (0..len).map(|_| [0, 0, 0x80, 0xff, 0x7f, 0x7c, 0x3f, random.u8(..)][random.usize(..8)]).collect();
    random.fill(&mut bytes[..len / 3]);
    bytes[len - 64..].fill(0);
    bytes
}

/// Whether a kernel did it. The first input is also an output.
fn matches_host(rig: &mut Rig, reducer: Reducer, inputs: usize, skip: usize) -> bool {
    const ROW: usize = 4096;
    let (op, basic) = (reducer.op(), reducer.basic());
    let count = (ROW - 20) / basic.size() as usize;
    let mut wanted = awkward(op as u64 * 100 + basic as u64, (inputs + 1) * ROW);
    let device = rig.on_device(&wanted);
    let rows = |base: usize| (0..=inputs).map(|row| base + row * ROW + skip).collect::<Vec<_>>();
    let (there, here) = (rows(device.address), rows(wanted.as_mut_ptr() as usize));
    let token = unsafe { rig.gpus.reduce(rig.device, op, basic, count, &there[..inputs], &[there[0], there[inputs]]) };
    let token = token.unwrap();
    if let Some(token) = token {
        rig.gpus.wait(token).unwrap();
        let sources: Vec<_> = here[..inputs].iter().map(|&address| address as *const u8).collect();
        unsafe { reducer.fold(&sources, &[here[0] as *mut u8, here[inputs] as *mut u8], count) };
    }
    let got = rig.read(device, wanted.len());
    let first = (got != wanted).then(|| got.iter().zip(&wanted).position(|(a, b)| a != b));
    assert_eq!(first, None, "{op:?} of {inputs} {basic:?} at +{skip}");
    unsafe { rig.driver.free(rig.context, device.address) }.unwrap();
    token.is_some()
}

#[test]
fn every_operator_and_kind() {
    on_any(&[MockGpu::Cuda, MockGpu::Hip5], &[], |mut rig| {
        let mut kinds: Vec<_> =
            Named::ALL.iter().filter_map(|&named| rankwire_datatype::Datatype::named(named).basic()).collect();
        kinds.sort_by_key(|&basic| basic as u8);
        kinds.dedup();
        for reducer in Op::ALL.iter().flat_map(|&op| kinds.iter().filter_map(move |&basic| Reducer::new(op, basic))) {
            use Basic::*;
            let basic = reducer.basic();
            let is_logical = matches!(reducer.op(), Op::Land | Op::Lor | Op::Lxor);
            let is_host_only = matches!(basic.component(), I128 | LongDouble | F128 | LongDoubleI32)
                || is_logical && matches!(basic, F16 | Bf16 | F32 | F64);
            for (inputs, skip) in [(2, 0), (5, 0), (3, 8), (1, 0)] {
                assert!(matches_host(&mut rig, reducer, inputs, skip) || is_host_only, "no kernel for {reducer:?}");
            }
            matches_host(&mut rig, reducer, 2, 1);
        }
    });
}

#[test]
fn more_inputs_than_a_launch_carries() {
    on_any(&[MockGpu::Cuda], &[], |mut rig| {
        for inputs in [30, 31, 200] {
            assert!(matches_host(&mut rig, Reducer::new(Op::Sum, Basic::I32).unwrap(), inputs, 0));
        }
    });
}

#[test]
fn kernels_that_are_off_do_nothing_and_say_why() {
    on_any(&[MockGpu::Cuda], &[("RANKWIRE_GPU_KERNELS", "off")], |mut rig| {
        assert!(!matches_host(&mut rig, Reducer::new(Op::Sum, Basic::F32).unwrap(), 2, 0));
        assert!(rig.gpus.findings()[0].reason == "RANKWIRE_GPU_KERNELS is off");
    });
}
