//! What each operator does to one pair of elements. [`Reducer`](super::Reducer) states the rules in words.

use super::half_float::{Bf16, F16};
use crate::wide_float::{LongDouble, Quad};

/// Any bit pattern is a value of these types.
pub trait Number: Copy {
    /// What arithmetic and comparison are done in.
    type Working: Arithmetic;

    fn widen(self) -> Self::Working;
    fn narrow(value: Self::Working) -> Self;

    /// Replaces any NaN with the canonical one.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }
}

pub trait Arithmetic: Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*: |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr, $canonical:expr) => {$(
        impl Arithmetic for $number {
            #[inline(always)]
            fn plus(self, $b: Self) -> Self { let $a = self; $plus }
            #[inline(always)]
            fn minus(self, $b: Self) -> Self { let $a = self; $minus }
            #[inline(always)]
            fn times(self, $b: Self) -> Self { let $a = self; $times }
        }

        impl Number for $number {
            type Working = Self;
            #[inline(always)]
            fn widen(self) -> Self { self }
            #[inline(always)]
            fn narrow(value: Self) -> Self { value }
            #[inline(always)]
            fn canonical(self) -> Self { let $a = self; $canonical }
        }
    )*};
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64, i128: |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a);
numbers!(f32: |a, b| a + b, a - b, a * b, f32::from_bits(if a.is_nan() { 0x7fc0 << 16 } else { a.to_bits() }));
numbers!(f64: |a, b| a + b, a - b, a * b, f64::from_bits(if a.is_nan() { 0x7ff8 << 48 } else { a.to_bits() }));
numbers!(LongDouble, Quad: |a, b| a.compute(b'+', b), a.compute(b'-', b), a.compute(b'*', b), a.compute(b'=', a));

macro_rules! half_floats {
    ($($half:ident $infinity:literal $nan:literal),*) => {$(
        impl Number for $half {
            type Working = f32;
            #[inline(always)]
            fn widen(self) -> f32 { self.to_f32() }
            #[inline(always)]
            fn narrow(value: f32) -> Self { Self::from_f32(value) }
            #[inline(always)]
            fn canonical(self) -> Self { Self(if self.0 & 0x7fff > $infinity { $nan } else { self.0 }) }
        }
    )*};
}

half_floats!(F16 0x7c00 0x7e00, Bf16 0x7f80 0x7fc0);

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V, I>(V, I);

pub trait Operator<T> {
    fn combine(left: T, right: T) -> T;

    /// Applied once to the result of a fold: whether a step gives NaN never depends on an earlier NaN's bits.
    fn finish(result: T) -> T;
}

macro_rules! operator {
    ($name:ident<$($generic:ident),*> for $element:ty $(where $bound:path)?:
        |$a:ident, $b:ident| $combine:expr, |$result:ident| $finish:expr) => {
        pub struct $name;

        impl<$($generic: Number),*> Operator<$element> for $name $(where $element: $bound)? {
            #[inline(always)]
            fn combine($a: $element, $b: $element) -> $element { $combine }
            #[inline(always)]
            fn finish($result: $element) -> $element { $finish }
        }
    };
}

pub trait Logical: Number<Working: From<bool>> {
    #[inline(always)]
    fn is_true(self) -> bool {
        self.widen() != false.into()
    }
}

impl<T: Number<Working: From<bool>>> Logical for T {}

operator!(Max<T> for T: |a, b| if b.widen() > a.widen() { b } else { a }, |x| x.canonical());
operator!(Min<T> for T: |a, b| if b.widen() < a.widen() { b } else { a }, |x| x.canonical());
operator!(Sum<T> for T: |a, b| T::narrow(a.widen().plus(b.widen())), |x| x.canonical());
operator!(Prod<T> for T: |a, b| T::narrow(a.widen().times(b.widen())), |x| x.canonical());
operator!(Land<T> for T where Logical: |a, b| T::narrow((a.is_true() & b.is_true()).into()), |x| x);
operator!(Lor<T> for T where Logical: |a, b| T::narrow((a.is_true() | b.is_true()).into()), |x| x);
operator!(Lxor<T> for T where Logical: |a, b| T::narrow((a.is_true() ^ b.is_true()).into()), |x| x);
operator!(Band<> for u8: |a, b| a & b, |x| x);
operator!(Bor<> for u8: |a, b| a | b, |x| x);
operator!(Bxor<> for u8: |a, b| a ^ b, |x| x);
operator!(Replace<> for u8: |_a, b| b, |x| x);
operator!(NoOp<> for u8: |a, _b| a, |x| x);
operator!(Minloc<V, I> for Pair<V, I>: |a, b| located(a, b, b.0.widen() < a.0.widen()), |x| x);
operator!(Maxloc<V, I> for Pair<V, I>: |a, b| located(a, b, b.0.widen() > a.0.widen()), |x| x);
operator!(ComplexProd<T> for [T; 2]: |a, b| complex_product(a, b), |x| [x[0].canonical(), x[1].canonical()]);

#[inline(always)]
fn located<V: Number, I: Number>(left: Pair<V, I>, right: Pair<V, I>, right_wins: bool) -> Pair<V, I> {
    if right_wins || (left.0.widen() == right.0.widen() && right.1.widen() < left.1.widen()) { right } else { left }
}

#[inline(always)]
fn complex_product<T: Number>(left: [T; 2], right: [T; 2]) -> [T; 2] {
    let (a, b, c, d) = (left[0].widen(), left[1].widen(), right[0].widen(), right[1].widen());
    [T::narrow(a.times(c).minus(b.times(d))), T::narrow(a.times(d).plus(b.times(c)))]
}
