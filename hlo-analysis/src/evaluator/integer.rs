//! Integer and `pred` arithmetic. Values are exact in an `i128`; the caller wraps results to their type.

use hlo_ir::{BinaryOp, ElementType, UnaryOp};

pub(super) fn unary(op: UnaryOp, ty: ElementType, x: i128) -> Option<i128> {
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Clz => (as_unsigned(ty, x).leading_zeros() - (128 - ty.bits())).into(),
        UnaryOp::Imag => 0,
        UnaryOp::Negate => -x,
        UnaryOp::Not if ty == ElementType::Pred => x ^ 1,
        UnaryOp::Not => !x,
        UnaryOp::Popcnt => as_unsigned(ty, x).count_ones().into(),
        UnaryOp::Real => x,
        UnaryOp::Sign => x.signum(),
        _ => return None,
    })
}

pub(super) fn binary(op: BinaryOp, ty: ElementType, x: i128, y: i128) -> Option<i128> {
    // A shift amount is unsigned, and one of the type's width or more moves every bit out.
    let shift = || as_unsigned(ty, y).min(ty.bits().into());
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::And => x & y,
        BinaryOp::Divide => x.checked_div(y).unwrap_or(-1),
        BinaryOp::Maximum => x.max(y),
        BinaryOp::Minimum => x.min(y),
        BinaryOp::Mulhi => x.wrapping_mul(y) >> ty.bits(),
        BinaryOp::Multiply => x.wrapping_mul(y),
        BinaryOp::Or => x | y,
        BinaryOp::Power => power(x, y),
        BinaryOp::Remainder => x.checked_rem(y).unwrap_or(x),
        BinaryOp::ShiftLeft => x << shift(),
        BinaryOp::ShiftRightArithmetic => as_signed(ty, x) >> shift(),
        BinaryOp::ShiftRightLogical => as_unsigned(ty, x) >> shift(),
        BinaryOp::Subtract => x - y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Atan2 | BinaryOp::Complex => return None,
    })
}

/// The bits of `x` read without a sign.
pub(super) fn as_unsigned(ty: ElementType, x: i128) -> i128 {
    x & ((1 << ty.bits()) - 1)
}

/// The bits of `x` read as two's complement.
pub(super) fn as_signed(ty: ElementType, x: i128) -> i128 {
    x << (128 - ty.bits()) >> (128 - ty.bits())
}

fn power(mut base: i128, mut exponent: i128) -> i128 {
    if exponent < 0 {
        // The quotient 1 / base^n truncates to zero for all but two bases.
        return if base.abs() == 1 { power(base, -exponent) } else { 0 };
    }
    let mut result: i128 = 1;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    result
}
