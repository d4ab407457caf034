//! The predefined datatypes of both binary interfaces, for 64-bit Linux and Fortran's default kinds.

use crate::{Basic, ErrorKind, Result};

const C_CHAR: Basic = if std::ffi::c_char::MIN == 0 { Basic::U8 } else { Basic::I8 };

/// The standard's grouping of datatypes by the operators that they take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Integer,
    Real,
    Complex,
    Logical,
    Pair,
    Opaque,
    /// `MPI_LB` and `MPI_UB`, which hold no data.
    Marker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

macro_rules! table {
    ($($variant:ident $name:literal $basic:ident $family:ident,)*) => {
        /// A predefined datatype. `named as usize` is its place in [`Named::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Named { $($variant,)* }

        impl Named {
            pub const ALL: &[Named] = &[$(Named::$variant,)*];

            /// The name in `mpi.h`.
            pub const fn name(self) -> &'static str {
                match self { $(Named::$variant => $name,)* }
            }

            #[inline]
            pub const fn basic(self) -> Basic {
                use Basic::*;
                match self { $(Named::$variant => $basic,)* }
            }

            #[inline]
            pub(crate) const fn family(self) -> Family {
                match self { $(Named::$variant => Family::$family,)* }
            }
        }
    };
}

table! {
    Char "MPI_CHAR" C_CHAR Integer,
    SignedChar "MPI_SIGNED_CHAR" I8 Integer,
    UnsignedChar "MPI_UNSIGNED_CHAR" U8 Integer,
    Short "MPI_SHORT" I16 Integer,
    UnsignedShort "MPI_UNSIGNED_SHORT" U16 Integer,
    Int "MPI_INT" I32 Integer,
    Unsigned "MPI_UNSIGNED" U32 Integer,
    Long "MPI_LONG" I64 Integer,
    UnsignedLong "MPI_UNSIGNED_LONG" U64 Integer,
    LongLong "MPI_LONG_LONG" I64 Integer,
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" U64 Integer,
    Int8 "MPI_INT8_T" I8 Integer,
    Int16 "MPI_INT16_T" I16 Integer,
    Int32 "MPI_INT32_T" I32 Integer,
    Int64 "MPI_INT64_T" I64 Integer,
    Uint8 "MPI_UINT8_T" U8 Integer,
    Uint16 "MPI_UINT16_T" U16 Integer,
    Uint32 "MPI_UINT32_T" U32 Integer,
    Uint64 "MPI_UINT64_T" U64 Integer,
    Aint "MPI_AINT" I64 Integer,
    Offset "MPI_OFFSET" I64 Integer,
    Count "MPI_COUNT" I64 Integer,
    Float "MPI_FLOAT" F32 Real,
    Double "MPI_DOUBLE" F64 Real,
    LongDouble "MPI_LONG_DOUBLE" LongDouble Real,
    CFloat16 "MPIX_C_FLOAT16" F16 Real,
    Bfloat16 "MPIX_BFLOAT16" Bf16 Real,
    CFloatComplex "MPI_C_FLOAT_COMPLEX" ComplexF32 Complex,
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" ComplexF64 Complex,
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" ComplexLongDouble Complex,
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" ComplexF32 Complex,
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" ComplexF64 Complex,
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" ComplexLongDouble Complex,
    CBool "MPI_C_BOOL" Bool Logical,
    CxxBool "MPI_CXX_BOOL" Bool Logical,
    Byte "MPI_BYTE" U8 Integer,
    Packed "MPI_PACKED" Byte Opaque,
    Wchar "MPI_WCHAR" U32 Opaque,
    Character "MPI_CHARACTER" U8 Opaque,
    Integer "MPI_INTEGER" I32 Integer,
    Integer1 "MPI_INTEGER1" I8 Integer,
    Integer2 "MPI_INTEGER2" I16 Integer,
    Integer4 "MPI_INTEGER4" I32 Integer,
    Integer8 "MPI_INTEGER8" I64 Integer,
    Integer16 "MPI_INTEGER16" I128 Integer,
    Real "MPI_REAL" F32 Real,
    DoublePrecision "MPI_DOUBLE_PRECISION" F64 Real,
    Real2 "MPI_REAL2" F16 Real,
    Real4 "MPI_REAL4" F32 Real,
    Real8 "MPI_REAL8" F64 Real,
    Real16 "MPI_REAL16" F128 Real,
    Complex "MPI_COMPLEX" ComplexF32 Complex,
    DoubleComplex "MPI_DOUBLE_COMPLEX" ComplexF64 Complex,
    Complex4 "MPI_COMPLEX4" ComplexF16 Complex,
    Complex8 "MPI_COMPLEX8" ComplexF32 Complex,
    Complex16 "MPI_COMPLEX16" ComplexF64 Complex,
    Complex32 "MPI_COMPLEX32" ComplexF128 Complex,
    Logical "MPI_LOGICAL" I32 Logical,
    Logical1 "MPI_LOGICAL1" I8 Logical,
    Logical2 "MPI_LOGICAL2" I16 Logical,
    Logical4 "MPI_LOGICAL4" I32 Logical,
    Logical8 "MPI_LOGICAL8" I64 Logical,
    Logical16 "MPI_LOGICAL16" I128 Logical,
    FloatInt "MPI_FLOAT_INT" F32I32 Pair,
    DoubleInt "MPI_DOUBLE_INT" F64I32 Pair,
    LongInt "MPI_LONG_INT" I64I32 Pair,
    TwoInt "MPI_2INT" I32I32 Pair,
    ShortInt "MPI_SHORT_INT" I16I32 Pair,
    LongDoubleInt "MPI_LONG_DOUBLE_INT" LongDoubleI32 Pair,
    TwoInteger "MPI_2INTEGER" I32I32 Pair,
    TwoReal "MPI_2REAL" F32F32 Pair,
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" F64F64 Pair,
    Lb "MPI_LB" Byte Marker,
    Ub "MPI_UB" Byte Marker,
}

