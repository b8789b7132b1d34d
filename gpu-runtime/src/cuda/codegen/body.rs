//! The statements that compute a kernel at one point, or at a few neighbouring ones with vector loads and stores.
//!
//! The coordinate along axis n is `i{n}`, node n is `v{n}`, and result m of reduction n is `sum{n}_{m}`.

use super::Code;
use super::scalar::memory_type;
use crate::error::Unsupported;
use crate::kernel::{Access, AxisSet, Kernel, Linear, NodeId, NodeKind, Store};
use crate::program::Buffer;

/// Larger programs are bound by arithmetic, and unrolling them only costs registers and compile time.
const MAX_UNROLLED_NODES: usize = 160;

#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub kernel: &'a Kernel,
    pub inputs: &'a [Buffer],
    pub outputs: &'a [Buffer],
}

/// The neighbouring points that one thread takes at a time. The coordinate along `axis` is that of the first.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub axis: usize,
    pub count: usize,
}

/// What to do at a point.
#[derive(Default)]
pub(super) struct Work<'a> {
    pub stores: &'a [&'a Store],
    /// Further values, and the statements that use them. These may ask for `lane` if there are lanes.
    pub values: &'a [NodeId],
    pub statements: &'a [String],
    /// Loads that have been done already, with their values.
    pub staged: &'a [(usize, String)],
}

