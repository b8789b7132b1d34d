//! Collectives in every group mode, device ids, and the patterns that optimisations of collectives look for.

use hlo_ir::{
    ArrayShape, BinaryOp, Builder, Collective, CollectiveKind, DeviceList, ElementType, GroupMode, InstructionId,
    Literal, Op, ReplicaGroups, Shape,
};

use super::scope::{Need, Scope};
use super::value::{Value, ids};
use crate::DeviceGroups;

fn reduce_across(b: &Builder<'_>, collective: &Collective, op: BinaryOp, operand: InstructionId) -> InstructionId {
    b.emit_calling(Op::Collective(Box::new(collective.clone())), &[operand], &[b.reducer(op, b.element_type(operand))])
}

impl Scope<'_, '_> {
    pub fn collective(&self) {
        if !self.is_uniform {
            return self.keep(self.device_number());
        }
        match self.random.below(20) {
            0..=3 => self.all_reduce(),
            4..=6 => self.keep(self.all_gather(self.pick_filled(Need::Any))),
            7 | 8 => self.reduce_scatter(),
            9 => self.all_to_all(),
            10 | 11 => self.permute(),
            12 => self.broadcast_across(),
            13 => self.ragged_all_to_all(),
            14 if self.random.one_in(2) => self.own_part(),
            14 | 15 => self.own_slice(),
            16 => self.sum_of_folds(),
            17 => self.accumulate(),
            _ => self.keep(self.device_number()),
        }
    }

    /// The greatest `value` of all devices.
    pub fn agreed(&self, value: InstructionId) -> InstructionId {
        let mut everyone = Collective::new(CollectiveKind::AllReduce);
        everyone.channel_id = (self.options.partitions > 1).then_some(1);
        reduce_across(self.b, &everyone, BinaryOp::Maximum, value)
    }

    /// An id, or an entry of a table that it indexes, which may be too short.
    fn device_number(&self) -> Value {
        let (b, random) = (self.b, self.random);
        let id = b.emit(random.choose(&[Op::ReplicaId, Op::PartitionId]), &[]);
        Value::integer(match random.below(3) {
            0 => id,
            1 => b.div(id, 2),
            _ => {
                let shape = ArrayShape::new(ElementType::S32, [random.within(1..=4)]);
                b.reshape(b.dynamic_slice(b.constant(Literal::from_fn(shape, |_| random.below(2))), &[id], &[1]), &[])
            }
        })
    }

    /// A collective in any mode with any groups, and the size of its largest group.
    fn grouped(&self, kind: CollectiveKind, may_be_uneven: bool) -> (Collective, usize) {
        let (random, replicas, partitions) = (self.random, self.options.replicas, self.options.partitions);
        let mut collective = Collective::new(kind);
        if if replicas == 1 { !random.one_in(8) } else { partitions > 1 && !random.one_in(3) } {
            collective.channel_id = Some(random.within(1..=1000) as i64);
            collective.use_global_device_ids = kind.has_global_device_ids() && !random.one_in(3);
        }
        let count = match collective.group_mode() {
            GroupMode::CrossReplica | GroupMode::CrossReplicaAndPartition => replicas,
            GroupMode::CrossPartition => partitions,
            GroupMode::FlattenedId => replicas * partitions,
        };
        let order = if random.one_in(3) { random.permutation(count) } else { (0..count).collect() };
        if kind == CollectiveKind::Permute {
            let pairs = order.into_iter().zip(random.permutation(count));
            collective.pairs = pairs.filter(|_| !random.one_in(5)).collect();
            return (collective, count);
        }
        let sizes: Vec<_> = (1..=count).filter(|&it| may_be_uneven || count.is_multiple_of(it)).collect();
        let size = random.choose(&sizes).max(random.choose(&sizes));
        collective.groups = match random.below(3) {
            0 if size == count && !collective.use_global_device_ids => ReplicaGroups::default(),
            1 if count.is_multiple_of(size) => {
                let devices =
                    DeviceList::Iota { dims: [size, count / size][..].into(), permutation: random.permutation(2) };
                ReplicaGroups::Iota { group_count: count / size, group_size: size, devices }
            }
            _ => ReplicaGroups::Explicit(order.chunks(size).map(<[_]>::to_vec).collect()),
        };
        let spans_partitions = collective.group_mode() == GroupMode::CrossReplicaAndPartition;
        (collective, if spans_partitions { size * partitions } else { size })
    }