impl Named {
    /// Finds a datatype by its name in `mpi.h`, synonyms included. It is `const` so that tables can be built from it.
    pub const fn from_name(name: &str) -> Option<Named> {
        let mut index = 0;
        while index < Named::ALL.len() {
            if Named::ALL[index].name().eq_ignore_ascii_case(name) {
                return Some(Named::ALL[index]);
            }
            index += 1;
        }
        match name.as_bytes() {
            b"MPI_LONG_LONG_INT" => Some(Named::LongLong),
            b"MPI_C_COMPLEX" => Some(Named::CFloatComplex),
            _ => None,
        }
    }

    /// Packed bytes.
    pub const fn size(self) -> u64 {
        if matches!(self.family(), Family::Marker) { 0 } else { self.basic().size() }
    }

    pub(crate) const fn alignment(self) -> u64 {
        match self.pair() {
            Some((value, index)) if value.size() > index.size() => value.size(),
            Some((_, index)) => index.size(),
            None => self.basic().component().size(),
        }
    }

    /// The value and index of a pair type. In memory the index follows at the pair's alignment.
    pub const fn pair(self) -> Option<(Named, Named)> {
        use Named::*;
        Some(match self {
            FloatInt => (Float, Int),
            DoubleInt => (Double, Int),
            LongInt => (Long, Int),
            TwoInt => (Int, Int),
            ShortInt => (Short, Int),
            LongDoubleInt => (LongDouble, Int),
            TwoInteger => (Integer, Integer),
            TwoReal => (Real, Real),
            TwoDoublePrecision => (DoublePrecision, DoublePrecision),
            _ => return None,
        })
    }

    /// `MPI_Type_get_value_index`: `None` stands for `MPI_DATATYPE_NULL`, the answer for a pair with no name.
    pub fn value_index(value: Named, index: Named) -> Option<Named> {
        Named::ALL.iter().copied().find(|named| named.pair() == Some((value, index)))
    }

    /// `MPI_Type_match_size`.
    pub fn match_size(class: TypeClass, size: i64) -> Result<Named> {
        let sizes = || class.kinds().iter().map(|named| named.size() as i64);
        sizes().position(|own| own == size).map(|place| class.kinds()[place]).ok_or_else(|| {
            let sizes: Vec<_> = sizes().collect();
            ErrorKind::Arg.because(format!("no {class:?} datatype has {size} bytes: the sizes are {sizes:?}"))
        })
    }
}

impl TypeClass {
    fn kinds(self) -> &'static [Named] {
        use Named::*;
        match self {
            TypeClass::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            TypeClass::Real => &[Real2, Real4, Real8, Real16],
            TypeClass::Complex => &[Complex4, Complex8, Complex16, Complex32],
        }
    }
}
