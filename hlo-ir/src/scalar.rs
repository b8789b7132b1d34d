//! One element of any type, in a carrier wide enough to hold it exactly.

use num_complex::Complex64;

use crate::{ElementClass, ElementType};

/// The value of one array element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A `pred`.
    Pred(bool),
    /// Any signed integer.
    Signed(i64),
    /// Any unsigned integer.
    Unsigned(u64),
    /// Any real floating-point number.
    Float(f64),
    /// A `c64` or a `c128`.
    Complex(Complex64),
}

impl Scalar {
    /// The value that the little-endian pattern `bits` has as a `ty`. Bits above the type's own are ignored.
    pub fn from_bits(ty: ElementType, bits: u128) -> Self {
        let low = bits as u64;
        match ty.class() {
            ElementClass::Pred => Self::Pred(low as u8 != 0),
            ElementClass::Signed => Self::Signed((low << (64 - ty.bits())) as i64 >> (64 - ty.bits())),
            ElementClass::Unsigned => Self::Unsigned(low & u64::MAX >> (64 - ty.bits())),
            ElementClass::Float => Self::Float(decode(ty, low)),
            ElementClass::Complex => {
                let part = ty.real_part();
                Self::Complex(Complex64::new(decode(part, low), decode(part, (bits >> part.bits()) as u64)))
            }
        }
    }

    /// The pattern of this value after HLO's `convert` to `ty`. Signed integers are sign-extended to 64 bits.
    ///
    /// Integers wrap. Floats round to nearest even; to an integer they truncate and saturate, and NaN gives 0.
    /// A complex number gives its real part.
    pub fn to_bits(self, ty: ElementType) -> u128 {
        match ty.class() {
            ElementClass::Pred => u128::from(!self.is_zero()),
            ElementClass::Signed | ElementClass::Unsigned => {
                let (least, greatest) = ty.integer_range().expect("integers have a range");
                let whole = self.as_integer().unwrap_or_else(|| (self.to_f64() as i128).clamp(least, greatest));
                Self::from_bits(ty, whole as u128).as_integer().map_or(0, |it| u128::from(it as u64))
            }
            ElementClass::Float => u128::from(encode(ty, self.real_for(ty))),
            ElementClass::Complex => {
                let part = ty.real_part();
                let imaginary = encode(part, self.to_complex().im);
                u128::from(encode(part, self.real_for(part))) | u128::from(imaginary) << part.bits()
            }
        }
    }

    /// This value after HLO's `convert` to `ty`; see [`Scalar::to_bits`].
    pub fn convert(self, ty: ElementType) -> Self {
        Self::from_bits(ty, self.to_bits(ty))
    }

    /// The exact value of a `pred` or an integer.
    pub fn as_integer(self) -> Option<i128> {
        match self {
            Self::Pred(value) => Some(value.into()),
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            Self::Float(_) | Self::Complex(_) => None,
        }
    }

    /// The nearest `f64`, of the real part if there are two.
    pub fn to_f64(self) -> f64 {
        self.to_complex().re
    }

    /// The nearest complex number.
    pub fn to_complex(self) -> Complex64 {
        match self {
            Self::Pred(value) => f64::from(value).into(),
            Self::Signed(value) => (value as f64).into(),
            Self::Unsigned(value) => (value as f64).into(),
            Self::Float(value) => value.into(),
            Self::Complex(value) => value,
        }
    }

    /// Whether this is false, or zero of either sign.
    pub fn is_zero(self) -> bool {
        self.to_complex() == Complex64::ZERO
    }

    /// An `f64` that rounds to the same `ty` as this value does.
    fn real_for(self, ty: ElementType) -> f64 {
        match self.as_integer() {
            // Rounding to odd first keeps the second rounding from being a wrong one.
            Some(whole) if ty != ElementType::F64 && whole.abs() >= 1 << 53 => {
                let magnitude = whole.abs();
                (whole.signum() * (magnitude & !0x7ff | i128::from(magnitude & 0x7ff != 0) << 11)) as f64
            }
            _ => self.to_f64(),
        }
    }
}

fn decode(ty: ElementType, bits: u64) -> f64 {
    match ty {
        ElementType::F32 => f32::from_bits(bits as u32).into(),
        _ => ty.float_format().expect("the type is a float").decode(bits),
    }
}

fn encode(ty: ElementType, value: f64) -> u64 {
    match ty {
        ElementType::F32 => (value as f32).to_bits().into(),
        _ => ty.float_format().expect("the type is a float").encode(value),
    }
}

macro_rules! scalar_from {
    ($($native:ty => $variant:ident,)*) => {$(
        impl From<$native> for Scalar {
            fn from(value: $native) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalar_from! {
    bool => Pred, i32 => Signed, i64 => Signed, u32 => Unsigned, u64 => Unsigned, f32 => Float, f64 => Float,
    Complex64 => Complex,
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        Self::Unsigned(value as u64)
    }
}

/// For people to read: the shortest digits that name the value as an `f64`.
impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pred(value) => write!(f, "{value}"),
            Self::Signed(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex(value) => write!(f, "({:?}, {:?})", value.re, value.im),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_follow_hlo_at_the_edges() {
        assert_eq!(Scalar::from(9).convert(ElementType::S4), Scalar::Signed(-7));
        assert_eq!(Scalar::from(-1).convert(ElementType::U8), Scalar::Unsigned(255));
        assert_eq!(Scalar::from(1e30).convert(ElementType::S8), Scalar::Signed(127));
        assert_eq!(Scalar::from(f64::NAN).convert(ElementType::S32), Scalar::Signed(0));
        let just_past_a_tie = (1i64 << 60) + (1 << 36) + 1;
        assert_eq!(Scalar::from(just_past_a_tie).convert(ElementType::F32), Scalar::from(just_past_a_tie as f32));
    }
}
