//! Random numbers. The generators are those of Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as
//! 1, 2, 3" (2011), with their words placed in the result as XLA places them.

use std::cell::Cell;
use std::f64::consts::TAU;

use hlo_ir::{ArrayShape, Dims, ElementType, Literal, RngAlgorithm, RngDistribution, Scalar};

use super::array::{self, Bits};
use super::dynamic;

/// The hidden state that XLA starts from.
pub(super) const FIRST_STATE: u128 = 0x701_2395;

/// `(next state, bits)`, or `None` unless the state is a key and one or two counter words, each of 64 bits.
pub(super) fn bit_generator(state: &Literal, algorithm: RngAlgorithm, shape: &ArrayShape) -> Option<Literal> {
    let mut words = state.as_slice::<u64>().filter(|it| matches!(it.len(), 2 | 3))?.to_vec();
    let key = words[0];
    let bits = if algorithm == RngAlgorithm::ThreeFry {
        threefry_bits(key, &mut words[1], shape)
    } else {
        // A state of two words has no room for the counter's upper half, and uses the key for it.
        let mut counter = u128::from(words[1]) | u128::from(*words.get(2).unwrap_or(&key)) << 64;
        let bits = philox_bits(key, &mut counter, shape);
        words[1..].iter_mut().zip([counter, counter >> 64]).for_each(|(word, half)| *word = half as u64);
        bits
    };
    Some(Literal::tuple([Literal::from_slice(array::dims(state), &words)?, bits]))
}

fn threefry_bits(key: u64, counter: &mut u64, shape: &ArrayShape) -> Literal {
    let (ty, first) = (shape.element_type(), *counter);
    let block = |number: usize| threefry(key, first.wrapping_add(number as u64));
    if ty.bits() > 32 || shape.rank() == 0 {
        *counter = first.wrapping_add(shape.element_count() as u64);
        return array::from_bits(ty, shape.dims(), (0..).map(|number| block(number).into()));
    }
    // A block's two words are neighbours along the first even dimension, or else the first of the longest.
    let mut sizes = Dims::from_slice(shape.dims());
    let longest = (0..sizes.len()).rev().max_by_key(|&it| sizes[it]).unwrap_or(0);
    let split = sizes.iter().position(|size| size.is_multiple_of(2)).unwrap_or(longest);
    sizes[split] = sizes[split].next_multiple_of(2);
    let inner = array::count(&sizes[split + 1..]);
    *counter = first.wrapping_add(array::count(&sizes) as u64 / 2);
    let word = |at: usize| Bits::from(block(at / inner / 2 * inner + at % inner) >> (at / inner % 2 * 32));
    dynamic::resized(&array::from_bits(ty, &sizes, (0..).map(word)), shape.dims())
}

fn philox_bits(key: u64, counter: &mut u128, shape: &ArrayShape) -> Literal {
    let (width, first) = (shape.element_type().bits().max(32) as usize, *counter);
    let per_block = 128 / width;
    *counter = first.wrapping_add(shape.element_count().div_ceil(per_block) as u128);
    let word = |at: usize| philox(key, first.wrapping_add((at / per_block) as u128)) >> (at % per_block * width);
    array::from_bits(shape.element_type(), shape.dims(), (0..).map(word))
}

/// Threefry-2x32 with 20 rounds.
fn threefry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key as u32, (key >> 32) as u32, key as u32 ^ (key >> 32) as u32 ^ 0x1bd1_1bda];
    let (mut low, mut high) = ((counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1]));
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        low = low.wrapping_add(keys[injection % 3]);
        high = high.wrapping_add(keys[(injection + 1) % 3]).wrapping_add(injection as u32);
    }
    u64::from(low) | u64::from(high) << 32
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> u128 {
    let mut key = [key as u32, (key >> 32) as u32];
    let mut words = [0, 32, 64, 96].map(|shift| (counter >> shift) as u32);
    for _ in 0..10 {
        let (first, second) = (u64::from(words[0]) * 0xd251_1f53, u64::from(words[2]) * 0xcd9e_8d57);
        let (first_high, second_high) = ((first >> 32) as u32, (second >> 32) as u32);
        words = [second_high ^ words[1] ^ key[0], second as u32, first_high ^ words[3] ^ key[1], first as u32];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    words.into_iter().rev().fold(0, |bits, word| bits << 32 | u128::from(word))
}

/// The hidden state as two 64-bit words, before it advances by `delta`.
pub(super) fn get_and_update_state(state: &Cell<u128>, delta: i64, shape: &ArrayShape) -> Literal {
    let old = state.replace(state.get().wrapping_add_signed(delta.into()));
    array::from_bits(shape.element_type(), shape.dims(), [old, old >> 64])
}

/// HLO fixes only the distribution of `rng`, so other devices may draw other values.
pub(super) fn rng(
    state: &Cell<u128>,
    distribution: RngDistribution,
    limits: &[Literal],
    shape: &ArrayShape,
) -> Literal {
    let (a, b, ty) = (limits[0].get(0), limits[1].get(0), shape.element_type());
    Literal::from_fn(ArrayShape::new(ty, shape.dims()), |_| {
        let bits = philox(0, state.replace(state.get().wrapping_add(1)));
        let fraction = |shift: u32| libm::ldexp(((bits >> shift) as u64 >> 11) as f64, -53);
        match distribution {
            RngDistribution::Uniform => uniform(ty, a, b, bits, fraction(0)),
            RngDistribution::Normal => {
                let radius = (-2.0 * libm::log1p(-fraction(0))).sqrt();
                (a.to_f64() + b.to_f64() * radius * libm::cos(TAU * fraction(64))).into()
            }
        }
    })
}

/// A value from `low` up to but without `high`, even after rounding.
fn uniform(ty: ElementType, low: Scalar, high: Scalar, bits: u128, fraction: f64) -> Scalar {
    match (low.as_integer(), high.as_integer()) {
        (Some(low), Some(high)) => {
            // The top word of the span times the random bits.
            let span = (high - low).max(0) as u128;
            let offset = ((bits >> 64) * span + ((u128::from(bits as u64) * span) >> 64)) >> 64;
            Scalar::Signed((low + offset as i128) as i64)
        }
        _ => {
            let value = Scalar::Float(low.to_f64() * (1.0 - fraction) + high.to_f64() * fraction).convert(ty);
            if (low.to_f64()..high.to_f64()).contains(&value.to_f64()) { value } else { low }
        }
    }
}
