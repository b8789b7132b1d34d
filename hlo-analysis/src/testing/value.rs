//! What is known of a value, and the conversions that keep it true.

use hlo_ir::{BinaryOp, Dims, ElementType, InstructionId, Op, UnaryOp};

use super::scope::Scope;

/// An array. The numbers matter only for floats and complex numbers, since integer arithmetic is always exact.
#[derive(Clone, Copy)]
pub(super) struct Value {
    pub id: InstructionId,
    /// No element has a greater magnitude.
    pub bound: f64,
    /// No element is further from the true value. With 0, all are whole numbers, though a zero may have either sign.
    pub error: f64,
}

impl Value {
    pub fn exact(id: InstructionId, bound: f64) -> Self {
        Self { id, bound, error: 0.0 }
    }

    pub fn integer(id: InstructionId) -> Self {
        Self::exact(id, 1.0)
    }

    pub fn is_exact(&self) -> bool {
        self.error == 0.0
    }

    /// A value with this one's elements.
    pub fn moved(self, id: InstructionId) -> Self {
        Self { id, ..self }
    }

    /// A value whose every element is from one of `sources`.
    pub fn mixed(id: InstructionId, sources: &[Self]) -> Self {
        let greatest = |part: fn(&Self) -> f64| sources.iter().map(part).fold(0.0, f64::max);
        Self { id, bound: greatest(|it| it.bound), error: greatest(|it| it.error) }
    }
}

pub(super) fn ids(values: &[Value]) -> Vec<InstructionId> {
    values.iter().map(|it| it.id).collect()
}

/// Whether arithmetic in `ty` rounds.
pub(super) fn rounds(ty: ElementType) -> bool {
    ty.real_part().is_float()
}

/// Whether `ty` is precise enough for inexact values to say anything.
pub(super) fn takes_inexact(ty: ElementType) -> bool {
    rounds(ty) && ty.bits() >= 16
}

/// A magnitude up to which `ty` holds every whole number.
pub(super) fn capacity(ty: ElementType) -> f64 {
    let of_float = |format: hlo_ir::FloatFormat| (2.0 / format.epsilon()).min(format.max_finite()).min(1e6).floor();
    ty.real_part().float_format().map_or(f64::INFINITY, of_float)
}

/// The error of rounding once to `ty`, at magnitudes up to `bound`.
pub(super) fn rounding(ty: ElementType, bound: f64) -> f64 {
    ty.real_part().float_format().map_or(0.0, |format| format.epsilon() * bound.max(1.0))
}

impl Scope<'_, '_> {
    pub fn ty(&self, value: Value) -> ElementType {
        self.b.element_type(value.id)
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.b.dims(value.id)
    }

    /// `value`, folded or clamped to magnitudes of at most `limit` if it is not an integer. `limit` is at least 1.
    pub fn fit(&self, value: Value, limit: f64) -> Value {
        let (b, ty) = (self.b, self.ty(value));
        if !rounds(ty) || value.bound <= limit {
            return value;
        }
        let bound = limit.min(capacity(ty) - 1.0).min(11.0).floor();
        if ty.is_complex() {
            let part = |op, bound| self.fit(value.moved(b.unary(op, value.id)), bound).id;
            let real = part(UnaryOp::Real, (bound / 2.0).ceil());
            let imaginary = if bound < 2.0 { b.full_like(real, 0) } else { part(UnaryOp::Imag, (bound / 2.0).floor()) };
            return Value { id: b.binary(BinaryOp::Complex, real, imaginary), bound, error: 2.0 * value.error };
        }
        let folds = value.is_exact() && self.random.one_in(2);
        Value {
            id: if folds { b.rem(value.id, bound + 1.0) } else { self.clamp(value, -bound, bound) },
            bound,
            ..value
        }
    }

    pub fn clamp(&self, value: Value, low: f64, high: f64) -> InstructionId {
        let (b, ty) = (self.b, self.ty(value));
        match self.random.one_in(2) {
            true => b.min(b.max(value.id, low), high),
            false => b.emit(Op::Clamp, &[b.scalar(ty, low), value.id, b.scalar(ty, high)]),
        }
    }

    /// `value` in another type. An inexact one needs a type that takes such.
    pub fn convert(&self, value: Value, to: ElementType) -> Value {
        let (b, from) = (self.b, self.ty(value));
        if from == to {
            value
        } else if from.is_complex() && !to.is_complex() {
            self.convert(value.moved(b.unary(self.random.choose(&[UnaryOp::Real, UnaryOp::Imag]), value.id)), to)
        } else if !rounds(to) || from == ElementType::Pred {
            Value::integer(b.convert(value.id, to))
        } else if !rounds(from) {
            let bound = capacity(to).min(6.0);
            Value::exact(b.convert(b.rem(b.convert(value.id, ElementType::S32), bound + 1.0), to), bound)
        } else {
            let value = self.fit(value, capacity(to));
            self.rounded(value.moved(b.convert(value.id, to)), 1)
        }
    }

    /// `value` after `count` roundings, which leave whole numbers within the type's capacity as they are.
    pub fn rounded(&self, value: Value, count: usize) -> Value {
        if value.is_exact() {
            return value;
        }
        Value { error: value.error + count as f64 * rounding(self.ty(value), value.bound + value.error), ..value }
    }

    /// `value`, small enough that any sum of `terms` products of `factors` such elements stays within capacity.
    /// A type that is too narrow for that becomes `f32`.
    pub fn summand(&self, value: Value, terms: usize, factors: i32) -> Value {
        let room = |ty| (capacity(ty) / terms.max(1) as f64).powf(f64::from(factors).recip());
        let value = if room(self.ty(value)) < 1.0 { self.convert(value, ElementType::F32) } else { value };
        self.fit(value, room(self.ty(value)))
    }

    /// The value `id`, whose elements are sums of up to `terms` elements of `of`.
    pub fn sum(&self, id: InstructionId, of: Value, terms: usize) -> Value {
        let count = terms.max(1) as f64;
        self.rounded(Value { id, bound: of.bound * count, error: of.error * count }, terms)
    }

    /// The value `id`, whose elements are products of one of `lhs` and one of `rhs`.
    pub fn product(&self, id: InstructionId, lhs: Value, rhs: Value) -> Value {
        let error = lhs.error * (rhs.bound + rhs.error) + rhs.error * lhs.bound;
        self.rounded(Value { id, bound: lhs.bound * rhs.bound, error }, 3)
    }
}
