//! The attributes of ops that move, index, fold or make up arrays.

use super::{Visitor, attributes};
use crate::{Gather, Op, Scatter};

pub(super) fn movement(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::Broadcast { dimensions } => attributes! { visitor:
            written "dimensions" [*dimensions] => dimensions;
        },
        Op::Reverse { dimensions } | Op::Transpose { permutation: dimensions } => attributes! { visitor:
            required "dimensions" [*dimensions] => dimensions;
        },
        Op::Concatenate { dimension } | Op::GetDimensionSize { dimension } | Op::SetDimensionSize { dimension } => {
            attributes! { visitor:
                required "dimensions" [*dimension] as Braced => dimensions;
            }
        }
        Op::Compare { direction, comparison_type } => attributes! { visitor:
            required "direction" [*direction] => comparison_direction;
            optional "type" [*comparison_type] => comparison_type;
        },
        Op::DynamicSlice { sizes } => attributes! { visitor:
            required "dynamic_slice_sizes" [*sizes] => dynamic_slice_sizes;
        },
        Op::Iota { dimension } => attributes! { visitor:
            required "iota_dimension" [*dimension] => dimensions;
        },
        Op::Pad { padding } => attributes! { visitor:
            required "padding" [*padding] => padding_config.dimensions;
        },
        Op::ReducePrecision { exponent_bits, mantissa_bits } => attributes! { visitor:
            required "exponent_bits" [*exponent_bits] => exponent_bits;
            required "mantissa_bits" [*mantissa_bits] => mantissa_bits;
        },
        Op::Reshape { inferred_dimension } => attributes! { visitor:
            optional "inferred_dimension" [*inferred_dimension] => dimensions;
        },
        Op::Slice { ranges } => attributes! { visitor:
            required "slice" [*ranges] => slice_dimensions;
        },
        _ => unreachable!("the op is of another family"),
    }
}

pub(super) fn reduction(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::BatchNormGrad { epsilon_bits, feature_index }
        | Op::BatchNormInference { epsilon_bits, feature_index }
        | Op::BatchNormTraining { epsilon_bits, feature_index } => attributes! { visitor:
            required "epsilon" [*epsilon_bits] as FloatBits => epsilon;
            required "feature_index" [*feature_index] => feature_index;
        },
        Op::Reduce { dimensions } => attributes! { visitor:
            required "dimensions" [*dimensions] => dimensions;
        },
        Op::ReduceWindow { window } | Op::SelectAndScatter { window } => attributes! { visitor:
            optional "window" [*window] => window.dimensions;
        },
        Op::Scan { dimension, carry_count, is_reverse, is_associative } => attributes! { visitor:
            required "dimensions" [*dimension] as Braced => dimensions;
            required "num_carries" [*carry_count] => num_carries;
            optional "is_reverse" [*is_reverse] => is_reverse;
            optional "is_associative" [*is_associative] => is_associative;
        },
        Op::Sort { dimension, is_stable } => attributes! { visitor:
            required "dimensions" [*dimension] as Braced => dimensions;
            optional "is_stable" [*is_stable] => is_stable;
        },
        Op::TopK { k, largest } => attributes! { visitor:
            required "k" [*k] => k;
            written "largest" [*largest] => largest;
        },
        _ => unreachable!("the op is of another family"),
    }
}

pub(super) fn random(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::Rng { distribution } => attributes! { visitor:
            required "distribution" [*distribution] => distribution;
        },
        Op::RngBitGenerator { algorithm } => attributes! { visitor:
            required "algorithm" [*algorithm] => rng_algorithm;
        },
        Op::RngGetAndUpdateState { delta } => attributes! { visitor:
            required "delta" [*delta] => delta;
        },
        _ => unreachable!("the op is of another family"),
    }
}

pub(super) fn gather(it: &mut Gather, visitor: &mut impl Visitor) {
    attributes! { visitor:
        required "offset_dims" [it.offset_dims] => gather_dimension_numbers.offset_dims;
        required "collapsed_slice_dims" [it.collapsed_slice_dims] => gather_dimension_numbers.collapsed_slice_dims;
        required "start_index_map" [it.start_index_map] => gather_dimension_numbers.start_index_map;
        optional "operand_batching_dims" [it.operand_batching_dims] => gather_dimension_numbers.operand_batching_dims;
        optional "start_indices_batching_dims" [it.start_indices_batching_dims]
            => gather_dimension_numbers.start_indices_batching_dims;
        required "index_vector_dim" [it.index_vector_dim] => gather_dimension_numbers.index_vector_dim;
        required "slice_sizes" [it.slice_sizes] => gather_slice_sizes;
        optional "indices_are_sorted" [it.indices_are_sorted] => indices_are_sorted;
    }
}

pub(super) fn scatter(it: &mut Scatter, visitor: &mut impl Visitor) {
    attributes! { visitor:
        required "update_window_dims" [it.update_window_dims] => scatter_dimension_numbers.update_window_dims;
        required "inserted_window_dims" [it.inserted_window_dims] => scatter_dimension_numbers.inserted_window_dims;
        required "scatter_dims_to_operand_dims" [it.scatter_dims_to_operand_dims]
            => scatter_dimension_numbers.scatter_dims_to_operand_dims;
        optional "input_batching_dims" [it.input_batching_dims] => scatter_dimension_numbers.input_batching_dims;
        optional "scatter_indices_batching_dims" [it.scatter_indices_batching_dims]
            => scatter_dimension_numbers.scatter_indices_batching_dims;
        required "index_vector_dim" [it.index_vector_dim] => scatter_dimension_numbers.index_vector_dim;
        optional "indices_are_sorted" [it.indices_are_sorted] => indices_are_sorted;
        optional "unique_indices" [it.unique_indices] => unique_indices;
    }
}
