//! The values of attributes in protos.

use std::sync::Arc;

use hlo_proto::{self as proto, HloInstructionProto, TriState};

use super::{Wire, required};
use crate::admit::Checked;
use crate::{
    ComparisonType, ConvolutionDimensions, Dims, Domain, DomainMetadata, OutputAlias, PadDimension, Precision, Shape,
    ShardingDomain, SliceDimension, Sparsity, WindowDimension,
};

/// Structs whose fields each have one field in a message.
macro_rules! messages {
    ($($type:ty: $wire:ty { $($ours:ident $theirs:ident,)* })*) => {$(
        impl Wire<$wire> for $type {
            fn import(wire: &$wire) -> Checked<Self> {
                Ok(Self { $($ours: Wire::import(&wire.$theirs)?,)* })
            }

            fn export(&self, wire: &mut $wire) {
                $(self.$ours.export(&mut wire.$theirs);)*
            }
        }
    )*};
}

messages! {
    SliceDimension: proto::hlo_instruction_proto::SliceDimensions { start start, limit limit, stride stride, }
    PadDimension: proto::padding_config::PaddingConfigDimension {
        low edge_padding_low, high edge_padding_high, interior interior_padding,
    }
    WindowDimension: proto::WindowDimension {
        size size, stride stride, padding_low padding_low, padding_high padding_high,
        window_dilation window_dilation, base_dilation base_dilation, reversed window_reversal,
    }
    ConvolutionDimensions: proto::ConvolutionDimensionNumbers {
        input_batch input_batch_dimension,
        input_feature input_feature_dimension,
        input_spatial input_spatial_dimensions,
        kernel_input_feature kernel_input_feature_dimension,
        kernel_output_feature kernel_output_feature_dimension,
        kernel_spatial kernel_spatial_dimensions,
        output_batch output_batch_dimension,
        output_feature output_feature_dimension,
        output_spatial output_spatial_dimensions,
    }
    Sparsity: proto::sparsity_config::TensorSparsityConfig {
        non_zero_count num_non_zero, block_size block_size, dimension dimension, stride stride,
    }
    OutputAlias: proto::OutputOperandAliasing {
        output output_shape_index, operand operand_index, operand_index operand_shape_index,
    }
}

