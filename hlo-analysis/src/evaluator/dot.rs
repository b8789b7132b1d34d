//! `dot`, and its ragged and scaled forms. Precision settings only allow less accuracy, and are not used.

use hlo_ir::{ArrayShape, Dims, DotDimensions, ElementType, Literal, RaggedDot};

use super::array::{self, View, dims};
use super::number::{Number, with_number};
use super::{dynamic, movement};

/// Both operands as stacks of rows that run along the contracted dimensions.
struct Rows<T> {
    /// Ordered by batch, free and contracted dimensions.
    lhs: Vec<T>,
    /// Ordered by group, batch, free and contracted dimensions.
    rhs: Vec<T>,
    batch: Dims,
    lhs_free: Dims,
    rhs_free: Dims,
    contracted: Dims,
}

impl<T: Number> Rows<T> {
    fn new(lhs: &Literal, rhs: &Literal, roles: &DotDimensions, rhs_group: &[usize]) -> Self {
        let (mut lhs, mut rhs) = (lhs.clone(), rhs.clone());
        let pairs = roles.lhs_batch.iter().zip(&roles.rhs_batch);
        let pairs = pairs.chain(roles.lhs_contracting.iter().zip(&roles.rhs_contracting));
        dynamic::crop_pairs(&mut lhs, &mut rhs, pairs.map(|(&left, &right)| (left, right)));
        let (lhs_free, mut rhs_free) = (roles.lhs_free(dims(&lhs).len()), roles.rhs_free(dims(&rhs).len()));
        rhs_free.retain(|it| !rhs_group.contains(it));
        let load = |operand, order: &[&[usize]]| T::load(&movement::transpose(operand, &order.concat()));
        Self {
            lhs: load(&lhs, &[&roles.lhs_batch, &lhs_free, &roles.lhs_contracting]),
            rhs: load(&rhs, &[rhs_group, &roles.rhs_batch, &rhs_free, &roles.rhs_contracting]),
            batch: array::pick(dims(&lhs), &roles.lhs_batch),
            lhs_free: array::pick(dims(&lhs), &lhs_free),
            rhs_free: array::pick(dims(&rhs), &rhs_free),
            contracted: array::pick(dims(&lhs), &roles.lhs_contracting),
        }
    }

    /// The result, with `leading` dimensions in front, from a function of the flattened leading index, the flattened
    /// batch, the number of the left row among all batches, and that of the right row within its batch.
    fn result(&self, ty: ElementType, leading: &[usize], element: impl Fn([usize; 4]) -> T) -> Literal {
        let [batches, rows, columns] = [&self.batch, &self.lhs_free, &self.rhs_free].map(|it| array::count(it));
        let sizes = [leading, &self.batch, &self.lhs_free, &self.rhs_free].concat();
        Literal::from_fn(ArrayShape::new(ty, sizes), |position| {
            let (outer, column) = (position / columns, position % columns);
            let row = outer % (batches * rows);
            element([outer / (batches * rows), row / rows, row, column]).to_scalar()
        })
    }

    fn left(&self, row: usize) -> &[T] {
        let depth = array::count(&self.contracted);
        &self.lhs[row * depth..][..depth]
    }

    fn right(&self, group: usize, batch: usize, column: usize) -> &[T] {
        let [batches, columns, depth] = [&self.batch, &self.rhs_free, &self.contracted].map(|it| array::count(it));
        &self.rhs[((group * batches + batch) * columns + column) * depth..][..depth]
    }
}

pub(super) fn dot(lhs: &Literal, rhs: &Literal, roles: &DotDimensions, ty: ElementType) -> Literal {
    with_number!(ty, dot_in(lhs, rhs, roles, ty))
}

fn dot_in<T: Number>(lhs: &Literal, rhs: &Literal, roles: &DotDimensions, ty: ElementType) -> Literal {
    let rows = Rows::<T>::new(lhs, rhs, roles, &[]);
    rows.result(ty, &[], |[_, batch, row, column]| T::inner_product(rows.left(row), rows.right(0, batch, column)))
}

