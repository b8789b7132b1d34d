//! Ops that yield or read no elements.

use hlo_ir::{ArrayShape, InstructionId, Literal, Opcode};

use super::Site;

pub(super) fn without_elements(site: &Site) -> Option<InstructionId> {
    use Opcode::*;
    if site.result_dims.contains(&0) {
        let stays = matches!(site.opcode, Constant | CustomCall | Domain | OptBarrier | While);
        return (!stays).then(|| site.constant(Literal::zeroed(ArrayShape::new(site.result_type, &site.result_dims))));
    }
    let is_empty = |position: usize| site.element_count(site.operands[position]) == 0;
    match site.opcode {
        Dot | Convolution if is_empty(0) || is_empty(1) => Some(site.filled(0)),
        Pad | Reduce if is_empty(0) => Some(site.broadcast(site.operands[1], &site.result_dims, &[])),
        DynamicUpdateSlice if is_empty(1) => Some(site.operands[0]),
        Scatter if is_empty(2) => Some(site.operands[0]),
        _ => None,
    }
}