    /// Adds `collective`, sometimes as a start and a done.
    fn exchange(
        &self,
        collective: Collective,
        operands: &[Value],
        op: Option<BinaryOp>,
        shape: Shape,
    ) -> InstructionId {
        use CollectiveKind::{AllGather, AllReduce, Permute};
        let (b, kind, operands) = (self.b, collective.kind, ids(operands));
        let called: Vec<_> = op.iter().map(|&op| b.reducer(op, b.element_type(operands[0]))).collect();
        let emit = |op, shape| b.try_emit(op, &operands, &called, Some(&shape)).expect("the shapes fit the groups");
        if !matches!(kind, AllGather | AllReduce | Permute) || !self.random.one_in(5) {
            return emit(Op::Collective(Box::new(collective)), shape);
        }
        let shape = if kind == AllReduce { shape } else { Shape::tuple([b.shape(operands[0]), shape]) };
        b.emit(Op::CollectiveDone(kind), &[emit(Op::CollectiveStart(Box::new(collective)), shape)])
    }

    fn all_reduce(&self) {
        let (collective, size) = self.grouped(CollectiveKind::AllReduce, true);
        let (op, first) = self.foldable(self.pick(Need::Any), size);
        let other = || self.summand(self.shaped(Need::Any, self.ty(first), &[self.small_size()]), size, 1);
        let mut operands = vec![first];
        operands.extend(Some(other()).filter(|&it| self.ty(it) == self.ty(first) && self.random.one_in(3)));
        if self.random.one_in(2) {
            let fold = |it: Value| self.folded(op, reduce_across(self.b, &collective, op, it.id), it, size);
            return operands
                .into_iter()
                .chain(self.random.one_in(3).then_some(first))
                .for_each(|it| self.keep(fold(it)));
        }
        let results = self.b.elements(self.exchange(collective, &operands, Some(op), self.b.shape(first.id)));
        operands.into_iter().zip(results).for_each(|(of, id)| self.keep(self.folded(op, id, of, size)));
    }

    fn all_gather(&self, value: Value) -> Value {
        let (mut collective, size) = self.grouped(CollectiveKind::AllGather, false);
        let mut dims = self.dims(value);
        let dimension = *collective.dimension.insert(self.random.below(dims.len()));
        dims[dimension] *= size;
        value.moved(self.exchange(collective, &[value], None, Shape::array(self.ty(value), dims)))
    }

    /// A value that can be cut into `parts` along the dimension that is given with it.
    fn divisible(&self, parts: usize) -> (Value, usize) {
        let model = self.pick_filled(Need::Any);
        let mut dims = self.dims(model);
        let dimension = self.random.below(dims.len());
        dims[dimension] = dims[dimension].next_multiple_of(parts);
        (self.shaped(Need::Any, self.ty(model), &dims), dimension)
    }

    fn reduce_scatter(&self) {
        let (mut collective, size) = self.grouped(CollectiveKind::ReduceScatter, false);
        let (value, dimension) = self.divisible(size);
        let ((op, value), mut dims) = (self.foldable(value, size), self.dims(value));
        collective.dimension = Some(dimension);
        dims[dimension] /= size;
        let id = self.exchange(collective, &[value], Some(op), Shape::array(self.ty(value), dims));
        self.keep(self.folded(op, id, value, size));
    }

    fn all_to_all(&self) {
        let (mut collective, size) = self.grouped(CollectiveKind::AllToAll, false);
        let (first, dimension) = self.divisible(size);
        let mut operands = vec![first];
        match self.random.one_in(3) {
            true => operands.extend((1..size).map(|_| self.like(Need::Any, first))),
            false => collective.dimension = Some(dimension),
        }
        let results = self.b.elements(self.exchange(collective, &operands, None, self.b.shape(first.id)));
        results.into_iter().for_each(|id| self.keep(Value::mixed(id, &operands)));
    }

    fn permute(&self) {
        let ((collective, _), value) = (self.grouped(CollectiveKind::Permute, false), self.pick(Need::Any));
        self.keep(value.moved(self.exchange(collective, &[value], None, self.b.shape(value.id))));
    }

    fn broadcast_across(&self) {
        let ((mut collective, _), value) = (self.grouped(CollectiveKind::Broadcast, true), self.pick(Need::Any));
        if let ReplicaGroups::Explicit(groups) = &mut collective.groups {
            groups.truncate(self.random.within(1..=3));
        }
        self.keep(value.moved(self.exchange(collective, &[value], None, self.b.shape(value.id))));
    }

    /// This device's rank, as an `s32[]`.
    fn rank(&self, collective: &Collective) -> InstructionId {
        let (b, replicas, partitions) = (self.b, self.options.replicas, self.options.partitions);
        let groups = DeviceGroups::new(collective, replicas, partitions).expect("the groups fit the devices");
        let rank = |device| groups.position(device).map_or(0, |it| it.1);
        let table = b.constant(Literal::from_fn(ArrayShape::new(ElementType::S32, [self.device_count()]), rank));
        let device = b.add(b.mul(b.emit(Op::ReplicaId, &[]), partitions), b.emit(Op::PartitionId, &[]));
        b.reshape(b.dynamic_slice(table, &[device], &[1]), &[])
    }

