//! Slices, pads and concatenations.

use hlo_ir::{Dims, InstructionId, Op, Opcode, PadDimension, SliceDimension};

use super::Site;

fn as_slice(site: &Site, id: InstructionId) -> Option<(InstructionId, Box<[SliceDimension]>)> {
    site.view(id, |it| if let Op::Slice { ranges } = it.op() { Some((it.operand(0), ranges.clone())) } else { None })
}

fn as_pad(site: &Site, id: InstructionId) -> Option<([InstructionId; 2], Box<[PadDimension]>)> {
    site.view(id, |it| match it.op() {
        Op::Pad { padding } => Some(([it.operand(0), it.operand(1)], padding.clone())),
        _ => None,
    })
}

fn as_concatenation(site: &Site, id: InstructionId) -> Option<(Vec<InstructionId>, usize)> {
    site.view(id, |it| match *it.op() {
        Op::Concatenate { dimension } => Some((it.operands().to_vec(), dimension)),
        _ => None,
    })
}

/// `count` elements from `start`, `stride` apart. There is at least one.
fn run(start: usize, count: usize, stride: usize) -> SliceDimension {
    let stride = if count == 1 { 1 } else { stride };
    SliceDimension { start, limit: start + (count - 1) * stride + 1, stride }
}

pub(super) fn merge_slices(site: &Site) -> Option<InstructionId> {
    let (source, inner) = as_slice(site, site.operands[0])?;
    let (_, outer) = as_slice(site, site.id)?;
    let merged = |d: usize| {
        let stride = inner[d].stride.saturating_mul(outer[d].stride);
        run(inner[d].start + outer[d].start * inner[d].stride, site.result_dims[d], stride)
    };
    Some(site.slice(source, &(0..outer.len()).map(merged).collect::<Vec<_>>()))
}

/// A slice of a broadcast is a broadcast of a slice, and the beginning of an iota is an iota.
pub(super) fn slice_of_generated(site: &Site) -> Option<InstructionId> {
    let (operand, ranges) = as_slice(site, site.id)?;
    if let Some(dimension) = site.as_iota(operand) {
        let begins = ranges[dimension].start == 0 && ranges[dimension].stride == 1;
        return begins.then(|| site.iota(site.result_type, &site.result_dims, dimension));
    }
    let (source, dimensions) = site.as_broadcast(operand)?;
    let part = site.slice(source, &dimensions.iter().map(|&it| ranges[it]).collect::<Vec<_>>());
    Some(site.broadcast(part, &site.result_dims, &dimensions))
}

/// A slice that takes whole rows of the dimensions that a reshape merges can come first. The reshape is then free,
/// where reading through it would take a division for each element.
pub(super) fn slice_of_merged_dimensions(site: &Site) -> Option<InstructionId> {
    let (merged, outer) = as_slice(site, site.id)?;
    let source = site.operand_of(merged, Opcode::Reshape).filter(|_| site.is_used_once(merged))?;
    let (from, mut ranges) = (site.dims(source), Vec::new());
    for (size, range) in site.dims(merged).into_iter().zip(outer) {
        let (first, mut product) = (ranges.len(), 1);
        while product < size || ranges.len() == first {
            let size = *from.get(ranges.len())?;
            product *= size;
            ranges.push(run(0, size, 1));
        }
        let row = product / from[first];
        if product != size || range.stride != 1 || range.start % row != 0 || range.limit % row != 0 {
            return None;
        }
        (ranges[first].start, ranges[first].limit) = (range.start / row, range.limit / row);
    }
    (ranges.len() == from.len()).then(|| site.reshape(site.slice(source, &ranges), &site.result_dims))
}

/// A slice that lies within one part of a concatenation is a slice of that part.
pub(super) fn slice_of_concatenation(site: &Site) -> Option<InstructionId> {
    /// Searching a longer one for each of its slices would be quadratic.
    const PART_LIMIT: usize = 256;
    site.view(site.operands[0], |it| (it.operands().len() <= PART_LIMIT).then_some(()))?;
    let (parts, dimension) = as_concatenation(site, site.operands[0])?;
    let (_, mut ranges) = as_slice(site, site.id)?;
    let mut range = run(ranges[dimension].start, site.result_dims[dimension], ranges[dimension].stride);
    for part in parts {
        let size = site.dims(part)[dimension];
        if range.start < size {
            ranges[dimension] = range;
            return (range.limit <= size).then(|| site.slice(part, &ranges));
        }
        (range.start, range.limit) = (range.start - size, range.limit - size);
    }
    None
}

