//! Random numbers, as integer arithmetic on counters.
//!
//! The generators are those of Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011),
//! with their words placed in the result as XLA places them.

use std::f64::consts::TAU;

use hlo_ir::{
    ArrayShape, BinaryOp, Builder, Dims, ElementClass, ElementType, InstructionId, Module, Op, RngAlgorithm,
    RngDistribution, Shape, SliceDimension, UnaryOp,
};

use super::{Site, positions};
use crate::{Changed, PassError};
use ElementType::{F64, U32, U64};

pub(super) fn bit_generator(b: &Builder<'_>, site: &Site<'_>) -> Result<Option<InstructionId>, PassError> {
    let Op::RngBitGenerator { algorithm } = *site.op() else { return Ok(None) };
    let state = site.operand(0);
    let word_count: usize = b.dims(state).iter().product();
    if b.element_type(state) != U64 || !matches!(word_count, 2 | 3) {
        return Err(PassError::unsupported(site, format!("a generator with the state {}", b.shape(state))));
    }
    let shape = site.shape().leaves().filter_map(Shape::as_array).last().expect("the bits are an array");
    let ty = shape.element_type();
    let unsigned =
        ElementType::of(ElementClass::Unsigned, ty.bits()).filter(|_| !ty.is_complex() && ty != ElementType::Pred);
    let unsigned = unsigned.ok_or_else(|| PassError::unsupported(site, format!("random bits of type {ty}")))?;
    let mut words = scalars(b, state);
    let bits = if algorithm == RngAlgorithm::ThreeFry {
        threefry_bits(b, &mut words, shape)
    } else {
        philox_bits(b, &mut words, shape)
    };
    let bits = b.bitcast_convert(b.convert(bits, unsigned), ty);
    let next = b.concatenate(&words.iter().map(|&it| b.reshape(it, &[1])).collect::<Vec<_>>(), 0);
    Ok(Some(if site.shape().is_tuple() { b.tuple(&[b.reshape(next, &b.dims(state)), bits]) } else { bits }))
}

/// Fixes the order of all that draws on the hidden state, so that the values don't depend on later passes.
pub(super) fn order_draws(module: &mut Module) -> Changed {
    let is_draw = |op: &Op| matches!(op, Op::Rng { .. } | Op::RngGetAndUpdateState { .. });
    if !module.iter().any(|(_, it)| it.iter().any(|(_, it)| is_draw(it.op()))) {
        return Changed::No;
    }
    let (mut draws_within, mut changed) = (vec![false; module.id_bound()], Changed::No);
    for id in module.post_order() {
        let computation = &mut module[id];
        let mut draws = computation.post_order();
        draws.retain(|&it| {
            is_draw(computation[it].op()) || computation[it].called().iter().any(|it| draws_within[it.index()])
        });
        draws_within[id.index()] = !draws.is_empty();
        draws.windows(2).for_each(|pair| computation.add_control_edge(pair[0], pair[1]));
        changed |= Changed::from(draws.len() > 1);
    }
    changed
}

/// Each element draws one Philox block, at a counter that the device keeps from run to run.
pub(super) fn rng(b: &Builder<'_>, site: &Site<'_>) -> Result<Option<InstructionId>, PassError> {
    let Op::Rng { distribution } = *site.op() else { return Ok(None) };
    let (ty, delta) = (site.element_type(), site.array_shape().element_count() as i64);
    let draw = b.emit_as(Op::RngGetAndUpdateState { delta }, &[], Shape::array(U64, [2]));
    b.computation_mut().move_control_edges(site.id, draw, draw);
    let state = scalars(b, draw);
    let block = philox(b, b.scalar(U64, 0), wide_sum(b, [state[0], state[1]], positions(b, U64, site.dims())));
    let [low_bits, high_bits] = [0, 2].map(|it| joined(b, block[it], block[it + 1]));
    let (first, second) = (site.operand(0), site.operand(1));
    if !ty.is_float() {
        let (start, span) = (b.convert(first, U64), b.sub(b.convert(second, U64), b.convert(first, U64)));
        let span = b.select(b.lt(first, second), span, 0);
        // The top word of `span` times the 128 random bits.
        let middle = [b.mul(high_bits, span), b.binary(BinaryOp::Mulhi, high_bits, span)];
        let [_, offset] = wide_sum(b, middle, b.binary(BinaryOp::Mulhi, low_bits, span));
        return Ok(Some(b.convert(b.add(start, offset), ty)));
    }
    let fraction = |bits| b.mul(b.convert(b.shift_right(bits, 11), F64), 0.5f64.powi(53));
    let (x, y, share) = (b.convert(first, F64), b.convert(second, F64), fraction(low_bits));
    Ok(Some(match distribution {
        RngDistribution::Uniform => {
            let value = b.convert(b.add(b.mul(x, b.sub(1, share)), b.mul(y, share)), ty);
            // Rounding may reach the upper limit, which is not part of the range.
            b.select(b.and(b.ge(value, first), b.lt(value, second)), value, first)
        }
        RngDistribution::Normal => {
            let radius = b.unary(UnaryOp::Sqrt, b.mul(b.unary(UnaryOp::Log1p, b.unary(UnaryOp::Negate, share)), -2));
            b.convert(b.add(x, b.mul(b.mul(y, radius), b.unary(UnaryOp::Cos, b.mul(fraction(high_bits), TAU)))), ty)
        }
    }))
}

