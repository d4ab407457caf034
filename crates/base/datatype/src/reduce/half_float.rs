//! The 16-bit floats. Conversions have no branches, so that loops over them vectorise.

/// IEEE binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// The difference of the two exponent biases, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// 2^-14, the least normal binary16.
const LEAST_NORMAL: u32 = REBIAS + (1 << 23);

impl F16 {
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        let (sign, shifted) = ((self.0 as u32 & 0x8000) << 16, (self.0 as u32 & 0x7fff) << 13);
        let subnormal = (f32::from_bits(shifted + LEAST_NORMAL) - f32::from_bits(LEAST_NORMAL)).to_bits();
        let normal = shifted + if shifted >= 0x1f << 23 { 2 * REBIAS } else { REBIAS };
        f32::from_bits(sign | if shifted < 1 << 23 { subnormal } else { normal })
    }

    /// Rounds to nearest, ties to even; NaN becomes the canonical one.
    #[inline(always)]
    pub fn from_f32(value: f32) -> F16 {
        let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.to_bits() & 0x7fff_ffff);
        // The last place of 0.5 is 2^-24, the subnormals' spacing, so this sum does their rounding.
        let subnormal = (f32::from_bits(magnitude) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (magnitude.wrapping_sub(REBIAS).wrapping_add(0xfff + (magnitude >> 13 & 1)) >> 13).min(0x7c00);
        let rounded = sign | if magnitude < LEAST_NORMAL { subnormal } else { normal };
        F16(if value.is_nan() { 0x7e00 } else { rounded as u16 })
    }
}

impl Bf16 {
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        f32::from_bits((self.0 as u32) << 16)
    }

    /// Rounds to nearest, ties to even; NaN becomes the canonical one.
    #[inline(always)]
    pub fn from_f32(value: f32) -> Bf16 {
        let rounded = value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16;
        Bf16(if value.is_nan() { 0x7fc0 } else { rounded as u16 })
    }
}
