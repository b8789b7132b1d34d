//! Holds one value against another, within a tolerance.

use std::fmt;

use hlo_ir::{Dims, FloatFormat, Literal, Module, Scalar, Shape, ShapeIndex};
use num_complex::Complex64;

/// How far a floating-point element may be from the wanted one: the sum of three allowances.
///
/// NaN matches NaN, an infinity matches only itself, and integers and booleans are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// A fixed allowance.
    pub atol: f64,
    /// A share of the wanted element's magnitude.
    pub rtol: f64,
    /// A share of the largest finite magnitude in the wanted array.
    pub ntol: f64,
}

impl Tolerance {
    /// Only equal values match. The two zeros are equal.
    pub const EXACT: Self = Self::new(0.0, 0.0, 0.0);

    /// A tolerance with these allowances.
    pub const fn new(atol: f64, rtol: f64, ntol: f64) -> Self {
        Self { atol, rtol, ntol }
    }

    /// What two right ways of running `module` should meet: at the scale of each array, agreement in half the digits
    /// of the coarsest floating-point type that the module uses.
    pub fn for_module(module: &Module) -> Self {
        let instructions = module.iter().flat_map(|(_, computation)| computation.iter());
        let formats =
            instructions.filter_map(|(_, it)| it.shape().as_array()?.element_type().real_part().float_format());
        Self::new(0.0, 0.0, formats.map(FloatFormat::epsilon).fold(0.0, f64::max).sqrt().min(0.25))
    }
}

/// What [`compare`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Comparison {
    /// The largest difference between two elements, as a share of the largest finite magnitude in the wanted array,
    /// or as it is where that is zero. Infinite where a NaN or an infinity is not matched.
    pub largest_error: f64,
    /// The first array that is not within the tolerance.
    pub mismatch: Option<Mismatch>,
}

/// Where and how a value differs from the wanted one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Mismatch {
    /// Nesting, types or run-time dimensions differ.
    Shape {
        /// The part of the value.
        path: ShapeIndex,
        /// Its shape.
        got: Shape,
        /// The wanted shape.
        want: Shape,
    },
    /// Elements differ.
    Elements {
        /// The array within the value.
        path: ShapeIndex,
        /// How many of its elements differ.
        differing: usize,
        /// How many it has.
        total: usize,
        /// The index of the first that differs.
        index: Dims,
        /// That element.
        got: Scalar,
        /// The wanted element.
        want: Scalar,
    },
}

/// Compares two values. Layouts play no part, nor does the padding of dynamic dimensions.
///
/// ```
/// use hlo_analysis::{Tolerance, compare};
/// use hlo_ir::Literal;
///
/// let [got, want] = [[1.0, 2.5], [1.0, 2.0]].map(|it| Literal::from_slice::<f32>([2], &it).unwrap());
/// let mismatch = compare(&got, &want, Tolerance::EXACT).mismatch.unwrap();
/// assert_eq!(mismatch.to_string(), "result: 1 of 2 elements differ; at [1] got 2.5, want 2.0");
/// assert!(compare(&got, &want, Tolerance::new(0.0, 0.25, 0.0)).mismatch.is_none());
/// ```
pub fn compare(got: &Literal, want: &Literal, tolerance: Tolerance) -> Comparison {
    let mut comparison = Comparison::default();
    comparison.visit(got, want, tolerance, &mut ShapeIndex::new());
    comparison
}

impl Comparison {
    fn visit(&mut self, got: &Literal, want: &Literal, tolerance: Tolerance, path: &mut ShapeIndex) {
        let (got, want) = (&unpadded(got), &unpadded(want));
        match (got.as_tuple(), want.as_tuple()) {
            (Some(got), Some(want)) if got.len() == want.len() => {
                for (position, (got, want)) in got.iter().zip(want).enumerate() {
                    path.push(position);
                    self.visit(got, want, tolerance, path);
                    path.pop();
                }
            }
            _ if !got.shape().is_compatible(want.shape()) => {
                self.largest_error = f64::INFINITY;
                let (path, got, want) = (path.clone(), got.shape().clone(), want.shape().clone());
                self.mismatch.get_or_insert(Mismatch::Shape { path, got, want });
            }
            _ if got.bytes() == want.bytes() => {}
            _ => self.visit_elements(got, want, tolerance, path),
        }
    }

    fn visit_elements(&mut self, got: &Literal, want: &Literal, tolerance: Tolerance, path: &ShapeIndex) {
        let shape = want.array_shape();
        let total = shape.element_count();
        let magnitude = |position| magnitude(want.get(position).to_complex());
        let largest = (0..total).map(magnitude).filter(|it| it.is_finite()).fold(0.0, f64::max);
        let exact = !shape.element_type().real_part().is_float();
        let (mut first, mut differing) = (None, 0);
        for position in 0..total {
            let error = distance(got.get(position), want.get(position));
            self.largest_error = self.largest_error.max(if largest > 0.0 { error / largest } else { error });
            let allowed = || tolerance.atol + tolerance.rtol * magnitude(position) + tolerance.ntol * largest;
            if error > 0.0 && (exact || error.is_infinite() || error > allowed()) {
                first.get_or_insert(position);
                differing += 1;
            }
        }
        if let Some(position) = first {
            let index =
                shape.strides().iter().zip(shape.dims()).map(|(stride, size)| position / stride % size).collect();
            let (path, got, want) = (path.clone(), got.get(position), want.get(position));
            self.mismatch.get_or_insert(Mismatch::Elements { path, differing, total, index, got, want });
        }
    }
}

fn unpadded(value: &Literal) -> Literal {
    if value.dynamic_sizes().is_some() { crate::evaluator::strip_padding(value) } else { value.clone() }
}

fn magnitude(value: Complex64) -> f64 {
    value.re.hypot(value.im)
}

fn distance(got: Scalar, want: Scalar) -> f64 {
    if let (Some(got), Some(want)) = (got.as_integer(), want.as_integer()) {
        return (got - want).abs() as f64;
    }
    match (got.to_complex(), want.to_complex()) {
        (got, want) if got == want || got.is_nan() && want.is_nan() => 0.0,
        (got, want) if got.is_finite() && want.is_finite() => magnitude(got - want),
        _ => f64::INFINITY,
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Shape { path, .. } | Self::Elements { path, .. }) = self;
        f.write_str("result")?;
        path.iter().try_for_each(|step| write!(f, "[{step}]"))?;
        match self {
            Self::Shape { got, want, .. } => write!(f, ": got {got}, want {want}"),
            Self::Elements { differing, total, index, got, want, .. } => {
                write!(f, ": {differing} of {total} elements differ; at {index:?} got {got}, want {want}")
            }
        }
    }
}
