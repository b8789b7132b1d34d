//! Shapes and layouts in protos.

use hlo_proto::{self as proto, PrimitiveType};

use super::{Wire, required};
use crate::admit::{self, Checked, MAX_DEPTH, require};
use crate::{ArrayShape, Dims, ElementType, Layout, LayoutDetails, Shape, Signature};

/// The size of a dimension without a bound.
const UNBOUNDED: i64 = i64::MIN;

macro_rules! element_types {
    ($($ours:ident $theirs:ident,)*) => {
        impl Wire<i32> for ElementType {
            fn import(wire: &i32) -> Checked<Self> {
                match PrimitiveType::try_from(*wire) {
                    $(Ok(PrimitiveType::$theirs) => Ok(Self::$ours),)*
                    _ => Err(format!("{wire} is no known element type")),
                }
            }

            fn export(&self, wire: &mut i32) {
                *wire = match self { $(Self::$ours => PrimitiveType::$theirs,)* } as i32;
            }
        }
    };
}

element_types! {
    Pred Pred, S1 S1, S2 S2, S4 S4, S8 S8, S16 S16, S32 S32, S64 S64, U1 U1, U2 U2, U4 U4, U8 U8, U16 U16, U32 U32,
    U64 U64, F4E2M1Fn F4e2m1fn, F6E2M3Fn F6e2m3fn, F6E3M2Fn F6e3m2fn, F8E3M4 F8e3m4, F8E4M3 F8e4m3,
    F8E4M3Fn F8e4m3fn, F8E4M3Fnuz F8e4m3fnuz, F8E4M3B11Fnuz F8e4m3b11fnuz, F8E5M2 F8e5m2, F8E5M2Fnuz F8e5m2fnuz,
    F8E8M0Fnu F8e8m0fnu, F16 F16, Bf16 Bf16, F32 F32, F64 F64, C64 C64, C128 C128,
}

impl Wire<proto::ShapeProto> for Shape {
    fn import(wire: &proto::ShapeProto) -> Checked<Self> {
        import_shape(wire, 0)
    }

    fn export(&self, wire: &mut proto::ShapeProto) {
        match self {
            Self::Array(array) => export_array(array, wire),
            Self::Tuple(elements) => {
                wire.set_element_type(PrimitiveType::Tuple);
                wire.tuple_shapes.extend(elements.iter().map(Wire::to_wire));
            }
            Self::Buffer(array) => {
                wire.set_element_type(PrimitiveType::Buffer);
                wire.tuple_shapes.push(Self::Array(array.clone()).to_wire());
            }
            Self::Token => wire.set_element_type(PrimitiveType::Token),
            Self::Opaque => wire.set_element_type(PrimitiveType::OpaqueType),
        }
    }
}

fn import_shape(wire: &proto::ShapeProto, depth: usize) -> Checked<Shape> {
    Ok(match PrimitiveType::try_from(wire.element_type) {
        Ok(PrimitiveType::Tuple) => {
            require!(depth < MAX_DEPTH, "tuples nest more than {MAX_DEPTH} deep");
            Shape::Tuple(wire.tuple_shapes.iter().map(|it| import_shape(it, depth + 1)).collect::<Checked<_>>()?)
        }
        Ok(PrimitiveType::Buffer) => {
            Shape::Buffer(import_array(wire.tuple_shapes.first().ok_or("a buffer has no array in it")?)?)
        }
        Ok(PrimitiveType::Token) => Shape::Token,
        Ok(PrimitiveType::OpaqueType) => Shape::Opaque,
        _ => Shape::Array(import_array(wire)?),
    })
}

