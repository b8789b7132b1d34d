//! `stochastic-convert`, in arithmetic on `f64`, where every step is exact.

use hlo_ir::{Builder, ElementType, FloatSpecials, InstructionId, UnaryOp};

use super::Site;
use crate::PassError;
use ElementType::{F64, U64};

/// Rounds away from zero if the random bits lie below the share of the gap that the value has covered.
pub(super) fn stochastic_convert(b: &Builder<'_>, site: &Site<'_>) -> Result<Option<InstructionId>, PassError> {
    let (x, random) = (b.convert(site.operand(0), F64), site.operand(1));
    let (magnitude, format) = (b.unary(UnaryOp::Abs, x), site.element_type().float_format());
    let gap = format.map_or_else(
        || b.full_like(x, 1),
        |format| {
            let power = b.bitcast_convert(b.and(b.bitcast_convert(magnitude, U64), 0x7ffu64 << 52), F64);
            let least_normal =
                if format.specials == FloatSpecials::UnsignedNoZero { 0 } else { 1 << format.mantissa_bits };
            b.mul(b.max(power, format.decode(least_normal)), 0.5f64.powi(format.mantissa_bits as i32))
        },
    );
    let steps = b.div(magnitude, gap);
    let whole = b.unary(UnaryOp::Floor, steps);
    let threshold = b.mul(b.sub(steps, whole), 2f64.powi(b.element_type(random).bits() as i32));
    let goes_up = b.lt(b.convert(random, U64), b.convert(threshold, U64));
    let rounded = b.mul(b.select(goes_up, b.add(whole, 1), whole), gap);
    let mut result = b.select(b.lt(x, 0), b.unary(UnaryOp::Negate, rounded), rounded);
    if let Some(format) = format {
        result = b.select(b.and(b.lt(magnitude, format.max_finite()), b.gt(magnitude, format.decode(0))), result, x);
    }
    Ok(Some(b.convert(result, site.element_type())))
}
