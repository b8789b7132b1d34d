//! `LiteralProto`, written by hand so that its elements move as one block of bytes.

use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::{PrimitiveType, ShapeProto};

/// A value: an array's elements, or a tuple of values.
///
/// The schema has one field of elements for each type. They are all `elements` here, and `shape` picks the field
/// that is written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LiteralProto {
    /// The value's shape.
    pub shape: Option<ShapeProto>,
    /// An array's elements, little-endian and in the order of the layout. Narrow ones take a byte each.
    pub elements: Vec<u8>,
    /// A tuple's elements.
    pub tuple_literals: Vec<LiteralProto>,
    /// The run-time size of each dimension of a dynamic array.
    pub dynamic_sizes: Vec<i32>,
}

const SHAPE: u32 = 1;
const TUPLE_LITERALS: u32 = 10;
const DYNAMIC_SIZES: u32 = 34;

/// How a field spells its elements.
#[derive(Clone, Copy)]
enum Encoding {
    Bytes,
    /// Repeated floats of this many bytes.
    Fixed(usize),
    /// Repeated integers that take `width` bytes in memory.
    Varint {
        width: usize,
        signed: bool,
    },
}

const FIELDS: [(PrimitiveType, u32, Encoding); 32] = {
    use Encoding::{Bytes, Fixed, Varint};
    use PrimitiveType as T;
    [
        (T::Pred, 2, Varint { width: 1, signed: false }),
        (T::S32, 4, Varint { width: 4, signed: true }),
        (T::S64, 5, Varint { width: 8, signed: true }),
        (T::U32, 6, Varint { width: 4, signed: false }),
        (T::U64, 7, Varint { width: 8, signed: false }),
        (T::F32, 8, Fixed(4)),
        (T::F64, 9, Fixed(8)),
        (T::C64, 12, Fixed(4)),
        (T::C128, 18, Fixed(8)),
        (T::U8, 3, Bytes),
        (T::F16, 11, Bytes),
        (T::Bf16, 13, Bytes),
        (T::S8, 15, Bytes),
        (T::U16, 16, Bytes),
        (T::S16, 17, Bytes),
        (T::F8e5m2, 19, Bytes),
        (T::F8e4m3fn, 20, Bytes),
        (T::S4, 21, Bytes),
        (T::U4, 22, Bytes),
        (T::F8e4m3b11fnuz, 23, Bytes),
        (T::F8e5m2fnuz, 24, Bytes),
        (T::F8e4m3fnuz, 25, Bytes),
        (T::S2, 26, Bytes),
        (T::U2, 27, Bytes),
        (T::F8e4m3, 28, Bytes),
        (T::F8e3m4, 29, Bytes),
        (T::S1, 30, Bytes),
        (T::U1, 31, Bytes),
        (T::F4e2m1fn, 32, Bytes),
        (T::F8e8m0fnu, 33, Bytes),
        (T::F6e3m2fn, 35, Bytes),
        (T::F6e2m3fn, 36, Bytes),
    ]
};

impl LiteralProto {
    /// The field that holds the elements, if there are any.
    fn element_field(&self) -> Option<(u32, Encoding)> {
        let element_type = self.shape.as_ref().filter(|_| !self.elements.is_empty())?.element_type;
        FIELDS.iter().find(|field| field.0 as i32 == element_type).map(|&(_, tag, encoding)| (tag, encoding))
    }

    fn varints(&self, width: usize, signed: bool) -> impl Iterator<Item = u64> {
        self.elements.chunks_exact(width).map(move |element| {
            let mut bytes = [if signed && element[width - 1] >= 0x80 { 0xff } else { 0 }; 8];
            bytes[..width].copy_from_slice(element);
            u64::from_le_bytes(bytes)
        })
    }

    fn payload_len(&self, encoding: Encoding) -> usize {
        match encoding {
            Encoding::Bytes | Encoding::Fixed(_) => self.elements.len(),
            Encoding::Varint { width, signed } => self.varints(width, signed).map(encoding::encoded_len_varint).sum(),
        }
    }

    fn merge_elements(
        &mut self,
        encoding: Encoding,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let packed = wire_type == WireType::LengthDelimited;
        match encoding {
            Encoding::Bytes => encoding::bytes::merge(wire_type, &mut self.elements, buffer, context)?,
            Encoding::Fixed(_) if packed && self.elements.is_empty() => {
                encoding::bytes::merge(wire_type, &mut self.elements, buffer, context)?;
            }
            Encoding::Fixed(4) => {
                let mut values = Vec::new();
                encoding::fixed32::merge_repeated(wire_type, &mut values, buffer, context)?;
                self.elements.extend(values.into_iter().flat_map(u32::to_le_bytes));
            }
            Encoding::Fixed(_) => {
                let mut values = Vec::new();
                encoding::fixed64::merge_repeated(wire_type, &mut values, buffer, context)?;
                self.elements.extend(values.into_iter().flat_map(u64::to_le_bytes));
            }
            Encoding::Varint { width, .. } => {
                let mut values = Vec::new();
                encoding::uint64::merge_repeated(wire_type, &mut values, buffer, context)?;
                self.elements.reserve(values.len() * width);
                values.iter().for_each(|value| self.elements.extend_from_slice(&value.to_le_bytes()[..width]));
            }
        }
        Ok(())
    }
}

impl Message for LiteralProto {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        if let Some(shape) = &self.shape {
            encoding::message::encode(SHAPE, shape, buffer);
        }
        if let Some((tag, encoding)) = self.element_field() {
            encoding::encode_key(tag, WireType::LengthDelimited, buffer);
            encoding::encode_varint(self.payload_len(encoding) as u64, buffer);
            match encoding {
                Encoding::Bytes | Encoding::Fixed(_) => buffer.put_slice(&self.elements),
                Encoding::Varint { width, signed } => {
                    self.varints(width, signed).for_each(|value| encoding::encode_varint(value, buffer));
                }
            }
        }
        encoding::message::encode_repeated(TUPLE_LITERALS, &self.tuple_literals, buffer);
        encoding::int32::encode_packed(DYNAMIC_SIZES, &self.dynamic_sizes, buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            SHAPE => encoding::message::merge(wire_type, self.shape.get_or_insert_default(), buffer, context),
            TUPLE_LITERALS => encoding::message::merge_repeated(wire_type, &mut self.tuple_literals, buffer, context),
            DYNAMIC_SIZES => encoding::int32::merge_repeated(wire_type, &mut self.dynamic_sizes, buffer, context),
            _ => match FIELDS.iter().find(|field| field.1 == tag) {
                Some(&(_, _, encoding)) => self.merge_elements(encoding, wire_type, buffer, context),
                None => encoding::skip_field(wire_type, tag, buffer, context),
            },
        }
    }

    fn encoded_len(&self) -> usize {
        let elements = self.element_field().map_or(0, |(tag, encoding)| {
            let length = self.payload_len(encoding);
            encoding::key_len(tag) + encoding::encoded_len_varint(length as u64) + length
        });
        self.shape.as_ref().map_or(0, |shape| encoding::message::encoded_len(SHAPE, shape))
            + elements
            + encoding::message::encoded_len_repeated(TUPLE_LITERALS, &self.tuple_literals)
            + encoding::int32::encoded_len_packed(DYNAMIC_SIZES, &self.dynamic_sizes)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
