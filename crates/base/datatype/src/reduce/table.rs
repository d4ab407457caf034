//! Which kernel serves each operator and element kind. Kinds that give the same bits share one.

use super::half_float::{Bf16, F16};
use super::kernel::{Instructions, Kernel, scalar};
use super::operators::*;
use crate::wide_float::{LongDouble, Quad};
use crate::{Basic as B, Op};

/// The kernel, and how many of its elements make one of `basic`.
#[inline]
pub fn choose(op: Op, basic: B, instructions: Instructions) -> Option<(Kernel, u64)> {
    macro_rules! vector {
        ($operator:ty, $element:ty) => {
            instructions.kernel::<$element, $operator, { 128 / size_of::<$element>() }>()
        };
    }
    macro_rules! any_sign {
        ($operator:ty) => {
            match basic {
                B::I8 | B::U8 => vector!($operator, u8),
                B::I16 | B::U16 => vector!($operator, u16),
                B::I32 | B::U32 => vector!($operator, u32),
                B::I64 | B::U64 => vector!($operator, u64),
                B::I128 => scalar::<i128, $operator>,
                _ => return None,
            }
        };
    }
    macro_rules! real {
        ($operator:ty, $kind:expr, else $integer:expr) => {
            match $kind {
                B::F16 => vector!($operator, F16),
                B::Bf16 => vector!($operator, Bf16),
                B::F32 => vector!($operator, f32),
                B::F64 => vector!($operator, f64),
                B::LongDouble => scalar::<LongDouble, $operator>,
                B::F128 => scalar::<Quad, $operator>,
                _ => $integer,
            }
        };
    }
    macro_rules! ordered {
        ($operator:ty) => {
            match basic {
                B::I8 => vector!($operator, i8),
                B::I16 => vector!($operator, i16),
                B::I32 => vector!($operator, i32),
                B::I64 => vector!($operator, i64),
                _ => real!($operator, basic, else any_sign!($operator)),
            }
        };
    }
    macro_rules! logical {
        ($operator:ty) => {
            match basic {
                B::Bool => vector!($operator, u8),
                B::F16 => scalar::<F16, $operator>,
                B::Bf16 => scalar::<Bf16, $operator>,
                B::F32 => scalar::<f32, $operator>,
                B::F64 => scalar::<f64, $operator>,
                B::LongDouble => scalar::<LongDouble, $operator>,
                B::F128 => scalar::<Quad, $operator>,
                _ => any_sign!($operator),
            }
        };
    }
    macro_rules! pair {
        ($operator:ty) => {
            match basic {
                B::F32I32 => scalar::<Pair<f32, i32>, $operator>,
                B::F64I32 => scalar::<Pair<f64, i32>, $operator>,
                B::I64I32 => scalar::<Pair<i64, i32>, $operator>,
                B::I32I32 => scalar::<Pair<i32, i32>, $operator>,
                B::I16I32 => scalar::<Pair<i16, i32>, $operator>,
                B::LongDoubleI32 => scalar::<Pair<LongDouble, i32>, $operator>,
                B::F32F32 => scalar::<Pair<f32, f32>, $operator>,
                B::F64F64 => scalar::<Pair<f64, f64>, $operator>,
                _ => return None,
            }
        };
    }

    let has_bits =
        matches!(basic, B::I8 | B::U8 | B::I16 | B::U16 | B::I32 | B::U32 | B::I64 | B::U64 | B::I128 | B::Byte);
    let kernel: Kernel = match op {
        Op::Max => ordered!(Max),
        Op::Min => ordered!(Min),
        Op::Sum => real!(Sum, basic.component(), else any_sign!(Sum)),
        Op::Prod => match basic {
            B::ComplexF16 => scalar::<[F16; 2], ComplexProd>,
            B::ComplexF32 => vector!(ComplexProd, [f32; 2]),
            B::ComplexF64 => vector!(ComplexProd, [f64; 2]),
            B::ComplexLongDouble => scalar::<[LongDouble; 2], ComplexProd>,
            B::ComplexF128 => scalar::<[Quad; 2], ComplexProd>,
            _ => real!(Prod, basic, else any_sign!(Prod)),
        },
        Op::Land => logical!(Land),
        Op::Lor => logical!(Lor),
        Op::Lxor => logical!(Lxor),
        Op::Band | Op::Bor | Op::Bxor if !has_bits => return None,
        Op::Band => vector!(Band, u8),
        Op::Bor => vector!(Bor, u8),
        Op::Bxor => vector!(Bxor, u8),
        Op::Minloc => pair!(Minloc),
        Op::Maxloc => pair!(Maxloc),
        Op::Replace => vector!(Replace, u8),
        Op::NoOp => vector!(NoOp, u8),
    };
    let scale = match op {
        Op::Band | Op::Bor | Op::Bxor | Op::Replace | Op::NoOp => basic.size(),
        Op::Sum if basic.component() != basic => 2,
        _ => 1,
    };
    Some((kernel, scale))
}

/// Numbers the kernels that [`choose`] has for one operator.
#[inline]
pub fn arithmetic(op: Op, basic: B) -> u8 {
    let is_ordered = matches!(op, Op::Max | Op::Min);
    match if op == Op::Sum { basic.component() } else { basic } {
        _ if matches!(op, Op::Band | Op::Bor | Op::Bxor | Op::Replace | Op::NoOp) => 0,
        B::I8 if is_ordered => 0,
        B::I16 if is_ordered => 1,
        B::I32 if is_ordered => 2,
        B::I64 if is_ordered => 3,
        B::ComplexF16 | B::F32I32 => 0,
        B::ComplexF32 | B::F64I32 => 1,
        B::ComplexF64 | B::I64I32 => 2,
        B::ComplexLongDouble | B::I32I32 => 3,
        B::ComplexF128 | B::I16I32 => 4,
        B::I8 | B::U8 | B::Bool | B::Byte | B::LongDoubleI32 => 5,
        B::I16 | B::U16 | B::F32F32 => 6,
        B::I32 | B::U32 | B::F64F64 => 7,
        B::I64 | B::U64 => 8,
        B::I128 => 9,
        B::F16 => 10,
        B::Bf16 => 11,
        B::F32 => 12,
        B::F64 => 13,
        B::LongDouble => 14,
        B::F128 => 15,
    }
}
