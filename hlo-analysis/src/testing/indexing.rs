//! Steps with run-time indices, some of which are out of range.

use hlo_ir::{BinaryOp, Dims, ElementType, Gather, InstructionId, Op, Scatter};

use super::scope::{Need, Scope};
use super::value::Value;

impl Scope<'_, '_> {
    pub fn indexing(&self) {
        let (b, value) = (self.b, self.pick_filled(Need::Any));
        let dims = self.dims(value);
        self.keep(match self.random.below(4) {
            0 => value.moved(b.dynamic_slice(value.id, &self.starts(&dims), &self.block(&dims))),
            1 => self.update(Need::Any, value),
            2 => {
                let (gather, indices) = self.gather_of(&dims);
                value.moved(b.emit(Op::Gather(Box::new(gather)), &[value.id, indices]))
            }
            _ => self.scatter(value),
        });
    }

    /// `value` with a block of it replaced.
    pub fn update(&self, need: Need, value: Value) -> Value {
        let dims = self.dims(value);
        let update = self.shaped(need, self.ty(value), &self.block(&dims));
        Value::mixed(self.b.dynamic_update_slice(value.id, update.id, &self.starts(&dims)), &[value, update])
    }

    fn block(&self, dims: &[usize]) -> Dims {
        dims.iter()
            .map(|&size| if self.random.one_in(2) { size } else { self.random.within(size.min(1)..=size) })
            .collect()
    }

    fn index_type(&self) -> ElementType {
        use ElementType::*;
        Some(self.any_type()).filter(|it| matches!(it, S8 | S16 | S64 | U8 | U32)).unwrap_or(S32)
    }

    fn starts(&self, dims: &[usize]) -> Vec<InstructionId> {
        let ty = self.index_type();
        let start = |&size: &usize| match self.random.one_in(3) {
            true => self.b.scalar(ty, self.random.below(2)),
            false => self.b.convert(self.index(&[], size, 1).id, ty),
        };
        dims.iter().map(start).collect()
    }

    /// A gather from an array of `dims`, and its indices.
    fn gather_of(&self, dims: &[usize]) -> (Gather, InstructionId) {
        let (random, rank) = (self.random, dims.len());
        let mut gather = Gather { slice_sizes: self.block(dims), ..Gather::default() };
        let mut order = random.permutation(rank);
        let mut batch: Dims = (0..random.below(3)).map(|_| random.within(1..=3)).collect();
        if rank > 1 && random.one_in(3) {
            let (dimension, partner) = (order.remove(0), random.within(0..=batch.len()));
            batch.insert(partner, dims[dimension]);
            gather.slice_sizes[dimension] = 1;
            gather.operand_batching_dims.push(dimension);
            gather.start_indices_batching_dims.push(partner);
        }
        gather.start_index_map = order[..random.within(1..=order.len())].into();
        let collapses = |it: &usize| gather.start_index_map.contains(it) && !random.one_in(3);
        gather.collapsed_slice_dims = (0..rank).filter(collapses).collect();
        gather.collapsed_slice_dims.iter().for_each(|&it| gather.slice_sizes[it] = 1);
        let offset_count = order.len() - gather.collapsed_slice_dims.len();
        gather.offset_dims = random.positions(offset_count, offset_count + batch.len());

        gather.index_vector_dim = batch.len();
        if gather.start_index_map.len() > 1 || random.one_in(2) {
            let at = random.within(0..=batch.len());
            batch.insert(at, gather.start_index_map.len());
            gather.index_vector_dim = at;
            gather.start_indices_batching_dims.iter_mut().for_each(|it| *it += usize::from(*it >= at));
        }
        let limit = gather.start_index_map.iter().map(|&it| dims[it] + 1 - gather.slice_sizes[it]).min().unwrap_or(1);
        let indices = self.index(&batch, limit, random.below(2));
        (gather, self.b.convert(indices.id, self.index_type()))
    }

    /// The transpose of a gather. Windows may overlap, so the order of combining must not matter.
    fn scatter(&self, value: Value) -> Value {
        let b = self.b;
        let (gather, indices) = self.gather_of(&self.dims(value));
        let shapes = [&b.shape(value.id), &b.shape(indices)];
        let updates_shape = hlo_ir::infer_shape(&Op::Gather(Box::new(gather.clone())), &shapes, &[], None);
        let updates_shape = updates_shape.expect("the gather fits its operands");
        let window_count = b.dims(indices).iter().product::<usize>();
        let (op, value) = self.foldable(value, window_count + 1);
        let ty = self.ty(value);
        let updates = self.shaped(Need::Any, ty, updates_shape.as_array().expect("a gather yields an array").dims());
        let updates = if op == BinaryOp::Add { self.summand(updates, window_count + 1, 1) } else { updates };
        let overwrites = window_count == 1;
        let combiner = match overwrites {
            true => b.callee("overwrite", &[ty; 2].map(hlo_ir::Shape::scalar), |_, pair| pair[1]),
            false => b.reducer(op, ty),
        };
        let scatter = Scatter {
            update_window_dims: gather.offset_dims,
            inserted_window_dims: gather.collapsed_slice_dims,
            scatter_dims_to_operand_dims: gather.start_index_map,
            index_vector_dim: gather.index_vector_dim,
            input_batching_dims: gather.operand_batching_dims,
            scatter_indices_batching_dims: gather.start_indices_batching_dims,
            ..Scatter::default()
        };
        let id = b.emit_calling(Op::Scatter(Box::new(scatter)), &[value.id, indices, updates.id], &[combiner]);
        self.folded(op, id, Value::mixed(id, &[value, updates]), window_count + 1)
    }
}
