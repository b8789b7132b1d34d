//! Steps that rearrange elements.

use hlo_ir::{Dims, Op, PadDimension, SliceDimension};

use super::scope::{Need, Scope};
use super::value::Value;

impl Scope<'_, '_> {
    pub fn movement(&self) {
        let (b, random, value) = (self.b, self.random, self.pick(Need::Any));
        let (id, dims) = (value.id, self.dims(value));
        self.keep(match random.below(13) {
            0 | 1 => value.moved(b.transpose(id, &random.permutation(dims.len()))),
            2 | 3 => value.moved(b.reshape(id, &self.regrouped(&dims))),
            4 => value.moved(b.reverse(id, &random.subset(dims.len()))),
            5 | 6 => value.moved(b.slice(id, &dims.iter().map(|&size| self.range(size)).collect::<Vec<_>>())),
            7 => self.pad(value),
            8 | 9 if !dims.is_empty() => self.concatenate(value),
            10 => self.through_tuple(value),
            _ => {
                let rank = (dims.len() + random.within(1..=2)).min(5).max(dims.len());
                let kept = random.positions(dims.len(), rank);
                let mut result: Dims = (0..rank).map(|_| random.within(1..=3)).collect();
                kept.iter().zip(&dims).for_each(|(&at, &size)| result[at] = size);
                value.moved(b.broadcast(id, &result, &kept))
            }
        });
    }

    /// Other dimensions with the same product: neighbours merge, and factors split off.
    fn regrouped(&self, dims: &[usize]) -> Dims {
        let mut result = Dims::new();
        for &size in dims {
            match result.last_mut() {
                Some(last) if self.random.one_in(2) => *last *= size,
                _ => result.push(size),
            }
        }
        let at = self.random.below(result.len().max(1));
        if let Some(&size) = result.get(at).filter(|_| result.len() < 5) {
            let divisors: Vec<_> = (1..=size.max(1)).filter(|&it| size.is_multiple_of(it)).collect();
            let factor = self.random.choose(&divisors);
            result[at] /= factor;
            result.insert(at + self.random.below(2), factor);
        } else if result.is_empty() {
            result.push(1);
        }
        result
    }

    fn range(&self, size: usize) -> SliceDimension {
        if size == 0 || self.random.one_in(2) {
            return SliceDimension { start: 0, limit: size, stride: 1 };
        }
        let start = self.random.below(size);
        let least = usize::from(!(self.options.zero_sizes && self.random.one_in(8)));
        let limit = self.random.within(start + least..=size);
        SliceDimension { start, limit, stride: self.random.choose(&[1, 1, 2, 3]) }
    }

    fn pad(&self, value: Value) -> Value {
        let filler = self.shaped(Need::Any, self.ty(value), &[]);
        let dimension = |&size: &usize| {
            let edge = || self.random.signed(if size > 2 { -1 } else { 0 }..=2);
            match self.random.one_in(2) {
                true => PadDimension { low: edge(), high: edge(), interior: self.random.choose(&[0, 0, 1, 2]) },
                false => PadDimension::default(),
            }
        };
        let padding: Vec<_> = self.dims(value).iter().map(dimension).collect();
        Value::mixed(self.b.pad(value.id, filler.id, &padding), &[value, filler])
    }

    fn concatenate(&self, first: Value) -> Value {
        let (mut dims, mut parts) = (self.dims(first), vec![first]);
        let dimension = self.random.below(dims.len());
        for _ in 0..self.random.within(1..=3) {
            if self.random.one_in(2) {
                dims[dimension] = self.random.within(usize::from(!self.options.zero_sizes)..=3);
            }
            parts.insert(self.random.within(0..=parts.len()), self.shaped(Need::Any, self.ty(first), &dims));
        }
        Value::mixed(self.b.concatenate(&super::value::ids(&parts), dimension), &parts)
    }

    fn through_tuple(&self, value: Value) -> Value {
        let (b, other) = (self.b, self.pick(Need::Any));
        let nest = b.tuple(&[other.id, b.tuple(&[value.id])]);
        let nest = match self.random.below(3) {
            0 => b.emit(Op::OptBarrier, &[nest]),
            1 => return value.moved(b.emit(Op::Copy, &[value.id])),
            _ => nest,
        };
        self.keep(other.moved(b.element(nest, 0)));
        value.moved(b.element(b.element(nest, 1), 0))
    }
}
