//! Which results of a single op must, and which may, take the memory of an operand.

use hlo_ir::{CollectiveKind, Computation, FusionKind, Instruction, InstructionId, Module, Op, OutputAlias, Shape};
use rustc_hash::FxHashSet;

use super::dataflow::OperandLeaf;

/// The leaves of the result that `instruction` writes over an operand. Control flow is not looked into.
pub(super) fn in_place_leaves(
    module: &Module,
    computation: &Computation,
    instruction: &Instruction,
) -> Vec<(usize, OperandLeaf)> {
    let whole = |operand| OperandLeaf { operand, leaf: 0 };
    let declared = |aliasing| declared_aliases(computation, instruction, aliasing);
    let mut leaves = match instruction.op() {
        Op::DynamicUpdateSlice => vec![(0, whole(0))],
        Op::Scatter(_) => (0..instruction.operands().len() / 2).map(|array| (array, whole(array))).collect(),
        Op::Collective(collective) if collective.kind == CollectiveKind::RaggedAllToAll => vec![(0, whole(1))],
        Op::CustomCall(call) => declared(&call.aliasing),
        Op::Fusion { aliasing, .. } => {
            let update = InPlaceUpdate::of(&module[instruction.called()[0]]);
            update.map(|it| (0, whole(it.operand))).into_iter().chain(declared(aliasing)).collect()
        }
        Op::AsyncStart { aliasing, .. } => {
            let wrapped = &module[instruction.called()[0]];
            let root = &wrapped[wrapped.root()];
            let first = instruction.shape().leaf_range(&[1]).map_or(0, |range| range.start);
            let outer = |(leaf, inner): (usize, OperandLeaf)| match *wrapped[root.operand(inner.operand)].op() {
                Op::Parameter { number } => Some((first + leaf, OperandLeaf { operand: number, ..inner })),
                _ => None,
            };
            let inner =
                if root.op().as_collective().is_some() { in_place_leaves(module, wrapped, root) } else { vec![] };
            let results = declared(aliasing).into_iter().filter(|&(leaf, _)| leaf >= first);
            inner.into_iter().filter_map(outer).chain(results).collect()
        }
        _ => Vec::new(),
    };
    leaves.sort_by_key(|&(leaf, _)| leaf);
    leaves.dedup_by_key(|&mut (leaf, _)| leaf);
    leaves
}

fn declared_aliases(
    computation: &Computation,
    instruction: &Instruction,
    aliasing: &[OutputAlias],
) -> Vec<(usize, OperandLeaf)> {
    let pairs = |alias: &OutputAlias| {
        let operand = alias.operand;
        let sources = computation[*instruction.operands().get(operand)?].shape().leaf_range(&alias.operand_index)?;
        Some(instruction.shape().leaf_range(&alias.output)?.zip(sources.map(move |leaf| OperandLeaf { operand, leaf })))
    };
    aliasing.iter().filter_map(pairs).flatten().collect()
}

/// A fusion whose root is a `dynamic-update-slice` of one of its parameters, and so writes that operand in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InPlaceUpdate {
    /// The position of the operand that is written.
    pub operand: usize,
}

impl InPlaceUpdate {
    /// The update that the computation of a fusion makes, if it makes one.
    pub fn of(fused: &Computation) -> Option<Self> {
        let root = &fused[fused.root()];
        match (root.op(), root.operands().first().map(|&array| fused[array].op())) {
            (Op::DynamicUpdateSlice, Some(&Op::Parameter { number })) => Some(Self { operand: number }),
            _ => None,
        }
    }

    /// Whether `fused` reads no element of the written operand but the one that it is about to replace.
    pub fn is_safe(self, fused: &Computation) -> bool {
        let (array, root) = (fused.parameters()[self.operand], fused.root());
        let (update, starts) = (fused[root].operand(1), &fused[root].operands()[2..]);
        let same_start = |(&a, &b): (&InstructionId, &InstructionId)| {
            a == b || matches!(fused[a].op(), Op::Constant(_)) && fused[a].op() == fused[b].op()
        };
        let only_updates = |value, user| user == root && !starts.contains(&value);
        let reads_the_block = |user: InstructionId| {
            let read = &fused[user];
            matches!(read.op(), Op::DynamicSlice { .. })
                && read.operand(0) == array
                && read.dims() == fused[update].dims()
                && read.operands()[1..].iter().zip(starts).all(same_start)
                && flows_elementwise(fused, user, only_updates)
        };
        !starts.contains(&array) && fused[array].users().iter().all(|&user| user == root || reads_the_block(user))
    }
}

/// Whether leaf `result_leaf` of instruction `id` may be written over the operands at which `is_shared` holds.
///
/// That is so for an elementwise op, and for a fusion that reads those operands only through elementwise ops and
/// reshapes on every path to a root or to the input of a reduce. Element counts and widths must agree.
pub fn may_share_operand(
    module: &Module,
    computation: &Computation,
    id: InstructionId,
    result_leaf: usize,
    is_shared: impl Fn(InstructionId) -> bool,
) -> bool {
    let instruction = &computation[id];
    let Some(Shape::Array(result)) = instruction.shape().leaves().nth(result_leaf) else {
        return false;
    };
    let reads_in_step = |position: usize| match instruction.op() {
        Op::Fusion { kind: FusionKind::Loop | FusionKind::Input, .. } => {
            let fused = &module[instruction.called()[0]];
            let is_end = |value, user: InstructionId| match fused[user].op() {
                Op::Tuple => user == fused.root(),
                Op::Reduce { .. } => !fused[user].operands()[fused[user].operands().len() / 2..].contains(&value),
                _ => false,
            };
            // These write block after block, so an early one would destroy what a later one reduces.
            let writes_blocks = matches!(fused[fused.root()].op(), Op::Pad { .. } | Op::Concatenate { .. });
            !writes_blocks && flows_elementwise(fused, fused.parameters()[position], is_end)
        }
        Op::Copy | Op::Map => false,
        op => op.is_elementwise(),
    };
    let mut shared = instruction.operands().iter().enumerate().filter(|&(_, &operand)| is_shared(operand));
    shared.all(|(position, &operand)| {
        let fits = computation[operand].shape().as_array().is_some_and(|array| {
            array.element_count() == result.element_count() && array.size_bytes() == result.size_bytes()
        });
        fits && reads_in_step(position)
    })
}

/// Whether every path from `start` keeps elements in their row-major places until a use for which `is_end` holds.
fn flows_elementwise(
    fused: &Computation,
    start: InstructionId,
    is_end: impl Fn(InstructionId, InstructionId) -> bool,
) -> bool {
    let count = |id: InstructionId| fused[id].shape().as_array().map(hlo_ir::ArrayShape::element_count);
    let mut seen = FxHashSet::default();
    let mut pending = vec![start];
    while let Some(value) = pending.pop() {
        for &user in fused[value].users().iter().filter(|&&user| !is_end(value, user)) {
            let op = fused[user].op();
            let keeps_places =
                op.is_elementwise() || matches!(op, Op::Reshape { .. } | Op::Bitcast | Op::BitcastConvert);
            if !keeps_places || count(user) != count(start) {
                return false;
            }
            if seen.insert(user) {
                pending.push(user);
            }
        }
    }
    true
}
