//! Elementwise ops, conversions and random numbers.

use super::size::{Size, array_of, require_same_dims, require_same_type, retyped};
use super::{Inferred, Site, require, require_parameters};
use crate::ElementClass::{self, Complex, Float, Pred, Signed, Unsigned};
use crate::{ArrayShape, BinaryOp, ComparisonType, ElementType, RngDistribution, Shape, UnaryOp};

impl UnaryOp {
    /// Whether the function is defined on `element_type`.
    pub fn accepts(self, element_type: ElementType) -> bool {
        let classes: &[ElementClass] = match self {
            Self::Abs | Self::Sign => &[Signed, Float, Complex],
            Self::Negate => &[Signed, Unsigned, Float, Complex],
            Self::Clz | Self::Popcnt => &[Signed, Unsigned],
            Self::Not => &[Pred, Signed, Unsigned],
            Self::Ceil | Self::Floor | Self::RoundNearestAfz | Self::RoundNearestEven => &[Float],
            Self::Erf | Self::IsFinite => &[Float],
            Self::Acos | Self::Acosh | Self::Asin | Self::Asinh | Self::Atanh => &[Float, Complex],
            Self::Cos | Self::Cosh | Self::Sin | Self::Sinh | Self::Tan | Self::Tanh => &[Float, Complex],
            Self::Exp | Self::Expm1 | Self::Log | Self::Log1p | Self::Logistic => &[Float, Complex],
            Self::Cbrt | Self::Rsqrt | Self::Sqrt | Self::Imag | Self::Real => &[Float, Complex],
        };
        classes.contains(&element_type.class())
    }
}

impl BinaryOp {
    /// Whether the function is defined on `element_type`.
    pub fn accepts(self, element_type: ElementType) -> bool {
        let classes: &[ElementClass] = match self {
            Self::Add | Self::Maximum | Self::Minimum | Self::Multiply => return true,
            Self::Complex => return matches!(element_type, ElementType::F32 | ElementType::F64),
            Self::Divide | Self::Power | Self::Subtract => &[Signed, Unsigned, Float, Complex],
            Self::Remainder => &[Signed, Unsigned, Float],
            Self::Atan2 => &[Float, Complex],
            Self::And | Self::Or | Self::Xor => &[Pred, Signed, Unsigned],
            Self::Mulhi | Self::ShiftLeft | Self::ShiftRightArithmetic | Self::ShiftRightLogical => &[Signed, Unsigned],
        };
        classes.contains(&element_type.class())
    }
}

impl<'a> Site<'a> {
    pub(super) fn unary(&self, op: UnaryOp) -> Inferred {
        let operand = self.array(0)?;
        let element_type = operand.element_type();
        require!(op.accepts(element_type), "is not defined on {element_type}");
        Ok(match op {
            UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag => retyped(operand, element_type.real_part()),
            UnaryOp::IsFinite => retyped(operand, ElementType::Pred),
            _ => operand.clone().into(),
        })
    }

    pub(super) fn binary(&self, op: BinaryOp) -> Inferred {
        let operand = self.alike(0, 1)?;
        require!(op.accepts(operand.element_type()), "is not defined on {}", operand.element_type());
        Ok(match (op, operand.element_type()) {
            (BinaryOp::Complex, ElementType::F32) => retyped(operand, ElementType::C64),
            (BinaryOp::Complex, _) => retyped(operand, ElementType::C128),
            _ => operand.clone().into(),
        })
    }

    pub(super) fn compare(&self, comparison_type: Option<ComparisonType>) -> Inferred {
        let operand = self.alike(0, 1)?;
        if let Some(order) = comparison_type {
            let fits = match operand.element_type().class() {
                Float | Complex => matches!(order, ComparisonType::Float | ComparisonType::TotalOrder),
                Signed => order == ComparisonType::Signed,
                Unsigned | Pred => order == ComparisonType::Unsigned,
            };
            require!(fits, "cannot use the order {} on {}", order.name(), operand.element_type());
        }
        Ok(retyped(operand, ElementType::Pred))
    }

    pub(super) fn select(&self) -> Inferred {
        let (condition, value) = (self.array(0)?, self.alike(1, 2)?);
        require!(condition.element_type() == ElementType::Pred, "needs pred to choose by, but has {condition}");
        if condition.rank() > 0 {
            require_same_dims(condition, value)?;
        }
        Ok(value.clone().into())
    }