/// Rows of `Type: Wire`, then how a wire becomes a value, then how a value goes into a wire.
macro_rules! conversions {
    ($($(#[$doc:meta])* $type:ty: $wire:ty { |$from:ident| $import:expr, |$value:ident, $to:ident| $export:expr, })*) => {$(
        $(#[$doc])*
        impl Wire<$wire> for $type {
            fn import($from: &$wire) -> Checked<Self> {
                Ok($import)
            }

            fn export(&self, $to: &mut $wire) {
                let $value = self;
                $export;
            }
        }
    )*};
}

conversions! {
    /// The one dimension of an op.
    usize: Vec<i64> {
        |wire| Option::import(wire)?.ok_or("one dimension is needed, but none is given")?,
        |value, wire| wire.push(value.to_wire()),
    }
    /// A dimension that may be missing, or -1.
    Option<usize>: Vec<i64> {
        |wire| match &wire[..] {
            [] | [-1] => None,
            [dimension] => Some(Wire::import(dimension)?),
            _ => return Err(format!("one dimension is needed, but {} are given", wire.len())),
        },
        |value, wire| wire.extend(value.iter().map(Wire::<i64>::to_wire)),
    }
    /// A count of groups.
    Option<usize>: i64 {
        |wire| Some(Wire::import(wire)?),
        |value, wire| value.unwrap_or(1).export(wire),
    }
    /// The bits of an epsilon.
    u32: f32 {
        |wire| wire.to_bits(),
        |value, wire| *wire = f32::from_bits(*value),
    }
    Option<bool>: i32 {
        |wire| match TriState::try_from(*wire).map_err(|_| format!("{wire} is no known value"))? {
            TriState::Unspecified => None,
            known => Some(known == TriState::True),
        },
        |value, wire| *wire = value.map_or(TriState::Unspecified, |it| if it { TriState::True } else { TriState::False }) as i32,
    }
    Option<ComparisonType>: String {
        |wire| (!wire.is_empty()).then(|| Wire::import(wire)).transpose()?,
        |value, wire| value.iter().for_each(|it| it.export(wire)),
    }
    /// An execution thread.
    Box<str>: String {
        |wire| if wire.is_empty() { "main" } else { wire }.into(),
        |value, wire| wire.push_str(if &**value == "main" { "" } else { value }),
    }
    /// A list of nothing but defaults is the empty list.
    Vec<Precision>: Vec<i32> {
        |wire| if wire.iter().all(|&it| it == 0) { Vec::new() } else { Box::<[_]>::import(wire)?.into() },
        |value, wire| wire.extend(value.iter().map(Wire::<i32>::to_wire)),
    }
    (usize, usize): proto::SourceTarget {
        |wire| (Wire::import(&wire.source)?, Wire::import(&wire.target)?),
        |value, wire| (wire.source, wire.target) = (value.0.to_wire(), value.1.to_wire()),
    }
    /// The slices of an in-place permute, which a proto runs together. The importer cuts them apart again.
    Vec<Dims>: Vec<i64> {
        |wire| if wire.is_empty() { Vec::new() } else { vec![Wire::import(wire)?] },
        |value, wire| value.iter().for_each(|slice| slice.export(wire)),
    }
    Vec<WindowDimension>: proto::Window {
        |wire| Wire::import(&wire.dimensions)?,
        |value, wire| value.export(&mut wire.dimensions),
    }
    ConvolutionDimensions: Option<Box<proto::ConvolutionDimensionNumbers>> {
        |wire| required(wire.as_deref(), "the value")?,
        |value, wire| *wire = Some(Box::new(value.to_wire())),
    }
    Shape: Option<Box<proto::ShapeProto>> {
        |wire| required(wire.as_deref(), "the value")?,
        |value, wire| *wire = Some(Box::new(value.to_wire())),
    }
    [Option<Sparsity>; 2]: Option<Box<proto::SparsityConfig>> {
        |wire| {
            let side = |side: Option<_>| side.as_ref().map(Wire::import).transpose();
            [side(wire.as_ref().and_then(|it| it.lhs))?, side(wire.as_ref().and_then(|it| it.rhs))?]
        },
        |value, wire| {
            let [lhs, rhs] = value.map(|side| side.as_ref().map(Wire::to_wire));
            *wire = (lhs.is_some() || rhs.is_some()).then(|| Box::new(proto::SparsityConfig { lhs, rhs }));
        },
    }
    /// A channel, which old all-reduces keep in a field of their own.
    Option<i64>: HloInstructionProto {
        |wire| [wire.channel_id, wire.all_reduce_id].into_iter().find(|&id| id > 0),
        |value, wire| wire.channel_id = value.unwrap_or(0),
    }
    /// The index of a prefetch, which old protos only flag.
    Option<i32>: HloInstructionProto {
        |wire| wire.cross_program_prefetch_index.or(wire.is_cross_program_prefetch.then_some(0)),
        |value, wire| wire.cross_program_prefetch_index = *value,
    }
    /// The layouts that a custom call needs.
    Option<Vec<Shape>>: HloInstructionProto {
        |wire| wire.constrain_layout.then(|| Wire::import(&wire.operand_shapes_with_layout)).transpose()?,
        |value, wire| {
            wire.constrain_layout = value.is_some();
            value.iter().for_each(|shapes| shapes.export(&mut wire.operand_shapes_with_layout));
        },
    }
    /// A proto has room for sharding domains only.
    Domain: HloInstructionProto {
        |wire| Domain {
            operand_side: Arc::new(ShardingDomain { sharding: Wire::import(&wire.domain_entry_sharding)? }),
            user_side: Arc::new(ShardingDomain { sharding: Wire::import(&wire.domain_exit_sharding)? }),
        },
        |value, wire| {
            let side = |side: &dyn DomainMetadata| ShardingDomain::of(side).and_then(|it| it.sharding.to_wire());
            wire.domain_entry_sharding = side(&*value.operand_side);
            wire.domain_exit_sharding = side(&*value.user_side);
        },
    }
}
