//! `long double` and IEEE binary128, computed by `wide_float.c`.

use std::cmp::Ordering;
use std::ffi::c_int;

type Bytes = [u8; 16];

macro_rules! wide_float {
    ($name:ident, $compute:ident, $compare:ident, $convert:ident as $method:ident -> $other:ident) => {
        unsafe extern "C" {
            safe fn $compute(operation: c_int, left: &Bytes, right: &Bytes, out: &mut Bytes);
            safe fn $compare(left: &Bytes, right: &Bytes) -> c_int;
            safe fn $convert(value: &Bytes, out: &mut Bytes);
        }

        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name(pub Bytes);

        impl $name {
            /// `operation` is `+`, `-` or `*`; `=` gives `self`. A NaN result is the canonical one.
            pub fn compute(self, operation: u8, other: Self) -> Self {
                let mut out = [0; 16];
                $compute(operation.into(), &self.0, &other.0, &mut out);
                Self(out)
            }

            pub fn $method(self) -> $other {
                let mut out = [0; 16];
                $convert(&self.0, &mut out);
                $other(out)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                $compare(&self.0, &other.0) == 0
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                let sign = $compare(&self.0, &other.0);
                (sign != 2).then(|| sign.cmp(&0))
            }
        }
    };
}

wide_float!(
    LongDouble,
    rankwire_long_double_compute,
    rankwire_long_double_compare,
    rankwire_long_double_convert as to_quad -> Quad
);
wide_float!(Quad, rankwire_quad_compute, rankwire_quad_compare, rankwire_quad_convert as to_long_double -> LongDouble);

impl From<bool> for Quad {
    fn from(value: bool) -> Self {
        const ONE: u128 = 16383 << 112;
        Self(if value { ONE } else { 0 }.to_ne_bytes())
    }
}

impl From<bool> for LongDouble {
    fn from(value: bool) -> Self {
        Quad::from(value).to_long_double()
    }
}
