//! Identities of unary and binary ops and of conversions.

use hlo_ir::BinaryOp::{self, *};
use hlo_ir::{ElementType, FloatSpecials, InstructionId, Opcode, Scalar, UnaryOp};

use super::Site;

fn binary(site: &Site) -> Option<(BinaryOp, InstructionId, InstructionId)> {
    let Opcode::Binary(op) = site.opcode else { return None };
    Some((op, site.operands[0], site.operands[1]))
}

fn is_exact(ty: ElementType) -> bool {
    ty.is_integer() || ty == ElementType::Pred
}

/// Whether `ty` has zeros of both signs, infinities and NaNs.
fn is_ieee(ty: ElementType) -> bool {
    ty.is_float() && ty.float_format().is_some_and(|it| it.specials == FloatSpecials::Ieee)
}

/// `-(-x)` and `!!x` are `x`, and `abs` and the roundings change nothing the second time.
pub(super) fn cancel_unary(site: &Site) -> Option<InstructionId> {
    use UnaryOp::*;
    let Opcode::Unary(op) = site.opcode else { return None };
    let inner = site.as_unary(site.operands[0], op)?;
    match op {
        Not => Some(inner),
        Negate if is_exact(site.result_type) || is_ieee(site.result_type.real_part()) => Some(inner),
        Abs | Ceil | Floor | RoundNearestAfz | RoundNearestEven => Some(site.operands[0]),
        _ => None,
    }
}

/// `real(complex(a, b))` is `a`, and a real number is its own real part.
pub(super) fn part_of_complex(site: &Site) -> Option<InstructionId> {
    let Opcode::Unary(op @ (UnaryOp::Real | UnaryOp::Imag)) = site.opcode else { return None };
    let operand = site.operands[0];
    if !site.element_type(operand).is_complex() {
        return Some(if op == UnaryOp::Real { operand } else { site.filled(0) });
    }
    site.as_binary(operand, Complex).map(|(real, imaginary)| if op == UnaryOp::Real { real } else { imaginary })
}

/// With fast math, `log(exp(x))` and `exp(log(x))` are `x`, and `sqrt(x * x)` is `abs(x)`.
pub(super) fn fast_inverse_functions(site: &Site) -> Option<InstructionId> {
    let operand = (site.fast_math && site.result_type.is_float()).then(|| site.operands[0])?;
    match site.opcode {
        Opcode::Unary(UnaryOp::Log) => site.as_unary(operand, UnaryOp::Exp),
        Opcode::Unary(UnaryOp::Exp) => site.as_unary(operand, UnaryOp::Log),
        Opcode::Unary(UnaryOp::Sqrt) => {
            site.as_binary(operand, Multiply).filter(|(a, b)| a == b).map(|(x, _)| site.unary(UnaryOp::Abs, x))
        }
        _ => None,
    }
}

/// With fast math, `a / sqrt(b)` is `a * rsqrt(b)`.
pub(super) fn fast_divide_by_root(site: &Site) -> Option<InstructionId> {
    let (Divide, a, root) = binary(site).filter(|_| site.fast_math && site.result_type.is_float())? else {
        return None;
    };
    let b = site.as_unary(root, UnaryOp::Sqrt).filter(|_| site.is_used_once(root))?;
    Some(site.mul(a, site.unary(UnaryOp::Rsqrt, b)))
}

/// `2 * x` is `x * 2`, so that other rewrites look in one place.
pub(super) fn number_to_the_right(site: &Site) -> Option<InstructionId> {
    let (op, a, b) = binary(site)?;
    let swaps = op.is_commutative() && !site.result_type.is_complex();
    (swaps && site.as_number(a).is_some() && site.as_number(b).is_none())
        .then(|| site.redone(&[b, a], &site.result_dims))
}

