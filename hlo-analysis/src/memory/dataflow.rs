//! Which array each leaf of each instruction holds, who reads it, and who overwrites it.

use std::ops::{Index, Range};

use hlo_ir::{CollectiveKind, Computation, ComputationId, InstructionId, InstructionMap, Module, Op, Shape};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{control_flow, sharing};
use crate::CallGraph;

/// The values of every sequential computation of a verified module; index it by computation.
///
/// Each computation is analysed alone. To its caller, a `while`, `conditional` or `call` is an op like any other,
/// each of whose results forwards an operand, overwrites one, or is fresh.
#[derive(Clone, Debug)]
pub struct Dataflow {
    calls: CallGraph,
    flows: Vec<Option<ValueFlow>>,
}

/// The values of one computation; index it by [`ValueId`].
#[derive(Clone, Debug)]
pub struct ValueFlow {
    pub(super) values: Vec<Value>,
    pub(super) leaves: Vec<ValueId>,
    pub(super) ranges: InstructionMap<Range<usize>>,
    /// The leaves of all parameters, in order.
    pub(super) inputs: Vec<ValueId>,
    pub(super) outputs: Vec<Output>,
    pub(super) is_entry: bool,
    overwrites: Vec<Overwrite>,
}

/// Names a value within its computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);

/// An array that one instruction defines. Tuples, `bitcast` and the like only pass values on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Value {
    /// The instruction that defines it.
    pub instruction: InstructionId,
    /// Which leaf of that instruction it is.
    pub leaf: usize,
    /// The memory that it takes.
    pub size_bytes: usize,
    /// Where that memory comes from.
    pub origin: Origin,
    /// Whether its memory may be written once it is dead. Constants, and most parameters, must stay as they are.
    pub is_writable: bool,
    /// The instructions that need its contents. The done of an asynchronous op counts as reading the start's operands.
    pub readers: SmallVec<[InstructionId; 4]>,
    /// The first value in its chain of overwrites.
    pub(super) head: ValueId,
}

/// Where the memory of a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Anywhere that is free.
    Fresh,
    /// The module's constants.
    Constant,
    /// The caller; this is the number of the leaf over all parameters.
    Parameter(usize),
    /// This value, which is destroyed.
    Overwrites(ValueId),
}

/// One leaf of one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperandLeaf {
    /// The position of the operand.
    pub operand: usize,
    /// The number of the leaf within it.
    pub leaf: usize,
}

/// A result that must take the memory of an operand.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overwrite {
    /// The value that is destroyed.
    pub old: ValueId,
    /// The value that takes its place.
    pub new: ValueId,
    /// Where the instruction receives `old` in order to write it: one place, or one for each branch.
    pub places: SmallVec<[OperandLeaf; 1]>,
    /// Whether the instruction also receives `old` at a place where it expects it to stay as it is.
    pub is_also_read: bool,
}

/// What the caller asks of one leaf of a computation's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// Nothing: the caller finds it wherever it is.
    Anywhere,
    /// It must be written to memory of its own, which the caller provides.
    Provided,
    /// It must end up in the memory of this parameter.
    Replaces(ValueId),
}

/// How one leaf of an instruction's result comes about.
#[derive(Clone)]
pub(super) enum Source {
    Fresh,
    Forwards(ValueId),
    Overwrites(SmallVec<[OperandLeaf; 1]>),
}

impl ValueId {
    /// Stands for every leaf without bytes: tokens and empty arrays. No rule applies to it.
    pub const EMPTY: Self = Self(0);

    /// The position in [`ValueFlow::values`].
    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn new(index: usize) -> Self {
        Self(u32::try_from(index).expect("a computation has fewer than 2^32 values"))
    }
}

impl Dataflow {
    /// Analyses `module`. A computation with several callers has the [`ValueFlow::outputs`] of only one.
    pub fn new(module: &Module) -> Self {
        let calls = CallGraph::new(module);
        let mut flows = vec![None; module.id_bound()];
        for &id in calls.sequential() {
            let mut tracer = Tracer::new(module, id);
            for instruction in module[id].post_order() {
                tracer.visit(instruction, &mut flows);
            }
            flows[id.index()] = Some(tracer.flow);
        }
        Self { calls, flows }
    }

    /// The call graph of the module.
    pub fn call_graph(&self) -> &CallGraph {
        &self.calls
    }
}

impl Index<ComputationId> for Dataflow {
    type Output = ValueFlow;

    fn index(&self, id: ComputationId) -> &ValueFlow {
        self.flows[id.index()].as_ref().expect("the computation is sequential")
    }
}