    pub(super) fn clamp(&self) -> Inferred {
        let value = self.array(1)?;
        for bound in [self.array(0)?, self.array(2)?] {
            require_same_type(bound, value)?;
            if bound.rank() > 0 {
                require_same_dims(bound, value)?;
            }
        }
        Ok(value.clone().into())
    }

    pub(super) fn convert(&self) -> Inferred {
        Ok(retyped(self.array(0)?, self.declared_array()?.element_type()))
    }

    pub(super) fn stochastic_convert(&self) -> Inferred {
        let (value, random) = (self.array(0)?, self.array(1)?);
        require_same_dims(value, random)?;
        require!(value.element_type().is_float(), "converts floats, but has {value}");
        let fits = Some(random.element_type()) == ElementType::of(Unsigned, value.element_type().bits());
        require!(fits, "needs unsigned random bits as wide as the elements of {value}, but has {random}");
        self.convert()
    }

    pub(super) fn bitcast_convert(&self) -> Inferred {
        let (operand, to) = (self.array(0)?, self.declared_array()?.element_type());
        let from = operand.element_type();
        require!(from.is_complex() == to.is_complex(), "cannot turn {from} into {to}: only one is complex");
        let (narrow, wide) = (from.bits().min(to.bits()), from.bits().max(to.bits()));
        require!(wide % narrow == 0, "cannot turn {from} into {to}: neither width divides the other");
        let ratio = Size::Static((wide / narrow) as usize);
        if narrow == wide {
            Ok(retyped(operand, to))
        } else if from.bits() == wide {
            array_of(to, Size::all(operand).chain([ratio]))
        } else {
            let fits = Size::all(operand).last().is_some_and(|last| last.agrees(ratio));
            require!(fits, "needs a last dimension of {ratio} to make {to}, but has {operand}");
            array_of(to, Size::all(operand).take(operand.rank() - 1))
        }
    }

    pub(super) fn reduce_precision(&self, exponent_bits: u32) -> Inferred {
        let operand = self.array(0)?;
        require!(operand.element_type().is_float(), "is not defined on {}", operand.element_type());
        require!(exponent_bits >= 1, "needs at least one exponent bit");
        Ok(operand.clone().into())
    }

    pub(super) fn map(&self) -> Inferred {
        let arrays = self.arrays_of_one_size(0..self.operands.len())?;
        require_parameters(self.called[0], arrays.iter().map(|it| Shape::scalar(it.element_type())))?;
        let result = self.called[0].result_shape();
        let scalar = result.as_array().filter(|it| it.rank() == 0);
        require!(scalar.is_some(), "needs a scalar from `{}`, which yields {result}", self.called[0].name());
        Ok(retyped(arrays[0], scalar.map_or(ElementType::Pred, ArrayShape::element_type)))
    }

    pub(super) fn rng(&self, distribution: RngDistribution) -> Inferred {
        let result = self.declared_array()?;
        let element_type = result.element_type();
        require!(self.operands.len() == 2, "takes 2 operands, but has {}", self.operands.len());
        self.scalar(0, element_type).and(self.scalar(1, element_type))?;
        let fits = element_type.is_float() || distribution == RngDistribution::Uniform && !element_type.is_complex();
        require!(fits, "cannot draw {element_type} from {}", distribution.name());
        Ok(result.clone().into())
    }

    pub(super) fn rng_bit_generator(&self) -> Inferred {
        let declared = self.declared()?;
        let (state, bits) = (self.array(0)?, declared.at(&[1]).and_then(Shape::as_array));
        // XLA also has a form that yields only the bits.
        if let Shape::Array(_) = declared {
            return Ok(declared.clone());
        }
        require!(bits.is_some(), "yields a state and an array, but is declared as {declared}");
        Ok(Shape::tuple([state].into_iter().chain(bits).map(|it| it.clone().into())))
    }

    /// Two operands that must have one shape.
    pub(super) fn alike(&self, first: usize, second: usize) -> Inferred<&'a ArrayShape> {
        let (a, b) = (self.array(first)?, self.array(second)?);
        require_same_type(a, b)?;
        require_same_dims(a, b)?;
        Ok(if a.is_static() && !b.is_static() { b } else { a })
    }

    /// Operands that must have the same dimensions.
    pub(super) fn arrays_of_one_size(
        &self,
        positions: std::ops::Range<usize>,
    ) -> Inferred<smallvec::SmallVec<[&'a ArrayShape; 4]>> {
        let first = self.array(positions.start)?;
        positions.map(|at| self.array(at).and_then(|it| require_same_dims(first, it).map(|()| it))).collect()
    }
}
