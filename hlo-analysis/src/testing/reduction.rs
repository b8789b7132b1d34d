//! Steps that apply a scalar computation: reductions, windows and sorts.

use hlo_ir::{
    BinaryOp, Dims, Direction, ElementClass, ElementType, FftType, InstructionId, Op, Scalar, Shape, WindowDimension,
};

use super::scope::{Need, Scope};
use super::value::{Value, rounding};

impl Scope<'_, '_> {
    /// An op that folds `terms` elements of `value` to the same result in any order, and `value` made ready for it.
    pub fn foldable(&self, value: Value, terms: usize) -> (BinaryOp, Value) {
        use BinaryOp::*;
        let op = self.random.choose(match self.ty(value).class() {
            ElementClass::Pred => &[And, Or][..],
            ElementClass::Signed | ElementClass::Unsigned => &[Add, Add, Add, Multiply, Maximum, Minimum, Or, Xor],
            ElementClass::Float => &[Add, Add, Add, Maximum, Minimum],
            ElementClass::Complex => &[Add],
        });
        (op, if op == Add { self.summand(value, terms, 1) } else { value })
    }

    /// The value `id`, which folds up to `terms` elements of `of`.
    pub fn folded(&self, op: BinaryOp, id: InstructionId, of: Value, terms: usize) -> Value {
        if op == BinaryOp::Add { self.sum(id, of, terms) } else { of.moved(id) }
    }

    /// An initial value that may be folded in any number of times, and is never an infinite result.
    fn initial(&self, op: BinaryOp, ty: ElementType, may_be_empty: bool) -> InstructionId {
        let is_extreme = matches!(op, BinaryOp::Maximum | BinaryOp::Minimum);
        self.b.scalar(ty, op.identity(ty).filter(|_| !(is_extreme && may_be_empty)).unwrap_or(Scalar::Signed(0)))
    }

    pub fn reduction(&self) {
        match self.random.below(8) {
            0 => self.arg_max(),
            1 | 2 => self.reduce_window(),
            _ => self.reduce(),
        }
    }

    fn reduce(&self) {
        let (b, value) = (self.b, self.pick(Need::Any));
        let dims = self.dims(value);
        let dimensions = self.random.positions(self.random.within(dims.len().min(1)..=dims.len()), dims.len());
        let kept: Dims = (0..dims.len()).filter(|it| !dimensions.contains(it)).collect();
        let terms = dimensions.iter().map(|&it| dims[it]).product();
        let (op, value) = self.foldable(value, terms);
        let ty = self.ty(value);
        let operands = [value.id, self.initial(op, ty, terms == 0)];
        let id = b.emit_calling(Op::Reduce { dimensions }, &operands, &[b.reducer(op, ty)]);
        let result = self.folded(op, id, value, terms);
        self.keep(result);
        // As in a softmax or a normalisation.
        if ty != ElementType::Pred && self.random.one_in(3) {
            self.keep(self.add(BinaryOp::Subtract, value, result.moved(b.broadcast(id, &dims, &kept))));
        }
    }

    fn pick_ordered(&self) -> Value {
        let value = self.pick_filled(Need::Exact);
        if self.ty(value).is_complex() { self.convert(value, ElementType::F32) } else { value }
    }

    fn arg_max(&self) {
        let (b, value) = (self.b, self.pick_ordered());
        let (ty, dims) = (self.ty(value), self.dims(value));
        let dimension = self.random.below(dims.len());
        let parameters = [ty, ElementType::S32, ty, ElementType::S32].map(Shape::scalar);
        let reducer = b.callee("arg_max", &parameters, |b, p| {
            let first = b.or(b.gt(p[0], p[2]), b.and(b.eq(p[0], p[2]), b.lt(p[1], p[3])));
            b.tuple(&[b.select(first, p[0], p[2]), b.select(first, p[1], p[3])])
        });
        let initial = [self.initial(BinaryOp::Maximum, ty, false), b.scalar(ElementType::S32, i32::MAX)];
        let operands = [value.id, b.iota(ElementType::S32, &dims, dimension), initial[0], initial[1]];
        let both = b.emit_calling(Op::Reduce { dimensions: Dims::from_elem(dimension, 1) }, &operands, &[reducer]);
        self.keep(value.moved(b.element(both, 0)));
        self.keep(Value::integer(b.element(both, 1)));
    }

    /// A window that fits a dimension of `size`, which is not 0.
    pub fn window(&self, size: usize, may_dilate: bool) -> WindowDimension {
        let random = self.random;
        let dilation = || if may_dilate && random.one_in(6) { 2 } else { 1 };
        let mut window = WindowDimension {
            stride: random.choose(&[1, 1, 2, 3]),
            padding_low: random.choose(&[0, 0, 1, 2]),
            padding_high: random.choose(&[0, 0, 1, if size > 1 && may_dilate { -1 } else { 0 }]),
            window_dilation: dilation(),
            base_dilation: dilation(),
            ..WindowDimension::of_size(1)
        };
        let padded = ((size - 1) * window.base_dilation + 1) as i64 + window.padding_low + window.padding_high;
        window.size = random.within(1..=((padded as usize - 1) / window.window_dilation + 1).min(3));
        window
    }

