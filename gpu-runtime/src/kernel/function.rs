//! Scalar computations: reducers, combiners and comparators.

use hlo_ir::{BinaryOp, Computation, Direction, ElementType, InstructionMap, Op};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::graph::Graph;
use super::scalar::{Value, carrier_of, part_count};
use super::{Carrier, Node, NodeId, NodeKind};
use crate::error::Unsupported;

/// A scalar program from [`NodeKind::Argument`]s to results.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub nodes: Vec<Node>,
    pub results: Vec<NodeId>,
    /// Where each argument lies when the function is applied to arrays.
    pub inputs: Vec<Port>,
    /// Where each result goes when the function is applied to arrays.
    pub outputs: Vec<Port>,
}

/// The part of an array's elements that one argument or result of a [`Function`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    /// The position of the array among the parameters or the results.
    pub array: usize,
    /// 1 for an imaginary part, and else 0.
    pub part: usize,
    /// The parts of an element.
    pub part_count: usize,
    /// The bytes of one part.
    pub width: usize,
    pub carrier: Carrier,
}

/// One of the keys by which a comparator orders.
#[derive(Clone, Debug)]
pub(crate) struct SortKey {
    /// Yields the key. Its arrays are the comparator's parameters, of which it reads only the even ones.
    pub function: Function,
    pub descending: bool,
}

impl Function {
    /// Lowers a computation whose values are all scalars, or tuples of them.
    pub fn new(computation: &Computation) -> Result<Self, Unsupported> {
        let types = computation.parameters().iter().map(|&id| {
            let scalar = computation[id].shape().as_array().filter(|array| array.element_count() == 1);
            scalar.map(|it| it.element_type()).ok_or_else(|| Unsupported("a reducer or comparator of arrays".into()))
        });
        Self::build(&types.collect::<Result<Vec<_>, _>>()?, |graph, arguments| graph.inline(computation, arguments))
    }

    pub(super) fn build(
        types: &[ElementType],
        body: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>, Unsupported>,
    ) -> Result<Self, Unsupported> {
        let (mut graph, mut positions) = (Graph::default(), 0..);
        let mut argument = |&ty: &ElementType| {
            Value::from_parts(ty, |_| graph.insert(carrier_of(ty), NodeKind::Argument(positions.next().unwrap_or(0))))
        };
        let arguments: Vec<_> = types.iter().map(&mut argument).collect();
        let values = body(&mut graph, &arguments)?;
        let results: Vec<_> = values.iter().flat_map(|value| value.parts()).collect();
        let (nodes, moved) = graph.finish(results.iter().copied(), |_| &[]);
        let results = results.iter().map(|result| moved[result.index()]).collect();
        Ok(Self { nodes, results, inputs: ports(&arguments), outputs: ports(&values) })
    }

    /// The op, if the function does nothing but apply a commutative and associative one to its two arguments.
    pub fn as_fold(&self) -> Option<BinaryOp> {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
        match (&self.nodes[..], &self.results[..]) {
            ([first, second, Node { kind: NodeKind::Binary(op, a, b), .. }], [NodeId(2)])
                if (&first.kind, &second.kind) == (&NodeKind::Argument(0), &NodeKind::Argument(1)) && a != b =>
            {
                matches!(op, Add | And | Maximum | Minimum | Multiply | Or | Xor).then_some(*op)
            }
            _ => None,
        }
    }

    /// Whether the results are just the second half of the arguments, as in a scatter that overwrites.
    pub fn yields_second(&self) -> bool {
        let is_second = |(position, result): (usize, &NodeId)| {
            self.nodes[result.index()].kind == NodeKind::Argument(self.results.len() + position)
        };
        self.results.iter().enumerate().all(is_second)
    }

    /// The keys of a comparator, most significant first, if it compares functions of each side in turn.
    pub fn sort_keys(&self) -> Option<Vec<SortKey>> {
        let (mut keys, mut rest) = (Vec::new(), self.results[0]);
        loop {
            let (decisive, next) = self.split_lexicographic(rest).map_or((rest, None), |(first, tie)| (first, Some(tie)));
            let NodeKind::Compare(direction @ (Direction::Lt | Direction::Gt), a, b) = self.nodes[decisive.index()].kind
            else {
                return None;
            };
            let (left, descending) = if self.mirrors(a, b) {
                (a, direction == Direction::Gt)
            } else {
                self.mirrors(b, a).then_some((b, direction == Direction::Lt))?
            };
            keys.push(SortKey { function: self.restricted_to(left), descending });
            match next {
                Some(tie) => rest = tie,
                None => return Some(keys),
            }
        }
    }