fn scalars(b: &Builder<'_>, array: InstructionId) -> Vec<InstructionId> {
    let count = b.dims(array).iter().product();
    (0..count).map(|at| b.reshape(b.slice_along(b.reshape(array, &[count]), 0, at..at + 1), &[])).collect()
}

fn halves(b: &Builder<'_>, word: InstructionId) -> [InstructionId; 2] {
    [b.convert(word, U32), b.convert(b.shift_right(word, 32), U32)]
}

fn joined(b: &Builder<'_>, low: InstructionId, high: InstructionId) -> InstructionId {
    b.or(b.convert(low, U64), b.shift_left(b.convert(high, U64), 32))
}

/// A number of two 64-bit words plus one of one.
fn wide_sum(b: &Builder<'_>, [low, high]: [InstructionId; 2], addend: InstructionId) -> [InstructionId; 2] {
    let sum = b.add(low, addend);
    [sum, b.add(high, b.convert(b.lt(sum, addend), U64))]
}

/// `parts` as neighbours along `dimension`, cut to `dims`.
fn interleaved(b: &Builder<'_>, parts: &[InstructionId], dimension: usize, dims: &[usize]) -> InstructionId {
    let mut sizes = b.dims(parts[0]);
    let apart = [&sizes[..=dimension], &[1], &sizes[dimension + 1..]].concat();
    let all = b.concatenate(&parts.iter().map(|&it| b.reshape(it, &apart)).collect::<Vec<_>>(), dimension + 1);
    sizes[dimension] *= parts.len();
    b.slice(
        b.reshape(all, &sizes),
        &dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect::<Vec<_>>(),
    )
}

/// Advances `state`, which is a key and a counter.
fn threefry_bits(b: &Builder<'_>, state: &mut [InstructionId], shape: &ArrayShape) -> InstructionId {
    let mut blocks = Dims::from_slice(shape.dims());
    // A block's two words are neighbours along the first even dimension, or else the first of the longest.
    let longest = (0..blocks.len()).rev().max_by_key(|&it| blocks[it]);
    let split =
        blocks.iter().position(|size| size.is_multiple_of(2)).or(longest).filter(|_| shape.element_type().bits() <= 32);
    if let Some(split) = split {
        blocks[split] = blocks[split].div_ceil(2);
    }
    let words = threefry(b, state[0], b.add(state[1], positions(b, U64, &blocks)));
    state[1] = b.add(state[1], blocks.iter().product::<usize>());
    split.map_or_else(|| joined(b, words[0], words[1]), |split| interleaved(b, &words, split, shape.dims()))
}

fn philox_bits(b: &Builder<'_>, state: &mut [InstructionId], shape: &ArrayShape) -> InstructionId {
    let (is_wide, count) = (shape.element_type().bits() > 32, shape.element_count());
    let block_count = count.div_ceil(if is_wide { 2 } else { 4 });
    // A state of two words has no room for the counter's upper half, and uses the key for it.
    let counter = [state[1], *state.get(2).unwrap_or(&state[0])];
    let words = philox(b, state[0], wide_sum(b, counter, b.iota(U64, &[block_count], 0)));
    state[1..].iter_mut().zip(wide_sum(b, counter, b.scalar(U64, block_count))).for_each(|(word, next)| *word = next);
    let parts =
        if is_wide { vec![joined(b, words[0], words[1]), joined(b, words[2], words[3])] } else { words.to_vec() };
    b.reshape(interleaved(b, &parts, 0, &[count]), shape.dims())
}

/// Threefry-2x32 with 20 rounds.
fn threefry(b: &Builder<'_>, key: InstructionId, counter: InstructionId) -> [InstructionId; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([first, second], [low, high]) = (halves(b, key), halves(b, counter));
    let keys = [first, second, b.xor(b.xor(first, second), 0x1bd1_1bdau32)];
    let (mut low, mut high) = (b.add(low, keys[0]), b.add(high, keys[1]));
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            low = b.add(low, high);
            high = b.xor(b.or(b.shift_left(high, rotation), b.shift_right(high, 32 - rotation)), low);
        }
        low = b.add(low, keys[injection % 3]);
        high = b.add(high, b.add(keys[(injection + 1) % 3], injection));
    }
    [low, high]
}

/// Philox-4x32 with 10 rounds.
fn philox(b: &Builder<'_>, key: InstructionId, counter: [InstructionId; 2]) -> [InstructionId; 4] {
    let ([w0, w1], [w2, w3]) = (halves(b, counter[0]), halves(b, counter[1]));
    let (mut key, mut words) = (halves(b, key), [w0, w1, w2, w3]);
    for _ in 0..10 {
        let product = |word, factor: u32| (b.mul(word, factor), b.binary(BinaryOp::Mulhi, word, factor));
        let (first, second) = (product(words[0], 0xd251_1f53), product(words[2], 0xcd9e_8d57));
        words = [b.xor(b.xor(second.1, words[1]), key[0]), second.0, b.xor(b.xor(first.1, words[3]), key[1]), first.0];
        key = [b.add(key[0], 0x9e37_79b9u32), b.add(key[1], 0xbb67_ae85u32)];
    }
    words
}
