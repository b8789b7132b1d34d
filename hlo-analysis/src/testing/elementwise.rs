//! Elementwise steps.

use hlo_ir::{BinaryOp, Direction, ElementClass, ElementType, Op, UnaryOp};

use super::scope::{Need, Scope};
use super::value::{Value, capacity, rounding, rounds, takes_inexact};

/// Smooth functions: a domain, and within it bounds on the slope and on the magnitude.
const FUNCTIONS: &[(UnaryOp, [f64; 2], f64, f64)] = &[
    (UnaryOp::Exp, [-4.0, 2.0], 7.4, 7.4),
    (UnaryOp::Exp, [-16.0, 0.0], 1.0, 1.0),
    (UnaryOp::Expm1, [-4.0, 2.0], 7.4, 7.4),
    (UnaryOp::Log, [0.5, 8.0], 2.0, 2.1),
    (UnaryOp::Log1p, [-0.5, 8.0], 2.0, 2.2),
    (UnaryOp::Sqrt, [0.25, 16.0], 1.0, 4.0),
    (UnaryOp::Rsqrt, [0.25, 16.0], 4.0, 2.0),
    (UnaryOp::Cbrt, [1.0, 8.0], 0.4, 2.0),
    (UnaryOp::Sin, [-16.0, 16.0], 1.0, 1.0),
    (UnaryOp::Cos, [-16.0, 16.0], 1.0, 1.0),
    (UnaryOp::Tan, [-1.0, 1.0], 3.5, 1.6),
    (UnaryOp::Tanh, [-16.0, 16.0], 1.0, 1.0),
    (UnaryOp::Logistic, [-16.0, 16.0], 0.25, 1.0),
    (UnaryOp::Erf, [-4.0, 4.0], 1.2, 1.0),
    (UnaryOp::Sinh, [-2.0, 2.0], 3.8, 3.8),
    (UnaryOp::Cosh, [-2.0, 2.0], 3.8, 3.8),
    (UnaryOp::Asin, [-0.75, 0.75], 1.6, 1.0),
    (UnaryOp::Acos, [-0.75, 0.75], 1.6, 2.5),
    (UnaryOp::Atanh, [-0.75, 0.75], 2.3, 1.0),
    (UnaryOp::Asinh, [-8.0, 8.0], 1.0, 2.8),
    (UnaryOp::Acosh, [1.5, 8.0], 1.0, 2.8),
];

impl Scope<'_, '_> {
    pub fn elementwise(&self) {
        self.keep(match self.random.below(12) {
            0..=4 => self.arithmetic(self.pick(Need::Any)),
            5 | 6 => self.unary(),
            7 => self.comparison(self.pick(Need::Exact)),
            8 => {
                let on_true = self.pick(Need::Any);
                let condition = self.comparison(self.shaped(Need::Exact, self.any_type(), &self.dims(on_true)));
                let on_false = self.like(Need::Any, on_true);
                Value::mixed(self.b.select(condition.id, on_true.id, on_false.id), &[on_true, on_false])
            }
            9 | 10 => {
                let ty = self.any_type();
                self.convert(self.pick(if takes_inexact(ty) { Need::Any } else { Need::Exact }), ty)
            }
            _ => self.on_bits(),
        });
    }

    /// A function of `lhs` and another value. It is exact if `lhs` is, or else may not be.
    pub fn arithmetic(&self, lhs: Value) -> Value {
        use BinaryOp::*;
        let (b, ty) = (self.b, self.ty(lhs));
        let rhs = self.like(if lhs.is_exact() { Need::Exact } else { Need::Any }, lhs);
        let op = self.random.choose(match ty.class() {
            ElementClass::Pred => &[And, Or, Xor, Maximum, Minimum][..],
            ElementClass::Float => &[Add, Add, Subtract, Multiply, Multiply, Maximum, Minimum],
            ElementClass::Complex => &[Add, Subtract, Multiply],
            ElementClass::Signed | ElementClass::Unsigned if self.random.one_in(2) => &[Add, Subtract, Multiply],
            ElementClass::Signed | ElementClass::Unsigned => {
                &[Maximum, Minimum, And, Or, Xor, Divide, Remainder, ShiftLeft, ShiftRightArithmetic, ShiftRightLogical]
            }
        });
        match op {
            _ if !rounds(ty) => Value::integer(b.binary(op, lhs.id, rhs.id)),
            Add | Subtract => self.add(op, lhs, rhs),
            Multiply => {
                let [lhs, rhs] = [lhs, rhs].map(|it| self.summand(it, 1, 2));
                self.product(b.mul(lhs.id, rhs.id), lhs, rhs)
            }
            _ => Value::mixed(b.binary(op, lhs.id, rhs.id), &[lhs, rhs]),
        }
    }

