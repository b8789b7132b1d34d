//! HLO's elementwise ops on each element type, in terms of carriers.

mod bits;
mod complex;
mod real;

use hlo_ir::{BinaryOp, ComparisonType, Direction, ElementClass, ElementType, Instruction, Literal, Op, UnaryOp};
use smallvec::SmallVec;

use super::graph::Graph;
use super::{Carrier, NodeId, NodeKind};
use crate::error::Unsupported;

/// One HLO element: a node, or two for a complex number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    pub ty: ElementType,
    pub re: NodeId,
    pub im: Option<NodeId>,
}

impl Value {
    pub fn real(ty: ElementType, re: NodeId) -> Self {
        Self { ty, re, im: None }
    }

    /// A value whose parts are `part(0)` and, if it has two, `part(1)`.
    pub fn from_parts(ty: ElementType, mut part: impl FnMut(usize) -> NodeId) -> Self {
        Self { ty, re: part(0), im: ty.is_complex().then(|| part(1)) }
    }

    pub fn parts(self) -> SmallVec<[NodeId; 2]> {
        std::iter::once(self.re).chain(self.im).collect()
    }
}

/// The carrier of each part of a `ty`.
pub(super) fn carrier_of(ty: ElementType) -> Carrier {
    match (ty.real_part(), ty.class(), ty.bits() > 32) {
        (ElementType::F32, ..) => Carrier::F32,
        (ElementType::F64, ..) => Carrier::F64,
        (_, ElementClass::Signed, false) => Carrier::S32,
        (_, ElementClass::Signed, true) => Carrier::S64,
        (_, _, false) => Carrier::U32,
        (_, _, true) => Carrier::U64,
    }
}

pub(super) fn part_count(ty: ElementType) -> usize {
    1 + usize::from(ty.is_complex())
}

fn is_narrow_float(ty: ElementType) -> bool {
    ty.is_float() && ty.bits() < 32
}

impl Graph {
    /// The first element of `literal`.
    pub fn literal(&mut self, literal: &Literal) -> Value {
        let ty = literal.array_shape().element_type();
        let width = ty.real_part().size_bytes();
        Value::from_parts(ty, |part| {
            let bytes = &literal.bytes()[part * width..][..width];
            let mut bits = [if ty.is_signed() && bytes[width - 1] >= 0x80 { 0xff } else { 0 }; 8];
            bits[..width].copy_from_slice(bytes);
            self.bits(carrier_of(ty), u64::from_le_bytes(bits))
        })
    }

    pub fn zero(&mut self, ty: ElementType) -> Value {
        Value::from_parts(ty, |_| self.bits(carrier_of(ty), 0))
    }

    pub fn choose(&mut self, condition: NodeId, a: Value, b: Value) -> Value {
        Value::from_parts(a.ty, |part| self.select(condition, a.parts()[part], b.parts()[part]))
    }

    /// An elementwise `instruction` applied to one element of each operand.
    pub fn elementwise(&mut self, instruction: &Instruction, operands: &[Value]) -> Result<Value, Unsupported> {
        let ty = instruction.element_type();
        Ok(match (instruction.op(), operands) {
            (Op::Copy, &[a]) => a,
            (Op::Unary(op), &[a]) => self.unary_value(*op, a)?,
            (Op::Binary(op), &[a, b]) => self.binary_value(*op, a, b, ty)?,
            (&Op::Compare { direction, comparison_type }, &[a, b]) => {
                Value::real(ty, self.compare_values(direction, comparison_type, a, b))
            }
            (Op::Select, &[condition, a, b]) => self.choose(condition.re, a, b),
            (Op::Clamp, &[least, a, greatest]) => {
                let raised = self.binary_value(BinaryOp::Maximum, a, least, ty)?;
                self.binary_value(BinaryOp::Minimum, raised, greatest, ty)?
            }
            (Op::Convert, &[a]) => self.convert_value(a, ty),
            (Op::BitcastConvert, &[a]) if a.ty.bits() == ty.bits() => {
                let bits = self.bits_of(a)?;
                self.value_of_bits(bits, ty)?
            }
            (&Op::ReducePrecision { exponent_bits, mantissa_bits }, &[a]) => Value::from_parts(ty, |part| {
                self.reduce_precision(Value::real(ty.real_part(), a.parts()[part]), exponent_bits, mantissa_bits)
            }),
            (op, _) => return Err(Unsupported(format!("`{}` in a kernel", op.opcode()))),
        })
    }

