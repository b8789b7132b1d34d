//! One encoder and one decoder for every floating-point format.

/// Which bit patterns of a [`FloatFormat`] are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatSpecials {
    /// The highest exponent holds the infinities and the NaNs.
    Ieee,
    /// No infinity; a magnitude of all ones is NaN. Overflow gives NaN.
    AllOnesNan,
    /// No infinity; the pattern of negative zero is the one NaN. Overflow gives NaN.
    NegativeZeroNan,
    /// Neither infinity nor NaN. Overflow saturates.
    Finite,
    /// Only powers of two: no sign, zero or infinity; all ones is NaN.
    UnsignedNoZero,
}

/// The bit layout of a floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FloatFormat {
    /// The width of the exponent field.
    pub exponent_bits: u32,
    /// The stored bits of the significand.
    pub mantissa_bits: u32,
    /// The stored exponent of 1.0.
    pub bias: i32,
    /// The patterns that are not ordinary numbers.
    pub specials: FloatSpecials,
}

impl FloatFormat {
    /// The bit just above the magnitude, which is the sign where there is one.
    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The pattern of the greatest finite value.
    pub const fn max_finite_bits(self) -> u64 {
        let all_ones = self.sign_bit() - 1;
        match self.specials {
            FloatSpecials::Ieee => all_ones - (1 << self.mantissa_bits),
            FloatSpecials::AllOnesNan | FloatSpecials::UnsignedNoZero => all_ones - 1,
            FloatSpecials::NegativeZeroNan | FloatSpecials::Finite => all_ones,
        }
    }

    /// The greatest finite value.
    pub fn max_finite(self) -> f64 {
        self.decode(self.max_finite_bits())
    }

    /// The distance from 1.0 to the next value.
    pub fn epsilon(self) -> f64 {
        power_of_two(-(self.mantissa_bits as i32))
    }

    /// The value of a bit pattern. Bits above the format's own are ignored.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let magnitude = bits & (self.sign_bit() - 1);
        let negative = bits & self.sign_bit() != 0 && self.specials != FloatSpecials::UnsignedNoZero;
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let fraction = magnitude & ((1 << self.mantissa_bits) - 1);
        let value = if magnitude > self.max_finite_bits() {
            if self.specials == FloatSpecials::Ieee && fraction == 0 { f64::INFINITY } else { f64::NAN }
        } else if self.specials == FloatSpecials::NegativeZeroNan && negative && magnitude == 0 {
            f64::NAN
        } else if exponent == 0 && self.specials != FloatSpecials::UnsignedNoZero {
            fraction as f64 * power_of_two(1 - self.bias - self.mantissa_bits as i32)
        } else {
            (fraction | 1 << self.mantissa_bits) as f64 * power_of_two(exponent - self.bias - self.mantissa_bits as i32)
        };
        if negative { -value } else { value }
    }

    /// The pattern nearest to `value`, ties to even.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        if self.specials == FloatSpecials::UnsignedNoZero {
            return self.encode_power_of_two(value);
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let all_ones = self.sign_bit() - 1;
        if value.is_nan() {
            return match self.specials {
                FloatSpecials::Ieee => sign | (self.max_finite_bits() + 1) | 1 << (self.mantissa_bits - 1),
                FloatSpecials::AllOnesNan | FloatSpecials::UnsignedNoZero => sign | all_ones,
                FloatSpecials::NegativeZeroNan => self.sign_bit(),
                FloatSpecials::Finite => sign ^ self.sign_bit(),
            };
        }
        // Counting in units of the last place makes subnormals and carries into the exponent fall out by themselves.
        let exponent = binary_exponent(value).clamp(1 - self.bias, 512);
        let units = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even() as u64;
        let magnitude = (((exponent + self.bias - 1) as u64) << self.mantissa_bits).saturating_add(units);
        match self.specials {
            FloatSpecials::NegativeZeroNan if magnitude == 0 => 0,
            FloatSpecials::NegativeZeroNan if magnitude > all_ones => self.sign_bit(),
            FloatSpecials::Finite => sign | magnitude.min(all_ones),
            _ => sign | magnitude.min(self.max_finite_bits() + 1),
        }
    }

    fn encode_power_of_two(self, value: f64) -> u64 {
        let nan = self.sign_bit() - 1;
        if value.is_nan() || value <= 0.0 {
            return nan;
        }
        let upper_half = (value.to_bits() >> 51 & 1) as i32;
        ((binary_exponent(value) + upper_half + self.bias).max(0) as u64).min(nan)
    }
}

fn binary_exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use crate::ElementType;

    #[test]
    fn every_narrow_pattern_survives_a_round_trip() {
        for ty in ElementType::ALL.iter().filter(|it| it.is_float() && it.bits() <= 16) {
            let format = ty.float_format().unwrap();
            for bits in 0..1u64 << ty.bits() {
                let value = format.decode(bits);
                let back = format.encode(value);
                assert!(back == bits || value.is_nan() && format.decode(back).is_nan(), "{ty} {bits:#x}");
            }
        }
    }

    #[test]
    fn rounding_agrees_with_the_hardware_and_with_half() {
        let (single, half) = (ElementType::F32.float_format().unwrap(), ElementType::F16.float_format().unwrap());
        for step in 0..200_000u64 {
            let value = f64::from_bits(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let narrow = f32::from_bits((step as u32).wrapping_mul(0x9e37_79b9) & !0xfff);
            if !value.is_nan() && !narrow.is_nan() {
                assert_eq!(single.encode(value), u64::from((value as f32).to_bits()));
                assert_eq!(half.encode(narrow.into()), u64::from(half::f16::from_f32(narrow).to_bits()));
            }
        }
    }

    #[test]
    fn overflow_follows_each_format() {
        let round = |ty: ElementType, value| ty.float_format().map(|it| it.decode(it.encode(value))).unwrap();
        assert_eq!(round(ElementType::F8E4M3Fn, 464.0), 448.0);
        assert!(round(ElementType::F8E4M3Fn, 465.0).is_nan());
        assert_eq!(round(ElementType::F8E5M2, -1e9), f64::NEG_INFINITY);
        assert_eq!(round(ElementType::F4E2M1Fn, f64::INFINITY), 6.0);
        assert!(round(ElementType::F8E4M3Fnuz, 1e9).is_nan());
    }
}
