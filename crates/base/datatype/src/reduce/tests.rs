//! Every instruction set against the rules on [`Reducer`], written out plainly.

use half::{bf16, f16};

use super::half_float::{Bf16, F16};
use super::kernel::Instructions;
use crate::{Basic, Datatype, Named, Op, Reducer};

fn fold(reducer: Reducer, inputs: &[&[u8]]) -> Vec<u8> {
    // The first input is also an output, and the other output is misaligned.
    let (mut first, mut second) = (inputs[0].to_vec(), vec![0; inputs[0].len() + 2]);
    let outputs = [first.as_mut_ptr(), second[1..].as_mut_ptr()];
    let mut pointers: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    pointers[0] = outputs[0];
    // SAFETY: every buffer is as long as the first.
    unsafe { reducer.fold(&pointers, &outputs, first.len() / reducer.basic().size() as usize) };
    assert_eq!(second, [&[0][..], &first, &[0]].concat());
    if let [left, right] = inputs {
        let mut right = right.to_vec();
        let out = right.as_mut_ptr();
        // SAFETY: as above.
        unsafe { reducer.apply(left.as_ptr(), out, out, left.len() / reducer.basic().size() as usize) };
        assert_eq!(right, first);
    }
    first
}

/// Random bytes, in which the extreme ones are common enough to make zeros, infinities, NaNs and ties.
fn check(op: Op, basic: Basic, rule: impl Fn(&[u8], &[u8]) -> Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(op as u64);
    let size = basic.size() as usize;
    let mut sets = vec![Instructions::Baseline];
    #[cfg(target_arch = "x86_64")]
    sets.extend([Instructions::Avx2, Instructions::Avx512]);
    sets.retain(|set| *set <= Instructions::best());
    for (count, operands) in [(0, 2), (1, 2), (601, 2), (133, 4), (5, 1)] {
        let mut byte = || [0, 0, 0, 0x7f, 0x80, 0xff, rng.u8(..), rng.u8(..)][rng.usize(..8)];
        let inputs: Vec<Vec<u8>> = (0..operands).map(|_| (0..count * size).map(|_| byte()).collect()).collect();
        let step = |left: Vec<u8>, right: Vec<u8>| {
            left.chunks(size).zip(right.chunks(size)).flat_map(|(a, b)| rule(a, b)).collect()
        };
        let expected = inputs.iter().cloned().reduce(step).unwrap();
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        for &set in &sets {
            assert!(fold(Reducer::with(op, basic, set).unwrap(), &inputs) == expected, "{op:?} {basic:?} x {count}");
        }
    }
}

macro_rules! value {
    ($number:ty, $bytes:expr) => {
        <$number>::from_le_bytes($bytes.try_into().unwrap())
    };
}

#[test]
fn integers_wrap() {
    macro_rules! integers {
        ($($basic:ident $number:ty),*) => {$(
            let rules: [(Op, fn($number, $number) -> $number); 12] = [
                (Op::Max, Ord::max),
                (Op::Min, Ord::min),
                (Op::Sum, <$number>::wrapping_add),
                (Op::Prod, <$number>::wrapping_mul),
                (Op::Land, |a, b| (a != 0 && b != 0).into()),
                (Op::Lor, |a, b| (a != 0 || b != 0).into()),
                (Op::Lxor, |a, b| ((a != 0) != (b != 0)).into()),
                (Op::Band, |a, b| a & b),
                (Op::Bor, |a, b| a | b),
                (Op::Bxor, |a, b| a ^ b),
                (Op::Replace, |_, b| b),
                (Op::NoOp, |a, _| a),
            ];
            for (op, rule) in rules {
                check(op, Basic::$basic, |a, b| rule(value!($number, a), value!($number, b)).to_le_bytes().into());
            }
        )*};
    }
    integers!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, I128 i128);
}