impl ValueFlow {
    /// All values, each after those that it is computed from. The first is [`ValueId::EMPTY`].
    pub fn values(&self) -> impl DoubleEndedIterator<Item = (ValueId, &Value)> + ExactSizeIterator {
        self.values.iter().enumerate().map(|(index, value)| (ValueId::new(index), value))
    }

    /// The value at each leaf of an instruction's shape.
    pub fn leaves(&self, instruction: InstructionId) -> &[ValueId] {
        &self.leaves[self.ranges[instruction].clone()]
    }

    /// What the caller asks of each leaf of the root.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The results that must take the memory of an operand, each after those that it depends on.
    pub fn overwrites(&self) -> &[Overwrite] {
        &self.overwrites
    }

    /// Asks that leaf `leaf` of the result end up in the memory of `input`.
    pub(super) fn tie(&mut self, leaf: usize, input: ValueId) {
        if input != ValueId::EMPTY {
            self.outputs[leaf] = Output::Replaces(input);
            self.values[input.index()].is_writable = true;
        }
    }
}

impl Index<ValueId> for ValueFlow {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.index()]
    }
}

/// Builds the [`ValueFlow`] of one computation, operands first.
struct Tracer<'a> {
    module: &'a Module,
    computation: &'a Computation,
    flow: ValueFlow,
    /// For tuples that are taken apart, the number of the first leaf of each element, and the total.
    element_starts: FxHashMap<InstructionId, Vec<usize>>,
}

impl<'a> Tracer<'a> {
    fn new(module: &'a Module, id: ComputationId) -> Self {
        let computation = &module[id];
        let empty = Value {
            instruction: computation.root(),
            leaf: 0,
            size_bytes: 0,
            origin: Origin::Constant,
            is_writable: false,
            readers: SmallVec::new(),
            head: ValueId::EMPTY,
        };
        let mut values = Vec::with_capacity(computation.instruction_count() + 1);
        values.push(empty);
        let flow = ValueFlow {
            values,
            leaves: Vec::with_capacity(computation.instruction_count()),
            ranges: InstructionMap::new(computation, 0..0),
            inputs: Vec::new(),
            outputs: vec![Output::Anywhere; computation.result_shape().leaf_count()],
            is_entry: false,
            overwrites: Vec::new(),
        };
        let mut tracer = Self { module, computation, flow, element_starts: FxHashMap::default() };
        for &parameter in computation.parameters() {
            let start = tracer.flow.leaves.len();
            for (leaf, shape) in computation[parameter].shape().leaves().enumerate() {
                let value = tracer.define(parameter, leaf, shape, Origin::Parameter(tracer.flow.inputs.len()));
                tracer.flow.inputs.push(value);
                tracer.flow.leaves.push(value);
            }
            tracer.flow.ranges[parameter] = start..tracer.flow.leaves.len();
        }
        if id == module.entry_id() {
            control_flow::connect_entry(module, &mut tracer.flow);
        }
        tracer
    }

    fn visit(&mut self, id: InstructionId, callees: &mut [Option<ValueFlow>]) {
        let instruction = &self.computation[id];
        let start = self.flow.leaves.len();
        self.flow.ranges[id] = match *instruction.op() {
            Op::Parameter { .. } => return,
            Op::Bitcast | Op::OptBarrier | Op::AddDependency | Op::Domain(_) | Op::AsyncUpdate => {
                self.flow.ranges[instruction.operand(0)].clone()
            }
            Op::GetTupleElement { index } => self.element(instruction.operand(0), index),
            Op::Tuple => {
                for &operand in instruction.operands() {
                    self.flow.leaves.extend_from_within(self.flow.ranges[operand].clone());
                }
                start..self.flow.leaves.len()
            }
            Op::CollectiveDone(_) | Op::AsyncDone | Op::CopyDone => self.finish_async(id),
            _ => {
                self.read_operands(id, id);
                let sources = if CallGraph::is_control_flow(instruction.op()) {
                    control_flow::connect(self.module, instruction, &self.flow, callees)
                } else {
                    self.sources(id)
                };
                self.define_leaves(id, sources);
                start..self.flow.leaves.len()
            }
        };
    }