    /// Rank `i` sends `j % 3` rows to rank `j`, where they land from row `2 * i`.
    fn ragged_all_to_all(&self) {
        let (b, (collective, size)) = (self.b, self.grouped(CollectiveKind::RaggedAllToAll, false));
        let (ty, width, rank) = (self.any_type(), self.small_size(), self.rank(&collective));
        let [input, output] = [size + 1, 2 * size].map(|rows| self.shaped(Need::Any, ty, &[rows, width]));
        let (peers, each) = (b.iota(ElementType::S32, &[size], 0), |it| b.broadcast(it, &[size], &[]));
        let operands = [input.id, output.id, peers, b.rem(peers, 3), each(b.mul(rank, 2)), each(b.rem(rank, 3))];
        self.keep(Value::mixed(b.emit(Op::Collective(Box::new(collective)), &operands), &[input, output]));
    }

    /// An all-reduce of which each device reads one part: mostly its own, but not always.
    fn own_slice(&self) {
        let (b, (collective, size)) = (self.b, self.grouped(CollectiveKind::AllReduce, false));
        let (value, dimension) = self.divisible(size);
        let (op, value) = self.foldable(value, size);
        let part = self.dims(value)[dimension] / size;
        let number = if self.random.one_in(3) { self.device_number().id } else { self.rank(&collective) };
        let total = reduce_across(b, &collective, op, value.id);
        self.keep(self.folded(op, b.dynamic_slice_along(total, dimension, b.mul(number, part), part), value, size));
    }

    /// The same of an all-gather.
    fn own_part(&self) {
        let (b, (mut collective, size)) = (self.b, self.grouped(CollectiveKind::AllGather, false));
        let value = self.pick_filled(Need::Any);
        let (mut dims, part) = (self.dims(value), self.dims(value)[0]);
        (collective.dimension, dims[0]) = (Some(0), part * size);
        let number = if self.random.one_in(3) { self.device_number().id } else { self.rank(&collective) };
        let whole = self.exchange(collective, &[value], None, Shape::array(self.ty(value), dims));
        self.keep(value.moved(b.dynamic_slice_along(whole, 0, b.mul(number, part), part)));
    }

    fn pick_summand(&self, terms: usize) -> Value {
        self.summand(self.pick_typed(Need::Exact, |ty| ty != ElementType::Pred), terms, 1)
    }

    /// Two all-reduces or reduce-scatters of a kind, mostly added up.
    fn sum_of_folds(&self) {
        let kind = self.random.choose(&[CollectiveKind::AllReduce, CollectiveKind::ReduceScatter]);
        let (mut collective, size) = self.grouped(kind, kind == CollectiveKind::AllReduce);
        let (ty, mut dims) = (self.ty(self.pick_summand(2 * size)), [size, self.small_size()]);
        let [lhs, rhs] = [(); 2].map(|()| self.summand(self.shaped(Need::Exact, ty, &dims), 2 * size, 1));
        if kind == CollectiveKind::ReduceScatter {
            (collective.dimension, dims[0]) = (Some(0), 1);
        }
        let fold = |it| self.exchange(collective.clone(), &[it], Some(BinaryOp::Add), Shape::array(ty, dims));
        let op = self.random.choose(&[BinaryOp::Add, BinaryOp::Subtract]);
        let (left, right) = (fold(lhs), fold(rhs));
        let id =
            if self.random.one_in(4) { self.b.concatenate(&[left, right], 0) } else { self.b.binary(op, left, right) };
        self.keep(self.sum(id, Value::mixed(id, &[lhs, rhs]), 2 * size));
    }

    /// A loop that adds up all-reduces, as of gradients, and gathers a value that it never changes.
    fn accumulate(&self) {
        let (b, (collective, size)) = (self.b, self.grouped(CollectiveKind::AllReduce, true));
        let (count, weights) = (self.random.below(4), self.pick_filled(Need::Exact));
        let terms = count * size + 1;
        let start = self.pick_summand(terms);
        let (ty, dims, mut term) = (self.ty(start), self.dims(start), start);
        let last = b.for_loop(count, &[start.id, weights.id], |b, step, state| {
            let outer = self.inner(b, &[], true);
            let body = self.inner(b, &[Value::integer(step), outer.all_gather(weights.moved(state[1]))], true);
            body.take_steps(self.random.below(2));
            term = body.summand(body.shaped(Need::Exact, ty, &dims), terms, 1);
            vec![b.add(state[0], reduce_across(b, &collective, BinaryOp::Add, term.id)), state[1]]
        });
        self.keep(self.sum(last[0], Value::mixed(last[0], &[start, term]), terms));
    }
}
