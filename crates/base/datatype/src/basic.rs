//! The kinds of element that a machine computes with.

/// A machine element. Several named datatypes share one kind: `MPI_INT` and `MPI_INT32_T` are both `I32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Basic {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    I128,
    F16,
    Bf16,
    F32,
    F64,
    /// C's `long double`, in 16 bytes: x87 extended on x86-64, IEEE binary128 on aarch64.
    LongDouble,
    /// IEEE binary128.
    F128,
    ComplexF16,
    ComplexF32,
    ComplexF64,
    ComplexLongDouble,
    ComplexF128,
    /// One byte; anything but zero is true.
    Bool,
    Byte,
    /// This and the kinds below are a value followed by its index, for `MINLOC` and `MAXLOC`.
    F32I32,
    F64I32,
    I64I32,
    I32I32,
    I16I32,
    LongDoubleI32,
    F32F32,
    F64F64,
}

impl Basic {
    /// Packed bytes. A pair has no padding here: `F64I32` is 12 bytes, though in memory its extent is 16.
    #[inline]
    pub const fn size(self) -> u64 {
        use Basic::*;
        match self {
            I8 | U8 | Bool | Byte => 1,
            I16 | U16 | F16 | Bf16 => 2,
            I32 | U32 | F32 | ComplexF16 => 4,
            I16I32 => 6,
            I64 | U64 | F64 | ComplexF32 | F32I32 | I32I32 | F32F32 => 8,
            F64I32 | I64I32 => 12,
            I128 | LongDouble | F128 | ComplexF64 | F64F64 => 16,
            LongDoubleI32 => 20,
            ComplexLongDouble | ComplexF128 => 32,
        }
    }

    /// The kind of a complex number's real and imaginary parts; any other kind is its own component.
    pub const fn component(self) -> Basic {
        match self {
            Basic::ComplexF16 => Basic::F16,
            Basic::ComplexF32 => Basic::F32,
            Basic::ComplexF64 => Basic::F64,
            Basic::ComplexLongDouble => Basic::LongDouble,
            Basic::ComplexF128 => Basic::F128,
            other => other,
        }
    }
}
