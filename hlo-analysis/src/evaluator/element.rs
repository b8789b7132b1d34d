//! Elementwise ops: on one element, and over arrays.

use std::cmp::Ordering;

use hlo_ir::{BinaryOp, ComparisonType, Direction, ElementType, Instruction, Literal, Op, Scalar, UnaryOp};
use num_complex::Complex64;
use smallvec::SmallVec;

use super::array::{self, Bits, Reader, Writer};
use super::{EvaluationError, Result, complex, dynamic, integer, real};

/// An elementwise instruction with the types that it reads.
pub(super) struct ElementOp<'a> {
    instruction: &'a Instruction,
    operand_types: SmallVec<[ElementType; 3]>,
    result_type: ElementType,
}

impl<'a> ElementOp<'a> {
    pub fn new(instruction: &'a Instruction, operand_types: impl IntoIterator<Item = ElementType>) -> Self {
        Self {
            instruction,
            operand_types: operand_types.into_iter().collect(),
            result_type: instruction.element_type(),
        }
    }

    /// The result for one element of each operand, rounded or wrapped to its type.
    pub fn apply(&self, operands: [Bits; 3]) -> Result<Bits> {
        self.try_apply(operands).ok_or_else(|| {
            let what = format!("`{}` on {}", self.instruction.op().opcode(), self.operand_types[0]);
            EvaluationError::unsupported(self.instruction, what)
        })
    }

    fn try_apply(&self, [first, second, third]: [Bits; 3]) -> Option<Bits> {
        let ty = self.operand_types[0];
        let value = |bits| Scalar::from_bits(ty, bits);
        let result = match *self.instruction.op() {
            Op::Copy | Op::BitcastConvert => return Some(first),
            Op::Convert if ty == self.result_type => return Some(first),
            Op::Select => return Some(if first as u8 != 0 { second } else { third }),
            Op::Convert => value(first),
            Op::Unary(op) => unary(op, ty, value(first))?,
            Op::Binary(op) => binary(op, ty, value(first), value(second))?,
            Op::Clamp => {
                let raised = binary(BinaryOp::Maximum, ty, value(second), value(first))?.convert(ty);
                binary(BinaryOp::Minimum, ty, raised, value(third))?
            }
            Op::Compare { direction, comparison_type } => {
                holds(direction, order(ty, comparison_type, first, second)).into()
            }
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                real::reduce_precision(ty.float_format()?, value(first).to_f64(), exponent_bits, mantissa_bits).into()
            }
            Op::StochasticConvert => {
                let noise = self.operand_types[1];
                let random = integer::as_unsigned(noise, second as i128);
                real::round_stochastically(self.result_type, value(first).to_f64(), random, noise.bits()).into()
            }
            _ => return None,
        };
        Some(result.to_bits(self.result_type))
    }
}

/// Applies an elementwise instruction to arrays, of which some may be scalars.
pub(super) fn elementwise(instruction: &Instruction, operands: &[Literal]) -> Result<Literal> {
    let (dims, operands) = dynamic::crop_alike(operands);
    let op = ElementOp::new(instruction, operands.iter().map(array::element_type));
    let readers: Vec<_> = operands.iter().map(|it| (Reader::new(it), array::dims(it).len().min(1))).collect();
    let mut result = array::zeros(instruction.element_type(), &dims);
    let mut writer = Writer::new(&mut result);
    for position in 0..array::count(&dims) {
        let mut elements = [0; 3];
        for (element, (reader, step)) in elements.iter_mut().zip(&readers) {
            *element = reader.get(position * step);
        }
        writer.set(position, op.apply(elements)?);
    }
    Ok(result)
}

fn unary(op: UnaryOp, ty: ElementType, x: Scalar) -> Option<Scalar> {
    match x {
        Scalar::Float(x) => real::unary(op, x).map(Scalar::Float),
        Scalar::Complex(z) => complex::unary(op, z).map(Scalar::Complex),
        _ => integer::unary(op, ty, x.as_integer()?).map(|it| Scalar::Signed(it as i64)),
    }
}

fn binary(op: BinaryOp, ty: ElementType, x: Scalar, y: Scalar) -> Option<Scalar> {
    match (x, y) {
        (Scalar::Float(re), Scalar::Float(im)) if op == BinaryOp::Complex => Some(Complex64::new(re, im).into()),
        (Scalar::Float(x), Scalar::Float(y)) => real::binary(op, x, y).map(Scalar::Float),
        (Scalar::Complex(x), Scalar::Complex(y)) => complex::binary(op, x, y).map(Scalar::Complex),
        _ => integer::binary(op, ty, x.as_integer()?, y.as_integer()?).map(|it| Scalar::Signed(it as i64)),
    }
}

/// How two elements compare; `None` where a NaN leaves them unordered.
pub(super) fn order(ty: ElementType, comparison: Option<ComparisonType>, x: Bits, y: Bits) -> Option<Ordering> {
    if let (Some(ComparisonType::TotalOrder), Some(format)) = (comparison, ty.float_format()) {
        let signed = ty.bits() > format.exponent_bits + format.mantissa_bits;
        let key = |bits: Bits| {
            let magnitude = (bits as u64 & (format.sign_bit() - 1)) as i64;
            if signed && bits as u64 & format.sign_bit() != 0 { !magnitude } else { magnitude }
        };
        return Some(key(x).cmp(&key(y)));
    }
    match (Scalar::from_bits(ty, x), Scalar::from_bits(ty, y)) {
        (Scalar::Float(x), Scalar::Float(y)) => x.partial_cmp(&y),
        (Scalar::Complex(x), Scalar::Complex(y)) => (x.re, x.im).partial_cmp(&(y.re, y.im)),
        (x, y) => Some(x.as_integer().cmp(&y.as_integer())),
    }
}

fn holds(direction: Direction, order: Option<Ordering>) -> bool {
    order.map_or(direction == Direction::Ne, |order| match direction {
        Direction::Eq => order.is_eq(),
        Direction::Ne => order.is_ne(),
        Direction::Ge => order.is_ge(),
        Direction::Gt => order.is_gt(),
        Direction::Le => order.is_le(),
        Direction::Lt => order.is_lt(),
    })
}
