//! Arithmetic on `pred`, integers and real floats.

use hlo_ir::{BinaryOp, Direction, ElementClass, ElementType, UnaryOp};

use super::Value;
use crate::kernel::graph::Graph;

impl Graph {
    pub(super) fn real_unary(&mut self, op: UnaryOp, a: Value) -> Option<Value> {
        use UnaryOp::{Abs, Clz, Imag, IsFinite, Negate, Not, Popcnt, Real, Sign};
        let x = self.number(a);
        let number = match (a.ty.class(), op) {
            (_, Real) | (ElementClass::Pred | ElementClass::Unsigned, Abs) => return Some(a),
            (_, Imag) => return Some(self.zero(a.ty)),
            (ElementClass::Pred, Not) => self.binary_with(BinaryOp::Xor, x, 1),
            (ElementClass::Pred, Negate | Sign | Popcnt) => x,
            (ElementClass::Pred, _) | (ElementClass::Float, Clz | Not | Popcnt) => return None,
            (ElementClass::Float, IsFinite) => {
                let size = self.unary(Abs, x);
                return Some(Value::real(ElementType::Pred, self.compare_with(Direction::Lt, size, f64::INFINITY)));
            }
            (ElementClass::Float, _) => self.unary(op, x),
            (_, Not) => self.binary_with(BinaryOp::Xor, x, -1),
            (_, Sign) => self.clamp(x, -i64::from(a.ty.is_signed()), 1),
            (_, Negate | Abs) => {
                let zero = self.integer(x, 0);
                let negated = self.subtract(zero, x);
                if op == Abs { self.binary(BinaryOp::Maximum, x, negated) } else { negated }
            }
            (_, Clz | Popcnt) => {
                let own_bits = self.extend(x, a.ty.bits(), false);
                let count = self.unary(op, own_bits);
                match 32u32.saturating_sub(a.ty.bits()) {
                    spare @ 1.. if op == Clz => self.binary_with(BinaryOp::Subtract, count, spare.into()),
                    _ => count,
                }
            }
            _ => return None,
        };
        Some(self.element(number, a.ty))
    }

    pub(super) fn real_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::{
            Add, And, Atan2, Complex, Divide, Maximum, Minimum, Mulhi, Multiply, Or, Power, Remainder,
            ShiftRightArithmetic, ShiftRightLogical, Subtract, Xor,
        };
        let (ty, x, y) = (a.ty, self.number(a), self.number(b));
        let number = match (ty.class(), op) {
            (ElementClass::Pred, Add | Or | Maximum) => self.or(x, y),
            (ElementClass::Pred, Multiply | And | Minimum) => self.and(x, y),
            (ElementClass::Pred, Subtract | Xor) => self.binary(Xor, x, y),
            (ElementClass::Float, Add | Subtract | Multiply | Divide | Maximum | Minimum) => self.binary(op, x, y),
            (ElementClass::Float, Atan2 | Power | Remainder) => self.binary(op, x, y),
            (ElementClass::Pred | ElementClass::Float, _) | (_, Atan2 | Complex) => return None,
            (_, And | Or | Xor | Maximum | Minimum) => return Some(Value::real(ty, self.binary(op, x, y))),
            (_, ShiftRightArithmetic | ShiftRightLogical) => {
                let filled = self.extend(x, ty.bits(), op == ShiftRightArithmetic);
                self.binary(op, filled, y)
            }
            (_, Mulhi) if ty.bits() < 32 => {
                let product = self.multiply(x, y);
                self.binary_with(ShiftRightLogical, product, ty.bits().into())
            }
            _ => self.binary(op, x, y),
        };
        Some(self.element(number, ty))
    }
}
