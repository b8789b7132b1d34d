//! The attributes of ops that give a program its structure, or call out of it.

use super::{Visitor, attributes, product};
use crate::{CustomCall, Op};

pub(super) fn structure(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::AsyncStart { execution_thread, aliasing } => attributes! { visitor:
            optional("main".into()) "async_execution_thread" [*execution_thread] => async_execution_thread;
            optional "output_to_operand_aliasing" [*aliasing] => output_operand_aliasing;
        },
        Op::Call { is_composite } => attributes! { visitor:
            optional "is_composite" [*is_composite] => is_composite;
        },
        Op::CopyStart { cross_program_prefetch_index } => attributes! { visitor:
            optional "cross_program_prefetch_index" [*cross_program_prefetch_index] => _;
        },
        Op::Domain(domain) => attributes! { visitor:
            required "domain" [**domain] => _;
        },
        Op::Fusion { kind, aliasing } => attributes! { visitor:
            required "kind" [*kind] => fusion_kind;
            optional "output_to_operand_aliasing" [*aliasing] => output_operand_aliasing;
        },
        Op::GetTupleElement { index } => attributes! { visitor:
            required "index" [*index] => tuple_index;
        },
        _ => unreachable!("the op is of another family"),
    }
}

pub(super) fn custom_call(it: &mut CustomCall, visitor: &mut impl Visitor) {
    attributes! { visitor:
        optional "window" [it.window] => window;
        optional "dim_labels" [it.convolution_dimensions] => convolution_dimension_numbers;
        optional "feature_group_count" [it.feature_group_count] => feature_group_count;
        optional "batch_group_count" [it.batch_group_count] => batch_group_count;
    }
    product::precision(&mut it.precision, visitor);
    attributes! { visitor:
        optional "padding_type" [it.padding_type] => padding_type;
        required "custom_call_target" [it.target] => custom_call_target;
        optional "operand_layout_constraints" [it.operand_layouts] => _;
        optional "custom_call_has_side_effect" [it.has_side_effect] => custom_call_has_side_effect;
        optional "literal" [it.literal] => literal;
        optional "output_to_operand_aliasing" [it.aliasing] => output_operand_aliasing;
        optional "schedule" [it.schedule] => custom_call_schedule;
        optional "api_version" [it.api_version] => custom_call_api_version;
    }
}
