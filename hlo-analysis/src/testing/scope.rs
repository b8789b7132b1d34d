//! One computation in the making: the values that it has so far, and the finding of operands among them.

use std::cell::RefCell;
use std::sync::Arc;

use hlo_ir::{ArrayShape, Builder, Dims, ElementType, Literal, Scalar, ShardingKind};
use num_complex::Complex64;

use super::random::Random;
use super::value::{Value, capacity, rounds, takes_inexact};
use super::{Family, ProgramOptions};

/// What all computations of a program share.
pub(super) struct Shared<'o> {
    pub random: Random,
    pub options: &'o ProgramOptions,
    pub arguments: RefCell<Vec<Vec<Literal>>>,
}

pub(super) struct Scope<'s, 'b> {
    pub b: &'s Builder<'b>,
    pub random: &'s Random,
    pub options: &'s ProgramOptions,
    shared: &'s Shared<'s>,
    pool: RefCell<Vec<Value>>,
    /// The loops, branches and calls around this computation.
    pub depth: usize,
    /// Whether all devices get here equally often, so that they can meet in a collective.
    pub is_uniform: bool,
}

/// Whether an operand must be free of rounding errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Any,
    Exact,
}

impl<'s, 'b> Scope<'s, 'b> {
    pub fn entry(b: &'s Builder<'b>, shared: &'s Shared<'s>) -> Self {
        let (random, options) = (&shared.random, shared.options);
        Self { b, random, options, shared, pool: RefCell::default(), depth: 0, is_uniform: true }
    }

    /// The scope of a called computation, which starts with `values`.
    pub fn inner<'t, 'c>(&'t self, b: &'t Builder<'c>, values: &[Value], is_uniform: bool) -> Scope<'t, 'c> {
        let (pool, is_uniform) = (RefCell::new(values.to_vec()), self.is_uniform && is_uniform);
        Scope { pool, depth: self.depth + 1, is_uniform, ..Scope::entry(b, self.shared) }
    }

    pub fn take_steps(&self, count: usize) {
        for _ in 0..count {
            match self.random.choose(&self.options.families) {
                Family::Inexact => self.inexact(),
                Family::Movement => self.movement(),
                Family::Indexing => self.indexing(),
                Family::Reduction => self.reduction(),
                Family::Dot => self.dot(),
                Family::Convolution => self.convolution(),
                Family::Sort => self.sort(),
                Family::Control if self.depth < 2 => self.control(),
                Family::Rare => self.rare(),
                Family::Collective if self.device_count() > 1 => self.collective(),
                Family::Elementwise | Family::Control | Family::Collective => self.elementwise(),
            }
        }
    }

    pub fn device_count(&self) -> usize {
        self.options.replicas * self.options.partitions
    }

    /// Offers `value` to later steps.
    pub fn keep(&self, value: Value) {
        self.pool.borrow_mut().push(value);
    }

    /// The values that nothing uses, and a few that something does.
    pub fn results(&self) -> Vec<Value> {
        let is_unused = |it: &Value| self.b.computation()[it.id].users().is_empty();
        self.pool.borrow().iter().copied().filter(|it| is_unused(it) || self.random.one_in(6)).collect()
    }

    /// A value that `accept`s, more likely a late one. Those that have grown too large or too vague are passed over.
    fn find(&self, need: Need, accept: impl Fn(Value) -> bool) -> Option<Value> {
        let is_usable = |it: Value| {
            (it.is_exact() || need == Need::Any && it.error < it.bound.min(4.0) / 16.0)
                && self.dims(it).iter().map(|&size| size.max(1)).product::<usize>() <= 2 * self.options.element_limit
        };
        let found: Vec<_> = self.pool.borrow().iter().copied().filter(|&it| is_usable(it) && accept(it)).collect();
        (!found.is_empty()).then(|| found[self.random.below(found.len()).max(self.random.below(found.len()))])
    }

    /// Any value, old or new.
    pub fn pick(&self, need: Need) -> Value {
        let old = self.find(need, |_| true).filter(|_| self.depth > 0 || !self.random.one_in(5));
        old.unwrap_or_else(|| self.fresh(self.any_type(), &self.any_dims()))
    }

    /// A value whose type `accept`s, which must hold for `f32` or `s32`.
    pub fn pick_typed(&self, need: Need, accept: impl Fn(ElementType) -> bool) -> Value {
        let value = self.pick(need);
        if accept(self.ty(value)) {
            return value;
        }
        let ty = [self.any_type(), ElementType::F32].into_iter().find(|&it| accept(it)).unwrap_or(ElementType::S32);
        self.convert(if takes_inexact(ty) { value } else { self.pick(Need::Exact) }, ty)
    }

    /// A value that has dimensions, none of them empty.
    pub fn pick_filled(&self, need: Need) -> Value {
        let value = self.pick(need);
        let dims = self.dims(value);
        if dims.is_empty() || dims.contains(&0) {
            return self.shaped(need, self.ty(value), &[self.small_size(), self.small_size()]);
        }
        value
    }

    pub fn like(&self, need: Need, model: Value) -> Value {
        self.shaped(need, self.ty(model), &self.dims(model))
    }