/// A slice that misses the padding is a slice of what was padded, and one that holds only padding is uniform.
pub(super) fn slice_of_pad(site: &Site) -> Option<InstructionId> {
    let ([source, value], padding) = as_pad(site, site.operands[0])?;
    let (_, mut ranges) = as_slice(site, site.id)?;
    let (dims, mut is_inside) = (site.dims(source), true);
    for (d, (range, pad)) in ranges.iter_mut().zip(&padding).enumerate() {
        if pad.interior > 0 {
            is_inside = false;
            continue;
        }
        let tight = run(range.start, site.result_dims[d], range.stride);
        let (start, limit) = (tight.start as i128 - i128::from(pad.low), tight.limit as i128 - i128::from(pad.low));
        if limit <= 0 || start >= dims[d] as i128 {
            return Some(site.broadcast(value, &site.result_dims, &[]));
        }
        is_inside &= start >= 0 && limit <= dims[d] as i128;
        *range = SliceDimension { start: start as usize, limit: limit as usize, ..tight };
    }
    is_inside.then(|| site.slice(source, &ranges))
}

/// A dynamic slice whose starts are known, or clamped to zero anyway, is a static one.
pub(super) fn slice_at_known_start(site: &Site) -> Option<InstructionId> {
    let (&operand, starts) = site.operands.split_first()?;
    let dims = site.dims(operand);
    if starts.len() != dims.len() || starts.iter().any(|&it| site.rank(it) > 0) {
        return None;
    }
    let range = |d: usize| {
        let last = dims[d] - site.result_dims[d];
        let start = if last == 0 { 0 } else { site.as_number(starts[d])?.as_integer()?.clamp(0, last as i128) };
        Some(run(start as usize, site.result_dims[d], 1))
    };
    Some(site.slice(operand, &(0..dims.len()).map(range).collect::<Option<Vec<_>>>()?))
}

/// An update as large as the array is the result, wherever it is said to start.
pub(super) fn update_of_everything(site: &Site) -> Option<InstructionId> {
    site.has_result_dims(site.operands[1]).then(|| site.operands[1])
}

/// A pad that adds no element is a slice.
pub(super) fn pad_adding_nothing(site: &Site) -> Option<InstructionId> {
    let ([operand, _], padding) = as_pad(site, site.id)?;
    let dims = site.dims(operand);
    let range = |(d, pad): (usize, &PadDimension)| {
        let cuts = pad.low <= 0 && pad.high <= 0 && (pad.interior == 0 || dims[d] == 1);
        cuts.then(|| run(pad.low.unsigned_abs() as usize, site.result_dims[d], 1))
    };
    Some(site.slice(operand, &padding.iter().enumerate().map(range).collect::<Option<Vec<_>>>()?))
}

/// A uniform array padded with its own value is uniform.
pub(super) fn pad_of_uniform(site: &Site) -> Option<InstructionId> {
    let value = site.as_uniform(site.operands[0]).filter(|&it| it == site.operands[1])?;
    Some(site.broadcast(value, &site.result_dims, &[]))
}

/// Drops empty parts, joins slices that were neighbours, and sees through equal uniform parts.
pub(super) fn shorten_concatenation(site: &Site) -> Option<InstructionId> {
    let (all, dimension) = as_concatenation(site, site.id)?;
    if let Some(value) =
        site.as_uniform(all[0]).filter(|&value| all.iter().all(|&it| site.as_uniform(it) == Some(value)))
    {
        return Some(site.broadcast(value, &site.result_dims, &[]));
    }
    let mut parts: Vec<InstructionId> = Vec::with_capacity(all.len());
    for &part in all.iter().filter(|&&it| site.element_count(it) > 0) {
        match parts.last().and_then(|&last| joined(site, last, part, dimension)) {
            Some(both) => *parts.last_mut()? = both,
            None => parts.push(part),
        }
    }
    (parts.len() < all.len() || parts.len() == 1).then(|| site.concatenate(&parts, dimension))
}

fn joined(site: &Site, first: InstructionId, second: InstructionId, dimension: usize) -> Option<InstructionId> {
    let ((source, mut ranges), (other, next)) = (as_slice(site, first)?, as_slice(site, second)?);
    let differing: Dims = (0..ranges.len()).filter(|&d| ranges[d] != next[d]).collect();
    let (a, b) = (ranges[dimension], next[dimension]);
    ranges[dimension].limit = b.limit;
    (source == other && *differing == [dimension] && a.limit == b.start && a.stride == 1 && b.stride == 1)
        .then(|| site.slice(source, &ranges))
}
