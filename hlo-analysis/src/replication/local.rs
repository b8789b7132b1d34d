//! Ops that run on each device alone. Small integers that follow from constants and ids are worked out, which shows
//! the devices that find equal entries in a table.

use hlo_ir::{Computation, ElementType, InstructionId, Literal, Op};
use smallvec::smallvec;

use super::Axis;
use super::classes::Classes;
use super::walk::{Place, State, States, Walk};
use crate::Evaluator;

/// The most elements of an integer that is worked out on each device. One for all may have as many more for each device.
const ELEMENT_LIMIT: usize = 8;

impl<'m> Walk<'m> {
    pub(super) fn computed(
        &mut self,
        computation: &'m Computation,
        id: InstructionId,
        operands: &[State],
        place: Place,
    ) -> States {
        let instruction = &computation[id];
        let own = self.own_dependence(instruction);
        let classes = self.lattice.meet_all(operands.iter().map(|it| it.classes).chain([own]));
        let is_id = matches!(instruction.op(), Op::ReplicaId | Op::PartitionId);
        let Some(shape) = instruction.shape().as_array().filter(|_| own == Classes::ALL || is_id) else {
            return self.all_unknown(instruction.shape(), classes);
        };
        let device_count = self.lattice.device_count();
        let (copies, room) = if classes == Classes::ALL { (1, 1 + device_count) } else { (device_count, 1) };
        let is_constant = matches!(instruction.op(), Op::Constant(_));
        let is_small = shape.is_static() && (shape.element_count() <= room * ELEMENT_LIMIT || is_constant);
        let can_be_known = is_small
            && shape.element_type().integer_range().is_some()
            && (copies <= self.values_left || is_constant)
            && (instruction.op().is_elementwise() || is_id || moves_elements(instruction.op()))
            && instruction.called().is_empty()
            && !instruction.annotations().is_elided
            && operands.iter().all(|it| self.values.is_known(it.value));
        // Numbering a value pays only if it can be worked out, or be found again in another branch.
        if !can_be_known && !place.is_in_branch || instruction.annotations().is_elided {
            return smallvec![self.unknown(classes)];
        }
        let key =
            (instruction.op(), instruction.called(), instruction.shape(), operands.iter().map(|it| it.value).collect());
        if let Some(&known) = self.expressions.get(&key) {
            return smallvec![if self.values.is_known(known.value) { known } else { State { classes, ..known } }];
        }
        self.values_left -= if can_be_known && !is_constant { copies } else { 0 };
        let state = match can_be_known.then(|| self.work_out(computation, id, operands, classes)).flatten() {
            Some(contents) if classes == Classes::ALL => State { classes, value: self.values.known(contents) },
            Some(contents) => State {
                classes: self.lattice.by_key(|_, device| &contents[device]),
                value: self.values.known(contents),
            },
            None => self.unknown(classes),
        };
        smallvec![*self.expressions.entry(key).or_insert(state)]
    }

    /// The value on each device, or on all if they are one class. One member of each class is evaluated.
    fn work_out(
        &self,
        computation: &Computation,
        id: InstructionId,
        operands: &[State],
        classes: Classes,
    ) -> Option<Vec<Literal>> {
        if let Op::Constant(value) = computation[id].op() {
            return Some(vec![Literal::clone(value)]);
        }
        let mut of_class: Vec<Literal> = Vec::new();
        let on_device = |device: usize| {
            let class = self.lattice.class(classes, device) as usize;
            if class == of_class.len() {
                let id_along = |axis| Literal::scalar(ElementType::U32, self.grid.coordinate(axis, device));
                let operands = operands.iter().map(|it| self.values.on_device(it.value, device).cloned());
                of_class.push(match computation[id].op() {
                    Op::ReplicaId => id_along(Axis::Replicas),
                    Op::PartitionId => id_along(Axis::Partitions),
                    _ => Evaluator::new(self.module)
                        .instruction(computation, id, &operands.collect::<Option<Vec<_>>>()?)
                        .ok()?,
                });
            }
            Some(of_class[class].clone())
        };
        (0..if classes == Classes::ALL { 1 } else { self.lattice.device_count() }).map(on_device).collect()
    }
}

fn moves_elements(op: &Op) -> bool {
    matches!(
        op,
        Op::Constant(_)
            | Op::Iota { .. }
            | Op::Broadcast { .. }
            | Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Concatenate { .. }
            | Op::DynamicSlice { .. }
            | Op::Gather(_)
            | Op::BitcastConvert
    )
}
