//! Building blocks on stacks of matrices, `[batch, rows, columns]`, and of vectors, `[batch, length]`.

use std::ops::Range;

use hlo_ir::{BinaryOp, Builder, DotDimensions, ElementType, InstructionId, Op, UnaryOp};

type Id = InstructionId;

/// The dimension that runs along a column.
pub(super) const ROWS: usize = 1;
/// The dimension that runs along a row.
pub(super) const COLUMNS: usize = 2;

pub(super) trait Matrices<'a> {
    fn builder(&self) -> &Builder<'a>;

    /// The index along `dimension` of each element of an array of `dims`.
    fn index(&self, dims: &[usize], dimension: usize) -> Id {
        self.builder().iota(ElementType::S32, dims, dimension)
    }

    fn on_diagonal(&self, dims: &[usize]) -> Id {
        self.builder().eq(self.index(dims, dims.len() - 2), self.index(dims, dims.len() - 1))
    }

    fn in_triangle(&self, dims: &[usize], lower: bool) -> Id {
        let (b, row, column) = (self.builder(), self.index(dims, ROWS), self.index(dims, COLUMNS));
        if lower { b.ge(row, column) } else { b.le(row, column) }
    }

    fn diagonal(&self, a: Id) -> Id {
        let b = self.builder();
        b.reduce(b.select(self.on_diagonal(&b.dims(a)), a, 0), BinaryOp::Add, &[ROWS])
    }

    fn block(&self, a: Id, rows: Range<usize>, columns: Range<usize>) -> Id {
        let b = self.builder();
        b.slice_along(b.slice_along(a, ROWS, rows), COLUMNS, columns)
    }

    /// What is left of `a` at `index` along `dimension`, without that dimension.
    fn at(&self, a: Id, dimension: usize, index: Id) -> Id {
        let b = self.builder();
        let mut dims = b.dims(a);
        dims.remove(dimension);
        b.reshape(b.dynamic_slice_along(a, dimension, index, 1), &dims)
    }

    /// `a` with `value` at `index` along `dimension`.
    fn with(&self, a: Id, dimension: usize, index: Id, value: Id) -> Id {
        let b = self.builder();
        let mut dims = b.dims(a);
        dims[dimension] = 1;
        b.dynamic_update_along(a, b.reshape(value, &dims), dimension, index)
    }

    /// An array like `model` that repeats `value`: one number for each of the batch, or a vector along `dimension`.
    fn along(&self, value: Id, dimension: usize, model: Id) -> Id {
        let b = self.builder();
        b.broadcast(value, &b.dims(model), &[0, dimension][..b.rank(value)])
    }

    /// As [`Matrices::along`], for one number for each of the batch.
    fn each(&self, value: Id, model: Id) -> Id {
        self.along(value, 0, model)
    }

    /// The outer product of two vectors, shaped like `model`.
    fn outer(&self, column: Id, row: Id, model: Id) -> Id {
        self.builder().mul(self.along(column, ROWS, model), self.along(row, COLUMNS, model))
    }

    /// The product that sums over dimension `left` of `x` and `right` of `y`.
    fn contracted(&self, x: Id, left: usize, y: Id, right: usize) -> Id {
        let [lhs_contracting, rhs_contracting, lhs_batch, rhs_batch] = [left, right, 0, 0].map(|it| [it][..].into());
        self.builder().dot(x, y, DotDimensions { lhs_contracting, rhs_contracting, lhs_batch, rhs_batch })
    }

    fn transposed(&self, a: Id) -> Id {
        self.builder().transpose(a, &[0, COLUMNS, ROWS])
    }

    fn real(&self, x: Id) -> Id {
        let b = self.builder();
        if b.element_type(x).is_complex() { b.unary(UnaryOp::Real, x) } else { x }
    }

    fn conjugate(&self, x: Id) -> Id {
        let b = self.builder();
        if !b.element_type(x).is_complex() {
            return x;
        }
        b.binary(BinaryOp::Complex, b.unary(UnaryOp::Real, x), b.unary(UnaryOp::Negate, b.unary(UnaryOp::Imag, x)))
    }

    fn magnitude(&self, x: Id) -> Id {
        self.builder().unary(UnaryOp::Abs, x)
    }

    /// `x` over its magnitude, or 1 if it is zero.
    fn phase(&self, x: Id) -> Id {
        let b = self.builder();
        b.select(b.eq(x, 0), 1, b.unary(UnaryOp::Sign, x))
    }

    /// The real `x` in the type of `model`.
    fn typed_like(&self, x: Id, model: Id) -> Id {
        let b = self.builder();
        b.convert(x, b.element_type(model))
    }

    /// The Euclidean length along the last dimensions, from `first` on. It does not overflow on the way.
    fn norm(&self, x: Id, first: usize) -> Id {
        let b = self.builder();
        let (sizes, dims) = (self.magnitude(x), b.dims(x));
        let (kept, summed): (Vec<_>, Vec<_>) = (0..dims.len()).partition(|&it| it < first);
        let greatest = b.reduce(sizes, BinaryOp::Maximum, &summed);
        let scale = b.select(b.gt(greatest, 0), greatest, 1);
        let shares = b.div(sizes, b.broadcast(scale, &dims, &kept));
        b.mul(scale, b.unary(UnaryOp::Sqrt, b.reduce(b.mul(shares, shares), BinaryOp::Add, &summed)))
    }

    /// The first index along the last dimension at which `holds` is true, or else the length.
    fn first_where(&self, holds: Id) -> Id {
        let b = self.builder();
        let dims = b.dims(holds);
        let last = dims.len() - 1;
        b.reduce(b.select(holds, self.index(&dims, last), dims[last]), BinaryOp::Minimum, &[last])
    }

    /// LAPACK's status: one more than the first index at which `fails` is true, or else 0.
    fn first_failure(&self, fails: Id) -> Id {
        let b = self.builder();
        b.rem(b.add(self.first_where(fails), 1), b.dims(fails)[1] + 1)
    }

    /// The rows of each matrix in the order that a vector of indices gives.
    fn rows_in_order(&self, a: Id, order: Id) -> Id {
        let b = self.builder();
        let gather = hlo_ir::Gather {
            offset_dims: [COLUMNS][..].into(),
            collapsed_slice_dims: [ROWS][..].into(),
            start_index_map: [ROWS][..].into(),
            index_vector_dim: 2,
            operand_batching_dims: [0][..].into(),
            start_indices_batching_dims: [0][..].into(),
            slice_sizes: [1, 1, b.dims(a)[COLUMNS]][..].into(),
            indices_are_sorted: false,
        };
        b.emit(Op::Gather(Box::new(gather)), &[a, order])
    }
}

impl<'a> Matrices<'a> for Builder<'a> {
    fn builder(&self) -> &Self {
        self
    }
}