    fn unary_value(&mut self, op: UnaryOp, a: Value) -> Result<Value, Unsupported> {
        let result = if a.ty.is_complex() { self.complex_unary(op, a) } else { self.real_unary(op, a) };
        result.ok_or_else(|| Unsupported(format!("`{}` of {}", op.name(), a.ty)))
    }

    /// `op` of two values, which are converted to `ty` first if they are narrower.
    pub fn binary_value(&mut self, op: BinaryOp, a: Value, b: Value, ty: ElementType) -> Result<Value, Unsupported> {
        if op == BinaryOp::Complex {
            let (re, im) = (self.convert_value(a, ty.real_part()).re, self.convert_value(b, ty.real_part()).re);
            return Ok(Value { ty, re, im: Some(im) });
        }
        let (a, b) = (self.convert_value(a, ty), self.convert_value(b, ty));
        let result = if ty.is_complex() { self.complex_binary(op, a, b) } else { self.real_binary(op, a, b) };
        result.ok_or_else(|| Unsupported(format!("`{}` of {ty}", op.name())))
    }

    fn compare_values(&mut self, direction: Direction, order: Option<ComparisonType>, a: Value, b: Value) -> NodeId {
        if a.ty.is_complex() {
            return self.complex_compare(direction, a, b);
        }
        let wider = if a.ty.bits() >= b.ty.bits() { a.ty } else { b.ty };
        let [a, b] = [a, b].map(|value| {
            let value = self.convert_value(value, wider);
            if order == Some(ComparisonType::TotalOrder) && wider.is_float() {
                self.total_order_key(value)
            } else {
                self.number(value)
            }
        });
        self.compare(direction, a, b)
    }

    /// The value of a real element as a number to compute with: narrow floats are decoded.
    pub fn number(&mut self, a: Value) -> NodeId {
        if !is_narrow_float(a.ty) {
            return a.re;
        }
        match self.node(a.re).kind {
            NodeKind::Encode(ty, wide) if ty == a.ty && self.carrier(wide) == Carrier::F32 => {
                self.insert(Carrier::F32, NodeKind::Round(ty, wide))
            }
            _ => self.insert(Carrier::F32, NodeKind::Decode(a.ty, a.re)),
        }
    }

    /// The real element nearest to a computed number: narrow floats round, and narrow integers wrap.
    pub fn element(&mut self, number: NodeId, ty: ElementType) -> Value {
        if is_narrow_float(ty) {
            return Value::real(ty, self.insert(Carrier::U32, NodeKind::Encode(ty, number)));
        }
        let number = self.convert(number, carrier_of(ty));
        Value::real(ty, if ty.is_integer() { self.extend(number, ty.bits(), ty.is_signed()) } else { number })
    }

    /// HLO's `convert`.
    pub fn convert_value(&mut self, a: Value, ty: ElementType) -> Value {
        if a.ty == ty {
            return a;
        }
        if ty == ElementType::Pred {
            let zero = self.zero(a.ty);
            let nonzero = if a.ty == ElementType::F8E8M0Fnu {
                self.bits(Carrier::U32, 1)
            } else {
                self.compare_values(Direction::Ne, None, a, zero)
            };
            return Value::real(ty, nonzero);
        }
        if a.ty.is_complex() || ty.is_complex() {
            return Value::from_parts(ty, |part| match a.parts().get(part) {
                Some(&node) => self.convert_value(Value::real(a.ty.real_part(), node), ty.real_part()).re,
                None => self.bits(carrier_of(ty), 0),
            });
        }
        let number = self.number(a);
        match ty.integer_range() {
            Some((least, greatest)) if a.ty.is_float() && ty.bits() < 32 => {
                let whole = self.convert(number, carrier_of(ty));
                Value::real(ty, self.clamp(whole, least as i64, greatest as i64))
            }
            None if is_narrow_float(ty) && !a.ty.is_float() => {
                let exact = self.convert(number, if a.ty.bits() <= 16 { Carrier::F32 } else { Carrier::F64 });
                self.element(exact, ty)
            }
            _ => self.element(number, ty),
        }
    }
}
