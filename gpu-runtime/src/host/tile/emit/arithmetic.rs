//! The steps of elementwise nodes.

use hlo_ir::{BinaryOp, ElementType};
use smallvec::SmallVec;

use super::{Emitter, Value};
use crate::error::Unsupported;
use crate::host::simd::{self, Code, Map, MultiplyAdd};
use crate::host::tile::chain::Linkable;
use crate::host::tile::movement::{Stride, move_step};
use crate::host::tile::step::{Place, Step};
use crate::kernel::{Carrier, Function, Node, NodeId, NodeKind};

/// The axes of a vector that is no box of the tile, such as half of a register.
pub(super) const FLAT: u64 = u64::MAX;

impl Emitter<'_> {
    /// An elementwise node. With a `length`, the operands are flat vectors of that length, or scalars.
    pub(super) fn arithmetic(
        &mut self,
        node: &Node,
        operands: &[(Value, Carrier)],
        length: Option<usize>,
    ) -> Result<Value, Unsupported> {
        let mut values: SmallVec<[Value; 3]> = operands.iter().map(|it| it.0).collect();
        let (width, from) = (node.carrier.size_bytes(), operands.first().map_or(node.carrier, |it| it.1));
        let scalar_first = values.len() == 2 && values[0].axes == 0;
        let mut format =
            |ty: ElementType| self.constant(ElementType::ALL.iter().position(|&it| it == ty).unwrap_or(0) as u64, 4);
        let map = match node.kind {
            NodeKind::Constant(bits) => return Ok(self.constant(bits, width)),
            NodeKind::Reinterpret(_) => return Ok(values[0]),
            NodeKind::Convert(_) if !from.is_float() && !node.carrier.is_float() && from.size_bytes() == width => {
                return Ok(values[0]);
            }
            NodeKind::Convert(_) => Some(simd::conversion(from, node.carrier)),
            NodeKind::Unary(op, _) => simd::unary(op, from),
            NodeKind::Binary(op, ..) => {
                if scalar_first && op.is_commutative() {
                    values.reverse();
                }
                simd::binary(op, from)
            }
            NodeKind::Compare(direction, ..) if scalar_first => {
                values.reverse();
                Some(simd::comparison(direction.swapped(), from))
            }
            NodeKind::Compare(direction, ..) => Some(simd::comparison(direction, from)),
            NodeKind::Select(..) => Some(simd::selection(node.carrier)),
            NodeKind::Decode(ty, _) | NodeKind::Encode(ty, _) | NodeKind::Round(ty, _) => {
                values.push(format(ty));
                Some(match node.kind {
                    NodeKind::Decode(..) => simd::decoder(ty),
                    NodeKind::Encode(..) => simd::encoder(ty, from),
                    _ => simd::rounder(ty),
                })
            }
            NodeKind::Linear(_) | NodeKind::Load(_) | NodeKind::Argument(_) | NodeKind::Reduced { .. } => None,
        };
        let map = map.ok_or_else(|| Unsupported(format!("{:?} on {:?}", node.kind, node.carrier)))?;
        let linkable = match node.kind {
            NodeKind::Unary(op, _) => Linkable::unary(op, from),
            NodeKind::Binary(op, ..) => Linkable::binary(op, from),
            NodeKind::Compare(direction, ..) => {
                Linkable::compare(if scalar_first { direction.swapped() } else { direction }, from)
            }
            NodeKind::Select(..) => (width == 4).then_some(Linkable::Select),
            _ => None,
        };
        Ok(self.map(map, linkable, &values, width, length))
    }

    /// A sum or a difference of which one operand is an absorbed product.
    pub(super) fn multiply_add(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> Value {
        let (product, other) = if self.absorbed[a.index()] { (a, b) } else { (b, a) };
        let form = match op {
            BinaryOp::Add => MultiplyAdd::Add,
            _ if product == a => MultiplyAdd::Subtract,
            _ => MultiplyAdd::SubtractFrom,
        };
        let [x, y] = self.factors(product);
        let [x, y] = if x.axes == 0 { [y, x] } else { [x, y] };
        self.map(
            simd::multiply_add(form),
            Some(Linkable::MultiplyAdd(form)),
            &[x, y, self.value(other)],
            Carrier::F32.size_bytes(),
            None,
        )
    }

    /// The union of two absorbed shifts of one value.
    pub(super) fn funnel_shift(&mut self, left: NodeId, right: NodeId) -> Value {
        let ([x, a], [_, b]) = (self.factors(left), self.factors(right));
        self.map(simd::funnel_shift(), Some(Linkable::Unary(Code::FunnelShift)), &[x, a, b], x.width, None)
    }

    /// The operands of an absorbed node.
    pub(super) fn factors(&self, product: NodeId) -> [Value; 2] {
        let operands = self.kernel.operands(product);
        [self.value(operands[0]), self.value(operands[1])]
    }

    /// `function` of flat vectors. Each result is a register of its own.
    pub(super) fn apply(
        &mut self,
        function: &Function,
        arguments: &[Value],
        length: usize,
    ) -> Result<Vec<Value>, Unsupported> {
        let first_register = self.registers.len();
        let mut values = Vec::<Value>::with_capacity(function.nodes.len());
        for node in &function.nodes {
            let operands =
                node.kind.operands().into_iter().map(|it| (values[it.index()], function.nodes[it.index()].carrier));
            let operands: SmallVec<[_; 3]> = operands.collect();
            values.push(match node.kind {
                NodeKind::Argument(position) => Value { axes: FLAT, invariant: false, ..arguments[position] },
                _ => self.arithmetic(node, &operands, Some(length))?,
            });
        }
        let result = |id: &NodeId| match values[id.index()] {
            value if value.axes == FLAT && value.place.register() >= Some(first_register) => value,
            value => self.flat_copy(value, length),
        };
        Ok(function.results.iter().map(result).collect())
    }

    fn constant(&mut self, bits: u64, width: usize) -> Value {
        Value { place: self.layout.constant(bits), axes: 0, width, invariant: self.is_invariant(0) }
    }

    pub(super) fn map(
        &mut self,
        map: Map,
        linkable: Option<Linkable>,
        operands: &[Value],
        width: usize,
        length: Option<usize>,
    ) -> Value {
        let axes = operands.iter().fold(0, |axes, operand| axes | operand.axes);
        let scalars =
            operands.iter().enumerate().map(|(position, it)| u8::from(it.axes == 0 && axes != 0) << position).sum();
        let length = length.filter(|_| axes != 0);
        let count = length.unwrap_or_else(|| self.count(axes));
        let (run, kept_scalars) = map.choose(self.set.for_length(count), scalars);
        let mut places = [Place::UNUSED; 3];
        for (position, &operand) in operands.iter().enumerate() {
            places[position] = match length {
                _ if kept_scalars >> position & 1 == 1 || operand.axes == axes => operand.place,
                Some(length) => self.flat_copy(operand, length).place,
                None => self.expanded(operand, axes).place,
            };
        }
        let invariant = operands.iter().all(|it| it.invariant);
        let out = self.register_of(count * width);
        let linkable = linkable.map(|it| (it, kept_scalars));
        self.push(invariant, Step::Map { run, out, count, width, operands: places, linkable });
        Value { place: out, axes, width, invariant }
    }

    /// A new flat register that holds a flat vector, or repeats a scalar.
    fn flat_copy(&mut self, value: Value, length: usize) -> Value {
        let place = self.register_of(length * value.width);
        let stride = Stride { size: length, source: (value.axes != 0).into(), target: 1, index: 0 };
        self.push(false, move_step(place, value.into(), SmallVec::from_elem(stride, 1), self.set));
        Value { place, axes: FLAT, width: value.width, invariant: false }
    }
}
