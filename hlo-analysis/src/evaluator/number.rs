//! The three wide types in which products are summed.

use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};

use hlo_ir::{ArrayShape, ElementType, Literal, Scalar};
use num_complex::Complex64;

use super::{array, complex};

/// Holds every value of a class of element types. Integers wrap, as their results would anyway.
pub(super) trait Number: Copy + Default + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    fn from_scalar(value: Scalar) -> Self;

    fn to_scalar(self) -> Scalar;

    /// The elements of `array`, in row-major order.
    fn load(array: &Literal) -> Vec<Self> {
        array::scalars(array).map(Self::from_scalar).collect()
    }

    /// An array of `values`, each rounded or wrapped once.
    fn store(ty: ElementType, dims: &[usize], values: &[Self]) -> Literal {
        Literal::from_fn(ArrayShape::new(ty, dims), |position| values[position].to_scalar())
    }

    fn inner_product(left: &[Self], right: &[Self]) -> Self {
        left.iter().zip(right).fold(Self::default(), |sum, (&left, &right)| sum + left * right)
    }
}

/// A [`Number`] with division.
pub(super) trait Field: Number {
    fn divide(self, divisor: Self) -> Self;

    fn conjugate(self) -> Self;
}

impl Number for Wrapping<i64> {
    fn from_scalar(value: Scalar) -> Self {
        Self(value.to_bits(ElementType::S64) as i64)
    }

    fn to_scalar(self) -> Scalar {
        self.0.into()
    }
}

impl Number for f64 {
    fn from_scalar(value: Scalar) -> Self {
        value.to_f64()
    }

    fn to_scalar(self) -> Scalar {
        self.into()
    }
}

impl Field for f64 {
    fn divide(self, divisor: Self) -> Self {
        self / divisor
    }

    fn conjugate(self) -> Self {
        self
    }
}

impl Number for Complex64 {
    fn from_scalar(value: Scalar) -> Self {
        value.to_complex()
    }

    fn to_scalar(self) -> Scalar {
        self.into()
    }
}

impl Field for Complex64 {
    fn divide(self, divisor: Self) -> Self {
        complex::divide(self, divisor)
    }

    fn conjugate(self) -> Self {
        self.conj()
    }
}

/// Calls a generic function with the [`Number`] that suits an element type.
macro_rules! with_number {
    ($ty:expr, $function:ident($($argument:expr),*)) => {
        match $ty {
            ty if ty.is_complex() => $function::<num_complex::Complex64>($($argument),*),
            ty if ty.is_float() => $function::<f64>($($argument),*),
            _ => $function::<std::num::Wrapping<i64>>($($argument),*),
        }
    };
}

pub(super) use with_number;