/// `x * 1`, `x & 0`, `x / 4`, `x ^ 2` and the like.
pub(super) fn with_special_number(site: &Site) -> Option<InstructionId> {
    let (op, x, other) = binary(site)?;
    let (number, ty) = (site.as_number(other)?, site.result_type);
    if let Some(whole) = number.as_integer() {
        let is = |op: BinaryOp| op.identity(ty).and_then(Scalar::as_integer) == Some(whole);
        let power = (!ty.is_signed() && (whole as u64).is_power_of_two()).then(|| whole.trailing_zeros());
        return match (op, whole, power) {
            _ if ty != ElementType::Pred && is(op) => Some(x),
            (Or | Xor | Subtract | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical, 0, _) => Some(x),
            (Divide | Power, 1, _) => Some(x),
            (Multiply | And, 0, _) => Some(other),
            (And, 1, _) if ty == ElementType::Pred => Some(x),
            (Or, ..) if is(And) => Some(other),
            (Xor, ..) if is(And) => Some(site.unary(UnaryOp::Not, x)),
            (Divide, _, Some(power)) => Some(site.shift_right(x, power)),
            (Remainder, _, Some(_)) => Some(site.and(x, whole as u64 - 1)),
            _ => None,
        };
    }
    let value = is_ieee(ty).then(|| number.to_f64())?;
    match op {
        // Adding +0 turns -0 into +0.
        Add if value == 0.0 && (value.is_sign_negative() || site.fast_math) => Some(x),
        Subtract if value == 0.0 && (value.is_sign_positive() || site.fast_math) => Some(x),
        Multiply | Divide | Power if value == 1.0 => Some(x),
        Multiply if value == 0.0 && site.fast_math => Some(other),
        Maximum if value == f64::NEG_INFINITY => Some(x),
        Minimum if value == f64::INFINITY => Some(x),
        Divide => {
            let reciprocal = Scalar::from(value.recip()).convert(ty).to_f64();
            let format = ty.float_format()?;
            // Devices may flush a subnormal factor to zero.
            let is_normal = reciprocal.is_finite() && reciprocal.abs() >= format.decode(1 << format.mantissa_bits);
            let is_power_of_two = value.is_normal() && value.to_bits() << 12 == 0;
            (is_normal && (is_power_of_two || site.fast_math)).then(|| site.mul(x, reciprocal))
        }
        Power if value == 0.0 => Some(site.filled(1)),
        Power if value == 2.0 => Some(site.mul(x, x)),
        Power if value == -1.0 => Some(site.div(1, x)),
        Power if value == 3.0 && site.fast_math => Some(site.mul(site.mul(x, x), x)),
        Power if value == 0.5 && site.fast_math => Some(site.unary(UnaryOp::Sqrt, x)),
        _ => None,
    }
}

/// `max(x, x)` is `x`, and `x - x` is 0 where there is no NaN.
pub(super) fn of_equal_operands(site: &Site) -> Option<InstructionId> {
    let (op, x, _) = binary(site).filter(|(_, a, b)| a == b)?;
    match op {
        And | Or | Maximum | Minimum => Some(x),
        Subtract | Xor if is_exact(site.result_type) || site.fast_math => Some(site.filled(0)),
        _ => None,
    }
}

/// `a + -b` is `a - b`, and `a - -b` is `a + b`.
pub(super) fn absorb_negation(site: &Site) -> Option<InstructionId> {
    let (op @ (Add | Subtract), a, b) = binary(site)? else { return None };
    if !site.result_type.is_integer() && !is_ieee(site.result_type) {
        return None;
    }
    let negated = |it| site.as_unary(it, UnaryOp::Negate);
    match (op, negated(a), negated(b)) {
        (Add, _, Some(b)) => Some(site.sub(a, b)),
        (Add, Some(a), _) => Some(site.sub(b, a)),
        (_, _, Some(b)) => Some(site.add(a, b)),
        _ => None,
    }
}

/// `(x + 1) + 2` is `x + 3`, for integers or with fast math.
pub(super) fn regroup_numbers(site: &Site) -> Option<InstructionId> {
    let (op @ (Add | Multiply | And | Or | Xor | Maximum | Minimum), inner, second) = binary(site)? else {
        return None;
    };
    if !is_exact(site.result_type) && !site.fast_math {
        return None;
    }
    let (x, first) = site.as_binary(inner, op)?;
    site.as_number(first).and(site.as_number(second)).filter(|_| site.as_number(x).is_none())?;
    Some(site.binary(op, x, site.binary(op, site.as_uniform(first)?, site.as_uniform(second)?)))
}

/// A conversion to the operand's own type does nothing, and one that loses nothing can be skipped before another.
pub(super) fn shorten_conversion(site: &Site) -> Option<InstructionId> {
    let (operand, to) = (site.operands[0], site.result_type);
    let middle = site.element_type(operand);
    if middle == to {
        return Some(operand);
    }
    let source = site.operand_of(operand, Opcode::Convert)?;
    let from = site.element_type(source);
    // Going from integers through floats is left alone: floats saturate where integers wrap.
    let loses_nothing = match (from.integer_range(), middle.integer_range()) {
        _ if from == ElementType::Pred => middle.bits() >= 16,
        (Some(narrow), Some(wide)) => middle != ElementType::Pred && wide.0 <= narrow.0 && narrow.1 <= wide.1,
        _ => from.is_float() && matches!(middle, ElementType::F32 | ElementType::F64) && from.bits() < middle.bits(),
    };
    loses_nothing.then(|| site.convert(source, to))
}

/// Bit casts between types of one width compose.
pub(super) fn shorten_bitcast_conversion(site: &Site) -> Option<InstructionId> {
    let operand = site.operands[0];
    if site.element_type(operand) == site.result_type {
        return Some(operand);
    }
    let source = site.operand_of(operand, Opcode::BitcastConvert)?;
    let keeps_bits = |ty: ElementType| ty != ElementType::Pred && ty.bits() == site.result_type.bits();
    (keeps_bits(site.element_type(source)) && keeps_bits(site.element_type(operand)))
        .then(|| site.bitcast_convert(source, site.result_type))
}