    /// A value of this shape: an old one as it is, a broadcast, a new one, or an old one cut or repeated to size.
    pub fn shaped(&self, need: Need, ty: ElementType, dims: &[usize]) -> Value {
        let (b, random) = (self.b, self.random);
        let need = if takes_inexact(ty) { need } else { Need::Exact };
        let alike =
            |same_type: bool| self.find(need, |it| *self.dims(it) == *dims && (!same_type || self.ty(it) == ty));
        if let Some(value) = alike(!random.one_in(3)).filter(|_| !random.one_in(4)) {
            return self.convert(value, ty);
        }
        if !dims.is_empty() && random.one_in(4) {
            let kept = random.positions(random.below(dims.len()), dims.len());
            let part = self.shaped(need, ty, &kept.iter().map(|&it| dims[it]).collect::<Dims>());
            return part.moved(b.broadcast(part.id, dims, &kept));
        }
        let source = self.find(need, |it| !self.dims(it).contains(&0)).filter(|_| self.depth > 0 || random.one_in(3));
        let Some(source) = source else {
            return self.fresh(ty, dims);
        };
        let (have, want) = (self.dims(source).iter().product::<usize>(), dims.iter().product::<usize>());
        let copies = want.div_ceil(have).max(1);
        let flat = b.reshape(source.id, &[have]);
        let repeated =
            if copies > 1 { b.reshape(b.broadcast(flat, &[copies, have], &[1]), &[copies * have]) } else { flat };
        let start = random.within(0..=copies * have - want);
        self.convert(source.moved(b.reshape(b.slice_along(repeated, 0, start..start + want), dims)), ty)
    }

    /// An `s32[]` from `-margin` up to `limit + margin`, exclusive, or an array of them.
    pub fn index(&self, dims: &[usize], limit: usize, margin: usize) -> Value {
        let (b, any) = (self.b, self.shaped(Need::Exact, ElementType::S32, dims));
        Value::integer(b.sub(b.rem(b.and(any.id, 0xffff), (limit + 2 * margin).max(1)), margin))
    }

    /// A parameter, a constant or an iota.
    pub fn fresh(&self, ty: ElementType, dims: &[usize]) -> Value {
        let (b, shape) = (self.b, ArrayShape::new(ty, dims));
        let bound = capacity(ty).min(6.0);
        if self.depth == 0 && !self.random.one_in(5) {
            return Value::exact(self.parameter(shape, bound), bound);
        }
        let dimension = self.random.below(dims.len().max(1));
        match dims.get(dimension) {
            Some(&size) if size as f64 <= capacity(ty) && ty != ElementType::Pred && self.random.one_in(3) => {
                Value::exact(b.iota(ty, dims, dimension), size as f64)
            }
            _ if self.random.one_in(3) => Value::exact(b.full(ty, dims, self.random.signed(-1..=2)), 2.0),
            _ => Value::exact(b.constant(self.literal(shape, bound)), bound),
        }
    }

    /// Some parameters are the same on all replicas, or on all devices, and say so.
    fn parameter(&self, shape: ArrayShape, bound: f64) -> hlo_ir::InstructionId {
        let (all, partitions) = (self.device_count(), self.options.partitions);
        let distinct = self.random.choose(&[all, all, partitions, 1]);
        let values: Vec<_> = (0..distinct).map(|_| self.literal(shape.clone(), bound)).collect();
        let mut arguments = self.shared.arguments.borrow_mut();
        arguments.iter_mut().zip(values.iter().cycle()).for_each(|(arguments, value)| arguments.push(value.clone()));
        let mut computation = self.b.computation_mut();
        let id = computation.add_parameter(format!("p{}", arguments[0].len() - 1), shape);
        if distinct < all {
            computation[id].annotations_mut().parameter_replication = Some(vec![true]);
        }
        if distinct < partitions {
            computation[id].set_sharding(Some(Arc::new(ShardingKind::Replicated.into())));
        }
        id
    }

    fn literal(&self, shape: ArrayShape, bound: f64) -> Literal {
        let (ty, random) = (shape.element_type(), self.random);
        let whole = |bound: f64| random.signed(-bound as i64..=bound as i64);
        let wide = !rounds(ty) && random.one_in(3);
        Literal::from_fn(shape, |_| match ty.integer_range() {
            _ if ty == ElementType::Pred => Scalar::Pred(random.one_in(2)),
            _ if ty.is_complex() => Complex64::new(whole(bound / 2.0) as f64, whole(bound / 2.0) as f64).into(),
            Some((least, greatest)) if wide => {
                Scalar::Signed(random.choose(&[least as i64, greatest as i64, -1, 0, random.bits() as i64]))
            }
            _ => Scalar::Signed(whole(bound)),
        })
    }

    pub fn any_type(&self) -> ElementType {
        self.random.choose(&self.options.element_types)
    }

    pub fn small_size(&self) -> usize {
        self.random.within(1..=5)
    }

    /// Mostly small, but also empty, or long enough to fill vectors and leave a remainder.
    pub fn any_size(&self) -> usize {
        match self.random.below(40) {
            0 if self.options.zero_sizes => 0,
            1..=6 => self.random.choose(&[8, 16, 17, 32, 33, 67]),
            7 => self.random.within(1..=self.options.element_limit),
            _ => self.random.within(1..=7),
        }
    }

    pub fn any_dims(&self) -> Dims {
        self.dims_within(self.random.choose(&[0, 1, 1, 2, 2, 2, 3, 3, 4]), self.options.element_limit)
    }

    pub fn dims_within(&self, rank: usize, mut room: usize) -> Dims {
        let size = |_| {
            let size = self.any_size().min(room.max(1));
            room /= size.max(1);
            size
        };
        let sizes: Dims = (0..rank).map(size).collect();
        self.random.permutation(rank).iter().map(|&it| sizes[it]).collect()
    }
}