    fn reduce_window(&self) {
        let (b, value) = (self.b, self.pick_filled(Need::Any));
        let dims = self.dims(value);
        let mut window = vec![WindowDimension::of_size(1); dims.len()];
        let along = self.random.below(dims.len());
        if dims[along] < 70 && self.random.one_in(3) {
            // A cumulative sum.
            window[along] =
                WindowDimension { padding_low: dims[along] as i64 - 1, ..WindowDimension::of_size(dims[along]) };
        } else {
            for dimension in [along, self.random.below(dims.len())] {
                window[dimension] = self.window(dims[dimension], true);
            }
        }
        let terms = window.iter().map(|it| it.size).product();
        let (op, value) = self.foldable(value, terms);
        let (ty, window) = (self.ty(value), window.into());
        let id =
            b.emit_calling(Op::ReduceWindow { window }, &[value.id, self.initial(op, ty, true)], &[b.reducer(op, ty)]);
        self.keep(self.folded(op, id, value, terms));
    }

    pub fn sort(&self) {
        let (b, random, keys) = (self.b, self.random, self.pick_ordered());
        let dims = self.dims(keys);
        if random.one_in(3) {
            // Top-k tells the two zeros apart, and an integer becomes only one of them.
            let keys = self.convert(self.convert(keys, ElementType::S32), ElementType::F32);
            let op = Op::TopK { k: random.within(1..=dims[dims.len() - 1]), largest: !random.one_in(3) };
            let both = b.emit(op, &[keys.id]);
            self.keep(keys.moved(b.element(both, 0)));
            return self.keep(Value::integer(b.element(both, 1)));
        }
        let mut arrays = vec![keys];
        arrays.extend((0..random.below(3)).map(|_| self.shaped(Need::Any, self.any_type(), &dims)));
        let parameters: Vec<_> = arrays.iter().flat_map(|&it| [self.ty(it); 2]).map(Shape::scalar).collect();
        let direction = random.choose(&[Direction::Lt, Direction::Gt]);
        let less = b.callee("less", &parameters, |b, p| b.compare(direction, p[0], p[1]));
        let op = Op::Sort { dimension: random.below(dims.len()), is_stable: arrays.len() > 1 || random.one_in(2) };
        let sorted = b.elements(b.emit_calling(op, &super::value::ids(&arrays), &[less]));
        arrays.iter().zip(sorted).for_each(|(array, id)| self.keep(array.moved(id)));
    }

    pub fn rare(&self) {
        self.keep(match self.random.below(3) {
            0 => self.map(),
            1 => self.select_and_scatter(),
            _ => self.fft(),
        });
    }

    fn map(&self) -> Value {
        let (b, lhs) = (self.b, self.pick_typed(Need::Any, |ty| !ty.is_complex()));
        let rhs = self.like(Need::Any, lhs);
        let function = b.reducer(BinaryOp::Maximum, self.ty(lhs));
        Value::mixed(b.emit_calling(Op::Map, &[lhs.id, rhs.id], &[function]), &[lhs, rhs])
    }

    /// The gradient of max pooling. Windows overlap the array, since padding is never selected.
    fn select_and_scatter(&self) -> Value {
        let (b, ty) = (self.b, ElementType::F32);
        let value = self.convert(self.pick_filled(Need::Exact), ty);
        let (mut window, mut counts) = (Vec::new(), Dims::new());
        for &size in &self.dims(value) {
            let mut it = self.window(size, false);
            it.padding_low = it.padding_low.min(it.size as i64 - 1);
            it.padding_high =
                it.padding_high.max(it.size as i64 - it.padding_low - size as i64).min(it.size as i64 - 1);
            counts.push(((size as i64 + it.padding_low + it.padding_high) as usize - it.size) / it.stride + 1);
            window.push(it);
        }
        let terms = window.iter().map(|it| it.size).product();
        let source = self.summand(self.shaped(Need::Any, ty, &counts), terms, 1);
        let select = b.callee("select", &[ty; 2].map(Shape::scalar), |b, p| b.ge(p[0], p[1]));
        let (op, operands) = (Op::SelectAndScatter { window: window.into() }, [value.id, source.id, b.scalar(ty, 0)]);
        self.sum(b.emit_calling(op, &operands, &[select, b.reducer(BinaryOp::Add, ty)]), source, terms)
    }

    fn fft(&self) -> Value {
        let fft_type = self.random.choose(&[FftType::Fft, FftType::Ifft, FftType::Rfft]);
        let ty = if fft_type == FftType::Rfft { ElementType::F32 } else { ElementType::C64 };
        let dims: Dims = (0..self.random.within(1..=3)).map(|_| self.random.within(1..=8)).collect();
        let lengths: Dims = dims[self.random.below(dims.len())..].into();
        let terms = lengths.iter().product();
        let value = self.fit(self.shaped(Need::Any, ty, &dims), 16.0);
        let id = self.b.emit(Op::Fft { fft_type, lengths }, &[value.id]);
        self.sum(id, Value { error: value.error + 8.0 * rounding(ty, value.bound), ..value }, terms)
    }
}