fn import_array(wire: &proto::ShapeProto) -> Checked<ArrayShape> {
    let rank = wire.dimensions.len();
    admit::rank(rank)?;
    let size = |&size: &i64| match size {
        UNBOUNDED => Ok(0),
        _ => usize::try_from(size).map_err(|_| format!("a dimension has the negative size {size}")),
    };
    let dims: Dims = wire.dimensions.iter().map(size).collect::<Checked<_>>()?;
    let mut array = ArrayShape::new(ElementType::import(&wire.element_type)?, dims);
    for (dimension, &size) in wire.dimensions.iter().enumerate() {
        if size == UNBOUNDED {
            array = array.with_unbounded(dimension);
        } else if wire.is_dynamic_dimension.get(dimension) == Some(&true) {
            array = array.with_dynamic(dimension);
        }
    }
    admit::size(&array)?;
    let layout = match &wire.layout {
        Some(layout) if rank == 0 || !layout.minor_to_major.is_empty() => import_layout(layout, rank)?,
        _ if rank == 0 => Layout::RowMajor,
        _ => Layout::Unspecified,
    };
    Ok(array.with_layout(layout))
}

fn import_layout(wire: &proto::LayoutProto, rank: usize) -> Checked<Layout> {
    require!(wire.physical_shape.is_none(), "sparse layouts with a physical shape are not supported");
    let optional_type = |number: &i32| (*number != 0).then(|| ElementType::import(number)).transpose();
    let split = |it: &proto::SplitConfigProto| Ok((Wire::import(&it.dimension)?, it.split_indices.clone()));
    let details = LayoutDetails {
        minor_to_major: Wire::import(&wire.minor_to_major)?,
        memory_space: wire.memory_space,
        element_size_in_bits: wire.element_size_in_bits,
        tiles: wire.tiles.iter().map(|tile| tile.dimensions.clone()).collect(),
        tail_padding_alignment: Some(wire.tail_padding_alignment_in_elements),
        splits: wire.split_configs.iter().map(split).collect::<Checked<_>>()?,
        dynamic_metadata_prefix_bytes: wire.dynamic_shape_metadata_prefix_bytes,
        index_type: optional_type(&wire.index_primitive_type)?,
        pointer_type: optional_type(&wire.pointer_primitive_type)?,
    };
    admit::layout(details, rank)
}

fn export_array(array: &ArrayShape, wire: &mut proto::ShapeProto) {
    array.element_type().export(&mut wire.element_type);
    let size = |it: usize| if array.is_unbounded(it) { UNBOUNDED } else { array.dims()[it].to_wire() };
    wire.dimensions = (0..array.rank()).map(size).collect();
    wire.is_dynamic_dimension = (0..array.rank()).map(|it| array.is_dynamic(it)).collect();
    if *array.layout() == Layout::Unspecified {
        return;
    }
    let layout = wire.layout.get_or_insert_default();
    array.layout().minor_to_major(array.rank()).export(&mut layout.minor_to_major);
    layout.tail_padding_alignment_in_elements = 1;
    if let Layout::Custom(details) = array.layout() {
        layout.memory_space = details.memory_space;
        layout.element_size_in_bits = details.element_size_in_bits;
        layout.tiles = details.tiles.iter().map(|tile| proto::TileProto { dimensions: tile.clone() }).collect();
        layout.tail_padding_alignment_in_elements = details.tail_padding_alignment.unwrap_or(1);
        for (dimension, indices) in &details.splits {
            let split = proto::SplitConfigProto { dimension: dimension.to_wire(), split_indices: indices.clone() };
            layout.split_configs.push(split);
        }
        layout.dynamic_shape_metadata_prefix_bytes = details.dynamic_metadata_prefix_bytes;
        layout.index_primitive_type = details.index_type.map_or(0, |it| it.to_wire());
        layout.pointer_primitive_type = details.pointer_type.map_or(0, |it| it.to_wire());
    }
}

impl Wire<proto::ProgramShapeProto> for Signature {
    fn import(wire: &proto::ProgramShapeProto) -> Checked<Self> {
        Ok(Self { parameters: Wire::import(&wire.parameters)?, result: required(wire.result.as_ref(), "the result")? })
    }

    fn export(&self, wire: &mut proto::ProgramShapeProto) {
        self.parameters.export(&mut wire.parameters);
        wire.parameter_names = (0..self.parameters.len()).map(|number| format!("p{number}")).collect();
        wire.result = Some(self.result.to_wire());
    }
}