/// Each scale covers an equal block of its operand along every dimension; a scalar covers all of it.
pub(super) fn scaled_dot(operands: &[Literal], roles: &DotDimensions, ty: ElementType) -> Literal {
    let scaled = |operand: &Literal, scale: &Literal| {
        let (values, scales, view) = (f64::load(operand), f64::load(scale), View::of(scale));
        let block_of = |index: Dims| -> Dims {
            (0..view.dims.len()).map(|it| index[it] * view.dims[it] / dims(operand)[it]).collect()
        };
        let factors = array::indices(dims(operand)).map(|index| scales.get(view.position(&block_of(index))));
        let products: Vec<_> =
            values.iter().zip(factors).map(|(value, factor)| value * factor.unwrap_or(&0.0)).collect();
        f64::store(ElementType::F64, dims(operand), &products)
    };
    dot_in::<f64>(&scaled(&operands[0], &operands[2]), &scaled(&operands[1], &operands[3]), roles, ty)
}

/// Indices past the last group belong to none, and give zeros.
pub(super) fn ragged_dot(operands: &[Literal], ragged: &RaggedDot, ty: ElementType) -> Literal {
    with_number!(ty, ragged_dot_in(operands, ragged, ty))
}

fn ragged_dot_in<T: Number>(operands: &[Literal], ragged: &RaggedDot, ty: ElementType) -> Literal {
    let (lhs, rhs, sizes) = (&operands[0], &operands[1], &operands[2]);
    let roles = &ragged.dot.dimensions;
    let rows = Rows::<T>::new(lhs, rhs, roles, &ragged.rhs_group);
    let find = |dimensions: &[usize]| dimensions.iter().position(|&it| it == ragged.lhs_ragged[0]);
    if let Some(at) = find(&roles.lhs_free(dims(lhs).len())) {
        let groups = group_of_each(sizes, &[&rows.batch[..], &rows.lhs_free].concat(), rows.batch.len() + at);
        let matrices = array::count(&array::pick(dims(rhs), &ragged.rhs_group));
        rows.result(ty, &[], |[_, batch, row, column]| match groups[row] {
            Some(group) if group < matrices => T::inner_product(rows.left(row), rows.right(group, batch, column)),
            _ => T::default(),
        })
    } else if let Some(at) = find(&roles.lhs_contracting) {
        let groups = group_of_each(sizes, &[&rows.batch[..], &rows.contracted].concat(), rows.batch.len() + at);
        rows.result(ty, &dims(sizes)[dims(sizes).len() - 1..], |[group, batch, row, column]| {
            let (left, right) = (rows.left(row), rows.right(0, batch, column));
            let members = (0..left.len()).filter(|at| groups[batch * left.len() + at] == Some(group));
            members.fold(T::default(), |sum, at| sum + left[at] * right[at])
        })
    } else {
        // Groups of a batch dimension change nothing.
        dot_in::<T>(lhs, rhs, roles, ty)
    }
}

/// The group of each index below `space`, whose dimension `ragged` is cut by `sizes`: either one list, or one for
/// each index of the dimensions before it.
fn group_of_each(sizes: &Literal, space: &[usize], ragged: usize) -> Vec<Option<usize>> {
    let group_count = dims(sizes).last().copied().unwrap_or(0);
    let (length, inner) = (space[ragged], array::count(&space[ragged + 1..]));
    let mut groups = Vec::with_capacity(array::count(space));
    for outer in 0..array::count(&space[..ragged]) {
        let end = groups.len() + length * inner;
        for group in 0..group_count {
            let position = (outer * group_count + group).checked_rem(array::element_count(sizes));
            let size = position.map_or(0, |it| array::integer_at(sizes, it)).clamp(0, length as i128) as usize;
            groups.resize((groups.len() + size * inner).min(end), Some(group));
        }
        groups.resize(end, None);
    }
    groups
}