    /// The sources of the first leaves of an op that is not control flow; the other leaves are fresh.
    fn sources(&self, id: InstructionId) -> Vec<Source> {
        let instruction = &self.computation[id];
        let forwards_first_element = match instruction.op() {
            Op::CollectiveStart(collective) => collective.kind != CollectiveKind::AllReduce,
            Op::AsyncStart { .. } | Op::Send(_) | Op::RecvDone(_) => true,
            _ => false,
        };
        let mut sources = Vec::new();
        if forwards_first_element {
            let count = instruction.shape().at(&[0]).map_or(0, Shape::leaf_count);
            let received = instruction.operands().iter().flat_map(|&operand| self.flow.leaves(operand));
            sources.extend(received.take(count).map(|&value| Source::Forwards(value)));
        }
        let forwarded = sources.len();
        for (leaf, place) in sharing::in_place_leaves(self.module, self.computation, instruction) {
            sources.resize(sources.len().max(leaf + 1), Source::Fresh);
            sources[leaf] = Source::Overwrites(smallvec![place]);
            // A start does not keep alive the operand that it destroys.
            let earlier = instruction.operands()[..place.operand].iter().take(forwarded);
            let position = earlier.map(|&operand| self.flow.leaves(operand).len()).sum::<usize>() + place.leaf;
            if position < forwarded {
                sources[position] = Source::Forwards(ValueId::EMPTY);
            }
        }
        sources
    }

    fn define_leaves(&mut self, id: InstructionId, sources: Vec<Source>) {
        let instruction = &self.computation[id];
        let fresh = if matches!(instruction.op(), Op::Constant(_)) { Origin::Constant } else { Origin::Fresh };
        let first_overwrite = self.flow.overwrites.len();
        let mut sources = sources.into_iter();
        for (leaf, shape) in instruction.shape().leaves().enumerate() {
            let value = match sources.next() {
                Some(Source::Forwards(value)) => value,
                Some(Source::Overwrites(places)) if shape.size_bytes() > 0 => {
                    let old = self.flow.leaves(instruction.operand(places[0].operand))[places[0].leaf];
                    let new = self.define(id, leaf, shape, Origin::Overwrites(old));
                    self.flow.overwrites.push(Overwrite { old, new, places, is_also_read: false });
                    new
                }
                _ => self.define(id, leaf, shape, fresh),
            };
            self.flow.leaves.push(value);
        }
        if self.flow.overwrites.len() > first_overwrite {
            self.note_other_reads(id, first_overwrite);
        }
    }

    fn note_other_reads(&mut self, id: InstructionId, first_overwrite: usize) {
        let mut reads: FxHashMap<ValueId, isize> = FxHashMap::default();
        for overwrite in &self.flow.overwrites[first_overwrite..] {
            *reads.entry(overwrite.old).or_default() -= overwrite.places.len() as isize;
        }
        for value in self.computation[id].operands().iter().flat_map(|&operand| self.flow.leaves(operand)) {
            reads.entry(*value).and_modify(|count| *count += 1);
        }
        for overwrite in &mut self.flow.overwrites[first_overwrite..] {
            overwrite.is_also_read = reads[&overwrite.old] != 0;
        }
    }

    fn define(&mut self, instruction: InstructionId, leaf: usize, shape: &Shape, origin: Origin) -> ValueId {
        let size_bytes = shape.size_bytes();
        if size_bytes == 0 {
            return ValueId::EMPTY;
        }
        let id = ValueId::new(self.flow.values.len());
        let head = if let Origin::Overwrites(old) = origin { self.flow[old].head } else { id };
        let is_writable = matches!(origin, Origin::Fresh | Origin::Overwrites(_));
        let readers = SmallVec::new();
        self.flow.values.push(Value { instruction, leaf, size_bytes, origin, is_writable, readers, head });
        id
    }

    /// Notes that `reader` needs the operands of `owner`.
    fn read_operands(&mut self, owner: InstructionId, reader: InstructionId) {
        for &operand in self.computation[owner].operands() {
            for &value in &self.flow.leaves[self.flow.ranges[operand].clone()] {
                let readers = &mut self.flow.values[value.index()].readers;
                if value != ValueId::EMPTY && readers.last() != Some(&reader) {
                    readers.push(reader);
                }
            }
        }
    }

    fn finish_async(&mut self, done: InstructionId) -> Range<usize> {
        let start = self.computation[done].operand(0);
        self.read_operands(done, done);
        // These two starts do not pass their operands on.
        match self.computation[done].op() {
            Op::CollectiveDone(CollectiveKind::AllReduce) => {
                self.read_operands(start, done);
                self.flow.ranges[start].clone()
            }
            Op::CopyDone => {
                self.read_operands(start, done);
                self.element(start, 0)
            }
            _ => self.element(start, 1),
        }
    }

    fn element(&mut self, tuple: InstructionId, index: usize) -> Range<usize> {
        let starts = self.element_starts.entry(tuple).or_insert_with(|| {
            let mut starts = vec![0];
            for element in self.computation[tuple].shape().as_tuple().unwrap_or_default() {
                starts.push(starts[starts.len() - 1] + element.leaf_count());
            }
            starts
        });
        let first = self.flow.ranges[tuple].start;
        first + starts[index]..first + starts[index + 1]
    }
}
