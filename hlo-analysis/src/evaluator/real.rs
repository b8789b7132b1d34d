//! Real arithmetic in `f64`. `libm` gives the same bits on every platform.

use hlo_ir::{BinaryOp, ElementType, FloatFormat, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: f64) -> Option<f64> {
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Acosh if x < 1.0 => f64::NAN,
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Asinh => libm::asinh(x),
        UnaryOp::Atanh => libm::atanh(x),
        UnaryOp::Cbrt => libm::cbrt(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Cosh => libm::cosh(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Imag => 0.0,
        UnaryOp::IsFinite => x.is_finite().into(),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Negate => -x,
        UnaryOp::Real => x,
        UnaryOp::RoundNearestAfz => x.round(),
        UnaryOp::RoundNearestEven => x.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Sinh => libm::sinh(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcnt => return None,
    })
}

pub(super) fn binary(op: BinaryOp, x: f64, y: f64) -> Option<f64> {
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => libm::atan2(x, y),
        BinaryOp::Divide => x / y,
        BinaryOp::Maximum | BinaryOp::Minimum if x.is_nan() => x,
        BinaryOp::Maximum | BinaryOp::Minimum if y.is_nan() => y,
        BinaryOp::Maximum => std::cmp::max_by(x, y, f64::total_cmp),
        BinaryOp::Minimum => std::cmp::min_by(x, y, f64::total_cmp),
        BinaryOp::Multiply => x * y,
        BinaryOp::Power => libm::pow(x, y),
        BinaryOp::Remainder => x % y,
        BinaryOp::Subtract => x - y,
        _ => return None,
    })
}

/// `x`, a value of `format`, rounded as a narrower format without subnormals would hold it.
pub(super) fn reduce_precision(format: FloatFormat, x: f64, exponent_bits: u32, mantissa_bits: u32) -> f64 {
    if !x.is_finite() {
        return x;
    }
    let mut magnitude = x.abs();
    if let Some(dropped @ 1..) = format.mantissa_bits.checked_sub(mantissa_bits) {
        let bits = format.encode(magnitude);
        let to_nearest_even = (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
        let rounded = (bits + to_nearest_even) >> dropped << dropped;
        magnitude = if rounded > format.max_finite_bits() { f64::INFINITY } else { format.decode(rounded) };
    }
    if exponent_bits < format.exponent_bits {
        let bias = (1 << exponent_bits.saturating_sub(1)) - 1;
        if magnitude >= libm::ldexp(1.0, bias + 1) {
            magnitude = f64::INFINITY;
        } else if magnitude < libm::ldexp(1.0, 1 - bias) {
            magnitude = 0.0;
        }
    }
    magnitude.copysign(x)
}

/// One of the two values of `target` around `x`: the one further from zero if `random`, a number of `random_bits`
/// bits, lies below the share of the gap that `x` has covered.
pub(super) fn round_stochastically(target: ElementType, x: f64, random: i128, random_bits: u32) -> f64 {
    let magnitude = x.abs();
    let (lower, upper) = match target.float_format() {
        None => (magnitude.floor(), magnitude.floor() + 1.0),
        Some(format) if magnitude < format.max_finite() && magnitude > format.decode(0) => {
            let nearest = format.encode(magnitude);
            let below = nearest - u64::from(format.decode(nearest) > magnitude);
            (format.decode(below), format.decode(below + 1))
        }
        Some(_) => return x,
    };
    let threshold = libm::ldexp((magnitude - lower) / (upper - lower), random_bits as i32) as i128;
    if random < threshold { upper.copysign(x) } else { lower.copysign(x) }
}
