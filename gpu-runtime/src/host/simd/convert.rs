//! Loops that change the type of elements.

use half::f16;
use hlo_ir::{ElementType, FloatFormat};

use super::{Map, map};
use crate::kernel::Carrier;

pub(crate) fn conversion(from: Carrier, to: Carrier) -> Map {
    macro_rules! from {
        ($pick:ident $T:ty) => {
            match to {
                Carrier::F32 => map!($pick [] |x: $T| -> f32 { x as _ }),
                Carrier::F64 => map!($pick [] |x: $T| -> f64 { x as _ }),
                Carrier::S32 => map!($pick [] |x: $T| -> i32 { x as _ }),
                Carrier::U32 => map!($pick [] |x: $T| -> u32 { x as _ }),
                Carrier::S64 | Carrier::Index => map!($pick [] |x: $T| -> i64 { x as _ }),
                Carrier::U64 => map!($pick [] |x: $T| -> u64 { x as _ }),
            }
        };
    }
    match (from, to) {
        // `as` saturates one element at a time.
        (Carrier::F32, Carrier::S32) => map!(vector_loop [] |x: f32| -> i32 {
            const LIMIT: f32 = 2_147_483_648.0;
            let inside = if x.abs() < LIMIT { x } else { 0.0 };
            // SAFETY: `inside` is finite and in range.
            let whole: i32 = unsafe { inside.to_int_unchecked() };
            if x >= LIMIT { i32::MAX } else if x <= -LIMIT { i32::MIN } else { whole }
        }),
        (Carrier::F32, Carrier::F64) => map!(vector_loop [] |x: f32| -> f64 { x.into() }),
        (Carrier::F64, Carrier::F32) => map!(vector_loop [] |x: f64| -> f32 { x as f32 }),
        (Carrier::F32, _) => from!(scalar_loop f32),
        (Carrier::F64, _) => from!(scalar_loop f64),
        (Carrier::S32, _) => from!(vector_loop i32),
        (Carrier::U32, _) => from!(vector_loop u32),
        (Carrier::S64 | Carrier::Index, _) => from!(vector_loop i64),
        (Carrier::U64, _) => from!(scalar_loop u64),
    }
}

/// From elements of one or two bytes to a carrier of four.
pub(crate) fn widening(width: usize, carrier: Carrier) -> Map {
    match (width, carrier.is_signed()) {
        (1, true) => map!(vector_loop [] |x: i8| -> i32 { x.into() }),
        (1, false) => map!(vector_loop [] |x: u8| -> u32 { x.into() }),
        (_, true) => map!(vector_loop [] |x: i16| -> i32 { x.into() }),
        (_, false) => map!(vector_loop [] |x: u16| -> u32 { x.into() }),
    }
}

/// From a carrier of four bytes to elements of one or two.
pub(crate) fn narrowing(width: usize) -> Map {
    match width {
        1 => map!(vector_loop [] |x: u32| -> u8 { x as u8 }),
        _ => map!(vector_loop [] |x: u32| -> u16 { x as u16 }),
    }
}

/// Puts two elements of `width` bytes side by side, as the parts of a complex number lie.
pub(crate) fn pairing(width: usize) -> Map {
    match width {
        4 => map!(vector_loop [] |re: u32, im: u32| -> [u32; 2] { [re, im] }),
        _ => map!(vector_loop [] |re: u64, im: u64| -> [u64; 2] { [re, im] }),
    }
}

/// Loops of rare formats get the format as a scalar second operand: the type's position in `ElementType::ALL`.
#[inline(always)]
fn format_at(position: u32) -> FloatFormat {
    ElementType::ALL[position as usize].float_format().expect("only floats are encoded")
}

/// The bits of the nearest `bf16`, in the upper half.
#[inline(always)]
fn nearest_bf16(x: f32) -> u32 {
    let bits = x.to_bits();
    (if x.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) }) & 0xffff_0000
}

/// From the bits of a narrow float to `F32`.
pub(crate) fn decoder(ty: ElementType) -> Map {
    match ty {
        ElementType::Bf16 => map!(vector_loop [2] |x: u32| -> u32 { x << 16 }),
        ElementType::F16 => map!(vector_loop [2] |x: u32| -> u32 {
            let moved = (x & 0x7fff) << 13;
            let size = if moved >= 0x0f80_0000 { moved | 0x7f80_0000 } else { (f32::from_bits(moved) * f32::from_bits(0x7780_0000)).to_bits() };
            size | (x & 0x8000) << 16
        }),
        _ => map!(scalar_loop [2] |x: u32, ty: u32| -> f32 { format_at(ty).decode(x.into()) as f32 }),
    }
}

/// From `F32` or `F64` to the bits of a narrow float.
pub(crate) fn encoder(ty: ElementType, from: Carrier) -> Map {
    match (ty, from) {
        (ElementType::Bf16, Carrier::F32) => map!(vector_loop [2] |x: f32| -> u32 { nearest_bf16(x) >> 16 }),
        (ElementType::F16, Carrier::F32) => {
            map!(vector_loop [2] |x: f32| -> u32 { f16::from_f32_const(x).to_bits().into() })
        }
        (_, Carrier::F32) => map!(scalar_loop [2] |x: f32, ty: u32| -> u32 { format_at(ty).encode(x.into()) as u32 }),
        _ => map!(scalar_loop [2] |x: f64, ty: u32| -> u32 { format_at(ty).encode(x) as u32 }),
    }
}

/// From `F32` to the nearest value of a narrow float, as `F32`.
pub(crate) fn rounder(ty: ElementType) -> Map {
    match ty {
        ElementType::Bf16 => map!(vector_loop [2] |x: f32| -> u32 { nearest_bf16(x) }),
        ElementType::F16 => map!(vector_loop [2] |x: f32| -> f32 { f16::from_f32_const(x).to_f32_const() }),
        _ => {
            map!(scalar_loop [2] |x: f32, ty: u32| -> f32 { format_at(ty).decode(format_at(ty).encode(x.into())) as f32 })
        }
    }
}
