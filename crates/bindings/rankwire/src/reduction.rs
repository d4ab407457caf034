//! How reductions combine elements.

use crate::Element;
use crate::element::datatype_of;
use rankwire_coll::Operator;
use rankwire_datatype::{self as datatype, Datatype, Named};
use rankwire_engine::{Engine, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A built-in operator, which runs on the GPU for GPU buffers. Integers wrap, and floats have no bits to combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// `a + b`
    Sum,
    /// `a * b`
    Product,
    /// The smaller one.
    Min,
    /// The larger one.
    Max,
    /// `a & b`
    BitAnd,
    /// `a | b`
    BitOr,
    /// `a ^ b`
    BitXor,
}

/// An element that takes an [`Op`]: `f32`, `f64`, and the integers of up to 64 bits.
pub trait Number: Element + sealed::Number {}

/// An [`Op`] on numbers, or an associative function `Fn(T, T) -> T`, which is applied in rank order, on the host.
///
/// A panic in such a function ends the job. A struct needs one:
///
/// ```compile_fail,E0277
/// # let world = rankwire::init().unwrap();
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[repr(C)]
/// struct Point(f32, f32);
/// world.allreduce_in_place(&mut [Point(0.0, 1.0)], rankwire::Op::Sum);
/// ```
pub trait Reduction<T>: sealed::Reduction<T> {}

impl<T, R: sealed::Reduction<T>> Reduction<T> for R {}

pub(crate) mod sealed {
    pub trait Number {
        const NAMED: super::Named;
    }

    pub trait Reduction<T> {
        /// The operator and the datatype, unless it is a function.
        fn predefined(&self) -> Option<(super::datatype::Op, super::Datatype)> {
            None
        }

        fn operator(self, engine: &mut super::Engine) -> super::Result<super::Operator>;
    }
}

macro_rules! numbers {
    ($($number:ty: $named:ident),*) => {$(
        // SAFETY: any bits are a number, and it has no padding.
        unsafe impl Element for $number {}
        impl Number for $number {}
        impl sealed::Number for $number {
            const NAMED: Named = Named::$named;
        }
    )*};
}

numbers!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, isize: Long, f32: Float, f64: Double);
numbers!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, usize: UnsignedLong);

impl Op {
    #[inline(always)]
    fn core(self) -> datatype::Op {
        match self {
            Self::Sum => datatype::Op::Sum,
            Self::Product => datatype::Op::Prod,
            Self::Min => datatype::Op::Min,
            Self::Max => datatype::Op::Max,
            Self::BitAnd => datatype::Op::Band,
            Self::BitOr => datatype::Op::Bor,
            Self::BitXor => datatype::Op::Bxor,
        }
    }
}

impl<T: Number> sealed::Reduction<T> for Op {
    #[inline(always)]
    fn predefined(&self) -> Option<(datatype::Op, Datatype)> {
        Some((self.core(), Datatype::named(T::NAMED)))
    }

    #[inline(always)]
    fn operator(self, _: &mut Engine) -> Result<Operator> {
        Operator::predefined(self.core(), &Datatype::named(T::NAMED))
    }
}

// Any thread's progress may run the function. It is `Copy` so that no destructor of the program's runs under the global lock.
impl<T: Element, F: Fn(T, T) -> T + Copy + Send + Sync + 'static> sealed::Reduction<T> for F {
    fn operator(self, engine: &mut Engine) -> Result<Operator> {
        Ok(Operator::user(datatype_of::<T>(engine)?, false, move |left, right, count| {
            let (left, right) = (left as *const T, right as *mut T);
            let fold = || {
                for (left, right) in (0..count).map(|index| (left.wrapping_add(index), right.wrapping_add(index))) {
                    // SAFETY: the collective passes two host copies of `count` elements, which nothing else uses.
                    unsafe { right.write_unaligned(self(left.read_unaligned(), right.read_unaligned())) };
                }
            };
            if catch_unwind(AssertUnwindSafe(fold)).is_err() {
                rankwire_runtime::abort(1, "a reduction's function panicked");
            }
        }))
    }
}
