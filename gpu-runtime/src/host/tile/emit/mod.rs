//! Turns a kernel's nodes into steps, for tiles of given extents.
//!
//! A node's register is dense over just those axes of the tile along which the node varies, so a value that is the
//! same along a row is computed once for it.

mod arithmetic;
mod layout;
mod memory;
mod reduction;

use hlo_ir::BinaryOp;
use rustc_hash::FxHashMap;

pub(super) use self::layout::Layout;
use super::Variant;
use super::chain::form_chains;
use super::movement::{Count, Source, Stride, Strides, move_step};
use super::registers::{Register, allocate, remove_dead_steps};
use super::step::{Place, Step};
use super::tiling::{Extents, Tiling};
use crate::InstructionSet;
use crate::error::Unsupported;
use crate::host::simd::chain_loop;
use crate::kernel::{AxisSet, Carrier, Kernel, NodeId, NodeKind, Store, axis_set};
use crate::program::Buffer;

/// A dense array over some axes of the tile.
#[derive(Clone, Copy, Debug)]
struct Value {
    place: Place,
    axes: AxisSet,
    width: usize,
    /// Whether it is the same for all tiles.
    invariant: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Prologue,
    Body,
    Merge,
    Epilogue,
}

pub(super) struct Emitter<'a> {
    kernel: &'a Kernel,
    tiling: &'a Tiling,
    extents: Extents,
    inputs: &'a [Buffer],
    outputs: &'a [Buffer],
    set: InstructionSet,
    layout: &'a mut Layout,
    /// The axes along which this tile has several elements, and those along which there are several tiles.
    tile_axes: AxisSet,
    grid_axes: AxisSet,
    sections: [Vec<Step>; 4],
    section: Section,
    registers: Vec<Register>,
    values: Vec<Option<Value>>,
    /// The nodes that are computed by the step of their only user.
    absorbed: Vec<bool>,
    /// Broadcasts that have been made, by place and axes.
    expansions: FxHashMap<(u32, isize, AxisSet, AxisSet), Value>,
    /// The results of each reduction.
    folded: Vec<Vec<Value>>,
}

