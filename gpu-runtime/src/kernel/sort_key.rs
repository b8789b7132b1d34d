//! Turns comparators into keys, which can be sorted without comparing.

use hlo_ir::{BinaryOp, Direction, ElementType};
use rustc_hash::FxHashSet;

use super::graph::Graph;
use super::scalar::Value;
use super::{Function, NodeId, NodeKind, Port};
use crate::error::Unsupported;

impl Function {
    /// Unsigned keys that order as a comparator does, most significant first, if it compares functions of each side
    /// in turn. Their arrays are the comparator's parameters, of which they read only the even ones.
    pub fn sort_keys(&self) -> Option<Vec<Self>> {
        let (mut keys, mut rest) = (Vec::new(), self.results[0]);
        loop {
            let (decisive, next) =
                self.split_lexicographic(rest).map_or((rest, None), |(first, tie)| (first, Some(tie)));
            let NodeKind::Compare(direction @ (Direction::Lt | Direction::Gt), a, b) =
                self.nodes[decisive.index()].kind
            else {
                return None;
            };
            let (left, descending) = if self.mirrors(a, b) {
                (a, direction == Direction::Gt)
            } else {
                self.mirrors(b, a).then_some((b, direction == Direction::Lt))?
            };
            keys.push(self.key_of(left, descending));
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
            (NodeKind::Compare(Direction::Eq, a, b), NodeKind::Compare(_, c, d)) => {
                (a, b) == (c, d) || (a, b) == (d, c)
            }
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

    /// The key that orders the elements of one array of `ty`, floats by their total order.
    pub fn total_order_key(ty: ElementType, descending: bool) -> Result<Self, Unsupported> {
        let plain = Self::build(&[ty], |graph, arguments| match arguments[0] {
            _ if ty.is_complex() => Err(Unsupported(format!("an order of {ty}"))),
            value if ty.is_float() => Ok(vec![Value::real(ty, graph.total_order_key(value))]),
            value => Ok(vec![value]),
        })?;
        Ok(plain.key_of(plain.results[0], descending))
    }

    /// The function that yields an unsigned number which rises, or falls, with `value`.
    fn key_of(&self, value: NodeId, descending: bool) -> Self {
        let mut graph = Graph::default();
        for node in &self.nodes {
            graph.insert(node.carrier, node.kind.clone());
        }
        let is_wide = graph.carrier(value).size_bytes() == 8;
        let mut key = value;
        if graph.carrier(value).is_float() {
            // The zeros are equal, and a NaN, which no place would suit, goes last.
            let (zero, nan) = (graph.float(value, 0.0), graph.float(value, f64::NAN));
            let (is_nan, plain) = (graph.compare(Direction::Ne, value, value), graph.add(value, zero));
            let canonical = graph.select(is_nan, nan, plain);
            key = graph
                .total_order_key(Value::real(if is_wide { ElementType::F64 } else { ElementType::F32 }, canonical));
        }
        let sign = if graph.carrier(key).is_signed() { -1 << (if is_wide { 63 } else { 31 }) } else { 0 };
        let key = graph.binary_with(BinaryOp::Xor, key, if descending { !sign } else { sign });
        let carrier = graph.carrier(key);
        let (nodes, moved) = graph.finish([key], |_| &[]);
        let output = Port { array: 0, part: 0, part_count: 1, width: carrier.size_bytes(), carrier };
        Self { nodes, results: vec![moved[key.index()]], inputs: self.inputs.clone(), outputs: vec![output] }
    }
}