    /// The sum or the difference.
    pub fn add(&self, op: BinaryOp, lhs: Value, rhs: Value) -> Value {
        let [lhs, rhs] = [lhs, rhs].map(|it| self.summand(it, 2, 1));
        let id = self.b.binary(op, lhs.id, rhs.id);
        let bound = if rounds(self.ty(lhs)) { lhs.bound + rhs.bound } else { 1.0 };
        self.rounded(Value { id, bound, error: lhs.error + rhs.error }, 1)
    }

    fn unary(&self) -> Value {
        use UnaryOp::*;
        let value = self.pick(Need::Any);
        let op = self.random.choose(match self.ty(value).class() {
            ElementClass::Pred => &[Not][..],
            ElementClass::Signed => &[Abs, Negate, Not, Sign, Clz, Popcnt],
            ElementClass::Unsigned => &[Negate, Not, Clz, Popcnt],
            ElementClass::Float if value.is_exact() => &[Abs, Negate, Sign, IsFinite],
            ElementClass::Float => &[Abs, Negate],
            ElementClass::Complex => &[Negate, Real, Imag],
        });
        if self.ty(value).is_float() && value.is_exact() && self.random.one_in(2) {
            // Halves are exact too, and are the hard cases of rounding.
            let op = self.random.choose(&[Floor, Ceil, RoundNearestAfz, RoundNearestEven]);
            return value.moved(self.b.unary(op, self.b.mul(value.id, 0.5)));
        }
        Value { id: self.b.unary(op, value.id), bound: value.bound.max(1.0), ..value }
    }

    pub fn comparison(&self, lhs: Value) -> Value {
        let directions = if self.ty(lhs).is_complex() { &[Direction::Eq, Direction::Ne] } else { Direction::ALL };
        Value::integer(self.b.compare(self.random.choose(directions), lhs.id, self.like(Need::Exact, lhs).id))
    }

    fn on_bits(&self) -> Value {
        use ElementType::*;
        let (b, value) = (self.b, self.pick(Need::Exact));
        let ty = self.ty(value);
        if ty.is_float() && takes_inexact(ty) && self.random.one_in(2) {
            let value = self.summand(value, 2, 1);
            let op = Op::ReducePrecision { exponent_bits: 8, mantissa_bits: self.random.within(1..=7) as u32 };
            return Value::exact(b.emit(op, &[value.id]), 2.0 * value.bound);
        }
        // The sign of a zero is not certain, but its magnitude is.
        let id = match ty {
            S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64 => value.id,
            F16 | Bf16 | F32 | F64 => b.unary(UnaryOp::Abs, value.id),
            _ => self.convert(value, S32).id,
        };
        let bits = b.element_type(id).bits();
        let widens = |to: ElementType| b.dims(id).last() == Some(&((to.bits() / bits) as usize));
        let types = [S8, U8, S16, U16, S32, U32, S64, U64].into_iter().filter(|&to| to.bits() <= bits || widens(to));
        Value::integer(b.bitcast_convert(id, self.random.choose(&types.collect::<Vec<_>>())))
    }

    pub fn inexact(&self) {
        let (b, x) = (self.b, self.pick_typed(Need::Any, |ty| ty.is_float() && takes_inexact(ty)));
        let ty = self.ty(x);
        let other = |low, high| {
            let y = self.like(Need::Any, x);
            y.moved(self.clamp(y, low, high))
        };
        let (id, bound, inherited) = match self.random.below(8) {
            0 | 1 => {
                let (x, y) = (self.fit(x, capacity(ty) / 2.0), other(1.0, 8.0));
                (b.div(x.id, y.id), x.bound, x.error + (x.bound + x.error) * y.error)
            }
            2 if self.random.one_in(2) => {
                let y = other(-2.0, 2.0);
                (b.binary(BinaryOp::Power, self.clamp(x, 1.0, 4.0), y.id), 16.0, 8.0 * x.error + 23.0 * y.error)
            }
            2 => {
                let y = other(1.0, 8.0);
                (b.binary(BinaryOp::Atan2, x.id, y.id), 1.6, x.error + y.error)
            }
            _ => {
                let (op, [low, high], slope, bound) = self.random.choose(FUNCTIONS);
                (b.unary(op, self.clamp(x, low, high)), bound, slope * x.error)
            }
        };
        // Narrow types are computed in a wider one, whose functions may be a few units off in the last place.
        let units = if ty.bits() < 32 { 2.0 } else { 16.0 };
        self.keep(Value { id, bound, error: inherited + units * rounding(ty, bound) });
    }
}