impl<'a> Emitter<'a> {
    pub fn new(
        kernel: &'a Kernel,
        tiling: &'a Tiling,
        extents: Extents,
        [inputs, outputs]: [&'a [Buffer]; 2],
        set: InstructionSet,
        layout: &'a mut Layout,
    ) -> Self {
        Self {
            kernel,
            tiling,
            tile_axes: axis_set(extents.iter().map(|&extent| extent > 1)),
            grid_axes: tiling.grid_axes(kernel),
            extents,
            inputs,
            outputs,
            set,
            layout,
            sections: Default::default(),
            section: Section::Body,
            registers: Vec::new(),
            values: vec![None; kernel.nodes.len()],
            absorbed: absorbed_nodes(kernel),
            expansions: FxHashMap::default(),
            folded: vec![Vec::new(); kernel.reductions.len()],
        }
    }

    /// The steps, and the bytes of their accumulators and registers.
    pub fn emit(mut self) -> Result<(Variant, usize), Unsupported> {
        let kernel = self.kernel;
        let carries = self.layout.accumulator_bytes > 0;
        let is_early = |store: &&Store| !carries || store.access.address.axes() & kernel.reduced_axes() != 0;
        let (early, late): (Vec<_>, Vec<_>) = kernel.stores.iter().partition(is_early);
        let targets = self.compute_stores(&early)?;
        if carries {
            self.compute(kernel.reductions.iter().flat_map(|reduction| reduction.inputs.iter().copied()))?;
            (0..kernel.reductions.len()).try_for_each(|reduction| self.fold(reduction))?;
        }
        self.store(&early, &targets);
        if carries {
            self.enter(Section::Merge);
            (0..kernel.reductions.len()).try_for_each(|reduction| self.merge(reduction))?;
            self.enter(Section::Epilogue);
            let targets = self.compute_stores(&late)?;
            self.store(&late, &targets);
        }
        remove_dead_steps(&self.registers, &mut self.sections);
        if let Some(run) = chain_loop(self.set.for_length(self.count(!0))) {
            form_chains(run, &mut self.registers, &mut self.sections);
        }
        let bytes = allocate(&self.registers, &mut self.sections, 2 * self.layout.accumulator_bytes);
        self.insert_prefetches();
        let [prologue, body, merge, epilogue] = self.sections;
        Ok((Variant { prologue, body, merge, epilogue }, bytes))
    }

    /// Goes on to a section that runs at other times than the last, and so shares only invariant values with it.
    fn enter(&mut self, section: Section) {
        self.section = section;
        self.values.iter_mut().for_each(|value| *value = value.filter(|it| it.invariant));
        self.expansions.retain(|_, value| value.invariant);
    }

    /// Computes the values of `stores`, and returns where each goes.
    fn compute_stores(&mut self, stores: &[&Store]) -> Result<Vec<Place>, Unsupported> {
        self.compute(stores.iter().filter_map(|store| store.access.offset))?;
        let targets = stores.iter().map(|store| self.target(&store.access)).collect();
        self.compute(stores.iter().map(|store| store.value))?;
        Ok(targets)
    }

    /// Emits the steps of `roots` and of all that they need.
    fn compute(&mut self, roots: impl Iterator<Item = NodeId>) -> Result<(), Unsupported> {
        let mut roots = roots.peekable();
        if roots.peek().is_none() {
            return Ok(());
        }
        let mut needed = vec![false; self.values.len()];
        roots.for_each(|root| needed[root.index()] = true);
        for position in (0..needed.len()).rev() {
            needed[position] &= self.values[position].is_none();
            let is_folded = matches!(self.kernel.nodes[position].kind, NodeKind::Reduced { reduction, .. } if !self.folded[reduction].is_empty());
            if needed[position] && !is_folded {
                self.kernel.operands(NodeId(position as u32)).iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        for position in (0..needed.len()).filter(|&it| needed[it]) {
            if !self.absorbed[position] {
                self.values[position] = Some(self.node(NodeId(position as u32))?);
            }
        }
        Ok(())
    }

    fn node(&mut self, id: NodeId) -> Result<Value, Unsupported> {
        let kernel = self.kernel;
        let node = kernel.node(id);
        Ok(match &node.kind {
            NodeKind::Linear(linear) => {
                let start = self.located(Place::new(Place::ZERO, 0), linear, 1);
                let value = self.register(linear.axes(), Carrier::Index.size_bytes(), self.is_invariant(linear.axes()));
                let strides = self.strides(value.axes, |axis| {
                    [linear.strides[axis] as isize, self.dense_stride(value.axes, axis), 0]
                });
                self.push(value.invariant, Step::Count(Box::new(Count::new(value.place, start, strides, self.set))));
                value
            }
            NodeKind::Load(access) => self.load(access, kernel.varies[id.index()], node.carrier),
            &NodeKind::Reduced { reduction, result } => {
                if self.folded[reduction].is_empty() {
                    self.fold(reduction)?;
                }
                self.folded[reduction][result]
            }
            &NodeKind::Binary(BinaryOp::Or, a, b) if self.absorbed[a.index()] => self.funnel_shift(a, b),
            &NodeKind::Binary(op, a, b) if self.absorbed[a.index()] || self.absorbed[b.index()] => {
                self.multiply_add(op, a, b)
            }
            kind => {
                let operands: smallvec::SmallVec<[_; 3]> =
                    kind.operands().iter().map(|&it| (self.value(it), kernel.node(it).carrier)).collect();
                self.arithmetic(node, &operands, None)?
            }
        })
    }

    fn value(&self, id: NodeId) -> Value {
        self.values[id.index()].expect("operands are computed first")
    }

    fn is_invariant(&self, varies: AxisSet) -> bool {
        self.grid_axes != 0 && varies & self.grid_axes == 0
    }

    fn push(&mut self, invariant: bool, step: Step) {
        self.sections[if invariant { Section::Prologue } else { self.section } as usize].push(step);
    }

    /// A new register over those of `axes` that the tile has.
    fn register(&mut self, axes: AxisSet, width: usize, invariant: bool) -> Value {
        let axes = axes & self.tile_axes;
        Value { place: self.register_of(self.count(axes) * width), axes, width, invariant }
    }

    fn register_of(&mut self, bytes: usize) -> Place {
        self.registers.push(Register { bytes, bound_to: None });
        Place::new(Place::FIRST_REGISTER + self.registers.len() as u32 - 1, 0)
    }

    /// The elements of the tile along `axes`.
    fn count(&self, axes: AxisSet) -> usize {
        self.extents.iter().enumerate().filter(|(axis, _)| axes >> axis & 1 == 1).map(|(_, extent)| extent).product()
    }

    /// The stride along `axis` of a register over `axes`.
    fn dense_stride(&self, axes: AxisSet, axis: usize) -> isize {
        let inner = self.tiling.order.iter().rev().take_while(|&&it| it != axis).filter(|&it| axes >> it & 1 == 1);
        (axes >> axis & 1) as isize * inner.map(|&it| self.extents[it] as isize).product::<isize>()
    }

    /// A walk over `axes`, with the strides of the source, the target and the indices along each.
    fn strides(&self, axes: AxisSet, of_axis: impl Fn(usize) -> [isize; 3]) -> Strides {
        let walked = self.tiling.order.iter().filter(|&axis| (axes & self.tile_axes) >> axis & 1 == 1);
        let stride = |&axis: &usize| {
            let [source, target, index] = of_axis(axis);
            Stride { size: self.extents[axis], source, target, index }
        };
        walked.map(stride).collect()
    }

    /// `value` repeated along the rest of `axes`.
    fn expanded(&mut self, value: Value, axes: AxisSet) -> Value {
        let key = (value.place.base, value.place.offset, value.axes, axes & self.tile_axes);
        if key.2 == key.3 {
            return value;
        }
        if let Some(&known) = self.expansions.get(&key).filter(|it| it.width == value.width) {
            return known;
        }
        let wide = self.copied(value, axes);
        self.expansions.insert(key, wide);
        wide
    }

    /// A new register over `axes` that holds `value`.
    fn copied(&mut self, value: Value, axes: AxisSet) -> Value {
        let copy = self.register(axes, value.width, value.invariant);
        let strides =
            self.strides(axes, |axis| [self.dense_stride(value.axes, axis), self.dense_stride(copy.axes, axis), 0]);
        self.push(value.invariant, move_step(copy.place, value.into(), strides, self.set));
        copy
    }
}

impl From<Value> for Source {
    fn from(value: Value) -> Self {
        Self { place: value.place, width: value.width, indices: None, bounds: None }
    }
}

/// The products that are only added to something or summed, the halves of a rotation, and a load that is only stored.
fn absorbed_nodes(kernel: &Kernel) -> Vec<bool> {
    let mut uses = vec![0; kernel.nodes.len()];
    let operands = kernel.nodes.iter().flat_map(|node| node.kind.operands());
    let inputs = kernel.reductions.iter().flat_map(|reduction| reduction.inputs.iter().copied());
    operands.chain(inputs).chain(kernel.stores.iter().map(|store| store.value)).for_each(|id| uses[id.index()] += 1);
    let is_lone_product = |id: NodeId| {
        let node = kernel.node(id);
        uses[id.index()] == 1
            && node.carrier == Carrier::F32
            && matches!(node.kind, NodeKind::Binary(BinaryOp::Multiply, ..))
    };
    let mut absorbed = vec![false; uses.len()];
    for (node, &varies) in kernel.nodes.iter().zip(&kernel.varies) {
        if let NodeKind::Binary(BinaryOp::Add | BinaryOp::Subtract, a, b) = node.kind
            && let Some(product) =
                [a, b].into_iter().find(|&it| is_lone_product(it) && kernel.varies[it.index()] == varies)
        {
            absorbed[product.index()] = true;
        }
        if let NodeKind::Binary(BinaryOp::Or, a, b) = node.kind
            && let (&NodeKind::Binary(BinaryOp::ShiftLeft, x, _), &NodeKind::Binary(BinaryOp::ShiftRightLogical, y, _)) =
                (&kernel.node(a).kind, &kernel.node(b).kind)
            && (x, uses[a.index()], uses[b.index()], node.carrier.size_bytes()) == (y, 1, 1, 4)
        {
            (absorbed[a.index()], absorbed[b.index()]) = (true, true);
        }
    }
    for reduction in kernel.reductions.iter().filter(|it| it.combiner.as_fold() == Some(BinaryOp::Add)) {
        absorbed[reduction.inputs[0].index()] |= is_lone_product(reduction.inputs[0]);
    }
    if let [store] = &kernel.stores[..]
        && let NodeKind::Load(load) = &kernel.node(store.value).kind
    {
        absorbed[store.value.index()] = uses[store.value.index()] == 1 && load.width == store.access.width;
    }
    absorbed
}
