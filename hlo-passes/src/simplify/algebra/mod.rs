//! Local identities. Each rewrite is a function, listed here under the opcodes that it applies to.
//!
//! Unless fast math is on, every one keeps each infinity, NaN and sign of zero where it was.

mod arithmetic;
mod contraction;
mod empty;
mod logic;
mod reshaping;
mod sinking;
mod slicing;

use hlo_ir::{Dims, InstructionId, Opcode};

use super::site::{Rewrite, Site};
use arithmetic::*;
use contraction::*;
use logic::*;
use reshaping::*;
use sinking::*;
use slicing::*;

pub(super) fn rewrite(site: &Site) -> Option<InstructionId> {
    empty::without_elements(site).or_else(|| rewrites(site.opcode).iter().find_map(|rewrite| rewrite(site)))
}

fn rewrites(opcode: Opcode) -> &'static [Rewrite] {
    match opcode {
        Opcode::Unary(_) => &[cancel_unary, part_of_complex, fast_inverse_functions, sink_movement],
        Opcode::Binary(_) => &[
            number_to_the_right,
            with_special_number,
            of_equal_operands,
            absorb_negation,
            regroup_numbers,
            fast_divide_by_root,
            sink_movement,
        ],
        Opcode::Compare => &[compare_to_the_right, decide_comparison, sink_movement],
        Opcode::Select => &[decide_select, select_of_negation, sink_movement],
        Opcode::Convert => &[shorten_conversion, sink_movement],
        Opcode::BitcastConvert => &[shorten_bitcast_conversion],
        Opcode::Clamp | Opcode::ReducePrecision => &[sink_movement],
        Opcode::Copy => &[drop_copy],
        Opcode::Constant => &[uniform_constant],
        Opcode::Iota => &[iota_of_one],
        Opcode::GetDimensionSize => &[static_size],
        Opcode::Broadcast => &[broadcast_adding_nothing, merge_broadcasts, broadcast_of_iota, broadcast_without_units],
        Opcode::Reshape => &[unchanged_dims, of_uniform, merge_reshapes, reshape_of_generated],
        Opcode::Transpose => {
            &[of_uniform, merge_transposes, transpose_of_units, transpose_of_generated, transpose_of_dot]
        }
        Opcode::Reverse => &[of_uniform, shorten_reverse],
        Opcode::Slice => &[
            unchanged_dims,
            of_uniform,
            merge_slices,
            slice_of_generated,
            slice_of_merged_dimensions,
            slice_of_concatenation,
            slice_of_pad,
        ],
        Opcode::DynamicSlice => &[unchanged_dims, of_uniform, slice_at_known_start],
        Opcode::DynamicUpdateSlice => &[update_of_everything],
        Opcode::Gather => &[of_uniform],
        Opcode::Pad => &[pad_adding_nothing, pad_of_uniform],
        Opcode::Concatenate => &[shorten_concatenation],
        Opcode::Dot => &[dot_of_transposes],
        Opcode::Reduce => &[reduce_of_units, merge_reductions, reduce_of_transpose, reduce_of_unsqueeze],
        Opcode::Sort => &[sort_of_one],
        _ => &[],
    }
}

/// The permutation that undoes `permutation`.
pub(crate) fn inverse(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, permutation.len());
    permutation.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// `values` at each of `positions`.
pub(crate) fn pick(values: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&it| values[it]).collect()
}

/// The dimensions whose size is not 1.
fn non_units(dims: &[usize]) -> Dims {
    (0..dims.len()).filter(|&it| dims[it] != 1).collect()
}