#[test]
fn floats_are_defined_to_the_bit() {
    macro_rules! floats {
        ($($basic:ident $number:ty = $nan:expr),*) => {$({
            const ZERO: $number = <$number>::from_bits(0);
            let rules: [(Op, fn($number, $number) -> $number); 7] = [
                (Op::Max, |a, b| if b > a { b } else { a }),
                (Op::Min, |a, b| if b < a { b } else { a }),
                (Op::Sum, |a, b| a + b),
                (Op::Prod, |a, b| a * b),
                (Op::Land, |a, b| u8::from(a != ZERO && b != ZERO).into()),
                (Op::Lor, |a, b| u8::from(a != ZERO || b != ZERO).into()),
                (Op::Lxor, |a, b| u8::from((a != ZERO) != (b != ZERO)).into()),
            ];
            for (op, rule) in rules {
                check(op, Basic::$basic, |a, b| match rule(value!($number, a), value!($number, b)) {
                    result if result.is_nan() => $nan.to_le_bytes().into(),
                    result => result.to_le_bytes().into(),
                });
            }
        })*};
    }
    floats!(F16 f16 = 0x7e00u16, Bf16 bf16 = 0x7fc0u16, F32 f32 = 0x7fc0_0000u32, F64 f64 = 0x7ff8u64 << 48);
}

#[test]
fn complex_numbers_and_pairs() {
    let parts = |bytes: &[u8]| (value!(f32, bytes[..4]), value!(f32, bytes[4..]));
    let join = |both: [f32; 2]| {
        both.map(|part| if part.is_nan() { 0x7fc0_0000 } else { part.to_bits() }.to_le_bytes()).concat()
    };
    check(Op::Sum, Basic::ComplexF32, |a, b| join([parts(a).0 + parts(b).0, parts(a).1 + parts(b).1]));
    check(Op::Prod, Basic::ComplexF32, |left, right| {
        let ((a, b), (c, d)) = (parts(left), parts(right));
        join([a * c - b * d, a * d + b * c])
    });
    let pair = |bytes: &[u8]| (value!(i16, bytes[..2]), i64::from(value!(i32, bytes[2..])));
    check(Op::Minloc, Basic::I16I32, |a, b| if pair(b) < pair(a) { b } else { a }.into());
    let rank = |bytes: &[u8]| (value!(f64, bytes[..8]), -i64::from(value!(i32, bytes[8..])));
    check(Op::Maxloc, Basic::F64I32, |a, b| if rank(b) > rank(a) { b } else { a }.into());
}

#[test]
fn wide_floats_keep_their_precision() {
    // 2^exponent * (1 + fraction / 2^60), which no double holds.
    let quad = |exponent: u128, fraction: u128| ((16383 + exponent) << 112 | fraction << 52).to_be_bytes();
    for named in [Named::LongDouble, Named::Real16] {
        let native = |external: [u8; 16]| {
            let mut packed = vec![0; 16];
            Datatype::named(named).from_external32(1, &external, &mut packed).unwrap();
            packed
        };
        let (a, b) = (native(quad(1, 2)), native(quad(1, 0)));
        for (op, expected) in [
            (Op::Sum, quad(2, 1)),
            (Op::Prod, quad(2, 2)),
            (Op::Max, quad(1, 2)),
            (Op::Min, quad(1, 0)),
            (Op::Land, quad(0, 0)),
            (Op::Lxor, [0; 16]),
        ] {
            assert_eq!(fold(Reducer::new(op, named.basic()).unwrap(), &[&a, &b]), native(expected), "{op:?} {named:?}");
        }
    }
}

#[test]
fn half_conversions_round_to_even() {
    for bits in 0..=u16::MAX {
        let exact = f16::from_bits(bits).to_f32();
        assert!(F16(bits).to_f32().to_bits() == exact.to_bits() || (exact.is_nan() && F16(bits).to_f32().is_nan()));
        for low in [0, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xf000] {
            let value = f32::from_bits((bits as u32) << 16 | low);
            let rounded = (f16::from_f32(value).to_bits(), bf16::from_f32(value).to_bits());
            assert_eq!(
                (F16::from_f32(value).0, Bf16::from_f32(value).0),
                if value.is_nan() { (0x7e00, 0x7fc0) } else { rounded }
            );
        }
    }
}