    /// Splits `a < b || (a == b && tie)`, or `a == b ? tie : a < b`, into the comparison and `tie`.
    fn split_lexicographic(&self, id: NodeId) -> Option<(NodeId, NodeId)> {
        let kind = |id: NodeId| &self.nodes[id.index()].kind;
        let ties = |equal, first| match (kind(equal), kind(first)) {
            (NodeKind::Compare(Direction::Eq, a, b), NodeKind::Compare(_, c, d)) => (a, b) == (c, d) || (a, b) == (d, c),
            _ => false,
        };
        match *kind(id) {
            NodeKind::Select(equal, tie, first) if ties(equal, first) => Some((first, tie)),
            NodeKind::Binary(BinaryOp::Or, a, b) => [(a, b), (b, a)].into_iter().find_map(|(first, both)| {
                let NodeKind::Binary(BinaryOp::And, c, d) = *kind(both) else {
                    return None;
                };
                [(c, d), (d, c)].into_iter().find(|&(equal, _)| ties(equal, first)).map(|(_, tie)| (first, tie))
            }),
            _ => None,
        }
    }

    /// Whether `left` is a function of the even parameters, and `right` the same function of the odd ones.
    fn mirrors(&self, left: NodeId, right: NodeId) -> bool {
        let (mut pending, mut seen) = (vec![(left, right)], FxHashSet::default());
        while let Some((left, right)) = pending.pop() {
            let [mut a, mut b] = [left, right].map(|id| self.nodes[id.index()].clone());
            if let (&NodeKind::Argument(a), &NodeKind::Argument(b)) = (&a.kind, &b.kind) {
                let (a, b) = (self.inputs[a], self.inputs[b]);
                if a.array % 2 == 1 || b != (Port { array: a.array + 1, ..a }) {
                    return false;
                }
            } else if seen.insert((left, right)) {
                pending.extend(a.kind.operands().into_iter().zip(b.kind.operands()));
                [&mut a, &mut b].into_iter().for_each(|node| node.kind.map_operands(|_| NodeId(0)));
                if a != b {
                    return false;
                }
            }
        }
        true
    }

    /// The function that yields only `result`, at the full width of its carrier.
    fn restricted_to(&self, result: NodeId) -> Self {
        let mut graph = Graph::default();
        for node in &self.nodes {
            graph.insert(node.carrier, node.kind.clone());
        }
        let carrier = graph.carrier(result);
        let (nodes, moved) = graph.finish([result], |_| &[]);
        let output = Port { array: 0, part: 0, part_count: 1, width: carrier.size_bytes(), carrier };
        Self { nodes, results: vec![moved[result.index()]], inputs: self.inputs.clone(), outputs: vec![output] }
    }
}

fn ports(values: &[Value]) -> Vec<Port> {
    let of_value = |(array, &Value { ty, .. }): (usize, &Value)| {
        let (part_count, width, carrier) = (part_count(ty), ty.real_part().size_bytes(), carrier_of(ty));
        (0..part_count).map(move |part| Port { array, part, part_count, width, carrier })
    };
    values.iter().enumerate().flat_map(of_value).collect()
}

impl Graph {
    /// The leaves of a scalar `computation`'s result for these arguments.
    pub(super) fn inline(&mut self, computation: &Computation, arguments: &[Value]) -> Result<Vec<Value>, Unsupported> {
        let mut leaves = InstructionMap::new(computation, SmallVec::<[Value; 2]>::new());
        for id in computation.post_order() {
            let instruction = &computation[id];
            if !instruction.shape().leaves().all(|leaf| leaf.as_array().is_some_and(|it| it.element_count() == 1)) {
                return Err(Unsupported(format!("the array `{}` in a reducer or comparator", instruction.name())));
            }
            let operands: SmallVec<[Value; 2]> = instruction.operands().iter().flat_map(|&it| leaves[it].clone()).collect();
            leaves[id] = match instruction.op() {
                Op::Parameter { number } => smallvec![self.convert_value(arguments[*number], instruction.element_type())],
                Op::Constant(literal) => literal.leaves().into_iter().map(|leaf| self.literal(leaf)).collect(),
                Op::Tuple | Op::Reshape { .. } | Op::Broadcast { .. } | Op::Bitcast | Op::Copy => operands,
                Op::GetTupleElement { index } => {
                    let range = computation[instruction.operand(0)].shape().leaf_range(&[*index]);
                    SmallVec::from_slice(&operands[range.expect("the verifier checked the index")])
                }
                _ if instruction.shape().is_tuple() => {
                    return Err(Unsupported(format!("`{}` in a reducer or comparator", instruction.op().opcode())));
                }
                _ => smallvec![self.elementwise(instruction, &operands)?],
            };
        }
        Ok(leaves[computation.root()].to_vec())
    }
}