impl<'a> Body<'a> {
    /// The numbers of `axes`, outermost first.
    pub fn axes(&self, axes: AxisSet) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.kernel.axes.len()).filter(move |axis| axes >> axis & 1 == 1)
    }

    pub fn loads(&self) -> impl Iterator<Item = (usize, &'a Access)> + use<'a> {
        let nodes = self.kernel.nodes.iter().enumerate();
        nodes.filter_map(|(id, node)| if let NodeKind::Load(access) = &node.kind { Some((id, access)) } else { None })
    }

    /// The most lanes along the innermost of `axes` that make some access a vector.
    pub fn lanes(&self, axes: AxisSet) -> Option<Lanes> {
        let axis = self.axes(axes).next_back().filter(|_| self.kernel.nodes.len() <= MAX_UNROLLED_NODES)?;
        let loads = self.loads().map(|(_, access)| (access, self.inputs[access.buffer]));
        let accesses: Vec<_> =
            loads.chain(self.kernel.stores.iter().map(|it| (&it.access, self.outputs[it.access.buffer]))).collect();
        [8, 4, 2].into_iter().map(|count| Lanes { axis, count }).find(|&lanes| {
            let widths = accesses.iter().filter(|it| is_vector(it.0, it.1, lanes)).map(|it| it.0.width);
            self.kernel.axes[axis].size.is_multiple_of(lanes.count)
                && widths.min().is_some_and(|it| it * lanes.count <= 16)
        })
    }

    /// Declares the coordinates along `axes` of the `flat`-th point, or group of lanes.
    pub fn coordinates(&self, code: &mut Code, flat: &str, axes: AxisSet, lanes: Option<Lanes>) {
        code.reach(self.kernel.count(axes));
        let named: Vec<_> = self.axes(axes).map(|axis| (format!("i{axis}"), self.kernel.axes[axis].size)).collect();
        code.coordinates(&lanes.map_or(flat.into(), |lanes| format!("{flat} * {}", lanes.count)), &named);
    }

    /// Writes `work` into the present scope, of which it needs its own.
    pub fn points(&self, code: &mut Code, lanes: Option<Lanes>, work: &Work) -> Result<(), Unsupported> {
        let nodes = &self.kernel.nodes;
        let (needed, mut ready) = (self.needed(work), work.staged.to_vec());
        let is_packed =
            |store: &Store| lanes.is_some_and(|it| is_vector(&store.access, self.outputs[store.access.buffer], it));
        if let Some(lanes @ Lanes { axis, count }) = lanes {
            for (id, access) in
                self.loads().filter(|&(id, it)| needed[id] && is_vector(it, self.inputs[it.buffer], lanes))
            {
                let ty = memory_type(access.width, nodes[id].carrier);
                let (pointer, address) = (code.reads(self.inputs[access.buffer], ty), self.address(code, access));
                emit!(code, "const auto in{id} = *(const Pack<{ty}, {count}>*)&{pointer}[{address}];");
                ready.push((id, format!("in{id}.at[lane]")));
            }
            for (number, store) in work.stores.iter().enumerate().filter(|it| is_packed(it.1)) {
                emit!(code, "Pack<{}, {count}> out{number};", self.stored_type(store));
            }
            emit!(code, "const Index first = i{axis};");
            code.line("#pragma unroll");
            emit!(code, "for (int lane = 0; lane < {count}; lane++) {{");
            emit!(code, "const Index i{axis} = first + lane;");
        }
        for (id, node) in nodes.iter().enumerate().filter(|it| needed[it.0]) {
            let leaf = match (&node.kind, ready.iter().find(|it| it.0 == id)) {
                (_, Some((_, value))) => Some(value.clone()),
                (NodeKind::Load(access), _) => Some(self.load(code, id, access)),
                (NodeKind::Linear(linear), _) => Some(self.linear(code, linear)),
                (NodeKind::Reduced { reduction, result }, _) => Some(format!("sum{reduction}_{result}")),
                _ => None,
            };
            code.node(nodes, id, leaf)?;
        }
        work.statements.iter().for_each(|statement| code.line(statement));
        for (number, store) in work.stores.iter().enumerate() {
            let place = if is_packed(store) { format!("out{number}.at[lane]") } else { self.place(code, store) };
            emit!(code, "{place} = v{};", store.value.0);
        }
        if lanes.is_some() {
            code.line("}");
        }
        for (number, store) in work.stores.iter().enumerate().filter(|it| is_packed(it.1)) {
            let place = self.place(code, store);
            emit!(code, "*(decltype(out{number})*)&{place} = out{number};");
        }
        Ok(())
    }

    /// The expression that reads the load `id` at the present point.
    pub fn load(&self, code: &mut Code, id: usize, access: &Access) -> String {
        let buffer = self.inputs[access.buffer];
        let pointer = code.reads(buffer, memory_type(access.width, self.kernel.nodes[id].carrier));
        match (self.address(code, access), access.may_overrun) {
            (address, true) => {
                format!("(Unsigned)({address}) < {}u ? {pointer}[{address}] : 0", buffer.size / access.width)
            }
            (address, false) => format!("{pointer}[{address}]"),
        }
    }

    fn needed(&self, work: &Work) -> Vec<bool> {
        let mut needed = vec![false; self.kernel.nodes.len()];
        let stored = work.stores.iter().flat_map(|store| std::iter::once(store.value).chain(store.access.offset));
        stored.chain(work.values.iter().copied()).for_each(|id| needed[id.index()] = true);
        for (id, node) in self.kernel.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.kind.operands().iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        needed
    }

    fn stored_type(&self, store: &Store) -> &'static str {
        memory_type(store.access.width, self.kernel.node(store.value).carrier)
    }

    fn place(&self, code: &mut Code, store: &Store) -> String {
        let pointer = code.writes(self.outputs[store.access.buffer], self.stored_type(store));
        format!("{pointer}[{}]", self.address(code, &store.access))
    }

    fn address(&self, code: &mut Code, access: &Access) -> String {
        let linear = self.linear(code, &access.address);
        access.offset.map_or(linear.clone(), |offset| format!("{linear} + v{}", offset.0))
    }

    fn linear(&self, code: &mut Code, Linear { constant, strides }: &Linear) -> String {
        let spans = strides
            .iter()
            .zip(&self.kernel.axes)
            .map(|(it, axis)| (it.unsigned_abs() as usize).saturating_mul(axis.size));
        code.reach(spans.fold(constant.unsigned_abs() as usize, usize::saturating_add));
        let term = |(axis, &stride): (usize, &i64)| match stride {
            0 => None,
            1 => Some(format!("i{axis}")),
            _ => Some(format!("i{axis} * {stride}")),
        };
        let mut terms: Vec<_> = strides.iter().enumerate().filter_map(term).collect();
        terms.extend((*constant != 0 || terms.is_empty()).then(|| constant.to_string()));
        terms.join(" + ")
    }
}

/// Whether the lanes' elements are neighbours and aligned, wherever the lanes are.
fn is_vector(access: &Access, buffer: Buffer, lanes: Lanes) -> bool {
    let is_aligned = |elements: i64| elements % lanes.count as i64 == 0;
    let mut strides = access.address.strides.iter().enumerate();
    access.offset.is_none()
        && !access.may_overrun
        && buffer.offset.is_multiple_of(16)
        && is_aligned(access.address.constant)
        && strides.all(|(axis, &stride)| if axis == lanes.axis { stride == 1 } else { is_aligned(stride) })
}
